//! The ordered key-value store beneath a journal.

mod chunks;
pub mod copy;
pub mod disk;
pub mod memory;
mod overlay;
pub mod paths;
pub mod recovery;
pub mod replica;
pub mod rewrite;
pub mod search;
pub mod sled;
#[cfg(test)]
mod tests;
mod trust;
mod write_path;

use crate::{Batch, Error};

/// Why a copy of a journal refuses writes.
pub const COPY_IS_READ_ONLY: &str = "it is a copy for reading";

pub type Entries<'a> = Box<dyn Iterator<Item = Result<(Vec<u8>, Vec<u8>), Error>> + 'a>;

/// Where a journal lives. It outlasts the [`Storage`] opened on it, and holds the lock meanwhile.
pub trait Medium: Send + Sync {
    /// Opens the store, with all that it holds synced. The previous store must have been dropped.
    fn open(&self, after_failure: bool) -> Result<Box<dyn Storage>, Error>;

    /// Whether a store opened now would take writes.
    fn has_room(&self) -> bool;
}

/// Reads that see only what is synced, and never wait for a commit.
pub trait Source: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error>;

    /// The entries whose keys start with `prefix`, in order, from the key `from` on.
    fn scan(&self, prefix: &[u8], from: &[u8]) -> Entries<'_>;

    /// The position of the last record. Every record up to it can be read.
    fn position(&self) -> u64;
}

/// The contract: a batch that [`commit`](Self::commit) accepted survives any crash, whole. One that it
/// refused, or never answered for, is found whole or not at all.
pub trait Storage: Source {
    /// Stores and syncs `batch`, whose last record is at `position`. Called from one thread.
    fn commit(&self, batch: Batch, position: u64) -> Result<(), Error>;

    /// Why commits are refused, if they are.
    fn read_only(&self) -> Option<String>;

    /// Whether `key` has a value. The value need not be read.
    fn contains(&self, key: &[u8]) -> Result<bool, Error> {
        Ok(self.get(key)?.is_some())
    }

    /// Does the store's background work on the calling thread, until [`stop_maintenance`](Self::stop_maintenance).
    fn run_maintenance(&self) -> Result<(), Error> {
        Ok(())
    }

    fn stop_maintenance(&self) {}

    /// Closes the store after the last commit, if none has failed. Nothing is lost if this is never called.
    fn close(self: Box<Self>) -> Result<(), Error> {
        Ok(())
    }

    /// Checks the files that reads do not touch.
    fn check(&self) -> Result<Findings, Error> {
        Ok(Findings::default())
    }
}

/// What is wrong with a journal's files, beyond what its reads show.
#[derive(Debug, Default)]
pub struct Findings {
    /// Damage to the log.
    pub damage: Vec<String>,
    /// Why sled was rebuilt from the log, if it was.
    pub rebuilt_because: Option<String>,
}
