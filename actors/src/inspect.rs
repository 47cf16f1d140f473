//! The journal's events as JSON, for people and programs to read.

use std::path::Path;

use jiff::Timestamp;
use relume_journal::{Journal, Record};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Error;
use crate::any_event::AnyEvent;
use crate::session::view::timestamp;

/// One event of the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Entry {
    /// Its place in the whole journal, from 1 with no gaps.
    pub position: u64,
    /// `session/ID`, `kernel/ID`, `mcp/ID` or `gateway/tasks`.
    pub stream: String,
    /// Its place in its stream, from 1 with no gaps.
    pub seq: u64,
    /// When it was recorded.
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub time: Timestamp,
    /// Its name, such as `tool_called`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Its fields.
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub data: Value,
}

/// Reads a tree's journal. Its reads block on the disk.
#[derive(Clone)]
pub struct Inspector {
    pub(crate) journal: Journal,
}

impl Inspector {
    pub(crate) fn of(journal: Journal) -> Self {
        Self { journal }
    }

    /// Reads a copy of the journal under `home`, so that it is never changed and no tree is kept from opening.
    pub fn open(home: &Path) -> Result<Self, Error> {
        Ok(Self::of(Journal::open_copy(home.join("journal"))?))
    }

    /// Up to `limit` events after `after_position`: fewer if they are large, and none only at the end.
    pub fn entries(&self, after_position: u64, limit: usize) -> Result<Vec<Entry>, Error> {
        let entry = |record| AnyEvent::of(&record).map(|event| Entry::of(record, &event));
        self.journal.read_all(after_position, limit)?.into_iter().map(entry).collect()
    }

    /// The position of the last event.
    pub fn position(&self) -> u64 {
        self.journal.position()
    }

    /// Waits until there is an event after `position`.
    pub async fn wait_beyond(&self, position: u64) -> Result<(), Error> {
        Ok(self.journal.synced(position.saturating_add(1)).await?)
    }
}

impl Entry {
    pub(crate) fn of(Record { position, stream, seq, time_ms, .. }: Record, event: &AnyEvent) -> Self {
        let (kind, data) = event.to_json();
        Self { position, stream, seq, time: timestamp(time_ms), kind, data }
    }
}
