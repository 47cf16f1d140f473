//! When the workspace's files are copied: beside a turn's first request or before a typed call, and again at its
//! end if it called anything. Two more enclose each wait for the user, whose edits meanwhile are their own.
//!
//! A call waits for those that are due. The turn's end waits for the last one too, so that what the user does once
//! they have seen it end is not taken for the turn's work. Only a turn that fails, or is interrupted between two
//! calls, has its last one after its end.

use serde::{Deserialize, Serialize};

use super::approvals::Consent;
use super::{Event, Open, Step, Turn};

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

    pub(super) fn checkpoint_around_wait(&self) -> Option<Event> {
        let turn = self.turn.as_ref().filter(|_| self.terms.has_checkpoints)?;
        let consent = turn.call().map(|call| call.gate.consent);
        let is_waiting = match consent {
            Some(consent) => consent == Consent::Asked,
            None => turn.paused.is_some() && turn.step != Step::Preparing,
        };
        let has_working_child = self.agents.children().any(|(_, is_working)| is_working);
        if turn.is_checkpointed {
            let is_about_to_call = consent == Some(Consent::Given) && turn.paused.is_none();
            is_about_to_call.then_some(Event::CheckpointWanted { side: Side::Before })
        } else {
            (is_waiting && !has_working_child).then_some(Event::CheckpointWanted { side: Side::After })
        }
    }

    pub(super) fn awaits_last_checkpoint(&self, turn: &Turn) -> bool {
        self.checkpoints_due.contains(&Due { turn: turn.seq, side: Side::After })
    }

    pub(super) fn checkpoint_wanted(&mut self, side: Side) {
        let Some(turn) = &mut self.turn else { return };
        (turn.has_results, turn.is_checkpointed) = (false, side == Side::After);
        let due = Due { turn: turn.seq, side };
        self.queue_checkpoint(due);
    }

    /// Two equal ones in a row would be one piece of work, and the second would never be done.
    fn queue_checkpoint(&mut self, due: Due) {
        if self.checkpoints_due.back() != Some(&due) {
            self.checkpoints_due.push_back(due);
        }
    }

    pub(super) fn checkpoint_before(&mut self, turn: u64) {
        self.checkpoints_due.extend(self.terms.has_checkpoints.then_some(Due { turn, side: Side::Before }));
    }

    /// One that has not begun is of no use to a turn that called nothing. So the queue stays short.
    pub(super) fn checkpoint_after(&mut self, turn: &Turn) {
        if self.checkpoints_due.len() > 1 {
            self.checkpoints_due.retain(|due| due.turn != turn.seq);
        }
        if self.terms.has_checkpoints && turn.has_results && !turn.needs_no_model() {
            self.queue_checkpoint(Due { turn: turn.seq, side: Side::After });
        }
    }
}

impl Turn {
    pub(super) fn is_over(&self) -> bool {
        matches!(self.step, Step::Answered { .. }) || self.interrupted_call.is_some()
    }
}
