//! The file of a kernel's variables, and the points in its session for which that is the right copy.

use serde::{Deserialize, Serialize};

use super::{Event, Kernel};
use crate::sandbox::Confinement;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub time_ms: u64,
    /// The last call whose work is in it.
    pub after_call: u64,
    pub next_call: Option<u64>,
    /// The variables that are not in it.
    pub unsaved: String,
}

impl Kernel {
    /// The file, if it has the work of all calls below `call` and of no other, and the sandbox in which it was made.
    pub fn saved_before(&self, call: u64) -> Option<(Saved, Option<Confinement>)> {
        let fits = |saved: &Saved| saved.after_call < call && saved.next_call.is_none_or(|next| next >= call);
        self.saved.clone().filter(fits).map(|saved| (saved, self.sandbox.clone()))
    }

    /// Whether the file may be about to change.
    pub fn is_saving(&self) -> bool {
        self.process.as_ref().filter(|process| process.ended.is_none()).is_some_and(|process| {
            process.saving.is_some()
                || process.stop.is_some()
                || process.release.as_ref().is_some_and(|release| !release.deferred)
        })
    }

    pub(super) fn save_before(&self, call: u64) -> Option<Event> {
        let is_attached =
            self.process.as_ref().is_some_and(|process| process.pid.is_some() && process.ended.is_none());
        let is_at_that_point = self.call.is_none() && self.last_call < call;
        (is_attached && is_at_that_point && !self.is_saving() && self.saved_before(call).is_none())
            .then_some(Event::Saving)
    }

    pub(super) fn note_saved(&mut self, time_ms: u64, unsaved: String) {
        let next_call = self.call.as_ref().map(|call| call.id);
        self.saved = Some(Saved { time_ms, after_call: self.last_finished_call, next_call, unsaved });
    }
}
