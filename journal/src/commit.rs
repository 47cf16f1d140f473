//! Turns a group of writes into one batch of keys and values.

use std::collections::BTreeMap;

use crate::batch::Batch;
use crate::layout::{self, BLOBS, HEADS, Header, INDEX, INDEX_BLOBS, RECORD_FORMAT, Run};
use crate::storage::Storage;
use crate::{Append, BlobId, Error, Payload};

const RUNS_PER_ENTRY: usize = 64;

pub enum Write {
    Append(Append),
    Blob(BlobId, Vec<u8>),
}

/// Stores `writes`, each of which comes with the position that precedes it. `position` is the one after the last.
pub fn commit(storage: &dyn Storage, writes: Vec<(u64, Write)>, position: u64) -> Result<(), Error> {
    let mut group = Group::default();
    for (position_before, write) in writes {
        match write {
            Write::Blob(id, content) => _ = group.blobs.insert(id, content),
            Write::Append(append) => group.add(append, position_before)?,
        }
    }
    storage.commit(group.into_batch(storage)?, position)
}

#[derive(Default)]
struct Group {
    batch: Batch,
    blobs: BTreeMap<BlobId, Vec<u8>>,
    index: BTreeMap<String, Option<Payload>>,
    /// Each with the position of its last record.
    runs: Vec<(u64, Run)>,
}

impl Group {
    fn add(&mut self, append: Append, position_before: u64) -> Result<(), Error> {
        let Append { stream, first_seq, time_ms, payloads, index } = append;
        let count = payloads.len() as u64;
        for (payload, offset) in payloads.into_iter().zip(0..) {
            let mut value = crate::encode(&Header {
                format: RECORD_FORMAT,
                position: position_before + offset + 1,
                time_ms,
                ends_append: offset + 1 == count,
                blobs: payload.blob_list(),
            })?;
            value.extend(payload.inline);
            self.batch.insert(layout::record_key(&stream, first_seq + offset), Some(value));
            self.blobs.extend(payload.large.into_iter().map(|large| (large.id, large.content)));
        }
        self.index.extend(index);
        if count > 0 {
            self.batch.insert(layout::named(HEADS, &stream), Some(crate::encode(&(first_seq + count - 1))?));
            self.runs.push((position_before + count, Run { stream, first_seq, count }));
        }
        Ok(())
    }

    fn into_batch(self, storage: &dyn Storage) -> Result<Batch, Error> {
        let Self { mut batch, blobs, index, runs } = self;
        for chunk in runs.chunks(RUNS_PER_ENTRY) {
            let (ends, runs): (Vec<u64>, Vec<_>) = chunk.iter().map(|(end, run)| (*end, run)).unzip();
            batch.insert(layout::run_key(ends[ends.len() - 1]), Some(crate::encode(&runs)?));
        }
        for (id, content) in blobs {
            // The stored copy is read, so that a new record never depends on one that has rotted.
            let key = layout::blob_key(BLOBS, id);
            if !matches!(storage.get(&key), Ok(Some(_))) {
                batch.insert(key, Some(content));
            }
        }
        for (name, payload) in index {
            let value = payload.map(|payload| index_value(payload, &mut batch, storage)).transpose()?;
            batch.insert(layout::named(INDEX, &name), value);
        }
        Ok(batch)
    }
}

/// Also adds to `batch` the large content that is not stored yet.
fn index_value(payload: Payload, batch: &mut Batch, storage: &dyn Storage) -> Result<Vec<u8>, Error> {
    let mut value = crate::encode(&payload.blob_list())?;
    value.extend(payload.inline);
    for large in payload.large {
        let [shared, own] = [BLOBS, INDEX_BLOBS].map(|space| layout::blob_key(space, large.id));
        if !batch.contains_key(&shared) && !storage.contains(&shared)? && !storage.contains(&own)? {
            batch.insert(own, Some(large.content));
        }
    }
    Ok(value)
}
