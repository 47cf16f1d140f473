//! Opens a journal's files. Whichever of the log and sled is whole repairs the other.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::disk::Disk;
use super::overlay::Overlay;
use super::replica::Replica;
use super::rewrite::{self, Rewrite};
use super::sled::DATA_FILE;
use super::{Source, Storage};
use crate::Error;
use crate::files::{at, exchange, remove, sync_path};
use crate::layout::{BLOBS, RECORDS, RUNS};
use crate::log::{Appender, Checkpoint, Log, Scanned};

pub const LOG: &str = "log";
pub const NEW_LOG: &str = "log.new";
pub const SLED: &str = "sled";
pub const NEW_SLED: &str = "sled.new";
const OLD_SLED: &str = "sled.old";
/// A file in the log's folder that tells the next opening to check every segment.
pub const DAMAGE_NOTE: &str = "damaged";
const SPARE_BYTES: u64 = 16 << 20;

/// Opens the journal in `folder` for writing. The caller holds its lock.
pub fn open_for_writing(folder: &Path) -> Result<Disk, Error> {
    // A swap of the two logs may not have been synced, and a power cut must not undo it under later commits.
    if folder.join(NEW_LOG).exists() {
        sync_path(folder)?;
    }
    for leftover in [NEW_LOG, NEW_SLED, OLD_SLED] {
        remove(&folder.join(leftover))?;
    }
    let log = Arc::new(Log::open(&folder.join(LOG))?);
    let mut found = recover(log, folder, folder).inspect_err(|_| _ = remove(&folder.join(NEW_SLED)))?;
    if let Some(damage) = found.log_damage.take() {
        match mend_log(&found, folder) {
            // `found` no longer describes the files, so from here on every error must end the opening.
            Ok(()) => {
                drop(found);
                sync_path(folder)?;
                tracing::warn!("the journal's log was mended from sled, with no record lost: {damage}");
                remove(&folder.join(NEW_LOG))?;
                remove(&folder.join(SLED))?;
                found = rebuild(Arc::new(Log::open(&folder.join(LOG))?), folder)?;
            }
            // Reads that need neither the gap nor the end of the log still work.
            Err(error) if found.can_append => {
                tracing::error!(%error, "the journal's log is damaged and cannot be mended: {damage}");
                remove(&folder.join(NEW_LOG))?;
            }
            Err(error) => return remove(&folder.join(NEW_LOG)).and(Err(error)),
        }
    } else {
        remove(&folder.join(LOG).join(DAMAGE_NOTE))?;
    }
    let Found { mut disk, is_torn, is_rebuilt, .. } = found;
    let last = disk.overlay.get_mut().last;
    disk.appender = Ok(Appender::open(disk.log.clone(), last, is_torn)?.into());
    disk.folder = Some(folder.to_owned());
    disk.upkeep.is_repair_off = false;
    if is_rebuilt {
        install_sled(folder)?;
    }
    if let Some(why) = disk.rebuilt_because.get_mut().as_ref().filter(|_| last.position > 0) {
        tracing::warn!("sled was rebuilt from the journal's log, with nothing lost: {why}");
    }
    Ok(disk)
}

/// Opens `log` for reading, with the copy of sled that is in `scratch`. `folder` is the journal's own.
pub fn open_for_reading(log: Log, scratch: &Path, folder: &Path) -> Result<Disk, Error> {
    let mut found = recover(Arc::new(log), scratch, folder)?;
    found.disk.log.sync_for_reading();
    found.disk.upkeep.is_repair_off = false;
    Ok(found.disk)
}

/// A store that can be read, and what must be done before it is written.
struct Found {
    disk: Disk,
    /// The log has a gap, which sled covers.
    log_damage: Option<String>,
    /// Whether sled was known to be whole, and the log reaches sled's checkpoint.
    can_append: bool,
    is_sled_trusted: bool,
    is_torn: bool,
    /// sled is in [`NEW_SLED`].
    is_rebuilt: bool,
}

/// Uses sled if it is whole, and else the log alone, and else what both have between them.
fn recover(log: Arc<Log>, sled_parent: &Path, folder: &Path) -> Result<Found, Error> {
    let sled_folder = sled_parent.join(SLED);
    let mut known_position = 0;
    let resumed = Replica::open_trusted(&sled_folder, &folder.join(SLED)).and_then(|replica| {
        known_position = replica.checkpoint().position;
        resume(log.clone(), replica, true)
    });
    let (why, is_useless) = match resumed {
        Ok(found) => return Ok(found),
        Err(Error::Damaged(why)) => (why, true),
        Err(other) => (other.to_string(), false),
    };
    let log_damage = match last_entry(&log) {
        Ok(last) if last.position < known_position => lost_positions(last.position, known_position),
        Ok(_) => {
            if is_useless && !has_room_for_second_sled(sled_parent) {
                remove(&sled_folder)?;
            }
            let mut found = rebuild(log, sled_parent)?;
            *found.disk.rebuilt_because.get_mut() = Some(why);
            return Ok(found);
        }
        Err(damage @ Error::Damaged(_)) => damage,
        Err(other) => return Err(other),
    };
    if known_position > 0 {
        return Err(log_damage);
    }
    match Replica::open_untrusted(&sled_folder).and_then(|replica| resume(log, replica, false)) {
        Err(Error::Damaged(_)) => Err(log_damage),
        resumed => resumed,
    }
}

/// Reads the log past sled's checkpoint into the overlay, and checks the log's last segment on the way.
fn resume(log: Arc<Log>, replica: Replica, is_sled_trusted: bool) -> Result<Found, Error> {
    let checkpoint = replica.checkpoint();
    let checks_all = !is_sled_trusted || log.folder().join(DAMAGE_NOTE).exists();
    let mut reached = if checks_all { 0 } else { checkpoint.address.min(log.last_segment()) };
    let (mut scan, mut log_damage, mut has_checkpoint) = (log.scan(reached), None, checkpoint.end == 0);
    while reached < checkpoint.end {
        reached = match scan.next()?.unwrap_or(Scanned::Gap(reached..checkpoint.end)) {
            Scanned::Entry(entry) => {
                has_checkpoint = entry.checkpoint == checkpoint;
                entry.checkpoint.end
            }
            Scanned::Gap(gap) => {
                log_damage.get_or_insert(log.describe_gap(&gap));
                gap.end
            }
        };
    }
    if !has_checkpoint && log_damage.is_none() {
        return Err(Error::Damaged("sled belongs to another log".into()));
    }
    let (mut scan, mut overlay) = (log.scan(checkpoint.end), Overlay::after(checkpoint));
    while let Some(entry) = scan.next_entry()? {
        overlay.add(entry.batch()?, entry.checkpoint);
    }
    let is_torn = scan.is_torn;
    check_end(&log, overlay.last, is_torn)?;
    let can_append = is_sled_trusted && (has_checkpoint || overlay.last != checkpoint);
    let mut disk = Disk::new(log, replica, overlay);
    disk.upkeep.is_repair_off = true;
    if log_damage.is_some() && !can_append {
        check_against_log(&disk)?;
        rewrite::check(&disk)?;
    }
    Ok(Found { disk, log_damage, can_append, is_sled_trusted, is_torn, is_rebuilt: false })
}

fn rebuild(log: Arc<Log>, sled_parent: &Path) -> Result<Found, Error> {
    let last = last_entry(&log)?;
    let replica = Replica::build(&sled_parent.join(NEW_SLED), &log, last.end)?;
    Ok(Found { is_rebuilt: true, ..resume(log, replica, true)? })
}

/// The end of a log that has no gap.
fn last_entry(log: &Log) -> Result<Checkpoint, Error> {
    let (mut scan, mut last) = (log.scan(0), Checkpoint::default());
    while let Some(entry) = scan.next_entry()? {
        last = entry.checkpoint;
    }
    check_end(log, last, scan.is_torn)?;
    if log.is_missing() {
        Err(Error::Damaged(format!("{} has no segment", log.folder().display())))
    } else {
        Ok(last)
    }
}

fn check_end(log: &Log, last: Checkpoint, is_torn: bool) -> Result<(), Error> {
    match log.watermark {
        Some(watermark) if last.position < watermark.position => {
            Err(lost_positions(last.position, watermark.position))
        }
        None if is_torn => {
            Err(Error::Damaged("the log's last entry is broken, and so is the watermark".into()))
        }
        _ => Ok(()),
    }
}

pub fn lost_positions(last_found: u64, last_committed: u64) -> Error {
    Error::Damaged(format!("positions {} to {last_committed} were committed and are gone", last_found + 1))
}

/// Writes a new log from what sled and the old log have, and swaps the two.
fn mend_log(found: &Found, folder: &Path) -> Result<(), Error> {
    if found.can_append {
        check_against_log(&found.disk)?;
        rewrite::check(&found.disk)?;
    }
    // Index entries are replaced in place, so a sled that may be stale cannot vouch for them.
    Rewrite { keeps_index: found.is_sled_trusted }.write(&found.disk, &folder.join(NEW_LOG))?;
    exchange(&folder.join(NEW_LOG), &folder.join(LOG))
}

/// Proves that `disk` has all that can still be read of its log, so that a sled of another journal mends nothing.
fn check_against_log(disk: &Disk) -> Result<(), Error> {
    let mut scan = disk.log.scan(0);
    while let Some(scanned) = scan.next()? {
        let Scanned::Entry(entry) = scanned else { continue };
        for (key, stored) in entry.batch()? {
            let is_kept = match (key.first(), stored) {
                (Some(&RECORDS | &RUNS), Some(stored)) => {
                    disk.get(&key)? == Some(disk.log.resolve(&key, &stored)?)
                }
                (Some(&BLOBS), _) => disk.contains(&key)?,
                _ => true,
            };
            if !is_kept {
                return Err(Error::Damaged(format!("sled lacks {}", crate::layout::describe(&key))));
            }
        }
    }
    Ok(())
}

/// Whether a copy of the sled in `folder` fits, with room to spare for the commits that come meanwhile.
pub fn has_room_for_second_sled(folder: &Path) -> bool {
    let bytes = fs::metadata(folder.join(SLED).join(DATA_FILE)).map_or(0, |data| data.len());
    rustix::fs::statvfs(folder).is_ok_and(|disk| disk.f_bavail * disk.f_frsize > bytes + SPARE_BYTES)
}

/// Puts [`NEW_SLED`] in the place of [`SLED`]. A crash in between leaves no sled, and the next opening builds one.
pub fn install_sled(folder: &Path) -> Result<(), Error> {
    let (sled, old) = (folder.join(SLED), folder.join(OLD_SLED));
    remove(&old)?;
    if sled.exists() {
        fs::rename(&sled, &old).map_err(at(&sled))?;
    }
    fs::rename(folder.join(NEW_SLED), &sled).map_err(at(&sled))?;
    remove(&old)
}
