//! A command's process group, from its start to its end.

use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::capture::Capture;
use super::groups;

/// Reads up to a NUL, and runs that. The command is no argument, so it has no limit of length, and `pkill -f` in
/// it does not find its own shell.
const READ_AND_RUN: &str =
    r#"IFS= read -r -d '' RELUME_COMMAND && exec </dev/null && SECONDS=0 && eval -- "$RELUME_COMMAND""#;
/// Starting bash takes as long as all else in a step, so one is ready while the next starts.
const SHELLS_AHEAD: usize = 2;
/// No one is there to type, or to page.
const UNATTENDED: [(&str, &str); 4] =
    [("PAGER", "cat"), ("GIT_PAGER", "cat"), ("GIT_TERMINAL_PROMPT", "0"), ("GIT_EDITOR", "true")];
const LIVE_EVERY: Duration = Duration::from_millis(50);
/// For output that comes just after the shell has ended, as that of `> >(tee log)` does.
const LAST_WORDS_WITHIN: Duration = Duration::from_millis(200);
const READ_BYTES: usize = 64 << 10;
/// A pipe holds a mebibyte at most, so this many reads get all that was written before a given moment.
const DRAIN_READS: usize = 16;

pub struct Spawner {
    workspace: PathBuf,
    ready: Mutex<VecDeque<Waiting>>,
    refilling: Mutex<()>,
    groups: Mutex<HashSet<Pid>>,
}

/// A shell that waits for its command.
struct Waiting {
    child: Child,
    output: pipe::Receiver,
    /// The workspace may be replaced by another folder of the same name.
    folder: (u64, u64),
}

pub struct Running {
    child: Child,
    output: Output,
    group: Pid,
    spawner: Arc<Spawner>,
}

struct Output {
    pipe: pipe::Receiver,
    is_open: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Exited(ExitStatus),
    TimedOut(Duration),
    Stopped,
}

impl Spawner {
    pub fn new(workspace: &Path) -> Self {
        Self {
            workspace: workspace.to_owned(),
            ready: Mutex::default(),
            refilling: Mutex::default(),
            groups: Mutex::default(),
        }
    }

    pub async fn start(self: &Arc<Self>, command: &str) -> Result<Running, String> {
        let cannot =
            |error: io::Error| format!("bash cannot be started in {}: {error}", self.workspace.display());
        let folder = self.folder().map_err(cannot)?;
        let ready = locked(&self.ready).pop_front().filter(|ready| ready.folder == folder);
        let alive = ready.and_then(|mut ready| matches!(ready.child.try_wait(), Ok(None)).then_some(ready));
        let Waiting { mut child, output, .. } = alive.map_or_else(|| self.spawn(), Ok).map_err(cannot)?;
        let group = child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or("bash ended at once")?;
        locked(&self.groups).insert(group);
        if let Some(mut input) = child.stdin.take() {
            input.write_all(format!("{command}\0").as_bytes()).await.map_err(cannot)?;
        }
        let spawner = self.clone();
        tokio::task::spawn_blocking(move || spawner.refill());
        Ok(Running { child, output: Output { pipe: output, is_open: true }, group, spawner: self.clone() })
    }

    pub async fn end_all(&self) {
        let all = locked(&self.groups).drain().collect();
        groups::end(all).await;
    }

    fn refill(&self) {
        let _refilling = locked(&self.refilling);
        while locked(&self.ready).len() < SHELLS_AHEAD {
            let Ok(waiting) = self.spawn() else { return };
            locked(&self.ready).push_back(waiting);
        }
    }

    fn spawn(&self) -> io::Result<Waiting> {
        let (folder, (output, writer)) = (self.folder()?, io::pipe()?);
        let child = Command::new("bash")
            .args(["--norc", "-c", READ_AND_RUN, "bash"])
            .current_dir(&self.workspace)
            .envs(UNATTENDED)
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .process_group(0)
            .spawn()?;
        Ok(Waiting { child, output: pipe::Receiver::from_owned_fd(output.into())?, folder })
    }

    fn folder(&self) -> io::Result<(u64, u64)> {
        self.workspace.metadata().map(|folder| (folder.dev(), folder.ino()))
    }
}

impl Running {
    /// Returns when the shell has ended. A job, which has no `live`, lasts while any of its group does.
    pub async fn follow(
        mut self,
        capture: &Capture,
        timeout: Option<Duration>,
        stop: impl Future<Output = ()>,
        live: Option<&mpsc::Sender<String>>,
    ) -> Ending {
        let exited = async {
            let status = self.child.wait().await.unwrap_or(ExitStatus::from_raw(1 << 8));
            if live.is_none() {
                groups::emptied(&[self.group]).await;
            }
            status
        };
        let ending = async {
            tokio::select! {
                status = exited => Ending::Exited(status),
                () = until(timeout.map(|timeout| Instant::now() + timeout)) => Ending::TimedOut(timeout.unwrap_or_default()),
                () = stop => Ending::Stopped,
            }
        };
        let ending = self.output.read_during(ending, capture, live).await;
        if !matches!(ending, Ending::Exited(_)) {
            self.output.drain(capture);
            capture.save();
            let ended = async { tokio::join!(groups::end(vec![self.group]), self.child.wait()) };
            let _ = self.output.read_during(ended, capture, None).await;
        }
        self.output.drain(capture);
        let _ = tokio::time::timeout(LAST_WORDS_WITHIN, self.output.read_to_end(capture)).await;
        if self.output.is_open {
            capture.write(
                b"\n[It left a process running, whose output is dropped. `background` would keep it.]\n",
            );
        }
        self.linger();
        ending
    }

    /// Reads on for what the command left behind, which a closed pipe would kill.
    fn linger(mut self) {
        tokio::spawn(async move {
            let _ = tokio::io::copy(&mut self.output.pipe, &mut tokio::io::sink()).await;
            groups::emptied(&[self.group]).await;
            locked(&self.spawner.groups).remove(&self.group);
        });
    }
}

impl Output {
    async fn read_during<T>(
        &mut self,
        work: impl Future<Output = T>,
        capture: &Capture,
        live: Option<&mpsc::Sender<String>>,
    ) -> T {
        let (mut work, mut buffer, mut live_at) =
            (std::pin::pin!(work), Vec::with_capacity(READ_BYTES), None);
        loop {
            tokio::select! {
                () = self.read(&mut buffer, capture), if self.is_open => live_at = live_at.or_else(|| Some(Instant::now() + LIVE_EVERY)),
                () = until(live_at) => {
                    live_at = None;
                    capture.save();
                    if let Some((room, lines)) = live.and_then(|live| Some((live.try_reserve().ok()?, capture.take_lines()?))) {
                        room.send(lines);
                    }
                }
                done = &mut work => return done,
            }
        }
    }

    async fn read_to_end(&mut self, capture: &Capture) {
        while self.is_open {
            self.read(&mut Vec::with_capacity(READ_BYTES), capture).await;
        }
    }

    async fn read(&mut self, buffer: &mut Vec<u8>, capture: &Capture) {
        self.is_open = self.pipe.read_buf(buffer).await.is_ok_and(|count| count > 0);
        capture.write(buffer);
        buffer.clear();
    }

    /// Past tokio, which may not yet know that there is something to read.
    fn drain(&mut self, capture: &Capture) {
        let mut buffer = Vec::with_capacity(READ_BYTES);
        for _ in 0..DRAIN_READS {
            let read = rustix::io::read(&self.pipe, rustix::buffer::spare_capacity(&mut buffer));
            self.is_open &= read != Ok(0);
            let Ok(1..) = read else { return };
            capture.write(&buffer);
            buffer.clear();
        }
    }
}

impl Ending {
    pub fn exit_code(self) -> Option<i32> {
        if let Self::Exited(status) = self { status.code() } else { None }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => match status.signal() {
                Some(signal) => write!(out, "killed by signal {signal}"),
                None => write!(out, "exit code {}", status.code().unwrap_or_default()),
            },
            Self::TimedOut(timeout) => {
                write!(out, "timed out after {} ms, and was ended", timeout.as_millis())
            }
            Self::Stopped => write!(out, "stopped"),
        }
    }
}

async fn until(instant: Option<Instant>) {
    match instant {
        Some(instant) => sleep_until(instant).await,
        None => std::future::pending().await,
    }
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
