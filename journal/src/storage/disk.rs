//! A journal's files as one store: sled, and in front of it the tail.
//!
//! A commit through sled takes two writes on other threads, which is over twice the cost of a plain append. So
//! a commit goes to the tail, and sled takes the tail whenever that is full.

use std::iter::Peekable;
use std::ops::{Bound, RangeInclusive};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard};

use serde::{Deserialize, Serialize};

use super::sled::Sled;
use super::tail::Tail;
use super::{Batch, Entries, Storage};
use crate::Error;
use crate::layout::{self, ROUND};
use crate::watermark::Watermark;

/// sled takes a snapshot only as it opens, and replays all that it was given since the last. Its cache also
/// overshoots until then. An opening costs in step with the file, so a larger one is opened less often.
const REOPEN_AFTER_BYTES: RangeInclusive<usize> = 3 << 20..=16 << 20;
const REOPEN_AFTER_SHARE: usize = 64;

pub struct Disk {
    sled: Sled,
    tail: Mutex<Tail>,
    /// Replaced and not emptied when sled takes it, so that a scan under way misses nothing.
    recent: RwLock<Arc<Recent>>,
    given_to_sled_bytes: AtomicUsize,
    reopen_after_bytes: usize,
    watermark: Watermark,
    read_only: Option<String>,
}

/// What sled knows of the tail.
#[derive(Default, Serialize, Deserialize)]
pub struct Round {
    pub number: u64,
    pub is_half_taken: bool,
}

impl Round {
    pub fn as_batch(&self) -> Result<Batch, Error> {
        let mut batch = Batch::new();
        layout::put(&mut batch, &[ROUND], &crate::encode(self)?);
        Ok(batch)
    }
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
        let stored = layout::get_through(|key| sled.get(key), &[ROUND])?;
        let round = stored.map_or(Ok(Round::default()), |bytes| crate::decode(&bytes))?;
        let (tail, recent) = Tail::open(folder, round.number)?;
        if round.is_half_taken && recent.is_empty() {
            return Err(Error::Damaged("sled has lost the end of what it was given".into()));
        }
        let share = sled.file_bytes()? / REOPEN_AFTER_SHARE;
        Ok(Self {
            reopen_after_bytes: share.clamp(*REOPEN_AFTER_BYTES.start(), *REOPEN_AFTER_BYTES.end()),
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

    fn tail(&self) -> MutexGuard<'_, Tail> {
        self.tail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// sled recovers a prefix of its writes, and the next round comes last. Until that is stored the tail still
    /// counts, and covers whatever part of it sled has.
    fn give_to_sled(&self) -> Result<(), Error> {
        let (recent, number) = (self.recent(), self.tail().round);
        let first = Round { number, is_half_taken: true }.as_batch()?;
        let last = Round { number: number + 1, is_half_taken: false }.as_batch()?;
        self.sled.write(first.iter().chain(recent.changes().iter()).chain(&last))?;
        self.given_to_sled_bytes.fetch_add(recent.changes().values().flatten().map(Vec::len).sum(), Relaxed);
        *self.recent.write().unwrap_or_else(PoisonError::into_inner) = Arc::default();
        Ok(self.tail().begin(number + 1)?)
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
        // It is full only if sled could not take it. Then it must not grow on.
        self.tidy()?;
        self.watermark.raise_after(position, || {
            self.tail().append(&batch)?;
            self.recent().add(batch);
            Ok(())
        })
    }

    fn tidy(&self) -> Result<(), Error> {
        let is_full = self.tail().is_full();
        if is_full { self.give_to_sled() } else { Ok(()) }
    }

    fn finish(&self) -> Result<(), Error> {
        if self.read_only.is_some() {
            return Ok(());
        }
        if !self.recent().changes().is_empty() {
            self.give_to_sled()?;
        }
        Ok(self.tail().clear()?)
    }

    fn is_due_for_reopening(&self) -> bool {
        self.given_to_sled_bytes.load(Relaxed) > self.reopen_after_bytes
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
