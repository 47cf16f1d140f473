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
pub struct Live(Mutex<Channels>);

#[derive(Default)]
struct Channels {
    by_session: HashMap<String, broadcast::Sender<Signal>>,
    /// Every session's deltas, each with its session.
    all: Option<broadcast::Sender<(String, Signal)>>,
}

impl Live {
    pub fn subscribe(&self, session: &str) -> broadcast::Receiver<Signal> {
        let channels = &mut self.channels().by_session;
        channels.retain(|_, channel| channel.receiver_count() > 0);
        channels
            .entry(session.to_owned())
            .or_insert_with(|| broadcast::Sender::new(BACKLOG_SIGNALS))
            .subscribe()
    }

    pub fn subscribe_to_all(&self) -> broadcast::Receiver<(String, Signal)> {
        self.channels().all.get_or_insert_with(|| broadcast::Sender::new(4 * BACKLOG_SIGNALS)).subscribe()
    }

    pub fn publish(&self, session: &str, signal: Signal) {
        let mut channels = self.channels();
        if !matches!(signal, Signal::Appended { .. }) {
            channels.all.take_if(|all| all.send((session.to_owned(), signal.clone())).is_err());
        }
        if let Some(channel) = channels.by_session.get(session) {
            let _ = channel.send(signal);
        }
    }

    /// Ends every subscription.
    pub fn close(&self) {
        *self.channels() = Channels::default();
    }

    fn channels(&self) -> MutexGuard<'_, Channels> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
