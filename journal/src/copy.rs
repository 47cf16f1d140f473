//! Reads a folder through a private copy, since opening sled writes to it and locks everyone else out.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::folder::{has_format, open_for_update};
use crate::storage::disk::Disk;
use crate::storage::{Medium, Storage, tail};
use crate::watermark::{self, Watermark, pause_commits};

const BLOCK_BYTES: u64 = 1 << 20;
const MOST_PASSES: usize = 50;

pub struct CopyOf(pub PathBuf);

impl Medium for CopyOf {
    fn open(&self, _after_failure: bool) -> Result<Box<dyn Storage>, Error> {
        let folder = &self.0;
        if !has_format(folder)? {
            return Err(match Watermark::read(folder) {
                Ok(1..) => Error::Damaged(format!("{} is missing", folder.join("format").display())),
                _ => Error::Missing(folder.clone()),
            });
        }
        // Removed on return: sled works on through its open files, and a killed reader leaves nothing.
        let copy = tempfile::Builder::new().prefix("relume-journal-").tempdir()?;
        copy_at_one_instant(folder, copy.path())
            .map_err(|error| Error::Storage(format!("copying it to {}: {error}", copy.path().display())))?;
        let watermark =
            Watermark::open(copy.path()).map_err(|error| Watermark::read(folder).err().unwrap_or(error))?;
        let disk = Disk::open(copy.path(), watermark)?;
        Ok(Box::new(disk.with_read_only(Some("it is a copy for reading".into()))))
    }

    fn has_room(&self) -> bool {
        false
    }
}

/// A pass that finds nothing to change shows that the files were like this at one instant, and sled
/// recovers from any instant. The bulk is copied first, and a writer is paused only if it then interferes.
fn copy_at_one_instant(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to.join("sled"))?;
    let mut _pause = None;
    for pass in 0..MOST_PASSES {
        if pass == 2 {
            _pause = Some(pause_commits(from)?);
        }
        let mut names = Vec::from([watermark::FILE, tail::FILE].map(PathBuf::from));
        for entry in [from, to].into_iter().flat_map(|folder| fs::read_dir(folder.join("sled"))).flatten() {
            names.push(Path::new("sled").join(entry?.file_name()));
        }
        names.sort();
        names.dedup();
        let changes = names.iter().map(|name| mirror(&from.join(name), &to.join(name)));
        if !changes.collect::<io::Result<Vec<_>>>()?.contains(&true) {
            return Ok(());
        }
    }
    Err(io::Error::other("it would not hold still"))
}

/// Makes the file `to` equal to `from`, and returns whether that changed it.
fn mirror(from: &Path, to: &Path) -> io::Result<bool> {
    let source = match File::open(from) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(fs::remove_file(to).is_ok()),
        Ok(_) if from.is_dir() => return Ok(false),
        opened => opened?,
    };
    let mut changed = !to.exists();
    let copy = open_for_update(to).map_err(io::Error::other)?;
    let (mut block, mut copied, mut offset) = (Vec::new(), Vec::new(), 0);
    while (&source).take(BLOCK_BYTES).read_to_end(&mut block)? > 0 {
        copied.resize(block.len(), 0);
        if copy.read_exact_at(&mut copied, offset).is_err() || copied != block {
            copy.write_all_at(&block, offset)?;
            changed = true;
        }
        offset += block.len() as u64;
        block.clear();
    }
    changed |= copy.metadata()?.len() != offset;
    copy.set_len(offset)?;
    Ok(changed)
}
