//! Finding, reading and atomically replacing a file.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use super::shown;

const MAX_FILE_BYTES: usize = 8 << 20;
const MOST_LINKS: usize = 40;

/// The absolute path with every link followed, even one to a file that is not there yet.
pub fn resolve(workspace: &Path, given: &str) -> Result<PathBuf, String> {
    if given.is_empty() || given.contains('\0') {
        return Err("the argument \"path\" is a path, with no NUL".into());
    }
    let at_home =
        Path::new(given).strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    let (mut whole, mut links) = (at_home.unwrap_or_else(|| workspace.join(given)), 0);
    'whole: loop {
        let (mut real, mut parts) = (PathBuf::new(), whole.components());
        while let Some(part) = parts.next() {
            match part {
                Component::ParentDir => _ = real.pop(),
                part => real.push(part),
            }
            if let Ok(target) = fs::read_link(&real) {
                links += 1;
                if links > MOST_LINKS {
                    return Err(shown(&real, "its links go round in a circle"));
                }
                real.pop();
                whole = real.join(target).join(parts.as_path());
                continue 'whole;
            }
        }
        return Ok(real);
    }
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>, String> {
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        found => found.map_err(|error| shown(path, error))?,
    };
    if !metadata.is_file() {
        return Err(shown(
            path,
            if metadata.is_dir() { "this is a folder" } else { "this is not a regular file" },
        ));
    }
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    check_size(path, read.map_err(|error| shown(path, error))?)?;
    Ok(Some(bytes))
}

/// Replacing a file needs only the right to its folder, so a read-only one must be refused here.
pub fn check_writable(path: &Path, bytes: usize) -> Result<(), String> {
    let is_refused = |file: fs::Metadata| {
        file.permissions().readonly() || rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_err()
    };
    if fs::metadata(path).is_ok_and(is_refused) {
        Err(shown(path, "it is read-only"))
    } else {
        check_size(path, bytes)
    }
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<(), String> {
    let written = match fs::metadata(path) {
        // A new file would part it from its other names.
        Ok(old) if old.nlink() > 1 => overwrite(path, bytes),
        old => replace(path, bytes, old.ok()),
    };
    written.map_err(|error| shown(path, error))
}

fn replace(path: &Path, bytes: &[u8], old: Option<fs::Metadata>) -> io::Result<()> {
    let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
    fs::create_dir_all(folder)?;
    let mode = Permissions::from_mode(if old.is_some() { 0o600 } else { 0o666 });
    let mut draft = tempfile::Builder::new().prefix(".relume-").permissions(mode).tempfile_in(folder)?;
    draft.write_all(bytes)?;
    if let Some(old) = old {
        // Only root can give a file away.
        let _ = std::os::unix::fs::fchown(&draft, Some(old.uid()), Some(old.gid()));
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_data()?;
    Ok(draft.persist(path).map(drop)?)
}

fn overwrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)?;
    file.sync_data()
}

fn check_size(path: &Path, bytes: usize) -> Result<(), String> {
    match bytes {
        ..=MAX_FILE_BYTES => Ok(()),
        _ => Err(shown(path, format!("it is over the limit of {MAX_FILE_BYTES} bytes; use the shell"))),
    }
}
