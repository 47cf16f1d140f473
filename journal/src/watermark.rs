//! The last committed position, kept outside sled so that a lost tail shows.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::Error;
use crate::folder::{at, open_for_update};

pub const FILE: &str = "watermark";
/// How long a commit gives way to a reader that is copying. One that is stuck cannot stop the writer.
const PAUSE_LIMIT: Duration = Duration::from_secs(10);

/// Written after each sync and never synced itself, so it may lag behind the data but never leads it.
pub struct Watermark {
    file: File,
    pub position_at_open: u64,
    outwaited_a_reader: std::sync::atomic::AtomicBool,
}

impl Watermark {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let position_at_open = Self::read(folder)?;
        Ok(Self {
            file: open_for_update(&folder.join(FILE))?,
            position_at_open,
            outwaited_a_reader: false.into(),
        })
    }

    pub fn read(folder: &Path) -> Result<u64, Error> {
        let path = folder.join(FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.map_err(at(&path))?,
        };
        let position = bytes.first_chunk().copied().map(u64::from_le_bytes);
        position
            .filter(|&position| bytes == Self::bytes(position))
            .ok_or_else(|| Error::Damaged(format!("{} is missing or fails its checksum", path.display())))
    }

    pub fn bytes(position: u64) -> Vec<u8> {
        let number = position.to_le_bytes();
        [number.as_slice(), &crc32fast::hash(&number).to_le_bytes()].concat()
    }

    /// Runs `commit` while no reader has [paused](pause_commits) the writer, and then records `position`.
    pub fn raise_after(
        &self,
        position: u64,
        commit: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        use std::sync::atomic::Ordering::Relaxed;
        let patience = if self.outwaited_a_reader.load(Relaxed) { Duration::ZERO } else { PAUSE_LIMIT };
        self.outwaited_a_reader.store(!lock_within(&self.file, patience), Relaxed);
        let committed = commit().and_then(|()| Ok(self.file.write_all_at(&Self::bytes(position), 0)?));
        let _ = self.file.unlock();
        committed
    }
}

/// Asks the folder's writer to make no commit while the returned file is open.
pub fn pause_commits(folder: &Path) -> io::Result<File> {
    let file = File::open(folder.join(FILE))?;
    lock_within(&file, PAUSE_LIMIT);
    Ok(file)
}

fn lock_within(file: &File, patience: Duration) -> bool {
    let deadline = Instant::now() + patience;
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    true
}
