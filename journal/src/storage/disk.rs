//! A journal's files as one store: sled, and in front of it the tail.
//!
//! A commit through sled takes two writes on other threads, which is over twice the cost of a plain append. So
//! a commit goes to the tail, and the one that no longer fits there takes all of them to sled.

use std::iter::Peekable;
use std::ops::Bound;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use super::sled::Sled;
use super::tail::Tail;
use super::{Batch, Entries, Storage};
use crate::Error;
use crate::layout::{self, ROUND};
use crate::watermark::Watermark;

/// sled takes a snapshot only as it opens, and replays all that it was given since the last. This bounds that.
const REOPEN_AFTER_BYTES: usize = 8 << 20;

pub struct Disk {
    sled: Sled,
    tail: Mutex<Tail>,
    /// Replaced and not emptied when sled takes it, so that a scan under way misses nothing.
    recent: RwLock<Arc<Recent>>,
    given_to_sled_bytes: AtomicUsize,
    watermark: Watermark,
    read_only: Option<String>,
}

/// What the tail holds.
#[derive(Default)]
struct Recent(RwLock<Batch>);

impl Recent {
    fn changes(&self) -> RwLockReadGuard<'_, Batch> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, batch: Batch) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).extend(batch);
    }
}

impl Disk {
    /// Opens or creates the store in `folder`. The caller holds the journal's lock.
    pub fn open(folder: &Path, watermark: Watermark) -> Result<Self, Error> {
        let sled = Sled::open(&folder.join("sled"))?;
        let round = layout::get_through(|key| sled.get(key), &[ROUND])?;
        let (tail, recent) = Tail::open(folder, round.map_or(Ok(0), |bytes| crate::decode(&bytes))?)?;
        Ok(Self {
            sled,
            tail: Mutex::new(tail),
            recent: RwLock::new(Arc::new(Recent(RwLock::new(recent)))),
            given_to_sled_bytes: 0.into(),
            watermark,
            read_only: None,
        })
    }

    pub fn with_read_only(self, read_only: Option<String>) -> Self {
        Self { read_only, ..self }
    }

    fn recent(&self) -> Arc<Recent> {
        self.recent.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The next round's number goes in the same batch, so the tail counts as empty once sled has it all.
    fn give_to_sled(&self, tail: &mut Tail, mut batch: Batch) -> Result<(), Error> {
        let (recent, round) = (self.recent(), tail.round + 1);
        layout::put(&mut batch, &[ROUND], &crate::encode(&round)?);
        recent.add(batch);
        self.sled.commit(&recent.changes())?;
        self.given_to_sled_bytes.fetch_add(recent.changes().values().flatten().map(Vec::len).sum(), Relaxed);
        *self.recent.write().unwrap_or_else(PoisonError::into_inner) = Arc::default();
        tail.begin(round);
        Ok(())
    }
}

impl Storage for Disk {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let changed = self.recent().changes().get(key).cloned();
        changed.map_or_else(|| self.sled.get(key), Ok)
    }

    fn scan(&self, from: &[u8]) -> Entries<'_> {
        let recent = self.recent();
        Box::new(Scan {
            recent,
            older: self.sled.scan(from).peekable(),
            from: Bound::Included(from.to_vec()),
        })
    }

    fn last_key_in(&self, space: u8) -> Result<Option<Vec<u8>>, Error> {
        let last = self
            .recent()
            .changes()
            .range(vec![space]..vec![space + 1])
            .next_back()
            .map(|(key, _)| key.clone());
        Ok(self.sled.last_key_in(space)?.max(last))
    }

    fn commit(&self, batch: Batch, position: u64) -> Result<(), Error> {
        let mut tail = self.tail.lock().unwrap_or_else(PoisonError::into_inner);
        self.watermark.raise_after(position, || {
            if !tail.append(&batch)? {
                return self.give_to_sled(&mut tail, batch);
            }
            self.recent().add(batch);
            Ok(())
        })
    }

    fn put_in_order(&self) -> Result<(), Error> {
        if self.read_only.is_some() || self.recent().changes().is_empty() {
            return Ok(());
        }
        let mut tail = self.tail.lock().unwrap_or_else(PoisonError::into_inner);
        self.give_to_sled(&mut tail, Batch::new())?;
        Ok(tail.clear()?)
    }

    fn is_due_for_reopening(&self) -> bool {
        self.given_to_sled_bytes.load(Relaxed) > REOPEN_AFTER_BYTES
    }

    fn watermark(&self) -> u64 {
        self.watermark.position_at_open
    }

    fn read_only(&self) -> Option<String> {
        self.read_only.clone()
    }
}

/// sled's entries, with the tail's changes laid over them.
struct Scan<'a> {
    recent: Arc<Recent>,
    older: Peekable<Entries<'a>>,
    from: Bound<Vec<u8>>,
}

impl Iterator for Scan<'_> {
    type Item = Result<(Vec<u8>, Vec<u8>), Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let older_key = match self.older.peek() {
                Some(Err(_)) => return self.older.next(),
                Some(Ok((key, _))) => Some(key),
                None => None,
            };
            let changes = self.recent.changes();
            let changed = changes.range::<Vec<u8>, _>((self.from.as_ref(), Bound::Unbounded)).next();
            let changed = changed.filter(|(key, _)| older_key.is_none_or(|older| *key <= older));
            let changed = changed.map(|(key, value)| (key.clone(), value.clone()));
            drop(changes);
            let (key, value) = match changed {
                Some(changed) => changed,
                None => self.older.next()?.map(|(key, value)| (key, Some(value))).ok()?,
            };
            while self.older.next_if(|older| older.as_ref().is_ok_and(|(older, _)| *older <= key)).is_some() {
            }
            self.from = Bound::Excluded(key.clone());
            if let Some(value) = value {
                return Some(Ok((key, value)));
            }
        }
    }
}
