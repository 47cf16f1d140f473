//! Which files a rewind is to leave. Everything here blocks on the disk.

use relume_journal::{BlobId, Journal};

use super::{Marks, Timeline};
use crate::Error;
use crate::checkpoints::edits::{self, Recorded};
use crate::checkpoints::{Checkpoints, Reverted, TurnFiles};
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
            let after = turn.after.clone().or(turn.is_latest.then_some(Ok(present)));
            let [before, after] =
                [turn.before.clone(), after].map(|files| files.unwrap_or(Err("none was taken".into())));
            let (before, after) = match (before, after) {
                (Ok(before), Ok(after)) => (before, after),
                (Err(why), _) | (_, Err(why)) => {
                    return Ok(Err(format!("the turn at #{} has no checkpoint: {why}", turn.began)));
                }
            };
            let owner = timeline.owner_of(turn.began).unwrap_or_default();
            let mut others_edits = Vec::new();
            for record in
                records.iter().filter(|record| turn.times_ms().is_some_and(|times| record.is_within(&times)))
            {
                if !works_for(timeline.journal(), record, owner)? {
                    others_edits.extend(record.read());
                }
            }
            turns.push(TurnFiles { before, after, others_edits });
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
