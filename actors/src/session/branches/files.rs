//! Which files a rewind is to leave. Everything here blocks on the disk.

use relume_journal::{BlobId, Journal};

use super::span::Effect;
use super::{Marks, Timeline};
use crate::Error;
use crate::checkpoints::edits::{self, Recorded};
use crate::checkpoints::{Checkpoints, OwnChanges, Reverted, TurnFiles};
use crate::home::Home;
use crate::runtime::stream_of;
use crate::session::{Event, Session};

/// What a rewind takes back beside the conversation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Conversation,
    /// With `force`, a file in conflict goes back too.
    OwnFiles {
        force: bool,
    },
    AllFiles,
}

pub enum Target {
    Checkpoint(BlobId),
    /// The present files, without these turns' changes.
    Without(Vec<TurnFiles>),
}

impl Target {
    /// The inner error says why there is none. `present` stands for the end of a turn that is still running.
    pub fn find(
        timeline: &Timeline,
        home: &Home,
        (to, scope): (u64, Scope),
        present: BlobId,
    ) -> Result<Result<Self, String>, Error> {
        let marks = Marks::of(timeline)?;
        if scope == Scope::AllFiles {
            let files = marks.files_at(to);
            return Ok(files
                .map(Self::Checkpoint)
                .map_err(|why| format!("there is no checkpoint of the files at that point: {why}")));
        }
        let (mut turns, records) = (Vec::new(), edits::recorded_in(home));
        for turn in marks.turns_after(to) {
            let owner = timeline.owner_of(turn.began).unwrap_or_default();
            for span in turn.working_spans() {
                let after = span.after.clone().or(turn.is_latest.then_some(Ok(present)));
                let (before, after) = match [span.before.clone(), after]
                    .map(|files| files.unwrap_or(Err("none was taken".into())))
                {
                    [Ok(before), Ok(after)] => (before, after),
                    [Err(why), _] | [_, Err(why)] => {
                        return Ok(Err(format!("the turn at #{} has no checkpoint: {why}", turn.began)));
                    }
                };
                // A rewind's last checkpoint is worked out, not taken, so it has no one else's edits.
                let meanwhile =
                    records.iter().filter(|record| !turn.is_rewind() && record.is_within(&span.times_ms()));
                let (mut own, mut others) = (Vec::new(), Vec::new());
                for record in meanwhile {
                    let is_own = works_for(timeline.journal(), record, owner)?;
                    if is_own { &mut own } else { &mut others }.push(record);
                }
                let read = |records: Vec<&Recorded>| {
                    records.into_iter().filter_map(Recorded::read).collect::<Vec<_>>()
                };
                let own_edits = match span.effect {
                    Effect::Edits(count) => Some(read(own)).filter(|edits| edits.len() >= count),
                    Effect::Nothing | Effect::Anything => None,
                };
                let changes = own_edits.map_or_else(|| OwnChanges::AllBut(read(others)), OwnChanges::Only);
                turns.push(TurnFiles { before, after, changes });
            }
        }
        Ok(Ok(Self::Without(turns)))
    }

    pub fn files(&self, checkpoints: &Checkpoints, present: BlobId) -> Result<Reverted, String> {
        match self {
            Self::Checkpoint(files) => Ok(Reverted::whole(*files)),
            Self::Without(turns) => checkpoints.revert(present, turns),
        }
    }
}

/// Whether the edit is by `owner`, or by one of its subagents at any depth.
fn works_for(journal: &Journal, edit: &Recorded, owner: &str) -> Result<bool, Error> {
    let (mut session, mut depth) = (edit.session.clone(), u32::MAX);
    while session != owner {
        let first = journal.read(&stream_of::<Session>(&session), 0, 1)?.pop();
        match first.map(|record| record.decode()).transpose()? {
            Some(Event::Born(birth)) if birth.lineage.depth < depth => {
                (session, depth) = (birth.lineage.parent, birth.lineage.depth);
            }
            _ => return Ok(false),
        }
    }
    Ok(true)
}
