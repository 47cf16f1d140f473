//! sled 0.34, with the guards that make a commit to it last. docs/journal.md gives the reasons.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use super::Entries;
use crate::Error;
use crate::folder::{forget_unwritten, patiently, sync_path};

/// Fixed at creation. sled keeps two or three in memory, and rewrites one as it opens.
pub const SEGMENT_BYTES: usize = 1 << 20;
const CACHE_BYTES: u64 = 4 << 20;

pub struct Sled {
    db: sled::Db,
    /// sled's `flush` only starts the write-back, so the sync goes through this handle.
    data_file: File,
}

impl Sled {
    /// Opens or creates the database in `dir`.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        fs::create_dir_all(dir)?;
        remove_unfinished_snapshots(dir)?;
        // A killed process's last writes may be in the page cache alone. Nothing may be built on those.
        match sync_path(&dir.join("db")) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
        let config = sled::Config::new()
            .path(dir)
            .segment_size(SEGMENT_BYTES)
            .cache_capacity(CACHE_BYTES)
            .flush_every_ms(None);
        // sled's threads hold its own lock for a moment after the last handle is dropped.
        let db = patiently(
            || guarded(|| config.open()),
            |error| matches!(error, Error::Storage(cause) if cause.contains("could not acquire lock")),
        )?;
        let sled = Self { data_file: File::options().write(true).open(dir.join("db"))?, db };
        sled.sync()?;
        sync_path(&dir.join("conf"))?;
        sync_path(dir)?;
        Ok(sled)
    }

    pub fn file_bytes(&self) -> io::Result<usize> {
        Ok(self.data_file.metadata()?.len() as usize)
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        Ok(guarded(|| self.db.get(key))?.map(|value| value.to_vec()))
    }

    pub fn scan(&self, from: &[u8]) -> Entries<'_> {
        let mut entries = self.db.range(from..);
        Box::new(std::iter::from_fn(move || {
            guarded(|| entries.next().transpose())
                .map(|entry| entry.map(|(key, value)| (key.to_vec(), value.to_vec())))
                .transpose()
        }))
    }

    pub fn last_key_in(&self, space: u8) -> Result<Option<Vec<u8>>, Error> {
        let last = guarded(|| self.db.get_lt([space + 1]))?;
        Ok(last.map(|(key, _)| key.to_vec()).filter(|key| key.first() == Some(&space)))
    }

    /// Makes the changes one by one, and syncs them. sled's batches are not atomic either, if a read fails.
    pub fn write<'a>(
        &self,
        changes: impl Iterator<Item = (&'a Vec<u8>, &'a Option<Vec<u8>>)>,
    ) -> Result<(), Error> {
        for (key, value) in changes {
            guarded(|| match value {
                Some(value) => self.db.insert(key, value.as_slice()),
                None => self.db.remove(key),
            })?;
        }
        self.sync()
    }

    fn sync(&self) -> Result<(), Error> {
        let synced = guarded(|| self.db.flush()).and_then(|_| Ok(self.data_file.sync_data()?));
        synced.inspect_err(|_| forget_unwritten(&self.data_file))
    }
}

/// Copies the segments that sled's next opening will replay: those that end after its last snapshot.
pub fn copy_unsettled_segments(dir: &Path, to: &Path) -> io::Result<()> {
    // A snapshot is named by its log position, and a segment's header has its own, inverted, after a checksum.
    let snapshot_position = |entry: fs::DirEntry| {
        u64::from_str_radix(entry.file_name().to_str()?.strip_prefix("snap.")?, 16).ok()
    };
    let settled = fs::read_dir(dir)?.flatten().filter_map(snapshot_position).max().unwrap_or(0);
    let (mut data, mut copy) = (File::open(dir.join("db"))?, File::create(to)?);
    for offset in (0..data.metadata()?.len()).step_by(SEGMENT_BYTES) {
        let mut inverted = [0; 8];
        data.read_exact_at(&mut inverted, offset + 4)?;
        if (u64::from_le_bytes(inverted) ^ i64::MAX as u64).saturating_add(SEGMENT_BYTES as u64) > settled {
            data.seek(SeekFrom::Start(offset))?;
            io::copy(&mut (&data).take(SEGMENT_BYTES as u64), &mut copy)?;
        }
    }
    Ok(())
}

/// A kill during an open leaves these, and the next open would fail on them.
fn remove_unfinished_snapshots(dir: &Path) -> Result<(), Error> {
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// sled panics on some damaged files.
fn guarded<T>(operation: impl FnOnce() -> sled::Result<T>) -> Result<T, Error> {
    match catch_unwind(AssertUnwindSafe(operation)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(error))) if error.kind() != ErrorKind::UnexpectedEof => Err(error.into()),
        Ok(Err(error)) => Err(Error::Damaged(format!("sled cannot read its files: {error}"))),
        Err(_) => Err(Error::Damaged("sled panicked on its files".into())),
    }
}
