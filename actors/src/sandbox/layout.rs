//! What a box sees of the file system, whatever the backend.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// How many levels of submodules and worktrees are looked through, and how many of them in all.
const GIT_LEVELS: usize = 8;
const MOST_GIT_FOLDERS: usize = 200;

/// By the path inside the box. A folder comes before what is in it, and the deepest entry decides.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout(pub BTreeMap<PathBuf, Mount>);

/// Each path here is the host's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mount {
    ReadOnly(PathBuf),
    Writable(PathBuf),
    /// An empty folder in memory.
    Scratch,
    /// One that holds nothing but the deeper entries.
    Frame,
    Link(PathBuf),
    Processes,
    Devices,
    /// Unlike the others, it is put back if the host replaces the file beneath it, or makes that file later.
    Covered(Cover, PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cover {
    /// It looks empty.
    Hide,
    /// It is read-only.
    Lock,
    /// It must not come to exist.
    Forbid,
}

impl Layout {
    pub fn set(&mut self, at: impl Into<PathBuf>, mount: Mount) {
        self.0.insert(at.into(), mount);
    }

    /// Shows a host's path where it is, read-only, unless it is to be seen already.
    pub fn show(&mut self, path: &Path) {
        if !self.shows(path) && path.exists() {
            self.set(path, Mount::ReadOnly(path.to_owned()));
        }
    }

    /// Whether `path` in the box is that same path of the host's.
    pub fn shows(&self, path: &Path) -> bool {
        match self.deciding(path) {
            Some((at, Mount::ReadOnly(from) | Mount::Writable(from) | Mount::Covered(Cover::Lock, from))) => {
                at == from
            }
            Some((_, Mount::Link(_))) => true,
            Some(_) | None => false,
        }
    }

    /// Covers a host's path wherever the box would see it. One that has an entry of its own stays as it is.
    pub fn cover(&mut self, cover: Cover, path: &Path) {
        let place_in = |(at, mount): (&PathBuf, &Mount)| {
            let (Mount::ReadOnly(from) | Mount::Writable(from)) = mount else { return None };
            let rest = path.strip_prefix(from).ok().filter(|rest| !rest.as_os_str().is_empty())?;
            let is_writable = matches!(mount, Mount::Writable(_));
            let counts = self.deciding(&at.join(rest))?.0 == at && (is_writable || cover == Cover::Hide);
            counts.then(|| (at.clone(), from.clone(), rest.to_owned(), is_writable))
        };
        for (at, from, rest, is_writable) in self.0.iter().filter_map(place_in).collect::<Vec<_>>() {
            // A mount point cannot be renamed. Else the box could move a parent away, and make the path anew.
            for parent in
                rest.ancestors().skip(1).filter(|parent| is_writable && !parent.as_os_str().is_empty())
            {
                if is_real_folder(&from.join(parent)) {
                    self.set(at.join(parent), Mount::Writable(from.join(parent)));
                }
            }
            self.set(at.join(rest), Mount::Covered(cover, path.to_owned()));
        }
    }

    /// Locks what git would run unboxed, if `folder` is a repository or a repository's own folder.
    pub fn guard_git(&mut self, folder: &Path) {
        let git = if folder.ends_with(".git") { folder.to_owned() } else { folder.join(".git") };
        if git.is_file() && !git.is_symlink() {
            return self.cover(Cover::Lock, &git);
        }
        let mut all = vec![git.clone()];
        ["modules", "worktrees"]
            .iter()
            .for_each(|kind| find_git_folders(&git.join(kind), GIT_LEVELS, &mut all));
        // Nothing can be mounted on a link, so the box could replace it.
        let has_link = |own: &PathBuf| ["hooks", "config"].iter().any(|name| own.join(name).is_symlink());
        if all.len() > MOST_GIT_FOLDERS || all.iter().any(has_link) {
            self.0.retain(|_, mount| *mount != Mount::Writable(git.clone()));
            return self.cover(Cover::Lock, &git);
        }
        for own in all.iter().filter(|own| is_real_folder(own)) {
            // It names the folder whose hooks and config count. Only a worktree has one.
            let is_worktree = own.parent().is_some_and(|parent| parent.ends_with("worktrees"));
            self.cover(if is_worktree { Cover::Lock } else { Cover::Forbid }, &own.join("commondir"));
            self.cover(Cover::Lock, &own.join("config.worktree"));
            if !is_worktree {
                let _ = (fs::create_dir(own.join("hooks")), fs::File::create_new(own.join("config")));
                ["hooks", "config"].iter().for_each(|name| self.cover(Cover::Lock, &own.join(name)));
            }
        }
    }

    fn deciding(&self, path: &Path) -> Option<(&PathBuf, &Mount)> {
        path.ancestors().find_map(|at| self.0.get_key_value(at))
    }
}

pub fn is_real_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

fn find_git_folders(folder: &Path, levels: usize, found: &mut Vec<PathBuf>) {
    if levels == 0 || found.len() > MOST_GIT_FOLDERS || !is_real_folder(folder) {
        return;
    }
    if folder.join("HEAD").exists() {
        found.push(folder.to_owned());
        return find_git_folders(&folder.join("modules"), levels - 1, found);
    }
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        find_git_folders(&entry.path(), levels - 1, found);
    }
}
