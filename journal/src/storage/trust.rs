//! Whether sled's files can be trusted. They cannot if the machine went down while they were open.
//!
//! sled overwrites old data before the new place of that data is durable, so its files are consistent only
//! in the page cache. A kill leaves that cache alone. A reboot or a new mount does not.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::Error;
use crate::files::{at, checksummed, open_for_update, read_checksummed};

pub const FILE: &str = "state";
/// Raise it with any change to how sled holds the log's keys. A sled of another layout is rebuilt.
const LAYOUT: u64 = 2;
const CLOSED: u64 = 0;
/// This stands for a page cache that cannot be identified, and so never matches.
const UNKNOWN_CACHE: u64 = 1;

/// The file in sled's folder that says how sled was left.
pub struct StateFile {
    path: PathBuf,
    file: File,
    page_cache: u64,
}

impl StateFile {
    /// How many intact segments sled's file had. Fails with the reason if sled cannot be trusted.
    /// `folder` may be a copy of the folder `original`.
    pub fn check(folder: &Path, original: &Path) -> Result<u64, Error> {
        let Some([LAYOUT, page_cache, segments]) = read_checksummed(&folder.join(FILE))? else {
            return Err(Error::Damaged("sled is missing, or its state is not known".into()));
        };
        if page_cache == CLOSED || (page_cache != UNKNOWN_CACHE && page_cache == page_cache_of(original)) {
            return Ok(segments);
        }
        Err(Error::Damaged("the machine went down, or the files were moved, while sled was open".into()))
    }

    /// Marks sled as open, or as untrusted. That is durable before sled writes anything.
    pub fn open(folder: &Path, is_trusted: bool) -> Result<Self, Error> {
        let path = folder.join(FILE);
        let state = Self { file: open_for_update(&path)?, page_cache: page_cache_of(folder), path };
        let length = if is_trusted { checksummed(&[0; 3]).len() as u64 } else { 0 };
        state.file.set_len(length).map_err(at(&state.path))?;
        if is_trusted {
            // sled blanks its free segments as it opens, so no number of them is promised yet.
            state.write(state.page_cache, 0)?;
        }
        state.sync()?;
        Ok(state)
    }

    pub fn record_segments(&self, segments: u64) -> Result<(), Error> {
        self.write(self.page_cache, segments)
    }

    /// All of sled's files must have been synced.
    pub fn record_closed(&self, segments: u64) -> Result<(), Error> {
        self.write(CLOSED, segments)?;
        self.sync()
    }

    /// Makes the next opening rebuild sled.
    pub fn distrust(&self) {
        // If this fails, that opening meets the same damage as this one did.
        let _ = self.file.set_len(0);
    }

    pub fn is_distrusted(&self) -> Result<bool, Error> {
        Ok(self.file.metadata().map_err(at(&self.path))?.len() == 0)
    }

    fn write(&self, page_cache: u64, segments: u64) -> Result<(), Error> {
        self.file.write_all_at(&checksummed(&[LAYOUT, page_cache, segments]), 0).map_err(at(&self.path))
    }

    fn sync(&self) -> Result<(), Error> {
        self.file.sync_data().map_err(at(&self.path))
    }
}

/// A number that stays the same for as long as `folder` is the same folder, in the same mount of the same boot.
fn page_cache_of(folder: &Path) -> u64 {
    let Ok(boot) = fs::read_to_string("/proc/sys/kernel/random/boot_id") else { return UNKNOWN_CACHE };
    let Ok(metadata) = fs::metadata(folder) else { return UNKNOWN_CACHE };
    let identity = format!("{boot} {} {} {}", mount_id(folder), metadata.dev(), metadata.ino());
    u64::from_le_bytes(blake3::hash(identity.as_bytes()).as_bytes().as_chunks().0[0])
}

/// Linux 6.8 and later give an id that is never used again. Earlier versions may reuse an id.
#[cfg(target_os = "linux")]
fn mount_id(folder: &Path) -> u64 {
    use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
    const MNT_ID_UNIQUE: StatxFlags = StatxFlags::from_bits_retain(0x4000);
    statx(CWD, folder, AtFlags::empty(), MNT_ID_UNIQUE).map_or(0, |status| status.stx_mnt_id)
}

#[cfg(not(target_os = "linux"))]
fn mount_id(_folder: &Path) -> u64 {
    0
}
