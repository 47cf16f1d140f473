//! sled 0.34, with the guards that make it keep the [`Storage`] contract. docs/journal.md gives the reasons.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use super::{Batch, Entries, Storage};
use crate::Error;
use crate::folder::{patiently, sync_path};
use crate::watermark::Watermark;

/// Fixed at creation. sled keeps two or three in memory, and rewrites one as it opens.
pub const SEGMENT_BYTES: usize = 1 << 20;
/// Divides a segment.
const PADDING_BYTES: u64 = 128 << 10;
const CACHE_BYTES: u64 = 16 << 20;

pub struct Sled {
    db: sled::Db,
    /// sled's `flush` only starts the write-back, so the sync goes through this handle.
    data_file: File,
    watermark: Watermark,
    read_only: Option<String>,
}

impl Sled {
    /// Opens or creates the database in `dir`. The caller holds the journal's lock.
    pub fn open(dir: &Path, watermark: Watermark) -> Result<Self, Error> {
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
        let data_file = File::options().append(true).open(dir.join("db"))?;
        let sled = Self { data_file, db, watermark, read_only: None };
        sled.sync()?;
        sync_path(&dir.join("conf"))?;
        sync_path(dir)?;
        Ok(sled)
    }

    pub fn with_read_only(self, read_only: Option<String>) -> Self {
        Self { read_only, ..self }
    }

    fn sync(&self) -> Result<(), Error> {
        guarded(|| self.db.flush())?;
        // Only a matter of speed, so a full disk is for sled's next write to find.
        let _ = self.pad();
        Ok(self.data_file.sync_data()?)
    }

    /// Puts zeros ahead of sled's writes, since a sync that need not grow the file takes half the time. sled
    /// reads zeros as the end of its log, and an append cannot overwrite anything that it has written.
    fn pad(&self) -> io::Result<()> {
        let length = self.data_file.metadata()?.len();
        (&self.data_file).write_all(&vec![0; (length.next_multiple_of(PADDING_BYTES) - length) as usize])
    }
}

impl Storage for Sled {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        Ok(guarded(|| self.db.get(key))?.map(|value| value.to_vec()))
    }

    fn scan(&self, from: &[u8]) -> Entries<'_> {
        let mut entries = self.db.range(from..);
        Box::new(std::iter::from_fn(move || {
            guarded(|| entries.next().transpose())
                .map(|entry| entry.map(|(key, value)| (key.to_vec(), value.to_vec())))
                .transpose()
        }))
    }

    fn last_key_in(&self, space: u8) -> Result<Option<Vec<u8>>, Error> {
        let last = guarded(|| self.db.get_lt([space + 1]))?;
        Ok(last.map(|(key, _)| key.to_vec()).filter(|key| key.first() == Some(&space)))
    }

    fn commit(&self, batch: Batch, position: u64) -> Result<(), Error> {
        let mut changes = sled::Batch::default();
        for (key, value) in batch {
            match value {
                Some(value) => changes.insert(key, value),
                None => changes.remove(key),
            }
        }
        self.watermark
            .raise_after(position, || guarded(|| self.db.apply_batch(changes)).and_then(|()| self.sync()))
    }

    fn watermark(&self) -> u64 {
        self.watermark.position_at_open
    }

    fn read_only(&self) -> Option<String> {
        self.read_only.clone()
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
