//! Commits to a [`Disk`], and its background work: flushing the overlay, reopening sled and checking sealed segments.

use std::fs::{self, File};
use std::io::{self, Read};
use std::panic::resume_unwind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use relume_base::files::descriptors_are_short;

use super::disk::{Disk, FlusherState};
use super::paths::{DAMAGE_MARKER, NEW_SLED, SLED, has_room_for_second_sled};
use super::replica::Replica;
use super::{Findings, Storage, trust};
use crate::files::{at, remove};
use crate::log::find_gaps;
use crate::{Batch, Error};

/// The overlay is flushed at this size, or this long after a commit. Until then the commit is durable only in the log.
const FLUSH_AT_BYTES: usize = 512 << 10;
const FLUSH_AFTER: Duration = Duration::from_secs(1);
/// Commits wait while the overlay holds this much.
const MAX_OVERLAY_BYTES: usize = 128 << 20;
/// How many keys leave the overlay at a time, so that its lock is held briefly.
const EVICT_KEYS: usize = 512;
/// A copy is synced in pieces of this size, so that a commit's sync never queues behind much of it.
const COPY_BYTES: u64 = 2 << 20;

impl Storage for Disk {
    fn commit(&self, mut batch: Batch, position: u64) -> Result<(), Error> {
        let appender = self.appender.as_ref().map_err(|reason| Error::ReadOnly(reason.clone()))?;
        let is_full =
            |state: &mut FlusherState| !state.is_stopped && self.overlay_bytes() > MAX_OVERLAY_BYTES;
        self.changed.wait_while(&mut self.flusher.lock(), is_full);
        let entry = appender.lock().append(&mut batch, position)?;
        self.overlay.write().add(batch, entry);
        if self.flusher.lock().is_idle || self.overlay_bytes() >= FLUSH_AT_BYTES {
            self.changed.notify_all();
        }
        Ok(())
    }

    fn read_only(&self) -> Option<String> {
        self.appender.as_ref().err().cloned()
    }

    fn contains(&self, key: &[u8]) -> Result<bool, Error> {
        Ok(self.stored(key)?.is_some())
    }

    fn run_maintenance(&self) -> Result<(), Error> {
        if self.appender.is_err() {
            return Ok(());
        }
        std::thread::scope(|scope| {
            let has_sealed_segments = self.log.last_segment() > 0;
            let checker =
                if has_sealed_segments { Some(scope.spawn(|| self.check_sealed_segments())) } else { None };
            let flushed = self.flush_until_stopped();
            self.stop_maintenance();
            let Some(checker) = checker else { return flushed };
            flushed.and(checker.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })
    }

    fn stop_maintenance(&self) {
        self.flusher.lock().is_stopped = true;
        self.changed.notify_all();
    }

    fn close(self: Box<Self>) -> Result<(), Error> {
        let Some(folder) = self.folder.clone() else { return Ok(()) };
        // A full disk has no room for a flush, and none for a rebuild after a reboot, so sled is closed as it is.
        if let Ok(appender) = &self.appender {
            appender.lock().sync_watermark()?;
            self.flush_overlay()?;
        }
        let replica = Arc::into_inner(self.replica.into_inner()).ok_or(Error::Closed)?;
        replica.close(&folder.join(SLED))
    }

    fn check(&self) -> Result<Findings, Error> {
        let end = self.overlay.read().last.end;
        let (damage, _) = find_gaps(&self.log, 0..end, || false)?;
        Ok(Findings { damage, rebuilt_because: self.rebuilt_because.lock().clone() })
    }
}

impl Disk {
    fn flush_until_stopped(&self) -> Result<(), Error> {
        while !self.is_stopped() {
            match self.flush_when_due() {
                // The log has every commit, so sled can wait.
                Err(_) if descriptors_are_short() => {
                    tracing::warn!("there are too few file descriptors, so sled is written later");
                    self.changed.wait_while_for(
                        &mut self.flusher.lock(),
                        |state| !state.is_stopped,
                        FLUSH_AFTER,
                    );
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn flush_when_due(&self) -> Result<(), Error> {
        if self.replica().is_due_for_reopening() {
            self.reopen_sled()?;
        }
        let mut state = self.flusher.lock();
        state.is_idle = true;
        self.changed.wait_while(&mut state, |state| !state.is_stopped && self.overlay_bytes() == 0);
        state.is_idle = false;
        let is_gathering =
            |state: &mut FlusherState| !state.is_stopped && self.overlay_bytes() < FLUSH_AT_BYTES;
        self.changed.wait_while_for(&mut state, is_gathering, FLUSH_AFTER);
        if state.is_stopped {
            return Ok(());
        }
        drop(state);
        self.flush_overlay()
    }

    fn overlay_bytes(&self) -> usize {
        self.overlay.read().bytes
    }

    fn is_stopped(&self) -> bool {
        self.flusher.lock().is_stopped
    }

    /// Brings sled up to the last commit, and then evicts from the overlay what sled now has.
    pub(super) fn flush_overlay(&self) -> Result<(), Error> {
        let end = self.overlay.read().last.end;
        if let Err(error) = self.catch_up_sled(end) {
            if !descriptors_are_short() {
                self.save_overlay(&error);
            }
            return Err(error);
        }
        let mut next = Some(Vec::new());
        while let Some(from) = next {
            next = self.overlay.write().evict(end, &from, EVICT_KEYS);
        }
        let _state = self.flusher.lock();
        self.changed.notify_all();
        Ok(())
    }

    fn catch_up_sled(&self, end: u64) -> Result<(), Error> {
        loop {
            let locks = (self.sled_lock.lock(), self.wait_for_readers()?);
            let replica = self.replica();
            match replica.catch_up(&self.log, end) {
                Err(Error::Damaged(reason)) => {
                    drop(locks);
                    self.repair(replica, reason)?;
                }
                outcome => return outcome,
            }
        }
    }

    /// If the log has lost a commit that is not in sled yet, only the overlay has it. Writing the overlay to sled
    /// lets the next opening repair the log.
    fn save_overlay(&self, error: &Error) {
        let _writing = self.sled_lock.lock();
        let replica = self.replica();
        let overlay = self.overlay.read();
        let (changes, last) = (overlay.past(replica.checkpoint().end), overlay.last);
        drop(overlay);
        let _ = fs::write(self.log.folder.join(DAMAGE_MARKER), error.to_string());
        if let Err(error) = replica.write(changes, last) {
            tracing::error!(%error, "sled could not take the last commits from memory either");
        }
    }

    /// Opens a copy of sled and puts it in the place of the original, which serves reads until then.
    fn reopen_sled(&self) -> Result<(), Error> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let writing = self.sled_lock.lock();
        let old = self.replica();
        let draft = folder.join(NEW_SLED);
        if !has_room_for_second_sled(folder) {
            old.postpone_reopening();
            return Ok(());
        }
        let opened = self.copy_sled(&folder.join(SLED), &draft).and_then(|()| {
            let new = Replica::open(&draft, Some(old.segments()?))?;
            if new.checkpoint() != old.checkpoint() {
                return Err(Error::Damaged("sled lost its end".into()));
            }
            Ok(new)
        });
        match opened {
            Ok(new) => self.replace_sled(old, new),
            Err(Error::Damaged(reason)) => {
                drop(writing);
                self.repair(old, reason)
            }
            // The old sled still works, and the next start only takes longer.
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
            let source = File::open(file.path())?;
            let mut copy = File::create(&path).map_err(at(&path))?;
            while io::copy(&mut (&source).take(COPY_BYTES), &mut copy).map_err(at(&path))? == COPY_BYTES {
                copy.sync_data().map_err(at(&path))?;
                if self.is_stopped() {
                    return Err(Error::Closed);
                }
            }
        }
        Ok(())
    }

    /// Recovery has checked the last segment. A gap in an earlier segment stops all writing, so that a reopening
    /// repairs it before sled, which has the only copy, can be lost too.
    fn check_sealed_segments(&self) -> Result<(), Error> {
        let found = find_gaps(&self.log, 0..self.log.last_segment(), || self.is_stopped());
        if let Err(error) = &found {
            tracing::error!(%error, "the journal's log could not be checked");
        }
        let (gaps, _) = found.unwrap_or_default();
        let Some(gap) = gaps.into_iter().next() else { return Ok(()) };
        tracing::error!("the journal's log is damaged: {gap}");
        // If the marker exists, recovery has already tried to repair the gap.
        let marker = self.log.folder.join(DAMAGE_MARKER);
        if !marker.exists() && fs::write(marker, &gap).is_ok() {
            self.stop_maintenance();
            return Err(Error::Damaged(gap));
        }
        Ok(())
    }
}
