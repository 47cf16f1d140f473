//! Reads journals of format 1, which kept everything in sled, behind a short write-ahead log (WAL).
//! The format was released, so what this module accepts must never change.

mod chunks;
pub mod search;
mod wal;

use std::path::Path;

use crate::error::lost_positions;
use crate::files::read_checksummed;
use crate::layout::{self, INDEX, RUNS};
use crate::mirror::copy_at_one_instant;
use crate::storage::sled::Sled;
use crate::storage::{COPY_IS_READ_ONLY, Entries, Source, Storage};
use crate::{Batch, Error};

pub const WATERMARK: &str = "watermark";
const WAL: &str = "tail";
/// This file backed up what opening sled might overwrite, until the journal had been found intact.
const BEFORE_OPEN: &str = "before-open";
/// The files beside sled that only this format has.
pub const FILES: [&str; 3] = [WATERMARK, WAL, BEFORE_OPEN];
/// This key holds how many times the WAL has been applied to sled, and whether another application has begun.
const GENERATION_KEY: &[u8] = b"t";
const PAGE_CHUNKS: usize = 64;

/// A private copy of such a journal, with its WAL applied to sled.
pub struct Store {
    sled: Sled,
    position: u64,
}

impl Store {
    /// The original may be open in an earlier build. `scratch` can be removed once this returns.
    pub fn open_copy(folder: &Path, scratch: &Path) -> Result<Self, Error> {
        copy_at_one_instant(folder, scratch, &[WATERMARK, WAL], &folder.join(WATERMARK))?;
        let Some(watermark) = watermark(scratch)? else {
            let path = folder.join(WATERMARK);
            return Err(Error::Damaged(format!("{} is missing or fails its checksum", path.display())));
        };
        let mut store = Self { sled: Sled::open(&scratch.join("sled"))?, position: 0 };
        let generation = store.get(GENERATION_KEY)?.map(|bytes| crate::decode(&bytes)).transpose()?;
        let (generation, is_half_applied): (u64, bool) = generation.unwrap_or_default();
        let wal = wal::read(&scratch.join(WAL), generation)?;
        if is_half_applied && wal.batch.is_empty() {
            return Err(Error::Damaged("sled has lost the end of what it was given".into()));
        }
        for (key, value) in wal.batch {
            store.sled.set(&key, value)?;
        }
        store.position =
            store.sled.last_key_in(RUNS)?.map_or(0, |key| layout::number_in(chunks::key_of(&key)));
        let committed = watermark.max(wal.later_position);
        if store.position < committed { Err(lost_positions(store.position, committed)) } else { Ok(store) }
    }
}

impl Source for Store {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let value = chunks::join(key, |chunk_key| Ok(self.sled.get(chunk_key)?.map(|chunk| chunk.to_vec())))?;
        // Readers expect an index entry to start with a list of blobs. Format 1 had none, so an empty list is added.
        Ok(value.map(|value| if key.first() == Some(&INDEX) { [vec![0], value].concat() } else { value }))
    }

    fn scan(&self, prefix: &[u8], from: &[u8]) -> Entries<'_> {
        let prefix = prefix.to_vec();
        let mut next = Some(from.to_vec());
        let pages = std::iter::from_fn(move || {
            let from = next.take()?;
            let page: Vec<_> = match self.sled.scan(&prefix, &from).take(PAGE_CHUNKS).collect() {
                Ok(page) => page,
                Err(error) => return Some(vec![Err(error)]),
            };
            next = page.last().map(|(key, _)| layout::successor(key));
            let first_chunks = page.iter().filter(|(chunk_key, _)| chunks::is_first(chunk_key));
            Some(first_chunks.map(|(chunk_key, _)| Ok(chunks::key_of(chunk_key).to_vec())).collect())
        });
        Box::new(pages.flatten().map(|key| {
            let key = key?;
            let value = self.get(&key)?.ok_or_else(|| layout::fails_checksum(&key))?;
            Ok((key, value))
        }))
    }

    fn position(&self) -> u64 {
        self.position
    }
}

impl Storage for Store {
    fn commit(&self, _: Batch, _: u64) -> Result<(), Error> {
        Err(Error::ReadOnly(COPY_IS_READ_ONLY.into()))
    }

    fn read_only(&self) -> Option<String> {
        Some(COPY_IS_READ_ONLY.into())
    }
}

/// The last position that is known to have been committed.
pub fn watermark(folder: &Path) -> Result<Option<u64>, Error> {
    Ok(read_checksummed(&folder.join(WATERMARK))?.map(|[position]| position))
}

/// Whether a folder with no format file holds commits. It holds none if its creation was cut short.
pub fn has_commits(folder: &Path) -> Result<bool, Error> {
    Ok(folder.join("sled").exists() && watermark(folder)? != Some(0))
}
