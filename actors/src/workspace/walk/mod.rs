//! Walks a workspace by descriptors and follows no link, so that nothing a sandbox does can lead the daemon out of it.

mod excludes;
mod tracked;

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ignore::gitignore::Gitignore;
use relume_base::files::{open_folder_in, read_in};
use rustix::fs::{AtFlags, CWD, Dir, FileType, Stat, statat};

/// Left out whether or not a .gitignore says so.
const NEVER_WALKED: [&str; 7] = [".git", ".hg", ".jj", ".svn", ".venv", "node_modules", "__pycache__"];
/// A folder with this file in it holds only what can be made again.
const CACHE_TAG: &str = "CACHEDIR.TAG";

pub struct Folder<'a> {
    pub handle: File,
    pub path: PathBuf,
    /// The rules with the highest precedence come first.
    ignores: Vec<Gitignore>,
    /// The repository that starts here. The top folder has the one around the workspace.
    repository: Option<Repository>,
    parent: Option<&'a Folder<'a>>,
    /// Only those that are below this folder, since comparing paths is slow.
    hidden: Vec<&'a Path>,
}

struct Repository {
    root: PathBuf,
    /// The index is read only once a file matches a rule for ignoring.
    tracked: OnceLock<HashSet<blake3::Hash>>,
}

pub enum Entry {
    Folder,
    File,
    Link,
    /// Ignored, hidden, or no ordinary file.
    LeftOut,
}

impl<'a> Folder<'a> {
    pub fn top(workspace: &Path, hidden: &'a [PathBuf]) -> io::Result<Self> {
        let hidden = Vec::from_iter(hidden.iter().map(PathBuf::as_path));
        let mut top = Self::of(open_folder_in(CWD, workspace.as_os_str())?, workspace.into(), None, &hidden);
        top.ignores.extend(excludes::from_above(workspace));
        top.repository = excludes::repository_around(workspace).map(Repository::at);
        Ok(top)
    }

    pub fn enter(&self, name: &OsStr) -> io::Result<Folder<'_>> {
        Ok(Folder::of(open_folder_in(&self.handle, name)?, self.path.join(name), Some(self), &self.hidden))
    }

    /// The entries, in order of name. It is an error if there are more than `most`.
    pub fn entries(&self, most: usize) -> io::Result<Vec<(OsString, Entry)>> {
        let (mut entries, mut path) = (Vec::new(), self.path.clone());
        for found in Dir::read_from(&self.handle)? {
            let found = found?;
            let name = OsStr::from_bytes(found.file_name().to_bytes()).to_owned();
            if name != "." && name != ".." {
                path.push(&name);
                entries.extend(self.entry(&name, &path, found.file_type()).map(|entry| (name, entry)));
                path.clone_from(&self.path);
            }
            if entries.len() > most {
                return Err(io::ErrorKind::QuotaExceeded.into());
            }
        }
        entries.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        Ok(entries)
    }

    /// `None` if it has vanished.
    pub fn stat(&self, name: &OsStr) -> Option<Stat> {
        statat(&self.handle, name, AtFlags::SYMLINK_NOFOLLOW).ok()
    }

    fn of(handle: File, path: PathBuf, parent: Option<&'a Folder<'a>>, hidden: &[&'a Path]) -> Self {
        let gitignore = read_in(&handle, ".gitignore".as_ref(), excludes::MAX_FILE_BYTES);
        let mut ignores = Vec::from_iter(gitignore.ok().and_then(|bytes| excludes::parse(&bytes, &path)));
        let repository = statat(&handle, ".git", AtFlags::empty()).ok().map(|_| Repository::at(&path));
        if repository.is_some() {
            ignores.extend(excludes::of_repository(&path));
        }
        let hidden = hidden.iter().copied().filter(|hidden| hidden.starts_with(&path)).collect();
        Self { handle, path, ignores, repository, parent, hidden }
    }

    fn is_ignored(&self, path: &Path, is_folder: bool) -> bool {
        let folders = || std::iter::successors(Some(self), |folder| folder.parent);
        let rules = folders().flat_map(|folder| &folder.ignores);
        let repository = folders().find_map(|folder| folder.repository.as_ref());
        let first_match = rules.map(|rules| rules.matched(path, is_folder)).find(|found| !found.is_none());
        first_match.is_some_and(|found| found.is_ignore())
            && (is_folder || !repository.is_some_and(|repository| repository.tracks(path)))
    }

    /// `None` if it has vanished.
    fn entry(&self, name: &OsStr, path: &Path, listed_kind: FileType) -> Option<Entry> {
        let kind = match listed_kind {
            FileType::Unknown => FileType::from_raw_mode(self.stat(name)?.st_mode),
            known => known,
        };
        let is_ignored = self.is_ignored(path, kind == FileType::Directory);
        let is_never_walked = NEVER_WALKED.iter().any(|never| name == *never);
        let is_cache = || self.stat(Path::new(name).join(CACHE_TAG).as_os_str()).is_some();
        Some(match kind {
            _ if is_ignored || is_never_walked || self.hidden.contains(&path) => Entry::LeftOut,
            FileType::Directory if !is_cache() => Entry::Folder,
            FileType::RegularFile => Entry::File,
            FileType::Symlink => Entry::Link,
            _ => Entry::LeftOut,
        })
    }
}

impl Repository {
    fn at(root: &Path) -> Self {
        Self { root: root.to_owned(), tracked: OnceLock::new() }
    }

    fn tracks(&self, path: &Path) -> bool {
        let tracked = self.tracked.get_or_init(|| tracked::in_repository(&self.root));
        let Ok(rest) = path.strip_prefix(&self.root) else { return false };
        tracked.contains(&blake3::hash(rest.as_os_str().as_bytes()))
    }
}
