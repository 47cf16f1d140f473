//! The journal's events as JSON, for people and programs to read.

use std::path::Path;

use jiff::Timestamp;
use relume_journal::{Journal, Record};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::kernel::Kernel;
use crate::runtime::{Entity, id_in};
use crate::session::Session;
use crate::session::view::timestamp;
use crate::{Error, ErrorKind};

/// One event of the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Entry {
    /// Its place in the whole journal, from 1 with no gaps.
    pub position: u64,
    /// `session/ID` or `kernel/ID`.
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
    journal: Journal,
}

impl Inspector {
    pub(crate) fn of(journal: Journal) -> Self {
        Self { journal }
    }

    /// Reads a copy of the journal under `home`, so that it is never changed and no tree is kept from opening.
    /// Fails with [`ErrorKind::Locked`] while a tree is open there: use [`crate::Tree::inspector`] then.
    pub fn open(home: &Path) -> Result<Self, Error> {
        Ok(Self::of(Journal::open_copy(home.join("journal"))?))
    }

    /// Up to `limit` events after `after_position`: fewer if they are large, and none only at the end.
    pub fn entries(&self, after_position: u64, limit: usize) -> Result<Vec<Entry>, Error> {
        self.journal.read_all(after_position, limit)?.into_iter().map(entry_of).collect()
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

fn entry_of(record: Record) -> Result<Entry, Error> {
    let event = json_of::<Session>(&record).or_else(|| json_of::<Kernel>(&record)).unwrap_or_else(|| {
        Err(Error::new(
            ErrorKind::Damaged,
            format!("stream {} is of a kind that only a newer build knows", record.stream),
        ))
    })?;
    let (kind, data) = match event {
        Value::Object(variant) => variant.into_iter().next().unwrap_or_default(),
        name => (name.as_str().unwrap_or_default().to_owned(), Value::Object(Default::default())),
    };
    let Record { position, stream, seq, time_ms, .. } = record;
    Ok(Entry { position, stream, seq, time: timestamp(time_ms), kind, data })
}

fn json_of<E: Entity>(record: &Record) -> Option<Result<Value, Error>> {
    id_in::<E>(&record.stream)?;
    let to_json = |event| {
        serde_json::to_value(event).map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))
    };
    Some(record.decode::<E::Event>().map_err(Error::from).and_then(to_json))
}
