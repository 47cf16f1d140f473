//! What is done to a [`Disk`] in the background: feeding sled, reopening it, and checking the old segments.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::disk::Disk;
use super::recovery::{DAMAGE_NOTE, NEW_SLED, SLED, install_sled};
use super::replica::Replica;
use super::trust;
use crate::Error;
use crate::files::{at, lock_within, remove};
use crate::log::Watermark;
use crate::mirror::PAUSE_LIMIT;

/// sled is fed when this much has gathered, or this long after a commit. Until then only the log has the commit.
const FEED_AT_BYTES: usize = 512 << 10;
const FEED_AFTER: Duration = Duration::from_secs(1);
/// Commits wait while the overlay holds this much.
const MOST_OVERLAY_BYTES: usize = 128 << 20;
/// How many keys leave the overlay at a time, so that its lock is held briefly.
const FORGET_KEYS: usize = 512;
/// A copy is synced in pieces of this size, so that a commit's sync never queues behind much of it.
const COPY_BYTES: u64 = 2 << 20;

#[derive(Default)]
pub struct Upkeep {
    state: Mutex<State>,
    changed: Condvar,
    /// Held while sled is written or replaced.
    sled_lock: Mutex<()>,
    /// Set while sled is being read to mend the log, when it cannot be rebuilt from that log.
    pub is_repair_off: bool,
}

#[derive(Default)]
struct State {
    is_idle: bool,
    is_stopped: bool,
}

impl Upkeep {
    pub fn stop(&self) {
        self.state.lock().is_stopped = true;
        self.changed.notify_all();
    }

    fn is_stopped(&self) -> bool {
        self.state.lock().is_stopped
    }
}

impl Disk {
    pub(super) fn keep_up(&self) -> Result<(), Error> {
        std::thread::scope(|scope| {
            if self.log.last_segment() > 0 {
                scope.spawn(|| self.check_sealed_segments());
            }
            let outcome = self.feed_sled_until_stopped();
            self.upkeep.stop();
            outcome
        })
    }

    fn feed_sled_until_stopped(&self) -> Result<(), Error> {
        loop {
            if self.replica().is_due_for_reopening() {
                self.reopen_sled()?;
            }
            let mut state = self.upkeep.state.lock();
            state.is_idle = true;
            self.upkeep
                .changed
                .wait_while(&mut state, |state| !state.is_stopped && self.overlay_bytes() == 0);
            state.is_idle = false;
            let is_gathering = |state: &mut State| !state.is_stopped && self.overlay_bytes() < FEED_AT_BYTES;
            self.upkeep.changed.wait_while_for(&mut state, is_gathering, FEED_AFTER);
            if state.is_stopped {
                return Ok(());
            }
            drop(state);
            self.hand_over()?;
        }
    }

    fn overlay_bytes(&self) -> usize {
        self.overlay.read().bytes
    }

    pub(super) fn note_commit(&self) {
        if self.upkeep.state.lock().is_idle || self.overlay_bytes() >= FEED_AT_BYTES {
            self.upkeep.changed.notify_all();
        }
    }

    pub(super) fn wait_for_sled(&self) {
        let is_full = |state: &mut State| !state.is_stopped && self.overlay_bytes() > MOST_OVERLAY_BYTES;
        self.upkeep.changed.wait_while(&mut self.upkeep.state.lock(), is_full);
    }

    /// Gives sled all that the overlay has, and then drops it from there.
    pub(super) fn hand_over(&self) -> Result<(), Error> {
        let end = self.overlay.read().last.end;
        loop {
            let held = (self.upkeep.sled_lock.lock(), self.wait_for_readers()?);
            let replica = self.replica();
            match replica.catch_up(&self.log, end) {
                Err(Error::Damaged(why)) => {
                    drop(held);
                    self.repair(replica, why)?;
                }
                outcome => break outcome?,
            }
        }
        let mut next = Some(Vec::new());
        while let Some(from) = next {
            next = self.overlay.write().forget(end, &from, FORGET_KEYS);
        }
        let _state = self.upkeep.state.lock();
        self.upkeep.changed.notify_all();
        Ok(())
    }

    /// Opens a copy of sled and puts it in the place of the original, which serves reads until then.
    fn reopen_sled(&self) -> Result<(), Error> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let writing = self.upkeep.sled_lock.lock();
        let (old, draft) = (self.replica(), folder.join(NEW_SLED));
        let opened = self.copy_sled(&folder.join(SLED), &draft).and_then(|()| {
            let new = Replica::open(&draft, Some(old.segments()?))?;
            if new.checkpoint() == old.checkpoint() {
                Ok(new)
            } else {
                Err(Error::Damaged("sled lost its end".into()))
            }
        });
        match opened {
            Ok(new) => self.replace_sled(old, new),
            Err(Error::Damaged(why)) => {
                drop(writing);
                self.repair(old, why)
            }
            // The old one still works, and the next start only takes longer.
            Err(error) => {
                if error != Error::Closed {
                    tracing::warn!(%error, "sled could not be reopened, and will be later");
                }
                old.postpone_reopening();
                remove(&draft)
            }
        }
    }

    fn copy_sled(&self, from: &Path, to: &Path) -> Result<(), Error> {
        remove(to)?;
        fs::create_dir(to).map_err(at(to))?;
        for file in fs::read_dir(from).map_err(at(from))? {
            let file = file?;
            if file.file_type()?.is_dir() || file.file_name() == trust::FILE {
                continue;
            }
            let path = to.join(file.file_name());
            let (source, mut copy) = (File::open(file.path())?, File::create(&path).map_err(at(&path))?);
            while io::copy(&mut (&source).take(COPY_BYTES), &mut copy).map_err(at(&path))? == COPY_BYTES {
                copy.sync_data().map_err(at(&path))?;
                if self.upkeep.is_stopped() {
                    return Err(Error::Closed);
                }
            }
        }
        Ok(())
    }

    /// Rebuilds sled from the log, unless `damaged` has been replaced already.
    pub(super) fn repair(&self, damaged: Arc<Replica>, why: String) -> Result<(), Error> {
        // Whoever holds the lock may be waiting for this handle to go.
        let damaged_at = Arc::downgrade(&damaged);
        drop(damaged);
        let _writing = self.upkeep.sled_lock.lock();
        let old = self.replica();
        if !std::ptr::eq(damaged_at.as_ptr(), Arc::as_ptr(&old)) {
            return Ok(());
        }
        // A second rebuild in a row would fare no better than the first.
        if self.upkeep.is_repair_off || old.is_newly_built() {
            return Err(Error::Damaged(why));
        }
        let end = self.overlay.read().last.end;
        let scratch = self.folder.is_none().then(super::copy::scratch_folder).transpose()?;
        let parent =
            self.folder.as_deref().or(scratch.as_ref().map(|scratch| scratch.path())).ok_or(Error::Closed)?;
        let new = Replica::build(&parent.join(NEW_SLED), &self.log, end)?;
        tracing::warn!("sled was rebuilt from the journal's log, with nothing lost: {why}");
        *self.rebuilt_because.lock() = Some(why);
        self.replace_sled(old, new)
    }

    fn replace_sled(&self, mut old: Arc<Replica>, new: Replica) -> Result<(), Error> {
        let _readers = self.wait_for_readers()?;
        *self.replica.write() = Arc::new(new);
        // Closing sled takes a sync, which no read must be left to do.
        while let Err(shared) = Arc::try_unwrap(old) {
            old = shared;
            std::thread::sleep(Duration::from_millis(1));
        }
        self.folder.as_deref().map_or(Ok(()), install_sled)
    }

    /// Waits for another process that is copying sled, and keeps it waiting while the returned file is open.
    fn wait_for_readers(&self) -> Result<Option<File>, Error> {
        let Ok(file) = File::open(self.log.folder().join(Watermark::FILE)) else { return Ok(None) };
        lock_within(&file, if self.folder.is_some() { PAUSE_LIMIT } else { Duration::ZERO })?;
        Ok(Some(file))
    }

    /// The opening has checked the last segment. A gap in another is mended by the next opening, which this tells.
    fn check_sealed_segments(&self) {
        let gaps = self.gaps_before(self.log.last_segment(), || self.upkeep.is_stopped());
        match gaps.as_deref() {
            Ok([]) => {}
            Ok([gap, ..]) => {
                tracing::error!(
                    "the journal's log is damaged, and the next start will mend it from sled: {gap}"
                );
                let _ = fs::write(self.log.folder().join(DAMAGE_NOTE), gap);
            }
            Err(error) => tracing::error!(%error, "the journal's log could not be checked"),
        }
    }
}
