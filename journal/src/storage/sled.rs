//! sled 0.34, behind guards that turn its panics and its silent losses into errors.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use sled::IVec;

use crate::Error;
use crate::files::{LOCK_TIMEOUT, at, is_bad_sector, lock_within, open_for_update};

/// The size is fixed at creation. sled keeps two or three segments in memory, and rewrites one as it opens.
pub const SEGMENT_BYTES: usize = 1 << 20;
pub const DATA_FILE: &str = "db";
const CACHE_BYTES: u64 = 4 << 20;

pub struct Sled {
    /// This is `None` only during `drop`.
    db: Option<sled::Db>,
}

impl Sled {
    /// Opens or creates the database in `folder`.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        fs::create_dir_all(folder).map_err(at(folder))?;
        remove_unfinished_snapshots(folder)?;
        // sled panics if it cannot sync as it is dropped, so a disk that fails must show before it is opened.
        let path = folder.join(DATA_FILE);
        wait_until_closed(folder)?.sync_data().map_err(at(&path))?;
        let config = sled::Config::new()
            .path(folder)
            .segment_size(SEGMENT_BYTES)
            .cache_capacity(CACHE_BYTES)
            .flush_every_ms(None);
        Ok(Self { db: Some(guarded(|| config.open())?) })
    }

    fn db(&self) -> &sled::Db {
        self.db.as_ref().expect("it is not being dropped")
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<IVec>, Error> {
        guarded(|| self.db().get(key))
    }

    /// The entries whose keys start with `prefix`, from the key `from` on.
    pub fn scan(&self, prefix: &[u8], from: &[u8]) -> impl Iterator<Item = Result<(IVec, IVec), Error>> {
        let mut range = self.db().range(from..);
        let entries = std::iter::from_fn(move || guarded(|| range.next().transpose()).transpose());
        entries.take_while(move |entry| entry.as_ref().map_or(true, |(key, _)| key.starts_with(prefix)))
    }

    /// The last key that starts with the byte `space`. Use it only for a space whose keys are never removed.
    pub fn last_key_in(&self, space: u8) -> Result<Option<Vec<u8>>, Error> {
        let last = guarded(|| self.db().get_lt([space + 1]))?;
        Ok(last.map(|(key, _)| key.to_vec()).filter(|key| key.first() == Some(&space)))
    }

    /// Sets a key, or with `None` removes it. sled's batches are not used, as a failed read can leave half of one.
    pub fn set(&self, key: &[u8], value: Option<Vec<u8>>) -> Result<(), Error> {
        guarded(|| match value {
            Some(value) => self.db().insert(key, value),
            None => self.db().remove(key),
        })?;
        Ok(())
    }

    /// Writes the changes to the file. That outlasts a kill, but not a power cut.
    pub fn flush(&self) -> Result<(), Error> {
        guarded(|| self.db().flush()).map(drop)
    }
}

impl Drop for Sled {
    fn drop(&mut self) {
        let _ = catch_unwind(AssertUnwindSafe(|| drop(self.db.take())));
    }
}

/// Opens the data file once sled has let go of it. Its threads hold its lock for a moment after it is dropped.
pub fn wait_until_closed(folder: &Path) -> Result<File, Error> {
    let path = folder.join(DATA_FILE);
    let file = open_for_update(&path)?;
    if !lock_within(&file, LOCK_TIMEOUT).map_err(at(&path))? {
        return Err(Error::Storage(format!("{} is still in use", path.display())));
    }
    file.unlock().map_err(at(&path))?;
    Ok(file)
}

/// The position in sled's own log of each segment of its file that has an intact header.
pub fn segment_positions(data: &File) -> Result<Vec<u64>, Error> {
    let mut positions = Vec::new();
    for offset in (0..data.metadata()?.len()).step_by(SEGMENT_BYTES) {
        // A header is a CRC-32, the position, and another number. All three have their bits inverted.
        let mut header = [0; 20];
        match data.read_exact_at(&mut header, offset) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
            read => read?,
        }
        if header[..4] == (!crc32fast::hash(&header[4..])).to_le_bytes() {
            positions.push(u64::from_le_bytes(header[4..].as_chunks().0[0]) ^ i64::MAX as u64);
        }
    }
    Ok(positions)
}

/// How far sled had read its own log when it last opened. A snapshot is named by that position.
pub fn snapshot_position(folder: &Path) -> Result<u64, Error> {
    let position =
        |file: fs::DirEntry| u64::from_str_radix(file.file_name().to_str()?.strip_prefix("snap.")?, 16).ok();
    Ok(fs::read_dir(folder).map_err(at(folder))?.flatten().filter_map(position).max().unwrap_or(0))
}

/// A kill during an open leaves these, and the next open would fail on them.
fn remove_unfinished_snapshots(folder: &Path) -> Result<(), Error> {
    for file in fs::read_dir(folder).map_err(at(folder))? {
        let path = file?.path();
        if path.extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(&path).map_err(at(&path))?;
        }
    }
    Ok(())
}

/// A refusal, such as a full disk's, is passed on. A bad sector, any other error or a panic means damage.
fn guarded<T>(operation: impl FnOnce() -> sled::Result<T>) -> Result<T, Error> {
    let is_damage = |error: &io::Error| error.kind() == ErrorKind::UnexpectedEof || is_bad_sector(error);
    match catch_unwind(AssertUnwindSafe(operation)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(error))) if !is_damage(&error) => Err(error.into()),
        Ok(Err(error)) => Err(Error::Damaged(format!("sled cannot read its files: {error}"))),
        Err(_) => Err(Error::Damaged("sled panicked on its files".into())),
    }
}
