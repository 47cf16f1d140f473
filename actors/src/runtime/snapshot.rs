//! An entity's state, kept in the index so that loading need not fold the whole stream. A cache, like the rest.

use relume_journal::{Append, Journal, Payload};

use super::{Entity, Machine};
use crate::Error;

/// The least that must have been appended since the last snapshot.
const EVERY_BYTES: usize = 256 << 10;
/// What an event costs to load, beside its bytes.
pub const EVENT_OVERHEAD_BYTES: usize = 256;
pub const PREFIX: &str = "snapshot/";

impl<E: Entity> Machine<E> {
    /// Where the stream's snapshot has it, or at its start if there is none.
    pub async fn from_snapshot(journal: &Journal, stream: &str) -> Result<Self, Error> {
        let Some(bytes) = journal.index_entry(&format!("{PREFIX}{stream}")).await? else {
            return Ok(Self::default());
        };
        let (seq, last_event_ms, mut state): (_, _, E) = relume_journal::decode(&bytes).map_err(|cause| {
            relume_journal::Error::Damaged(format!("the snapshot of {stream} does not decode: {cause}"))
        })?;
        if !state.restore_derived() {
            return Ok(Self::default());
        }
        Ok(Self { state, seq, last_event_ms, snapshot_bytes: bytes.len(), ..Self::default() })
    }

    /// A snapshot is due once folding past the last would cost more than reading it. So a load costs at most
    /// twice the state, and all snapshots together take no more than the events.
    pub fn add_snapshot_if_due(&mut self, append: Append, stream: &str) -> Result<Append, Error> {
        if self.bytes_since_snapshot < self.snapshot_bytes.max(EVERY_BYTES) {
            return Ok(append);
        }
        self.state.drop_derived();
        let payload = Payload::encode(&(self.seq, self.last_event_ms, &self.state));
        self.state.restore_derived();
        let payload = payload?;
        (self.snapshot_bytes, self.bytes_since_snapshot) = (payload.size(), 0);
        Ok(append.index_payload(format!("{PREFIX}{stream}"), payload))
    }
}
