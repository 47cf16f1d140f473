//! The ordered key-value store beneath a journal.

pub mod disk;
pub mod memory;
pub mod sled;
pub mod tail;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use crate::Error;

/// Keys to set, or with `None` to remove.
pub type Batch = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

pub type Entries<'a> = Box<dyn Iterator<Item = Result<(Vec<u8>, Vec<u8>), Error>> + 'a>;

/// Where a journal lives. It outlasts the [`Storage`] opened on it, and holds the lock meanwhile.
pub trait Medium: Send + Sync {
    /// Opens the store, with all that it holds synced. The last one opened must have been dropped.
    fn open(&self, after_failure: bool) -> Result<Box<dyn Storage>, Error>;

    /// Whether a store opened now would take writes.
    fn has_room(&self) -> bool;
}

/// The contract: a batch that [`commit`](Self::commit) accepted survives any crash, whole. One that it
/// refused, or never answered for, is found whole or not at all. Reads may see a batch before it is synced.
pub trait Storage: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error>;

    /// Entries in key order, starting at `from`.
    fn scan(&self, from: &[u8]) -> Entries<'_>;

    /// Only for a space whose keys are never removed.
    fn last_key_in(&self, space: u8) -> Result<Option<Vec<u8>>, Error>;

    /// Stores and syncs `batch`, then raises the watermark to `position`. Called from one thread.
    fn commit(&self, batch: Batch, position: u64) -> Result<(), Error>;

    /// Work that a commit leaves for when it has been answered. Nothing is lost without it.
    fn tidy(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Likewise, after the last commit, if none has failed.
    fn finish(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Whether opening it now would keep the opening after a crash from taking long.
    fn is_due_for_reopening(&self) -> bool {
        false
    }

    /// A position known to have been committed, kept apart from the data so that a lost tail shows.
    fn watermark(&self) -> u64;

    /// Why no commit may be tried, if that is so.
    fn read_only(&self) -> Option<String>;
}
