//! Stores consecutive records under one key of sled's. sled's memory and its start both grow with the number of its keys,
//! and records that are compressed together take far less room.
//!
//! A chunk has the key of its last record, so a record is in the first chunk from its own key on. Chunks overlap if a kill
//! has a write repeated. That rule still holds then, since every write starts at sled's checkpoint, where a chunk ends.

use crate::batch::{self, Batch};
use crate::layout::{RECORDS, RUNS};

/// The first byte of a chunk. A single value starts with `INLINE` or `IN_LOG`.
const CHUNK: u8 = 2;
/// Reading one record unpacks this much. A leaf of 20 chunks must also stay under a quarter of sled's segment, since sled
/// would put it in a file that is not copied.
const MAX_BYTES: usize = 8 << 10;

/// For a key that ends in a rising number and is never written again, the part before that number.
pub fn series_of(key: &[u8]) -> Option<&[u8]> {
    let (series, _number) = key.split_last_chunk::<8>()?;
    matches!(series.first(), Some(&RECORDS | &RUNS)).then_some(series)
}

/// Turns the keys of each series into chunks, and leaves the others as they are.
pub fn pack(batch: Batch) -> Batch {
    let mut packed = Batch::new();
    let mut chunk = vec![CHUNK];
    let mut changes = batch.into_iter().peekable();
    while let Some((key, value)) = changes.next() {
        let Some(series) = series_of(&key) else {
            packed.insert(key, value);
            continue;
        };
        batch::encode_change(&key, value.as_deref(), &mut chunk);
        let next_fits = changes.peek().is_some_and(|(next, value)| {
            let bytes = next.len() + value.as_ref().map_or(0, Vec::len);
            series_of(next) == Some(series) && chunk.len() + bytes < MAX_BYTES
        });
        if !next_fits {
            packed.insert(key, Some(std::mem::replace(&mut chunk, vec![CHUNK])));
        }
    }
    packed
}

/// The keys and values that one entry of sled's stands for, in order. `None` if it is malformed.
pub fn unpack<'a>(key: &'a [u8], value: &'a [u8]) -> Option<Vec<batch::Change<'a>>> {
    match value.strip_prefix(&[CHUNK]) {
        Some(changes) => batch::changes_in(changes),
        None => Some(vec![(key, Some(value))]),
    }
}
