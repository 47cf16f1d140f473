//! Keeps a running box's covers in place.
//!
//! Linux drops a mount when the host replaces the file beneath it, as `git config` does. And a credential that
//! is made later has none. So the folders are watched, and a cover that is missing is mounted from outside.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{StatVfsMountFlags, inotify};
use rustix::mount::{MountFlags, mount, mount_bind, mount_remount};
use rustix::process::{Pid, Signal};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::super::OWN_FOLDER;
use super::super::layout::{Cover, Layout, Mount};
use super::{answer_of, own_role, say};

/// For when the user has no inotify instance left.
const LOOK_EVERY: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
const ATTEMPTS: usize = 50;
const ATTEMPT_EVERY: Duration = Duration::from_millis(20);
const NS_GET_USERNS: u32 = 0xb701;

pub struct Guard {
    /// Each with its path in the box and on the host.
    covers: Vec<(Cover, PathBuf, PathBuf)>,
    changes: Option<OwnedFd>,
}

/// The guarding ends when this is dropped.
pub struct Guarding(Option<(io::PipeWriter, JoinHandle<()>)>);

impl Guard {
    /// Before the box is made, so that no change is missed.
    pub fn watch(layout: &Layout) -> Self {
        let covers = layout.0.iter().filter_map(|(at, mount)| match mount {
            Mount::Covered(cover, from) => Some((*cover, at.clone(), from.clone())),
            _ => None,
        });
        let changes = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK).ok();
        let mut guard = Self { covers: covers.collect(), changes };
        guard.watch_folders();
        guard
    }

    /// `first` is the box's first process.
    pub fn begin(self, first: u32) -> io::Result<Guarding> {
        let (ended, ending) = io::pipe()?;
        let thread =
            std::thread::Builder::new().stack_size(256 << 10).spawn(move || self.keep(first, &ended))?;
        Ok(Guarding(Some((ending, thread))))
    }

    fn watch_folders(&mut self) {
        let nearest = self
            .covers
            .iter()
            .filter_map(|(_, _, from)| from.ancestors().skip(1).find(|folder| folder.is_dir()));
        let (folders, events) =
            (nearest.collect::<BTreeSet<_>>(), inotify::WatchFlags::CREATE | inotify::WatchFlags::MOVED_TO);
        self.changes.take_if(|changes| {
            folders
                .iter()
                .any(|&folder| inotify::add_watch(&*changes, folder, events) == Err(rustix::io::Errno::NOSPC))
        });
    }

    fn keep(mut self, first: u32, ended: &io::PipeReader) {
        while self.wait(ended) {
            self.watch_folders();
            let mut attempts =
                (0..ATTEMPTS).map(|_| self.mend(first).inspect_err(|_| std::thread::sleep(ATTEMPT_EVERY)));
            let failure =
                attempts.next().and_then(Result::err).filter(|_| attempts.all(|attempt| attempt.is_err()));
            if let Some(why) = failure.filter(|_| self.is_running(ended)) {
                say(&format!("the box is ended, since {why}"));
                Pid::from_raw(first as i32).map(|pid| rustix::process::kill_process(pid, Signal::KILL));
                return;
            }
        }
        self.remove_forbidden();
    }

    /// Returns false once the box has ended.
    fn wait(&self, ended: &io::PipeReader) -> bool {
        let sources = [Some(ended.as_fd()), self.changes.as_ref().map(AsFd::as_fd)];
        let mut polled: Vec<_> =
            sources.into_iter().flatten().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let _ = poll(&mut polled, self.changes.is_none().then_some(&LOOK_EVERY));
        self.changes.iter().for_each(|changes| _ = rustix::io::read(changes, &mut [0; 16 << 10]));
        polled[0].revents().is_empty()
    }

    fn is_running(&self, ended: &io::PipeReader) -> bool {
        poll(&mut [PollFd::new(ended, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
    }

    fn remove_forbidden(&self) {
        self.covers
            .iter()
            .filter(|(cover, ..)| *cover == Cover::Forbid)
            .for_each(|(.., from)| _ = fs::remove_file(from));
    }

    fn mend(&self, first: u32) -> Result<(), String> {
        self.remove_forbidden();
        let process = PathBuf::from(format!("/proc/{first}"));
        if !process.join("root").join(&OWN_FOLDER[1..]).exists() {
            return Err("it cannot be looked into".into());
        }
        let table = fs::read(process.join("mountinfo")).map_err(|error| error.to_string())?;
        let table = String::from_utf8_lossy(&table);
        let mounted: BTreeSet<_> = table.lines().filter_map(|line| line.split(' ').nth(4)).collect();
        for (cover, at, from) in self.covers.iter().filter(|(_, at, _)| !mounted.contains(&*escaped(at))) {
            let failure = |why: &str| format!("{} cannot be protected: {why}", from.display());
            match (cover, from.symlink_metadata()) {
                (Cover::Forbid, _) | (_, Err(_)) => {}
                (Cover::Hide, Ok(found)) if found.is_symlink() => {}
                (Cover::Lock, Ok(found)) if found.is_symlink() => {
                    return Err(failure("it has become a link"));
                }
                (_, Ok(_)) => {
                    _ = answer_of(&mut own_role("cover", &(first, cover, at))).map_err(|why| failure(&why))?
                }
            }
        }
        Ok(())
    }
}

impl Drop for Guarding {
    fn drop(&mut self) {
        if let Some((ending, thread)) = self.0.take() {
            drop(ending);
            let _ = thread.join();
        }
    }
}

/// In a process of its own, since joining a namespace is for good.
pub fn cover_from_outside((first, cover, at): (u32, Cover, PathBuf)) -> Result<(), String> {
    let covered = || -> io::Result<()> {
        enter_mounts_of(first)?;
        let usual = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::RDONLY;
        match cover {
            Cover::Hide if at.is_dir() => mount("tmpfs", &at, "tmpfs", usual, None)?,
            Cover::Hide | Cover::Forbid => mount_bind("/dev/null", &at)?,
            Cover::Lock => {
                let may_not_run = rustix::fs::statvfs(&at)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
                mount_bind(&at, &at)?;
                mount_remount(
                    &at,
                    usual | MountFlags::BIND | if may_not_run { MountFlags::NOEXEC } else { usual },
                    "",
                )?
            }
        }
        Ok(())
    };
    covered().map_err(|error| error.to_string())
}

fn enter_mounts_of(first: u32) -> io::Result<()> {
    let mounts = File::open(format!("/proc/{first}/ns/mnt"))?;
    // SAFETY: the request takes no argument, and gives a new descriptor or -1.
    #[allow(unsafe_code)]
    let owner = unsafe {
        let descriptor = libc::ioctl(mounts.as_raw_fd(), NS_GET_USERNS as _);
        (descriptor >= 0).then(|| OwnedFd::from_raw_fd(descriptor))
    };
    // This fails where the box has no user namespace of its own, and then root needs none.
    let _ = move_into_link_name_space(
        owner.ok_or_else(io::Error::last_os_error)?.as_fd(),
        Some(LinkNameSpaceType::User),
    );
    Ok(move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))?)
}

/// As /proc/PID/mountinfo has it.
fn escaped(path: &Path) -> String {
    path.to_string_lossy()
        .replace('\\', "\\134")
        .replace(' ', "\\040")
        .replace('\t', "\\011")
        .replace('\n', "\\012")
}
