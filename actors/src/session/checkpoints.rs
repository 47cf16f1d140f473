//! When the workspace's files are copied: beside a turn's first request or before a typed call, and again at its
//! end if it called anything.
//!
//! A call waits for those that are due. The turn's end waits for the last one too, so that what the user does once
//! they have seen it end is not taken for the turn's work. Only a turn that fails, or is interrupted between two
//! calls, has its last one after its end.

use serde::{Deserialize, Serialize};

use super::{Event, Open, Turn};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Due {
    pub turn: u64,
    pub side: Side,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Before,
    After,
}

impl Open {
    pub fn has_checkpoint_due(&self) -> bool {
        !self.checkpoints_due.is_empty()
    }

    /// Goes with the result or the reply that is the turn's last.
    pub(super) fn last_checkpoint(&self) -> Option<Event> {
        self.terms.has_checkpoints.then_some(Event::CheckpointWanted { side: Side::After })
    }

    pub(super) fn awaits_last_checkpoint(&self, turn: &Turn) -> bool {
        self.checkpoints_due.contains(&Due { turn: turn.seq, side: Side::After })
    }

    pub(super) fn checkpoint_wanted(&mut self, side: Side) {
        let Some(turn) = &mut self.turn else { return };
        self.checkpoints_due.push_back(Due { turn: turn.seq, side });
        turn.has_results = false;
    }

    pub(super) fn checkpoint_before(&mut self, turn: u64) {
        self.checkpoints_due.extend(self.terms.has_checkpoints.then_some(Due { turn, side: Side::Before }));
    }

    /// One that has not begun is of no use to a turn that called nothing. So the queue holds three at most.
    pub(super) fn checkpoint_after(&mut self, turn: &Turn) {
        if self.checkpoints_due.len() > 1 {
            self.checkpoints_due.retain(|due| due.turn != turn.seq);
        }
        let is_due = self.terms.has_checkpoints && turn.has_results && !turn.needs_no_model();
        self.checkpoints_due.extend(is_due.then_some(Due { turn: turn.seq, side: Side::After }));
    }
}
