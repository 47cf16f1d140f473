//! Makes a box's copy of a read-only source match it.
//!
//! The source may change meanwhile, at the hands of another box too, so it is walked by descriptors and no link
//! is followed. No box runs on the copy during a refresh, but the last one may have left anything in it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType};

use super::super::host_path::{HostPath, normal};
use super::super::layout::is_real_folder;
use super::say;
use crate::folder::open_in;

const MOST_BYTES: u64 = 2 << 30;
const MOST_ENTRIES: u64 = 200_000;
const MOST_LEVELS: usize = 64;
/// What a server or its installation makes for itself, by the ends of the names. It stays, unless the source has its like.
const RUNTIME: [&str; 6] = [".venv", "node_modules", "__pycache__", ".egg-info", ".cache", ".runtime"];

struct Staging<'a> {
    source: &'a HostPath,
    copy: &'a Path,
    hidden: &'a [PathBuf],
    /// The first pass only counts, so that too much is refused before any of it is copied.
    is_counting: bool,
    bytes: u64,
    entries: u64,
}

pub fn refresh(source: &HostPath, copy: &Path, hidden: &[PathBuf]) -> io::Result<()> {
    [true, false].into_iter().try_for_each(|is_counting| {
        let mut staging = Staging { source, copy, hidden, is_counting, bytes: 0, entries: 0 };
        staging.folder(&open_in(rustix::fs::CWD, source.real.as_os_str())?, "".as_ref())
    })
}

/// Removes whatever is there, without following a link. A box may have left folders that cannot be written.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    if !is_real_folder(path) {
        return crate::keeper::ignore_missing(fs::remove_file(path));
    }
    fs::remove_dir_all(path).or_else(|_| {
        let mut folders = vec![path.to_owned()];
        while let Some(folder) = folders.pop() {
            let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            folders.extend(entries.map(|entry| entry.path()).filter(|path| is_real_folder(path)));
        }
        fs::remove_dir_all(path)
    })
}

impl Staging<'_> {
    fn folder(&mut self, from: &File, relative: &Path) -> io::Result<()> {
        let to = self.copy.join(relative);
        if !self.is_counting {
            if !is_real_folder(&to) {
                remove_tree(&to).and_then(|()| fs::create_dir(&to))?;
            }
            fs::set_permissions(&to, Permissions::from_mode(0o755))?;
        }
        let mut staged = BTreeSet::new();
        for entry in rustix::fs::Dir::read_from(from)? {
            let name = OsString::from_vec(entry?.file_name().to_bytes().to_owned());
            if name == "." || name == ".." {
                continue;
            }
            match self.entry(from, &name, &relative.join(&name)) {
                Ok(is_staged) => staged.extend(is_staged.then_some(name)),
                // It has vanished, or become something else.
                Err(error)
                    if matches!(
                        error.raw_os_error(),
                        Some(libc::ENOENT | libc::ELOOP | libc::ENOTDIR | libc::EINVAL | libc::ENXIO)
                    ) => {}
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.leave_out(&relative.join(name), "cannot be read")
                }
                Err(error) => return Err(error),
            }
        }
        let is_runtime = |name: &OsStr| RUNTIME.iter().any(|end| name.as_bytes().ends_with(end.as_bytes()));
        let present =
            if self.is_counting { Vec::new() } else { fs::read_dir(&to)?.collect::<Result<_, _>>()? };
        let is_kept = |entry: &fs::DirEntry| {
            staged.contains(&entry.file_name())
                || (is_runtime(&entry.file_name()) && is_real_folder(&entry.path()))
        };
        present.iter().filter(|entry| !is_kept(entry)).try_for_each(|entry| remove_tree(&entry.path()))
    }

    /// Returns whether the copy has it now.
    fn entry(&mut self, folder: &File, name: &OsStr, relative: &Path) -> io::Result<bool> {
        let found = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        (self.entries, self.bytes) =
            (self.entries + 1, self.bytes.saturating_add(found.st_size.unsigned_abs()));
        if self.entries > MOST_ENTRIES
            || self.bytes > MOST_BYTES
            || relative.components().count() > MOST_LEVELS
        {
            return Err(io::Error::other(format!(
                "it has over {MOST_ENTRIES} files, {} GiB or {MOST_LEVELS} levels; name a smaller \"hostPath\"",
                MOST_BYTES >> 30
            )));
        }
        if self.hidden.contains(&self.source.real.join(relative)) {
            return Ok(false);
        }
        match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory => {
                let from = open_in(folder, name)?;
                // These are of no use with another interpreter.
                let is_hosts_own = name == "__pycache__"
                    || rustix::fs::statat(&from, "pyvenv.cfg", AtFlags::SYMLINK_NOFOLLOW).is_ok();
                if is_hosts_own { Ok(false) } else { self.folder(&from, relative).map(|()| true) }
            }
            _ if self.is_counting => Ok(false),
            FileType::RegularFile => copy_file(open_in(folder, name)?, &self.copy.join(relative)),
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(folder, name, Vec::new())?;
                self.copy_link(OsStr::from_bytes(target.as_bytes()).as_ref(), relative)
            }
            _ => Ok(false),
        }
    }

    fn copy_link(&self, target: &Path, relative: &Path) -> io::Result<bool> {
        let meant = normal(&self.source.real.join(relative).with_file_name("").join(target));
        let Some(inside) = self.source.inside(&meant) else {
            self.leave_out(relative, "is a link that leads out of the folder");
            return Ok(false);
        };
        let to = self.copy.join(relative);
        remove_tree(&to)?;
        std::os::unix::fs::symlink(if target.is_absolute() { &inside } else { target }, to).map(|()| true)
    }

    fn leave_out(&self, relative: &Path, why: &str) {
        if !self.is_counting {
            say(&format!("{relative:?} {why}, and is left out of the copy"));
        }
    }
}

fn copy_file(mut from: File, to: &Path) -> io::Result<bool> {
    let wanted = from.metadata()?;
    let mode = wanted.mode() & 0o755 | 0o600;
    // The time of the last change to an inode cannot be set, so a source that changed after the copy shows.
    let is_current = |found: fs::Metadata| {
        found.is_file()
            && (found.len(), found.mode() & 0o700, found.modified().ok())
                == (wanted.len(), mode & 0o700, wanted.modified().ok())
            && (found.ctime(), found.ctime_nsec()) > (wanted.ctime(), wanted.ctime_nsec())
    };
    if wanted.is_file() && !to.symlink_metadata().is_ok_and(is_current) {
        remove_tree(to)?;
        let mut copy = File::options().write(true).create_new(true).mode(mode).open(to)?;
        io::copy(&mut io::Read::take(&mut from, MOST_BYTES), &mut copy)?;
        copy.set_modified(wanted.modified()?)?;
    }
    Ok(wanted.is_file())
}
