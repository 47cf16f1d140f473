//! The toolbox's background jobs. It is neither stopped nor replaced while one runs, and its session hears of
//! each one's end.

use serde::{Deserialize, Serialize};

use super::{Event, GUEST, Server};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub text: String,
    /// If it is worth a turn of its own: when the toolbox was last heard of before it.
    pub wakes_since_ms: Option<u64>,
}

impl Server {
    pub(super) fn hear_of_jobs(&self, frame: u64, running: u32, ended: Option<String>) -> Option<Event> {
        let is_new = self.connection.as_ref().is_some_and(|connection| frame > connection.cursor);
        (is_new && self.identity.is_toolbox).then_some(Event::JobsChanged { frame, running, ended })
    }

    pub(super) fn take_jobs(&mut self, frame: u64, running: u32, ended: Option<String>, seq: u64) {
        self.change_connection(|connection| (connection.cursor, connection.jobs) = (frame, running));
        ended
            .into_iter()
            .for_each(|text| self.keep_notice(Notice { text, wakes_since_ms: Some(self.last_used_ms) }, seq));
    }

    /// `why` completes "the server ...".
    pub(super) fn lose_jobs(&mut self, why: &str, seq: u64) {
        if self.has_jobs() {
            let why = why.split([':', '\n']).next().unwrap_or_default();
            let text = format!("All background jobs have ended, because the toolbox {why}.");
            self.keep_notice(Notice { text, wakes_since_ms: None }, seq);
        }
    }

    pub(super) fn has_jobs(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.jobs > 0)
    }

    /// The session that hears of the jobs.
    pub(super) fn owner(&self) -> Option<&String> {
        self.identity.session.as_ref().filter(|owner| *owner != GUEST && self.callers.contains_key(*owner))
    }

    fn keep_notice(&mut self, notice: Notice, seq: u64) {
        self.notices.extend(self.owner().map(|_| (seq, notice)));
    }
}
