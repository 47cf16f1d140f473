//! Starts commands, each in a shell of its own.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use parking_lot::Mutex;
use relume_base::Environment;
use relume_base::paths::find_program;
use relume_base::terminal::{COLUMNS, ROWS};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::groups::{self, Groups};
use super::process::Running;
use crate::protocol::Variables;
use crate::tool::invalid;

/// This script reads a command up to a NUL, and runs it. Since the command is not an argument, it has no limit of
/// length, and `pkill -f` in it does not find its own shell.
const READ_AND_RUN: &str =
    r#"IFS= read -r -d '' RELUME_COMMAND && exec </dev/null && SECONDS=0 && eval -- "$RELUME_COMMAND""#;
/// In a terminal the input is taken, so the command comes in a variable.
const RUN_FROM_VARIABLE: &str = r#"export -n RELUME_COMMAND && eval -- "$RELUME_COMMAND""#;
const MAX_VARIABLE_BYTES: usize = 100_000;
/// Starting bash takes as long as the rest of a step, so one shell is kept ready while the next starts.
const IDLE_SHELLS: usize = 2;

#[derive(Default)]
pub struct Spawner {
    workspace: PathBuf,
    environment: Mutex<Environment>,
    /// The variables that the daemon last sent.
    last_sent: Mutex<Option<BTreeMap<String, String>>>,
    ready: Mutex<VecDeque<IdleShell>>,
    refilling: Mutex<()>,
    groups: Arc<Groups>,
}

/// A shell that waits for its command.
struct IdleShell {
    child: Child,
    output: pipe::Receiver,
    setting: Setting,
}

/// What a shell starts in.
#[derive(PartialEq)]
struct Setting {
    /// The workspace's device and inode, since another folder of the same name may replace it.
    folder: (u64, u64),
    environment: Environment,
}

impl Spawner {
    pub fn new(workspace: &Path) -> Self {
        let environment = Environment::current().unattended().into();
        Self { workspace: workspace.to_owned(), environment, ..Self::default() }
    }

    /// The first that are sent are those that the toolbox was started with. What a sandbox added to those stays.
    pub fn take_variables(&self, Variables { variables, is_brought }: Variables) {
        let mut last_sent = self.last_sent.lock();
        let last = last_sent.get_or_insert_with(|| variables.clone());
        if !is_brought || *last == variables {
            return;
        }
        let mut environment = self.environment.lock();
        let is_kept = |name: &str| last.get(name) == variables.get(name);
        let kept = environment
            .iter()
            .filter(|(name, _)| is_kept(name))
            .map(|(name, value)| (name.into(), value.into()));
        *environment = kept.chain(variables.clone().into_iter().filter(|(name, _)| !is_kept(name))).collect();
        *last = variables;
    }

    pub async fn start(self: &Arc<Self>, command: &str) -> Result<Running, String> {
        let setting = self.setting().map_err(|error| self.cannot_start(error))?;
        let ready = self.ready.lock().pop_front().filter(|ready| ready.setting == setting);
        let alive = ready.and_then(|mut ready| matches!(ready.child.try_wait(), Ok(None)).then_some(ready));
        let IdleShell { mut child, output, .. } =
            alive.map_or_else(|| self.spawn(), Ok).map_err(|error| self.cannot_start(error))?;
        let input = child.stdin.take();
        let running = Running::new(child, output, &self.groups)?;
        if let Some(mut input) = input {
            input
                .write_all(format!("{command}\0").as_bytes())
                .await
                .map_err(|error| self.cannot_start(error))?;
        }
        let spawner = self.clone();
        tokio::task::spawn_blocking(move || spawner.refill());
        Ok(running)
    }

    pub fn start_in_terminal(&self, command: &str) -> Result<Running, String> {
        if command.len() > MAX_VARIABLE_BYTES {
            return Err(invalid("command", format!("at most {MAX_VARIABLE_BYTES} bytes with \"tty\"")));
        }
        let (child, output, keyboard) =
            self.spawn_in_terminal(command).map_err(|error| self.cannot_start(error))?;
        let mut running = Running::new(child, output, &self.groups)?;
        running.terminal = Some(keyboard);
        Ok(running)
    }

    pub async fn end_all(&self) {
        let all = self.groups.lock().drain().collect();
        groups::end(all).await;
    }

    fn refill(&self) {
        let _refilling = self.refilling.lock();
        while self.ready.lock().len() < IDLE_SHELLS {
            let Ok(shell) = self.spawn() else { return };
            self.ready.lock().push_back(shell);
        }
    }

    fn spawn(&self) -> io::Result<IdleShell> {
        let setting = self.setting()?;
        let (output, writer) = io::pipe()?;
        let mut bash = self.bash(READ_AND_RUN, &setting.environment);
        let child =
            bash.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer).process_group(0).spawn()?;
        Ok(IdleShell { child, output: pipe::Receiver::from_owned_fd(output.into())?, setting })
    }

    fn spawn_in_terminal(&self, command: &str) -> pty_process::Result<(Child, pipe::Receiver, pipe::Sender)> {
        let (terminal, device) = pty_process::open()?;
        terminal.resize(pty_process::Size::new(ROWS, COLUMNS))?;
        let mut bash = self.bash(RUN_FROM_VARIABLE, &self.environment.lock());
        // On a dumb terminal programs print lines, and draw no screens. The user may be there to give git a password.
        bash.env("RELUME_COMMAND", command).env("TERM", "dumb").env_remove("GIT_TERMINAL_PROMPT");
        let child = pty_process::Command::from(bash).spawn(device)?;
        let terminal = OwnedFd::from(terminal);
        let keyboard = pipe::Sender::from_owned_fd_unchecked(terminal.try_clone()?)?;
        Ok((child, pipe::Receiver::from_owned_fd_unchecked(terminal)?, keyboard))
    }

    fn bash(&self, script: &str, environment: &Environment) -> Command {
        // Given a bare name and another PATH, the standard library would fork this whole process to look for it.
        let found = find_program("bash".as_ref(), environment, &self.workspace);
        let mut bash = Command::new(found.unwrap_or("bash".into()));
        bash.arg0("bash")
            .args(["--norc", "-c", script, "bash"])
            .current_dir(&self.workspace)
            .env_clear()
            .envs(environment.iter());
        bash
    }

    fn setting(&self) -> io::Result<Setting> {
        let folder = self.workspace.metadata()?;
        Ok(Setting { folder: (folder.dev(), folder.ino()), environment: self.environment.lock().clone() })
    }

    fn cannot_start(&self, error: impl std::fmt::Display) -> String {
        format!("bash cannot be started in {}: {error}", self.workspace.display())
    }
}
