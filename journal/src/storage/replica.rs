//! The log's keys and values in sled, up to a checkpoint. It can always be rebuilt from the log.

use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::chunks;
use super::sled::{self, DATA_FILE, Sled};
use super::trust::StateFile;
use crate::files::{at, remove, sync_path};
use crate::layout::fails_checksum;
use crate::log::{Checkpoint, Log, Scan};
use crate::seal::{seal, unseal};
use crate::{Batch, Error};

const CHECKPOINT_KEY: &[u8] = b"k";
/// How much of the log is merged into one batch for sled, which then gets only the last value of each key.
const BATCH_BYTES: usize = 4 << 20;
/// sled takes a snapshot only as it opens, and replays all that it was given since the last. Its cache also
/// grows past its limit until then. Opening takes longer for a larger file, so that is reopened less often.
const REOPEN_AFTER_BYTES: u64 = 2 << 20;
const REOPEN_AFTER_DIVISOR: u64 = 32;
/// A key counts as this much more, since writing it brings its whole leaf into the cache.
const LEAF_BYTES: usize = 1 << 10;

pub struct Replica {
    sled: Sled,
    data: File,
    state: StateFile,
    checkpoint: Mutex<Checkpoint>,
    written_bytes: AtomicU64,
    reopen_after_bytes: u64,
    /// The address up to which sled was built from the log, if it was.
    built_through: Option<u64>,
}

impl Replica {
    /// Opens sled if it can be trusted, and fails with the reason if not. `folder` may be a copy of `original`.
    pub fn open_trusted(folder: &Path, original: &Path) -> Result<Self, Error> {
        let segments = StateFile::check(folder, original)?;
        Self::open(folder, Some(segments))
    }

    /// Opens sled even if it is not trusted. The values read from it are intact, but may be stale or have holes.
    pub fn open_untrusted(folder: &Path) -> Result<Self, Error> {
        Self::open(folder, None)
    }

    /// sled silently skips a segment that has lost its header, and silently stops at a bad message, so both are checked.
    /// `min_segments` is how many segments its file must have, if it is to be trusted.
    pub fn open(folder: &Path, min_segments: Option<u64>) -> Result<Self, Error> {
        let damaged = |what: &str| Error::Damaged(what.to_owned());
        let data = File::open(folder.join(DATA_FILE)).map_err(|_| damaged("sled's file is missing"))?;
        let positions = sled::segment_positions(&data)?;
        if positions.is_empty() || Some(positions.len() as u64) < min_segments {
            return Err(damaged("sled's file has lost segments"));
        }
        let replica = Self::open_files(folder, min_segments.is_some())?;
        let checkpoint = if Some(sled::snapshot_position(folder)?) < positions.into_iter().max() {
            Err(damaged("sled could not read its file to the end"))
        } else {
            replica.get(CHECKPOINT_KEY)
        };
        let decoded = |bytes: Option<Vec<u8>>| bytes.and_then(|bytes| crate::decode(&bytes).ok());
        match checkpoint.and_then(|bytes| decoded(bytes).ok_or_else(|| damaged("sled has no checkpoint"))) {
            Ok(checkpoint) => *replica.checkpoint.lock() = checkpoint,
            Err(error) => {
                replica.state.distrust();
                return Err(error);
            }
        }
        replica.record_segments()?;
        Ok(replica)
    }

    /// Makes a new sled in `folder` from the log, up to the address `end`.
    pub fn build(folder: &Path, log: &Log, end: u64) -> Result<Self, Error> {
        remove(folder)?;
        fs::create_dir(folder).map_err(at(folder))?;
        let replica = Self { built_through: Some(end), ..Self::open_files(folder, true)? };
        replica.write(Batch::new(), Checkpoint::default())?;
        replica.catch_up(log, end)?;
        Ok(replica)
    }

    fn open_files(folder: &Path, is_trusted: bool) -> Result<Self, Error> {
        let state = StateFile::open(folder, is_trusted)?;
        let opened = Sled::open(folder);
        if matches!(opened, Err(Error::Damaged(_))) {
            state.distrust();
        }
        let sled = opened?;
        let path = folder.join(DATA_FILE);
        let data = File::open(&path).map_err(at(&path))?;
        Ok(Self {
            reopen_after_bytes: REOPEN_AFTER_BYTES.max(data.metadata()?.len() / REOPEN_AFTER_DIVISOR),
            sled,
            data,
            state,
            checkpoint: Mutex::default(),
            written_bytes: 0.into(),
            built_through: None,
        })
    }

    pub fn checkpoint(&self) -> Checkpoint {
        *self.checkpoint.lock()
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        if let Some(series) = chunks::series_of(key) {
            return Ok(self.page(series, key, 1)?.remove(key).flatten());
        }
        self.sled.get(key)?.map(|sealed| unseal(key, &sealed).ok_or_else(|| fails_checksum(key))).transpose()
    }

    /// Up to `limit` entries whose keys start with `prefix`, from the key `from` on.
    pub fn page(&self, prefix: &[u8], from: &[u8], limit: usize) -> Result<Batch, Error> {
        let mut page = Batch::new();
        let mut entries = self.sled.scan(prefix, from);
        while page.len() < limit
            && let Some((key, sealed)) = entries.next().transpose()?
        {
            let value = unseal(&key, &sealed).ok_or_else(|| fails_checksum(&key))?;
            for (key, value) in chunks::unpack(&key, &value).ok_or_else(|| fails_checksum(&key))? {
                if key >= from && page.len() < limit {
                    page.insert(key.to_vec(), value.map(<[u8]>::to_vec));
                }
            }
        }
        Ok(page)
    }

    /// Applies the log's entries from sled's checkpoint up to the address `end`. Only one thread calls this at a time.
    pub fn catch_up(&self, log: &Log, end: u64) -> Result<(), Error> {
        let mut last = self.checkpoint();
        let mut scan = Scan::new(log, last.end);
        let mut gathered = Batch::new();
        let mut bytes = 0;
        while last.end < end {
            let Some(entry) = scan.next_entry()? else {
                return Err(Error::Damaged(log.describe_gap(&(last.end..end))));
            };
            let batch = entry.batch()?;
            bytes += size_of_batch(&batch);
            last = entry.checkpoint;
            gathered.extend(batch);
            if bytes >= BATCH_BYTES || last.end >= end {
                self.write(std::mem::take(&mut gathered), last)?;
                bytes = 0;
            }
        }
        Ok(())
    }

    /// `batch` is what the log has between sled's checkpoint and `checkpoint`.
    ///
    /// After a kill sled has a prefix of its writes. The checkpoint comes last, so the log covers what is missing.
    pub fn write(&self, batch: Batch, checkpoint: Checkpoint) -> Result<(), Error> {
        for (key, value) in chunks::pack(batch) {
            let sealed = value.map(|value| seal(&key, &value));
            self.written_bytes.fetch_add((LEAF_BYTES + sealed.as_ref().map_or(0, Vec::len)) as u64, Relaxed);
            self.sled.set(&key, sealed)?;
        }
        self.sled.set(CHECKPOINT_KEY, Some(seal(CHECKPOINT_KEY, &crate::encode(&checkpoint)?)))?;
        self.sled.flush()?;
        *self.checkpoint.lock() = checkpoint;
        self.record_segments()
    }

    fn record_segments(&self) -> Result<(), Error> {
        if self.state.is_distrusted()? {
            return Ok(());
        }
        self.state.record_segments(self.segments()?)
    }

    /// How many intact segments sled's file has.
    pub fn segments(&self) -> Result<u64, Error> {
        Ok(sled::segment_positions(&self.data)?.len() as u64)
    }

    /// Whether nothing has been applied to sled since it was built.
    pub fn is_newly_built(&self) -> bool {
        self.built_through == Some(self.checkpoint().end)
    }

    pub fn is_due_for_reopening(&self) -> bool {
        self.written_bytes.load(Relaxed) > self.reopen_after_bytes
    }

    pub fn postpone_reopening(&self) {
        self.written_bytes.store(0, Relaxed);
    }

    /// Closes sled and syncs its files, which are now in `folder`, so that they can be trusted after a reboot.
    pub fn close(self, folder: &Path) -> Result<(), Error> {
        let Self { sled, data, state, .. } = self;
        if state.is_distrusted()? {
            return Ok(());
        }
        let flushed = sled.flush();
        drop(sled);
        if let Err(error) = flushed.and_then(|()| sync_closed_sled(folder, &data)) {
            state.distrust();
            return Err(error);
        }
        state.record_closed(sled::segment_positions(&data)?.len() as u64)
    }
}

fn sync_closed_sled(folder: &Path, data: &File) -> Result<(), Error> {
    sled::wait_until_closed(folder)?;
    // This handle is as old as the opening, so it reports every failed write since then.
    data.sync_all().map_err(at(folder))?;
    for file in fs::read_dir(folder).map_err(at(folder))? {
        sync_path(&file?.path())?;
    }
    sync_path(folder)?;
    sync_path(&folder.join(".."))
}

fn size_of_batch(batch: &Batch) -> usize {
    batch.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len)).sum()
}
