//! Where along a timeline its turns are, and their checkpoints.

use relume_journal::BlobId;

use super::{Moment, Timeline};
use crate::session::Event;
use crate::session::checkpoints::Side;
use crate::{Error, ErrorKind};

#[derive(Default)]
pub struct Marks {
    /// Those of the model's and those that rewind, in order.
    turns: Vec<MarkedTurn>,
    /// The points before the messages that began turns, less those that were rewound.
    undo_points: Vec<u64>,
    last_started: Option<(u64, String)>,
}

#[derive(Clone, Default)]
pub struct MarkedTurn {
    began: u64,
    input: String,
    /// The last event at which it may have changed files.
    last_deed: Option<u64>,
    is_running: bool,
    /// No later turn has begun, and no fork came between. So the present files can stand for its last.
    pub is_latest: bool,
    pub before: Option<Result<BlobId, String>>,
    pub after: Option<Result<BlobId, String>>,
}

impl Marks {
    /// Blocks on the disk.
    pub fn of(timeline: &Timeline) -> Result<Self, Error> {
        let mut marks = Self::default();
        timeline.each_through(u64::MAX, |moment| marks.note(moment)).map(|()| marks)
    }

    pub fn before_last_turn(&self) -> Result<u64, Error> {
        self.undo_points
            .last()
            .copied()
            .ok_or_else(|| Error::new(ErrorKind::Invalid, "there is no turn to take back"))
    }

    /// The one with the history item `seq`, or else the last.
    pub fn turn_at(&self, seq: Option<u64>) -> Option<&MarkedTurn> {
        self.turns.iter().rev().find(|turn| seq.is_none_or(|seq| turn.began <= seq))
    }

    /// The files at that point, or at the start of its turn if that was still at work on them.
    pub fn files_at(&self, seq: u64) -> Result<BlobId, String> {
        let next = || self.turns.iter().find(|turn| turn.began > seq)?.before.clone();
        let found = match self.turn_at(Some(seq)) {
            Some(turn) if turn.last_deed.is_none_or(|deed| deed > seq) => turn.before.clone().or_else(next),
            Some(turn) => turn.after.clone().or_else(next),
            None => next(),
        };
        found.unwrap_or(Err("none was taken".into()))
    }

    fn note(&mut self, Moment { seq, stamp, event, .. }: Moment) {
        let (mut undo_point, mut checkpoint) = (None, None);
        match &event {
            Event::TurnStarted { input } => self.last_started = Some((seq, input.clone())),
            Event::UserSaid { .. }
            | Event::MailRead { .. }
            | Event::ToolboxSaid { .. }
            | Event::FilesSaved { .. } => {
                if let Some((began, input)) = self.last_started.take() {
                    self.turns.iter_mut().rev().take(1).for_each(|last| last.is_latest = false);
                    self.turns.push(MarkedTurn {
                        began,
                        input,
                        is_running: true,
                        is_latest: true,
                        ..MarkedTurn::default()
                    });
                    undo_point = matches!(event, Event::UserSaid { .. }).then_some(seq - 1);
                }
            }
            Event::TurnEnded { inputs, .. } => {
                _ = self.last_started.take_if(|(_, input)| inputs.contains(input))
            }
            Event::Forked(_) => {
                self.last_started = None;
                self.turns.iter_mut().for_each(|turn| (turn.is_running, turn.is_latest) = (false, false));
            }
            Event::Rewound { to, .. } => self.undo_points.retain(|point| point < to),
            Event::Checkpointed { turn, side, files } => {
                checkpoint = Some((turn + seq - stamp.seq, *side, files.clone()))
            }
            _ => {}
        }
        self.undo_points.extend(undo_point);
        if let Some((began, side, files)) = checkpoint
            && let Some(turn) = self.turns.iter_mut().rfind(|turn| turn.began == began)
        {
            *(if side == Side::Before { &mut turn.before } else { &mut turn.after }) = Some(files);
        }
        let Some(turn) = self.turns.last_mut().filter(|turn| turn.is_running) else { return };
        match event {
            Event::ToolFinished { .. } | Event::ToolCalled { .. } => turn.last_deed = Some(seq),
            Event::FilesSaved { files } => turn.before = Some(Ok(files)),
            Event::Rewound { files, .. } => (turn.last_deed, turn.after) = (Some(seq), files.map(Ok)),
            Event::TurnEnded { inputs, .. } => turn.is_running = !inputs.contains(&turn.input),
            _ => {}
        }
    }
}

impl MarkedTurn {
    pub fn has_called(&self) -> bool {
        self.last_deed.is_some()
    }
}
