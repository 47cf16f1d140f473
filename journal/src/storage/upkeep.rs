//! What is done to a [`Disk`] in the background: feeding sled, reopening it, and checking the old segments.

use std::fs::{self, File};
use std::io::{self, Read};
use std::panic::resume_unwind;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::disk::Disk;
use super::recovery::{DAMAGE_NOTE, NEW_SLED, SLED, has_room_for_second_sled, install_sled};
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
/// A rebuild reads the whole log, so one that has failed is not tried again by every read.
const RETRY_REPAIR_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Upkeep {
    state: Mutex<State>,
    changed: Condvar,
    /// Held while sled is written or replaced.
    sled_lock: Mutex<()>,
    repair_failed_at: Mutex<Option<Instant>>,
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
            let check = (self.log.last_segment() > 0)
                .then(|| scope.spawn(|| self.check_sealed_segments().inspect_err(|_| self.upkeep.stop())));
            let fed = self.feed_sled_until_stopped();
            self.upkeep.stop();
            fed.and(check.map_or(Ok(()), |check| check.join().unwrap_or_else(|panic| resume_unwind(panic))))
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
        self.feed_sled(end).inspect_err(|error| self.save_overlay(error))?;
        let mut next = Some(Vec::new());
        while let Some(from) = next {
            next = self.overlay.write().forget(end, &from, FORGET_KEYS);
        }
        let _state = self.upkeep.state.lock();
        self.upkeep.changed.notify_all();
        Ok(())
    }

    fn feed_sled(&self, end: u64) -> Result<(), Error> {
        loop {
            let held = (self.upkeep.sled_lock.lock(), self.wait_for_readers()?);
            let replica = self.replica();
            match replica.catch_up(&self.log, end) {
                Err(Error::Damaged(why)) => {
                    drop(held);
                    self.repair(replica, why)?;
                }
                outcome => return outcome,
            }
        }
    }

    /// If the log has lost a commit that sled has not taken, only memory has it. From sled, the next opening mends the log.
    fn save_overlay(&self, error: &Error) {
        let _writing = self.upkeep.sled_lock.lock();
        let overlay = self.overlay.read();
        let (changes, last) = (overlay.all(), overlay.last);
        drop(overlay);
        let _ = fs::write(self.log.folder().join(DAMAGE_NOTE), error.to_string());
        if let Err(error) = self.replica().write(changes, last) {
            tracing::error!(%error, "sled could not take the last commits from memory either");
        }
    }

    /// Opens a copy of sled and puts it in the place of the original, which serves reads until then.
    fn reopen_sled(&self) -> Result<(), Error> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let writing = self.upkeep.sled_lock.lock();
        let (old, draft) = (self.replica(), folder.join(NEW_SLED));
        if !has_room_for_second_sled(folder) {
            old.postpone_reopening();
            return Ok(());
        }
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
        let mut failed_at = self.upkeep.repair_failed_at.lock();
        let has_just_failed = failed_at.is_some_and(|at| at.elapsed() < RETRY_REPAIR_AFTER);
        // A second rebuild in a row would fare no better than the first.
        if self.upkeep.is_repair_off || old.is_newly_built() || has_just_failed {
            return Err(Error::Damaged(why));
        }
        let end = self.overlay.read().last.end;
        let scratch = self.folder.is_none().then(super::copy::scratch_folder).transpose()?;
        let parent =
            self.folder.as_deref().or(scratch.as_ref().map(|scratch| scratch.path())).ok_or(Error::Closed)?;
        let new = Replica::build(&parent.join(NEW_SLED), &self.log, end).inspect_err(|_| {
            *failed_at = Some(Instant::now());
            let _ = remove(&parent.join(NEW_SLED));
        })?;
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

    /// The opening has checked the last segment. A gap in another ends the writing, so that a reopening mends it
    /// before sled, which has the only copy, can be lost too.
    fn check_sealed_segments(&self) -> Result<(), Error> {
        let gaps = self.gaps_before(self.log.last_segment(), || self.upkeep.is_stopped());
        let gaps =
            gaps.inspect_err(|error| tracing::error!(%error, "the journal's log could not be checked"));
        let Some(gap) = gaps.unwrap_or_default().into_iter().next() else { return Ok(()) };
        tracing::error!("the journal's log is damaged: {gap}");
        // With the note there, the opening has tried to mend the gap already.
        let note = self.log.folder().join(DAMAGE_NOTE);
        if !note.exists() && fs::write(note, &gap).is_ok() { Err(Error::Damaged(gap)) } else { Ok(()) }
    }
}
