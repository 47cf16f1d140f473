use relume_journal::{Append, Journal, Payload, Record};

use super::snapshot::EVENT_OVERHEAD_BYTES;
use super::{Entity, Stamp, id_in, index};
use crate::Error;

const FOLD_PAGE_RECORDS: usize = 1024;

/// An entity, and how far along its stream it is.
#[derive(Default)]
pub struct Machine<E> {
    pub state: E,
    pub seq: u64,
    pub last_event_ms: u64,
    pub(super) snapshot_bytes: usize,
    pub(super) bytes_since_snapshot: usize,
}

impl<E: Entity> Machine<E> {
    /// Folds the rest of `stream`. Blocks on the disk.
    pub fn caught_up(self, journal: &Journal, stream: &str) -> Result<Self, Error> {
        self.folded_through(u64::MAX, journal, stream, |_, _, _| Ok(()))
    }

    /// Folds `stream` up to the event `last_seq`, and shows `inspect` each event with the state before it.
    pub fn folded_through(
        mut self,
        last_seq: u64,
        journal: &Journal,
        stream: &str,
        mut inspect: impl FnMut(&Self, &Record, &E::Event) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        loop {
            let limit = (last_seq.saturating_sub(self.seq)).min(FOLD_PAGE_RECORDS as u64);
            let page = journal.read(stream, self.seq, limit as usize)?;
            if page.is_empty() {
                return Ok(self);
            }
            for record in page {
                let mut event = record.decode()?;
                self.bytes_since_snapshot +=
                    self.state.recall(&mut event, journal, id_in::<E>(stream).unwrap_or(stream))?;
                inspect(&self, &record, &event)?;
                self.apply(event, record.time_ms, record.payload.len());
            }
        }
    }

    /// Applies `events` and all that follows from them, and returns the append of them and of what they archive.
    ///
    /// Applying comes first so that an event on which `apply` panics never reaches the journal.
    pub fn advance(
        &mut self,
        mut events: Vec<E::Event>,
        stream: &str,
        now_ms: u64,
    ) -> Result<Option<Append>, Error> {
        let (seq_before, mut archived) = (self.seq, index::Entries::new());
        let mut append = Append::new(stream, self.seq + 1, now_ms);
        loop {
            for event in events {
                archived.extend(self.state.archive(&event, self.seq + 1)?);
                let payload = Payload::encode(&event)?;
                self.apply(event, now_ms, payload.size());
                append = append.record(payload);
            }
            events = self.state.follow_on(now_ms);
            if events.is_empty() {
                let append =
                    index::update(append, &index::Entries::new(), &index::archived(archived, stream));
                return Ok((self.seq > seq_before).then_some(append));
            }
        }
    }

    fn apply(&mut self, event: E::Event, time_ms: u64, bytes: usize) {
        (self.seq, self.last_event_ms) = (self.seq + 1, time_ms);
        self.bytes_since_snapshot += bytes + EVENT_OVERHEAD_BYTES;
        self.state.apply(event, Stamp { seq: self.seq, time_ms });
    }
}
