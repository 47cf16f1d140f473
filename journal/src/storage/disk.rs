//! A journal's files as one store. A commit goes to the log and the overlay, and sled takes it later.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::overlay::{Overlay, successor};
use super::replica::Replica;
use super::upkeep::Upkeep;
use super::{Entries, Findings, Source, Storage};
use crate::Error;
use crate::batch::Batch;
use crate::log::{Appender, Log, Scanned};

/// A scan fetches few entries at first, since most want few.
const FIRST_PAGE_ENTRIES: usize = 4;
const LARGEST_PAGE_ENTRIES: usize = 256;

pub struct Disk {
    pub(super) log: Arc<Log>,
    pub(super) overlay: RwLock<Overlay>,
    /// Replaced as a whole, so that no read waits while sled is reopened.
    pub(super) replica: RwLock<Arc<Replica>>,
    /// The journal's folder. `None` for a reader, which may write nothing there.
    pub(super) folder: Option<PathBuf>,
    pub(super) upkeep: Upkeep,
    /// Why sled was rebuilt since the opening, if it was.
    pub(super) rebuilt_because: Mutex<Option<String>>,
    /// Fails with the reason that there is none.
    pub(super) appender: Result<Mutex<Appender>, String>,
}

impl Disk {
    /// A store for reading, which writes nothing in the journal's folder.
    pub(super) fn new(log: Arc<Log>, replica: Replica, overlay: Overlay) -> Self {
        Self {
            log,
            overlay: overlay.into(),
            replica: Arc::new(replica).into(),
            folder: None,
            upkeep: Upkeep::default(),
            rebuilt_because: Mutex::default(),
            appender: Err("it is a copy for reading".into()),
        }
    }

    pub fn refuse_writes(&mut self, why: String) {
        self.appender = Err(why);
    }

    pub(super) fn replica(&self) -> Arc<Replica> {
        self.replica.read().clone()
    }

    /// If sled turns out to be damaged, it is rebuilt and the read is made again.
    fn read_sled<T>(&self, read: impl Fn(&Replica) -> Result<T, Error>) -> Result<T, Error> {
        let replica = self.replica();
        match read(&replica) {
            Err(Error::Damaged(why)) => {
                self.repair(replica, why)?;
                read(&self.replica())
            }
            outcome => outcome,
        }
    }

    /// A change leaves the overlay only after sled has it, so the overlay must be asked first.
    fn stored(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let changed = self.overlay.read().get(key);
        changed.map_or_else(|| self.read_sled(|replica| replica.get(key)), Ok)
    }

    /// The next entries from `from` on, and the key at which to go on if there may be more.
    fn page(&self, prefix: &[u8], from: &[u8], limit: usize) -> Result<(Batch, Option<Vec<u8>>), Error> {
        let changes = self.overlay.read().page(prefix, from, limit);
        let mut page = self.read_sled(|replica| replica.page(prefix, from, limit))?;
        // Past the last key of a full page, what that side holds is not known yet.
        let full_pages = [&changes, &page].into_iter().filter(|side| side.len() == limit);
        let next = full_pages.filter_map(|side| side.keys().next_back()).min().map(|key| successor(key));
        page.extend(changes);
        if let Some(next) = &next {
            page.split_off(next);
        }
        Ok((page, next))
    }

    /// Every gap in the log from its start up to the address `end`. `is_cancelled` ends the search early.
    pub(super) fn gaps_before(
        &self,
        end: u64,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<Vec<String>, Error> {
        let (mut scan, mut reached, mut gaps) = (self.log.scan(0), 0, Vec::new());
        while reached < end && !is_cancelled() {
            reached = match scan.next()?.unwrap_or(Scanned::Gap(reached..end)) {
                Scanned::Entry(entry) => entry.checkpoint.end,
                Scanned::Gap(gap) => {
                    gaps.push(self.log.describe_gap(&gap));
                    gap.end
                }
            };
        }
        Ok(gaps)
    }
}

impl Source for Disk {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.stored(key)?.map(|stored| self.log.resolve(key, &stored)).transpose()
    }

    fn scan(&self, prefix: &[u8], from: &[u8]) -> Entries<'_> {
        let (prefix, mut next) = (prefix.to_vec(), Some(from.to_vec()));
        let (mut page, mut limit) = (Batch::new(), FIRST_PAGE_ENTRIES);
        Box::new(std::iter::from_fn(move || {
            loop {
                match page.pop_first() {
                    Some((key, Some(stored))) => {
                        return Some(self.log.resolve(&key, &stored).map(|value| (key, value)));
                    }
                    Some((_, None)) => continue,
                    None => {}
                }
                (page, next) = match self.page(&prefix, &next.take()?, limit) {
                    Ok(fetched) => fetched,
                    Err(error) => return Some(Err(error)),
                };
                limit = LARGEST_PAGE_ENTRIES.min(limit * 4);
            }
        }))
    }

    fn position(&self) -> u64 {
        self.overlay.read().last.position
    }
}

impl Storage for Disk {
    fn commit(&self, mut batch: Batch, position: u64) -> Result<(), Error> {
        let appender = self.appender.as_ref().map_err(|why| Error::ReadOnly(why.clone()))?;
        self.wait_for_sled();
        let entry = appender.lock().append(&mut batch, position)?;
        self.overlay.write().add(batch, entry);
        self.note_commit();
        Ok(())
    }

    fn read_only(&self) -> Option<String> {
        self.appender.as_ref().err().cloned()
    }

    fn contains(&self, key: &[u8]) -> Result<bool, Error> {
        Ok(self.stored(key)?.is_some())
    }

    fn run_upkeep(&self) -> Result<(), Error> {
        if self.appender.is_ok() { self.keep_up() } else { Ok(()) }
    }

    fn stop_upkeep(&self) {
        self.upkeep.stop();
    }

    fn close(self: Box<Self>) -> Result<(), Error> {
        let Some(folder) = self.folder.clone() else { return Ok(()) };
        // A full disk has no room to feed sled, and none to rebuild it after a reboot, so it is closed as it is.
        if let Ok(appender) = &self.appender {
            appender.lock().sync_watermark()?;
            self.hand_over()?;
        }
        let replica = Arc::into_inner(self.replica.into_inner()).ok_or(Error::Closed)?;
        replica.close(&folder.join(super::recovery::SLED))
    }

    fn check(&self) -> Result<Findings, Error> {
        let end = self.overlay.read().last.end;
        let damage = self.gaps_before(end, || false)?;
        Ok(Findings { damage, rebuilt_because: self.rebuilt_because.lock().clone() })
    }
}
