//! Reads a journal that may be open. The log is read in place, and sled through a private copy, since opening
//! sled writes to it and locks everyone else out.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::recovery::{self, LOG, NEW_LOG, SLED};
use super::{Medium, Storage};
use crate::files::remove;
use crate::folder::{Format, format_of};
use crate::log::{Log, Watermark};
use crate::mirror::copy_at_one_instant;
use crate::{Error, format1};

pub struct CopyOf(pub PathBuf);

impl Medium for CopyOf {
    fn open(&self, _after_failure: bool) -> Result<Box<dyn Storage>, Error> {
        let identity = || self.0.metadata().map(|folder| folder.ino()).ok();
        loop {
            let before = identity();
            let opened = open_copy(&self.0);
            // A purge swaps the folder, and sled from before it does not fit the log from after it.
            if identity() == before {
                return opened;
            }
        }
    }

    fn has_room(&self) -> bool {
        false
    }
}

fn open_copy(folder: &Path) -> Result<Box<dyn Storage>, Error> {
    // Removed on return: sled works on through its open files, and a killed reader leaves nothing.
    let scratch = scratch_folder()?;
    match format_of(folder)? {
        None => Err(Error::Missing(folder.to_owned())),
        Some(Format::One) => Ok(Box::new(format1::Store::open_copy(folder, scratch.path())?)),
        Some(Format::Two) => {
            let log = copy_sled_and_open_log(folder, scratch.path())?;
            Ok(Box::new(recovery::open_for_reading(log, scratch.path(), folder)?))
        }
    }
}

/// sled is copied first, so that it is not ahead of the log as that is then found.
pub fn copy_sled_and_open_log(folder: &Path, scratch: &Path) -> Result<Log, Error> {
    // A migration that was cut short just after it took effect has left the log under its draft's name.
    let log_folder = folder.join(if folder.join(LOG).exists() { LOG } else { NEW_LOG });
    if let Err(error) = copy_at_one_instant(folder, scratch, &[], SLED, &log_folder.join(Watermark::FILE)) {
        tracing::warn!(%error, "sled cannot be read, so the log alone is");
        remove(&scratch.join(SLED))?;
    }
    Log::open_for_reading(&log_folder)
}

pub fn scratch_folder() -> Result<TempDir, Error> {
    Ok(tempfile::Builder::new().prefix("relume-journal-").tempdir()?)
}
