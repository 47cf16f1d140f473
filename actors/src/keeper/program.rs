//! The keeper's process: one loop that polls the socket and the child's pipes, and feeds the [`Relay`].
//!
//! The daemon passes the held lock as stdin, the listening socket as stdout and the log as stderr. The keeper's
//! environment and working directory are the child's.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, WaitId, WaitIdOptions};

use super::folder::RunFolder;
use super::held::Held;
use super::relay::Relay;
use super::wire::{self, Exit};
use super::{MARK_VARIABLE, append_to_log, sweep};

/// How long a child has between the end of its input and SIGTERM.
const EOF_GRACE: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(86_400);
const STDERR_TAIL_BYTES: usize = 4096;
const READ_BYTES: usize = 64 << 10;

pub fn keep(folder: &RunFolder, program: OsString, arguments: Vec<OsString>) -> io::Result<()> {
    rustix::process::setsid()?;
    // A host's descriptors are not the child's business.
    close_fds::set_fds_cloexec_threadsafe(3, &[]);
    // So that `pkill -9 relume` ends the daemon alone.
    let _ = std::fs::write("/proc/self/comm", "keeper");
    let listener = UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    // With no file to spill to, the child only blocks sooner.
    let mut relay = Relay::new(folder.create_spill().map_or_else(|_| Held::default(), Held::spilling_to));
    let child = match start_child(folder, &program, arguments) {
        Ok(child) => Some(child),
        Err(how) => {
            relay.child_exited(Exit { how, stderr_tail: String::new() })?;
            None
        }
    };
    let _ = std::env::set_current_dir("/");
    let mut keeper =
        Keeper { listener, daemon: None, relay, child, buffer: vec![0; READ_BYTES], alone: Alone::No };
    while !keeper.relay.is_finished() {
        keeper.turn()?;
        if keeper.alone == Alone::ForGood && keeper.child.is_none() {
            return folder.leave_held(|file| keeper.relay.write_held(file));
        }
    }
    Ok(())
}

/// A failure is told to the daemon as the child's exit. If the keeper only ended, no one would learn the cause.
fn start_child(folder: &RunFolder, program: &OsStr, arguments: Vec<OsString>) -> Result<Kept, String> {
    let unwritable =
        |error| format!("could not be started, since {} cannot be written: {error}", folder.path().display());
    folder.record_pid("keeper", std::process::id()).map_err(unwritable)?;
    let mut child = Kept::spawn(Command::new(program).args(arguments).env(MARK_VARIABLE, folder.path()))
        .map_err(|error| format!("could not be started as {}: {error}", program.display()))?;
    if let Err(error) = folder.record_pid("child", child.process.id()) {
        sweep::end_session(Pid::from_child(&child.process));
        let _ = child.process.wait();
        return Err(unwritable(error));
    }
    Ok(child)
}

struct Keeper {
    listener: UnixListener,
    daemon: Option<UnixStream>,
    relay: Relay,
    child: Option<Kept>,
    buffer: Vec<u8>,
    alone: Alone,
}

/// Whether the keeper is without a daemon.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Alone {
    No,
    Until(Instant),
    ForGood,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Listener,
    Daemon,
    Stdout,
    Stderr,
    Ended,
    /// A descriptor that has room again. Writing is tried on every turn.
    Room,
}

impl Keeper {
    fn turn(&mut self) -> io::Result<()> {
        for source in self.wait()? {
            match source {
                Source::Daemon => self.read_daemon(),
                Source::Listener => self.accept()?,
                Source::Stdout => _ = self.read_stdout()?,
                Source::Stderr => _ = self.child.as_mut().map(|child| child.read_stderr(&mut self.buffer)),
                Source::Ended => self.finish_child()?,
                Source::Room => {}
            }
        }
        self.note_solitude();
        if let Some(child) = &mut self.child {
            child.write_stdin(&mut self.relay.to_child);
            if self.relay.stop_asked {
                child.stop();
            }
        }
        self.write_daemon()?;
        self.note_solitude();
        Ok(())
    }

    fn note_solitude(&mut self) {
        self.alone = match self.alone {
            _ if self.daemon.is_some() => Alone::No,
            Alone::No => {
                Alone::Until(Instant::now() + self.relay.farewell.as_ref().map_or(DAY, |(after, _)| *after))
            }
            Alone::Until(deadline) if deadline > Instant::now() => Alone::Until(deadline),
            Alone::Until(_) | Alone::ForGood => {
                self.relay.say_farewell();
                Alone::ForGood
            }
        };
    }

    fn wait(&self) -> io::Result<Vec<Source>> {
        let mut watched: Vec<(Source, BorrowedFd<'_>)> = Vec::new();
        if let Some((socket, attachment)) = self.daemon.as_ref().zip(self.relay.daemon.as_ref()) {
            watched.extend(self.relay.wants_daemon_input().then(|| (Source::Daemon, socket.as_fd())));
            watched.extend((!attachment.outbound.is_empty()).then(|| (Source::Room, socket.as_fd())));
        }
        watched.push((Source::Listener, self.listener.as_fd()));
        if let Some(child) = &self.child {
            let stdin = child.stdin.as_ref().filter(|_| !self.relay.to_child.is_empty());
            let stdout = child.stdout.as_ref().filter(|_| self.relay.wants_child_output());
            watched.extend(stdin.map(|pipe| (Source::Room, pipe.as_fd())));
            watched.extend(stdout.map(|pipe| (Source::Stdout, pipe.as_fd())));
            watched.extend(child.stderr.as_ref().map(|pipe| (Source::Stderr, pipe.as_fd())));
            watched.push((Source::Ended, child.ended.as_fd()));
        }
        let wanted = |source| if source == Source::Room { PollFlags::OUT } else { PollFlags::IN };
        let mut polled: Vec<_> =
            watched.iter().map(|&(source, fd)| PollFd::from_borrowed_fd(fd, wanted(source))).collect();
        let farewell_at = if let Alone::Until(deadline) = self.alone { Some(deadline) } else { None };
        let deadline =
            self.child.as_ref().and_then(|child| child.terminate_at).into_iter().chain(farewell_at).min();
        let timeout =
            deadline.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        rustix::io::retry_on_intr(|| poll(&mut polled, timeout.as_ref()))?;
        Ok(watched
            .iter()
            .zip(&polled)
            .filter(|(_, fd)| !fd.revents().is_empty())
            .map(|(&(source, _), _)| source)
            .collect())
    }

    fn accept(&mut self) -> io::Result<()> {
        // A connection that fails here is the daemon's to try again.
        if let Ok((socket, _)) = self.listener.accept() {
            socket.set_nonblocking(true)?;
            self.daemon = Some(socket);
            self.relay.attach()?;
        }
        Ok(())
    }

    fn read_daemon(&mut self) {
        let bytes = read_some(&mut self.daemon, &mut self.buffer);
        if self.relay.read_from_daemon(bytes).is_err() || self.daemon.is_none() {
            (self.daemon, self.relay.daemon) = (None, None);
        }
    }

    fn write_daemon(&mut self) -> io::Result<()> {
        let Some((socket, attachment)) = self.daemon.as_mut().zip(self.relay.daemon.as_mut()) else {
            return Ok(());
        };
        if write_some(socket, &mut attachment.outbound).is_err() {
            (self.daemon, self.relay.daemon) = (None, None);
        }
        self.relay.refill()
    }

    /// Returns whether there was anything to read.
    fn read_stdout(&mut self) -> io::Result<bool> {
        let Some(child) = &mut self.child else { return Ok(false) };
        let bytes = read_some(&mut child.stdout, &mut self.buffer);
        self.relay.read_from_child(bytes)?;
        Ok(!bytes.is_empty())
    }

    fn finish_child(&mut self) -> io::Result<()> {
        let Some(child) = &self.child else { return Ok(()) };
        // The child is not reaped yet, so the number of its session cannot have passed to another.
        sweep::end_session(Pid::from_child(&child.process));
        // Bounded, because a process that left the session may hold the pipe and write for ever.
        for _ in 0..32 {
            if !self.read_stdout()? {
                break;
            }
        }
        let Some(mut child) = self.child.take() else { return Ok(()) };
        child.read_stderr(&mut self.buffer);
        let status = child.process.wait()?;
        let how = match status.signal() {
            Some(signal) => format!("was killed by signal {signal}"),
            None => format!("exited with status {}", status.code().unwrap_or_default()),
        };
        let stderr_tail = String::from_utf8_lossy(&child.stderr_tail).trim().to_owned();
        self.relay.child_exited(Exit { how, stderr_tail })
    }
}

/// The child, which leads a Unix session of its own.
struct Kept {
    process: Child,
    stdin: Option<ChildStdin>,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    stderr_tail: Vec<u8>,
    log: File,
    /// Reaches its end when the child does.
    ended: PipeReader,
    stopping: bool,
    terminate_at: Option<Instant>,
}

impl Kept {
    fn spawn(command: &mut Command) -> io::Result<Self> {
        let keeper = rustix::process::getpid();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(move || bind_to_keeper(keeper));
        }
        let mut process = command.spawn()?;
        let (stdin, stdout, stderr) = (process.stdin.take(), process.stdout.take(), process.stderr.take());
        let pipes = [
            stdin.as_ref().map(AsFd::as_fd),
            stdout.as_ref().map(AsFd::as_fd),
            stderr.as_ref().map(AsFd::as_fd),
        ];
        for pipe in pipes.into_iter().flatten() {
            rustix::io::ioctl_fionbio(pipe, true)?;
        }
        let (ended, ending) = io::pipe()?;
        let pid = Pid::from_child(&process);
        std::thread::Builder::new().stack_size(64 << 10).spawn(move || {
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let _ = rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), options));
            drop(ending);
        })?;
        Ok(Self {
            process,
            stdin,
            stdout,
            stderr,
            stderr_tail: Vec::new(),
            log: io::stderr().as_fd().try_clone_to_owned()?.into(),
            ended,
            stopping: false,
            terminate_at: None,
        })
    }

    fn write_stdin(&mut self, bytes: &mut Vec<u8>) {
        if self.stdin.as_mut().is_none_or(|stdin| write_some(stdin, bytes).is_err()) {
            self.stdin = None;
            bytes.clear();
        }
    }

    fn read_stderr(&mut self, buffer: &mut [u8]) {
        let bytes = read_some(&mut self.stderr, buffer);
        append_to_log(&self.log, bytes);
        self.stderr_tail.extend_from_slice(bytes);
        self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(STDERR_TAIL_BYTES));
    }

    fn stop(&mut self) {
        if !std::mem::replace(&mut self.stopping, true) {
            self.stdin = None;
            self.terminate_at = Some(Instant::now() + EOF_GRACE);
        }
        if self.terminate_at.take_if(|at| *at <= Instant::now()).is_some() {
            sweep::end_session(Pid::from_child(&self.process));
        }
    }
}

fn bind_to_keeper(keeper: Pid) -> io::Result<()> {
    rustix::process::setsid()?;
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    // The keeper may have died before the line above took effect.
    if rustix::process::getppid() == Some(keeper) { Ok(()) } else { Err(ErrorKind::NotFound.into()) }
}

/// Reads what is there. At its end, or on an error, the source is closed.
fn read_some<'a>(source: &mut Option<impl Read>, buffer: &'a mut [u8]) -> &'a [u8] {
    match source.as_mut().map(|source| source.read(buffer)) {
        Some(Ok(count @ 1..)) => return &buffer[..count],
        Some(Err(error)) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
        _ => *source = None,
    }
    &[]
}

fn write_some(sink: &mut impl Write, bytes: &mut Vec<u8>) -> io::Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    match sink.write(bytes) {
        Ok(count) => wire::consume(bytes, count),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
        Err(error) => return Err(error),
    }
    Ok(())
}
