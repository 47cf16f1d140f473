//! Where along a timeline its turns are, and their checkpoints.

use std::ops::RangeInclusive;

use relume_journal::BlobId;

use super::{Moment, Timeline};
use crate::session::Event;
use crate::session::checkpoints::Side;
use crate::{Error, ErrorKind};

#[derive(Default)]
pub struct Marks {
    /// Those of the model's, those that rewind, and the user's own cells and calls, in order.
    turns: Vec<MarkedTurn>,
    /// The points before the messages that began turns, less those that were rewound.
    undo_points: Vec<u64>,
    /// The same for the user's own cells and calls.
    typed_undo_points: Vec<u64>,
    /// Where typed cells and calls began that took no checkpoints.
    unrecorded: Vec<u64>,
    /// The point just before the last rewind and whether that took files back, unless a turn has followed.
    last_rewind: Option<(u64, bool)>,
    last_started: Option<(u64, String)>,
}

#[derive(Clone, Default)]
pub struct MarkedTurn {
    pub began: u64,
    began_ms: u64,
    /// When its last checkpoint had been taken.
    ended_ms: Option<u64>,
    input: String,
    kind: TurnKind,
    /// The last event at which it may have changed files.
    last_deed: Option<u64>,
    is_running: bool,
    /// No later turn has begun, and no fork came between. So the present files can stand for its last.
    pub is_latest: bool,
    pub before: Option<Result<BlobId, String>>,
    pub after: Option<Result<BlobId, String>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum TurnKind {
    #[default]
    Model,
    Typed,
    Rewind,
}

impl Marks {
    /// Blocks on the disk.
    pub fn of(timeline: &Timeline) -> Result<Self, Error> {
        let mut marks = Self::default();
        timeline.each_through(u64::MAX, |moment| marks.note(moment))?;
        // A turn's last checkpoint follows its last item, so a fork at that item lacks it.
        for rest in timeline.continuations() {
            let owner = rest.owner_of(0);
            let is_open =
                |turn: &&mut MarkedTurn| turn.after.is_none() && timeline.owner_of(turn.began) == owner;
            if let Some(turn) = marks.turns.iter_mut().filter(|turn| turn.has_called()).filter(is_open).last()
            {
                rest.each_through(u64::MAX, |moment| turn.note_checkpoint(&moment))?;
            }
        }
        Ok(marks)
    }

    pub fn before_last_turn(&self) -> Result<u64, Error> {
        self.undo_points
            .last()
            .or(self.typed_undo_points.last())
            .copied()
            .ok_or_else(|| Error::new(ErrorKind::Invalid, "there is no turn to take back"))
    }

    /// The point just before the last rewind, and whether that rewind took files back.
    pub fn before_last_rewind(&self) -> Result<(u64, bool), Error> {
        let problem = "there is no rewind to undo, or a turn has followed it; name a history item to go to";
        self.last_rewind.ok_or_else(|| Error::new(ErrorKind::Invalid, problem))
    }

    /// Those that may have changed files after that point, in order.
    pub fn turns_after(&self, seq: u64) -> impl Iterator<Item = &MarkedTurn> {
        self.turns.iter().filter(move |turn| turn.last_deed.is_some_and(|deed| deed > seq))
    }

    /// The one with the history item `seq`, or else the last. A typed cell that changed nothing is not the last.
    pub fn turn_at(&self, seq: Option<u64>) -> Option<&MarkedTurn> {
        let Some(seq) = seq else {
            return self.turns.iter().rfind(|turn| turn.kind != TurnKind::Typed || turn.before != turn.after);
        };
        self.begun_by(seq)
            .filter(|turn| !self.unrecorded.iter().any(|began| (turn.began..=seq).contains(began)))
    }

    fn begun_by(&self, seq: u64) -> Option<&MarkedTurn> {
        self.turns.iter().rfind(|turn| turn.began <= seq)
    }

    /// The files at that point, or at the start of its turn if that was still at work on them.
    pub fn files_at(&self, seq: u64) -> Result<BlobId, String> {
        let next = || self.turns.iter().find(|turn| turn.began > seq)?.before.clone();
        let found = match self.begun_by(seq) {
            Some(turn) if turn.last_deed.is_none_or(|deed| deed > seq) => turn.before.clone().or_else(next),
            Some(turn) => turn.after.clone().or_else(next),
            None => next(),
        };
        found.unwrap_or(Err("none was taken".into()))
    }

    fn note(&mut self, moment: Moment) {
        let seq = moment.seq;
        match &moment.event {
            Event::TurnStarted { input } => self.last_started = Some((seq, input.clone())),
            Event::UserSaid { .. } | Event::MailRead { .. } | Event::ToolboxSaid { .. } => {
                self.begin(TurnKind::Model, &moment)
            }
            Event::CheckpointWanted { side: Side::Before } => self.begin(TurnKind::Typed, &moment),
            Event::ToolCalled { input: Some(_), .. } => {
                self.unrecorded.extend(self.last_started.take().map(|(began, _)| began))
            }
            Event::FilesSaved { .. } => self.begin(TurnKind::Rewind, &moment),
            Event::TurnEnded { inputs, .. } => {
                _ = self.last_started.take_if(|(_, input)| inputs.contains(input))
            }
            Event::Forked(_) => {
                self.last_started = None;
                self.turns.iter_mut().for_each(|turn| (turn.is_running, turn.is_latest) = (false, false));
            }
            Event::Rewound { to, files, .. } => {
                self.undo_points.retain(|point| point < to);
                self.typed_undo_points.retain(|point| point < to);
                self.last_rewind = Some((seq - 1, files.is_some()));
            }
            Event::Checkpointed { turn, .. } => {
                let began = turn + seq - moment.stamp.seq;
                if let Some(turn) = self.turns.iter_mut().rfind(|turn| turn.began == began) {
                    turn.note_checkpoint(&moment);
                }
            }
            _ => {}
        }
        let Some(turn) = self.turns.last_mut().filter(|turn| turn.is_running) else { return };
        match moment.event {
            Event::ToolFinished { .. } | Event::ToolCalled { .. } => turn.last_deed = Some(seq),
            Event::FilesSaved { files } => turn.before = Some(Ok(files)),
            Event::Rewound { files, .. } => (turn.last_deed, turn.after) = (Some(seq), files.map(Ok)),
            Event::TurnEnded { inputs, .. } => turn.is_running = !inputs.contains(&turn.input),
            _ => {}
        }
    }

    /// A message that only joins a running turn begins none.
    fn begin(&mut self, kind: TurnKind, moment: &Moment) {
        let Some((began, input)) = self.last_started.take() else { return };
        if let Some(last) = self.turns.last_mut() {
            last.is_latest = false;
        }
        let (began_ms, is_running, is_latest) = (moment.stamp.time_ms, true, true);
        self.turns.push(MarkedTurn {
            began,
            began_ms,
            input,
            kind,
            is_running,
            is_latest,
            ..MarkedTurn::default()
        });
        self.last_rewind = None;
        match moment.event {
            Event::UserSaid { .. } => self.undo_points.push(moment.seq - 1),
            Event::CheckpointWanted { .. } => self.typed_undo_points.push(moment.seq - 1),
            _ => {}
        }
    }
}

impl MarkedTurn {
    pub fn has_called(&self) -> bool {
        self.last_deed.is_some()
    }

    /// When others' edits could have come between its checkpoints. A rewind's last one is worked out, not taken.
    pub fn times_ms(&self) -> Option<RangeInclusive<u64>> {
        (self.kind != TurnKind::Rewind).then(|| self.began_ms..=self.ended_ms.unwrap_or(u64::MAX))
    }

    fn note_checkpoint(&mut self, Moment { seq, stamp, event, .. }: &Moment) {
        match event {
            Event::Checkpointed { turn, .. } if turn + seq - stamp.seq != self.began => {}
            Event::Checkpointed { side: Side::Before, files, .. } => self.before = Some(files.clone()),
            Event::Checkpointed { side: Side::After, files, .. } => {
                (self.after, self.ended_ms) = (Some(files.clone()), Some(stamp.time_ms));
            }
            _ => {}
        }
    }
}
