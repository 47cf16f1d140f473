//! A journal's folder: the lock, format and ballast that stand beside sled's own files.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::storage::disk::Disk;
use crate::storage::sled::copy_unsettled_segments;
use crate::storage::{Medium, Storage};
use crate::watermark::{self, Watermark};
use crate::{Error, FORMAT};

/// Space given up when the disk is full, since sled must write a few segments in order to open.
const BALLAST_BYTES: u64 = 12 << 20;

/// A dead process's lock can linger in a child that is between fork and exec.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// Holds what an opening may overwrite, until that opening has found the journal whole.
pub const BEFORE_OPEN: &str = "before-open";

/// A journal's folder, locked for this process.
pub struct Folder {
    dir: PathBuf,
    lock: File,
}

impl Folder {
    pub fn lock(dir: &Path) -> Result<Self, Error> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(at(dir))?;
        let path = dir.join("lock");
        let take = || {
            let lock = open_for_update(&path)?;
            locked(lock.try_lock(), dir)?;
            // A replacement may have swapped the folder between the opening and the locking.
            if is_at(&lock, &path) { Ok(lock) } else { Err(Error::Locked(dir.to_owned())) }
        };
        let lock = patiently(take, |error| matches!(error, Error::Locked(_)))?;
        Ok(Self { dir: dir.to_owned(), lock })
    }

    /// The format file is written last and nothing is committed before it, so a folder with neither
    /// that nor a raised watermark is a creation that was cut short.
    fn create(&self) -> Result<Disk, Error> {
        let sled_dir = self.dir.join("sled");
        if sled_dir.exists() {
            if Watermark::read(&self.dir) != Ok(0) {
                return Err(Error::Damaged(format!("{} is missing", self.dir.join("format").display())));
            }
            fs::remove_dir_all(&sled_dir)?;
        }
        write_durably(&self.dir.join(watermark::FILE), &Watermark::bytes(0))?;
        let disk = Disk::open(&self.dir, Watermark::open(&self.dir)?)?;
        write_durably(&self.dir.join("format"), format!("{FORMAT}\n").as_bytes())?;
        sync_path(&self.dir.join(".."))?;
        Ok(disk)
    }

    /// sled blanks what it takes for a torn tail, which after damage is data that salvage could have used.
    fn open_existing(&self) -> Result<Disk, Error> {
        let (sled_dir, before_open) = (self.dir.join("sled"), self.dir.join(BEFORE_OPEN));
        // One that is there already is from an opening that failed, and has more.
        if !before_open.exists() && copy_unsettled_segments(&sled_dir, &before_open).is_err() {
            let _ = fs::remove_file(&before_open);
        }
        let open = || Disk::open(&self.dir, Watermark::open(&self.dir)?);
        let disk = match open() {
            Err(Error::Storage(_)) if fs::remove_file(self.dir.join("ballast")).is_ok() => open(),
            opened => opened,
        }?;
        crate::reader::Reader { storage: &disk, durable: 0 }.last_position()?;
        let _ = fs::remove_file(before_open);
        Ok(disk)
    }

    /// There is room to write while the ballast is in place and a third as much fits beside it.
    fn make_room(&self, after_failure: bool) -> io::Result<()> {
        let path = self.dir.join("ballast");
        if !after_failure && fs::metadata(&path).is_ok_and(|ballast| ballast.len() == BALLAST_BYTES) {
            return Ok(());
        }
        let ballast = File::create(&path)?;
        let reserved = reserve(&ballast, BALLAST_BYTES + BALLAST_BYTES / 3);
        ballast.set_len(if reserved.is_ok() { BALLAST_BYTES } else { 0 })?;
        reserved
    }
}

impl Medium for Folder {
    fn open(&self, after_failure: bool) -> Result<Box<dyn Storage>, Error> {
        if !is_at(&self.lock, &self.dir.join("lock")) {
            return Err(Error::Storage(format!("{} was moved or removed while in use", self.dir.display())));
        }
        let disk = if has_format(&self.dir)? { self.open_existing()? } else { self.create()? };
        let no_room = self.make_room(after_failure).err();
        let read_only = no_room.map(|error| format!("{}: {error}", self.dir.display()));
        Ok(Box::new(disk.with_read_only(read_only)))
    }

    fn has_room(&self) -> bool {
        self.make_room(true).is_ok()
    }
}

pub fn has_format(dir: &Path) -> Result<bool, Error> {
    let path = dir.join("format");
    let text = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        read => read.map_err(at(&path))?,
    };
    match String::from_utf8_lossy(&text).trim().parse::<u32>() {
        Ok(format) if format == u32::from(FORMAT) => Ok(true),
        Ok(format) if format > u32::from(FORMAT) => Err(Error::NewerFormat(format)),
        _ => Err(Error::Damaged(format!("{} holds no format number", path.display()))),
    }
}

/// Repeats `attempt` for up to a second while it fails with an error that `passes`.
pub fn patiently<T>(
    attempt: impl Fn() -> Result<T, Error>,
    passes: impl Fn(&Error) -> bool,
) -> Result<T, Error> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match attempt() {
            Err(error) if passes(&error) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(2));
            }
            outcome => return outcome,
        }
    }
}

pub fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// After a failed sync, Linux marks the pages clean though the disk lacks them. The next opening must not read those.
pub fn forget_unwritten(_file: &File) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(_file, 0, None, rustix::fs::Advice::DontNeed);
}

fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), fs::metadata(path)), (Ok(own), Ok(named)) if own.ino() == named.ino())
}

fn locked(attempt: Result<(), TryLockError>, dir: &Path) -> Result<(), Error> {
    attempt.map_err(|error| match error {
        TryLockError::WouldBlock => Error::Locked(dir.to_owned()),
        TryLockError::Error(error) => at(dir)(error),
    })
}

pub fn open_for_update(path: &Path) -> Result<File, Error> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path).map_err(at(path))
}

fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    fs::write(&draft, bytes)?;
    sync_path(&draft)?;
    fs::rename(draft, path)?;
    path.parent().map_or(Ok(()), sync_path)
}

fn reserve(mut file: &File, bytes: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, bytes) {
        Err(rustix::io::Errno::OPNOTSUPP) => file.write_all(&vec![0; bytes as usize]),
        reserved => Ok(reserved?),
    }
}

pub fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Storage(format!("{}: {error}", path.display()))
}
