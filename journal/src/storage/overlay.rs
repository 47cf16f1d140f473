//! The changes that are in the log and not yet in sled. Reads look here first.

use std::collections::BTreeMap;
use std::ops::Bound;

use crate::batch::Batch;
use crate::layout::successor;
use crate::log::Checkpoint;

/// What a change costs in memory, beside its bytes.
const CHANGE_OVERHEAD_BYTES: usize = 96;

#[derive(Default)]
pub struct Overlay {
    changes: BTreeMap<Vec<u8>, Change>,
    pub bytes: usize,
    /// The log's last entry.
    pub last: Checkpoint,
}

struct Change {
    value: Option<Vec<u8>>,
    /// The address at which this change's log entry ends.
    end: u64,
}

impl Overlay {
    pub fn after(last: Checkpoint) -> Self {
        Self { last, ..Self::default() }
    }

    pub fn add(&mut self, batch: Batch, entry: Checkpoint) {
        for (key, value) in batch {
            let key_bytes = key.len();
            let change = Change { value, end: entry.end };
            self.bytes += key_bytes + change.bytes();
            if let Some(replaced) = self.changes.insert(key, change) {
                self.bytes -= key_bytes + replaced.bytes();
            }
        }
        self.last = entry;
    }

    /// The outer `None` means that the key is unchanged, and the inner one that it was removed.
    pub fn get(&self, key: &[u8]) -> Option<Option<Vec<u8>>> {
        self.changes.get(key).map(|change| change.value.clone())
    }

    /// Up to `limit` changes to keys that start with `prefix`, from the key `from` on.
    pub fn page(&self, prefix: &[u8], from: &[u8], limit: usize) -> Batch {
        let changes = self.starting_at(from).take_while(|(key, _)| key.starts_with(prefix)).take(limit);
        changes.map(|(key, change)| (key.clone(), change.value.clone())).collect()
    }

    /// The changes that were made past the address `end`.
    pub fn past(&self, end: u64) -> Batch {
        let changes = self.changes.iter().filter(|(_, change)| change.end > end);
        changes.map(|(key, change)| (key.clone(), change.value.clone())).collect()
    }

    /// Looks at `limit` keys from `from` on, and drops the changes made up to the address `end`. Returns the next key.
    pub fn evict(&mut self, end: u64, from: &[u8], limit: usize) -> Option<Vec<u8>> {
        let seen: Vec<_> =
            self.starting_at(from).take(limit).map(|(key, change)| (key.clone(), change.end)).collect();
        for (key, _) in seen.iter().filter(|(_, change_end)| *change_end <= end) {
            self.bytes -= self.changes.remove(key).map_or(0, |change| key.len() + change.bytes());
        }
        seen.get(limit - 1).map(|(key, _)| successor(key))
    }

    fn starting_at(&self, from: &[u8]) -> impl Iterator<Item = (&Vec<u8>, &Change)> {
        self.changes.range::<[u8], _>((Bound::Included(from), Bound::Unbounded))
    }
}

impl Change {
    fn bytes(&self) -> usize {
        CHANGE_OVERHEAD_BYTES + self.value.as_ref().map_or(0, Vec::len)
    }
}
