//! Where a path really leads. Tools, approvals and sandboxes all ask here, so that they agree.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use crate::Environment;
use crate::files::is_executable;

const MAX_LINKS: usize = 40;
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The absolute path with every link followed, even one to a file that is not there yet. Blocks on the disk.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut whole = std::path::absolute(path)?;
    'links: for _ in 0..=MAX_LINKS {
        let mut real = PathBuf::new();
        let mut parts = whole.components();
        while let Some(part) = parts.next() {
            match part {
                Component::ParentDir => _ = real.pop(),
                part => real.push(part),
            }
            if let Ok(target) = fs::read_link(&real) {
                real.pop();
                whole = real.join(target).join(parts.as_path());
                continue 'links;
            }
        }
        return Ok(real);
    }
    Err(io::Error::other("its links go round in a circle"))
}

/// As [`resolve`], for plain names below a folder that is resolved already. It takes far fewer calls to the system.
pub fn resolve_below(real_folder: &Path, names: &Path) -> io::Result<PathBuf> {
    let mut path = real_folder.to_owned();
    for name in names {
        path.push(name);
        match fs::read_link(&path) {
            Ok(_) => return resolve(&real_folder.join(names)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => break,
            Err(_) => {}
        }
    }
    Ok(real_folder.join(names))
}

/// The `PATH` of `environment`, without what is relative or within `writable`. A program that is found on it was not put
/// there by sandboxed code. Blocks on the disk.
pub fn search_path_outside(environment: &Environment, writable: &[PathBuf]) -> String {
    let is_safe = |folder: &&str| {
        let spellings = [PathBuf::from(folder), resolve(folder.as_ref()).unwrap_or_default()];
        spellings.iter().all(|path| path.is_absolute() && !writable.iter().any(|top| path.starts_with(top)))
    };
    let path = environment.get("PATH").unwrap_or(DEFAULT_PATH);
    Vec::from_iter(path.split(':').filter(is_safe)).join(":")
}

/// The program `name` on the `PATH` of `environment`, whose relative entries start at `folder`. Blocks on the disk.
pub fn find_program(name: &Path, environment: &Environment, folder: &Path) -> Option<PathBuf> {
    let entries = std::env::split_paths(environment.get("PATH").unwrap_or(DEFAULT_PATH));
    entries.map(|entry| folder.join(entry).join(name)).find(|path| is_executable(path))
}
