//! Reads journals of format 1, which kept everything in sled, behind a short write-ahead file. Never change this.

mod chunks;
pub mod search;
mod tail;

use std::path::Path;

use crate::Error;
use crate::batch::Batch;
use crate::files::read_checksummed;
use crate::layout::{self, INDEX, RUNS};
use crate::mirror::copy_at_one_instant;
use crate::storage::recovery::lost_positions;
use crate::storage::sled::Sled;
use crate::storage::{Entries, Source, Storage};

pub const WATERMARK: &str = "watermark";
const TAIL: &str = "tail";
/// Held what an opening might overwrite, until that opening had found the journal whole.
const BEFORE_OPEN: &str = "before-open";
/// The files beside sled that only this format has.
pub const FILES: [&str; 3] = [WATERMARK, TAIL, BEFORE_OPEN];
/// Under this key sled has how often it has taken the tail, and whether it has begun to once more.
const ROUND_KEY: &[u8] = b"t";
const PAGE_CHUNKS: usize = 64;

/// A private copy of such a journal, with its tail given to sled.
pub struct Store {
    sled: Sled,
    position: u64,
}

impl Store {
    /// The original may be open in an earlier build. `scratch` can be removed once this returns.
    pub fn open_copy(folder: &Path, scratch: &Path) -> Result<Self, Error> {
        copy_at_one_instant(folder, scratch, &[WATERMARK, TAIL], "sled", &folder.join(WATERMARK))?;
        let Some(watermark) = watermark(scratch)? else {
            let path = folder.join(WATERMARK);
            return Err(Error::Damaged(format!("{} is missing or fails its checksum", path.display())));
        };
        let mut store = Self { sled: Sled::open(&scratch.join("sled"))?, position: 0 };
        let round = store.get(ROUND_KEY)?.map(|bytes| crate::decode(&bytes)).transpose()?;
        let (round, is_half_taken): (u64, bool) = round.unwrap_or_default();
        let tail = tail::read(&scratch.join(TAIL), round)?;
        if is_half_taken && tail.batch.is_empty() {
            return Err(Error::Damaged("sled has lost the end of what it was given".into()));
        }
        for (key, value) in tail.batch {
            store.sled.set(&key, value)?;
        }
        store.position =
            store.sled.last_key_in(RUNS)?.map_or(0, |key| layout::number_in(chunks::key_of(&key)));
        let committed = watermark.max(tail.later_position);
        if store.position < committed { Err(lost_positions(store.position, committed)) } else { Ok(store) }
    }
}

impl Source for Store {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let value = chunks::join(key, |chunk_key| Ok(self.sled.get(chunk_key)?.map(|chunk| chunk.to_vec())))?;
        // An index entry now starts with the list of its blobs, and these have none.
        Ok(value.map(|value| if key.first() == Some(&INDEX) { [vec![0], value].concat() } else { value }))
    }

    fn scan(&self, prefix: &[u8], from: &[u8]) -> Entries<'_> {
        let (prefix, mut next) = (prefix.to_vec(), Some(from.to_vec()));
        let pages = std::iter::from_fn(move || {
            let page = match self.sled.page(&prefix, &next.take()?, PAGE_CHUNKS) {
                Ok(page) => page,
                Err(error) => return Some(vec![Err(error)]),
            };
            next = page.last().map(|(key, _)| [key.as_ref(), &[0]].concat());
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
        Err(Error::ReadOnly(self.read_only().unwrap_or_default()))
    }

    fn read_only(&self) -> Option<String> {
        Some("it is a copy for reading".into())
    }
}

/// The last position that is known to have been committed.
pub fn watermark(folder: &Path) -> Result<Option<u64>, Error> {
    Ok(read_checksummed(&folder.join(WATERMARK))?.map(|[position]| position))
}

/// For a folder with no format file: false if it is empty, or a creation that was cut short.
pub fn has_commits(folder: &Path) -> Result<bool, Error> {
    Ok(folder.join("sled").exists() && watermark(folder)? != Some(0))
}
