//! A journal's folder: the lock, format, watermark and ballast that stand beside sled's own files.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::storage::sled::Sled;
use crate::storage::{Medium, Storage};
use crate::{Error, FORMAT};

/// Space given up when the disk is full, since sled must write in order to open: three segments.
const BALLAST_BYTES: u64 = 12 << 20;

/// A dead process's lock can linger in a child that is between fork and exec.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// A journal's folder, locked for this process.
pub struct Folder {
    dir: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn lock(dir: &Path) -> Result<Self, Error> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(at(dir))?;
        let lock = open_for_update(&dir.join("lock"))?;
        patiently(|| locked(lock.try_lock(), dir), |error| matches!(error, Error::Locked(_)))?;
        Ok(Self { dir: dir.to_owned(), _lock: lock })
    }

    /// The format file is written last and nothing is committed before it, so a folder with neither
    /// that nor a raised watermark is a creation that was cut short.
    fn create(&self) -> Result<Sled, Error> {
        let sled_dir = self.dir.join("sled");
        let watermark_path = self.dir.join("watermark");
        if sled_dir.exists() {
            if !matches!(Watermark::read(&watermark_path), Ok((_, 0))) {
                return Err(Error::Damaged(format!("{} is missing", self.dir.join("format").display())));
            }
            fs::remove_dir_all(&sled_dir)?;
        }
        write_durably(&watermark_path, &Watermark::bytes(0, 0))?;
        let sled = Sled::open(&sled_dir, Watermark::open(&watermark_path)?)?;
        write_durably(&self.dir.join("format"), format!("{FORMAT}\n").as_bytes())?;
        sync_path(&self.dir.join(".."))?;
        Ok(sled)
    }

    fn open_existing(&self) -> Result<Sled, Error> {
        let open = || Sled::open(&self.dir.join("sled"), Watermark::open(&self.dir.join("watermark"))?);
        match open() {
            Err(Error::Storage(_)) if fs::remove_file(self.dir.join("ballast")).is_ok() => open(),
            opened => opened,
        }
    }

    /// There is room to write while the ballast is in place and one more segment's worth fits beside it.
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
        let sled = if has_format(&self.dir)? { self.open_existing()? } else { self.create()? };
        let no_room = self.make_room(after_failure).err();
        let read_only = no_room.map(|error| format!("{}: {error}", self.dir.display()));
        Ok(Box::new(sled.with_read_only(read_only)))
    }
}

/// Reads a folder through a private copy, since opening sled writes to it and locks everyone else out.
pub struct CopyOf(pub PathBuf);

impl Medium for CopyOf {
    fn open(&self, _after_failure: bool) -> Result<Box<dyn Storage>, Error> {
        let dir = &self.0;
        if !has_format(dir)? {
            return Err(Error::Missing(dir.clone()));
        }
        let before = Watermark::read(&dir.join("watermark"))?;
        if let Ok(lock) = File::open(dir.join("lock")) {
            locked(lock.try_lock_shared(), dir)?;
        }
        // Removed on return: sled works on through its open files, and a killed reader leaves nothing.
        let copy = tempfile::Builder::new().prefix("relume-journal-").tempdir()?;
        let copied = copy_files(&dir.join("sled"), &copy.path().join("sled"));
        if Watermark::read(&dir.join("watermark"))? != before {
            return Err(Error::Locked(dir.clone()));
        }
        copied
            .map_err(|error| Error::Storage(format!("copying it to {}: {error}", copy.path().display())))?;
        fs::write(copy.path().join("watermark"), Watermark::bytes(before.0, before.1))?;
        let sled = Sled::open(&copy.path().join("sled"), Watermark::open(&copy.path().join("watermark"))?)?;
        Ok(Box::new(sled.with_read_only(Some("it is a copy for reading".into()))))
    }
}

/// The last committed position, and a count of openings by which a reader tells that its copy is whole.
/// Written after each sync and never synced itself, so it may lag behind the data but never leads it.
pub struct Watermark {
    file: File,
    openings: u64,
    position: u64,
}

impl Watermark {
    fn open(path: &Path) -> Result<Self, Error> {
        let (openings, position) = Self::read(path)?;
        let watermark = Self { file: open_for_update(path)?, openings: openings + 1, position };
        watermark.raise(position)?;
        Ok(watermark)
    }

    pub fn position_at_open(&self) -> u64 {
        self.position
    }

    pub fn raise(&self, position: u64) -> Result<(), Error> {
        Ok(self.file.write_all_at(&Self::bytes(self.openings, position), 0)?)
    }

    fn bytes(openings: u64, position: u64) -> Vec<u8> {
        let numbers = [openings.to_le_bytes(), position.to_le_bytes()].concat();
        [numbers.as_slice(), &crc32fast::hash(&numbers).to_le_bytes()].concat()
    }

    fn read(path: &Path) -> Result<(u64, u64), Error> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.map_err(at(path))?,
        };
        let number = |offset: usize| Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?));
        number(0)
            .zip(number(8))
            .filter(|&(openings, position)| bytes == Self::bytes(openings, position))
            .ok_or_else(|| Error::Damaged(format!("{} is missing or fails its checksum", path.display())))
    }
}

fn has_format(dir: &Path) -> Result<bool, Error> {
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

fn locked(attempt: Result<(), TryLockError>, dir: &Path) -> Result<(), Error> {
    attempt.map_err(|error| match error {
        TryLockError::WouldBlock => Error::Locked(dir.to_owned()),
        TryLockError::Error(error) => at(dir)(error),
    })
}

fn open_for_update(path: &Path) -> Result<File, Error> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path).map_err(at(path))
}

fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    fs::write(&draft, bytes)?;
    sync_path(&draft)?;
    fs::rename(draft, path)?;
    path.parent().map_or(Ok(()), sync_path)
}

fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}

fn reserve(mut file: &File, bytes: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, bytes) {
        Err(rustix::io::Errno::OPNOTSUPP) => file.write_all(&vec![0; bytes as usize]),
        reserved => Ok(reserved?),
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Storage(format!("{}: {error}", path.display()))
}
