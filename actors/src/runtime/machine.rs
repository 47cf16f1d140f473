use relume_journal::{Journal, Payload};

use super::{Entity, Stamp};
use crate::Error;

const FOLD_PAGE_RECORDS: usize = 1024;

/// An entity, and how far along its stream it is.
#[derive(Default)]
pub struct Machine<E> {
    pub state: E,
    pub seq: u64,
}

impl<E: Entity> Machine<E> {
    /// Folds the whole of `stream`. Blocks on the disk.
    pub fn load(journal: &Journal, stream: &str) -> Result<Self, Error> {
        let mut machine = Self::default();
        loop {
            let page = journal.read(stream, machine.seq, FOLD_PAGE_RECORDS)?;
            if page.is_empty() {
                return Ok(machine);
            }
            for record in page {
                machine.apply(record.decode()?, record.time_ms);
            }
        }
    }

    /// Applies `events` and all that follows from them, and returns what to append.
    ///
    /// Applying comes first so that an event on which `apply` panics never reaches the journal.
    pub fn advance(&mut self, mut events: Vec<E::Event>, now_ms: u64) -> Result<Vec<Payload>, Error> {
        let mut payloads = Vec::new();
        loop {
            for event in events {
                payloads.push(Payload::encode(&event)?);
                self.apply(event, now_ms);
            }
            events = self.state.follow_on(now_ms);
            if events.is_empty() {
                return Ok(payloads);
            }
        }
    }

    fn apply(&mut self, event: E::Event, time_ms: u64) {
        self.seq += 1;
        self.state.apply(event, Stamp { seq: self.seq, time_ms });
    }
}
