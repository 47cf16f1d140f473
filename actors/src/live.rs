//! What a session's subscribers are told as it happens. None of it is stored.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::broadcast;

use crate::model::Chunk;

/// A subscriber further behind than this loses deltas, and catches up from the journal.
const BACKLOG_SIGNALS: usize = 512;

/// One channel carries these, so that deltas and history items reach a subscriber in their true order.
#[derive(Clone, Debug)]
pub enum Signal {
    Appended {
        seq: u64,
        position: u64,
    },
    /// From an attempt that began when the session's stream was at `since`.
    Chunk {
        since: u64,
        chunk: Chunk,
    },
    /// The attempt that was streaming is abandoned.
    Discard,
    Output {
        call: u64,
        text: String,
    },
}

#[derive(Default)]
pub struct Live(Mutex<HashMap<String, broadcast::Sender<Signal>>>);

impl Live {
    pub fn subscribe(&self, session: &str) -> broadcast::Receiver<Signal> {
        let mut channels = self.channels();
        channels.retain(|_, channel| channel.receiver_count() > 0);
        channels
            .entry(session.to_owned())
            .or_insert_with(|| broadcast::Sender::new(BACKLOG_SIGNALS))
            .subscribe()
    }

    pub fn publish(&self, session: &str, signal: Signal) {
        if let Some(channel) = self.channels().get(session) {
            let _ = channel.send(signal);
        }
    }

    /// Ends every subscription.
    pub fn close(&self) {
        self.channels().clear();
    }

    fn channels(&self) -> MutexGuard<'_, HashMap<String, broadcast::Sender<Signal>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
