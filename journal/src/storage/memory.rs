use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Batch, Entries, Medium, Storage};
use crate::Error;

/// A disk in memory, for tests: it outlives the journals opened on it, and fails on request.
#[derive(Clone, Debug, Default)]
pub struct MemoryDisk(Arc<Mutex<Disk>>);

#[derive(Debug, Default)]
pub(crate) struct Disk {
    pub entries: BTreeMap<Vec<u8>, Vec<u8>>,
    watermark: u64,
    commits: u64,
    fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug)]
struct Fault {
    stores: bool,
}

impl MemoryDisk {
    /// Makes the next commit report a failure. With `stores`, its data is found after reopening anyway,
    /// as happens when a write succeeds and its sync does not.
    pub fn fail_next_commit(&self, stores: bool) {
        self.disk().fault = Some(Fault { stores });
    }

    /// How many commits have succeeded. Each costs a real disk one sync.
    pub fn commits(&self) -> u64 {
        self.disk().commits
    }

    pub(crate) fn disk(&self) -> MutexGuard<'_, Disk> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Medium for MemoryDisk {
    fn open(&self, _after_failure: bool) -> Result<Box<dyn Storage>, Error> {
        Ok(Box::new(self.clone()))
    }

    fn has_room(&self) -> bool {
        true
    }
}

impl Storage for MemoryDisk {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.disk().entries.get(key).cloned())
    }

    fn scan(&self, from: &[u8]) -> Entries<'_> {
        let mut next = from.to_vec();
        Box::new(std::iter::from_fn(move || {
            let disk = self.disk();
            let (key, value) = disk.entries.range(next.clone()..).next()?;
            next = [key.as_slice(), &[0]].concat();
            Some(Ok((key.clone(), value.clone())))
        }))
    }

    fn last_key_in(&self, space: u8) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.disk().entries.range(vec![space]..vec![space + 1]).next_back().map(|(key, _)| key.clone()))
    }

    fn commit(&self, batch: Batch, position: u64) -> Result<(), Error> {
        let mut disk = self.disk();
        let fault = disk.fault.take();
        if fault.is_none_or(|fault| fault.stores) {
            for (key, value) in batch {
                match value {
                    Some(value) => disk.entries.insert(key, value),
                    None => disk.entries.remove(&key),
                };
            }
        }
        if fault.is_some() {
            return Err(Error::Storage("an injected fault".into()));
        }
        disk.watermark = position;
        disk.commits += 1;
        Ok(())
    }

    fn watermark(&self) -> u64 {
        self.disk().watermark
    }

    fn read_only(&self) -> Option<String> {
        None
    }
}
