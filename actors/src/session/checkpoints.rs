//! When the workspace's files are copied: beside a turn's first request, and after its end if it called anything.
//!
//! A call waits for those that are due, and nothing else does.

use serde::{Deserialize, Serialize};

use super::{Open, Turn};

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
