//! The real binary in a throw-away home, with a scripted model. Tests wait on events, never on time.

mod api;
mod boxes;
#[cfg(target_os = "linux")]
mod cluster;
mod database;
mod gate;
#[cfg(target_os = "linux")]
mod host;
#[cfg(target_os = "linux")]
mod link;
mod mcp;
mod model;
mod screen;
pub mod strict;
mod tools;
mod trial;
mod wire;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

pub use api::*;
pub use boxes::*;
#[cfg(target_os = "linux")]
pub use cluster::*;
pub use database::*;
pub use gate::*;
#[cfg(target_os = "linux")]
pub use host::*;
#[cfg(target_os = "linux")]
pub use link::Link;
pub use mcp::*;
pub use model::*;
use rustix::process::{Pid, Signal, kill_process};
pub use screen::*;
pub use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
pub use tools::*;
pub use trial::*;
pub use wire::*;

/// Only so that a broken test ends.
static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_millis(std::env::var("RELUME_TEST_PATIENCE_MS").map_or(90_000, |ms| ms.parse().unwrap()))
});
pub const KEY: &str = "sk-test-0123456789";
/// Words of the request that asks the model for a summary.
pub const ASKS_FOR_SUMMARY: &str = "about to be replaced by your summary";

pub struct World {
    folder: tempfile::TempDir,
    pub home: PathBuf,
    pub workspace: PathBuf,
    pub binary: PathBuf,
    pub model: Model,
    pub config: Value,
    pub http: reqwest::Client,
    /// Who runs its commands, if not the test's own user.
    pub user: Option<u32>,
    /// For its commands, in place of the usual ones.
    pub variables: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    /// With a daemon running, and the session `s`.
    pub async fn started(protocol: Protocol) -> Self {
        let world = Self::new(protocol).await;
        world.begin().await;
        world
    }

    /// With a daemon and the session `s`, and `more` in its config.json.
    pub async fn with_config(more: Value) -> Self {
        let mut world = Self::new(Protocol::Chat).await;
        world.configure(|config| {
            config.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default())
        });
        world.begin().await;
        world
    }

    pub async fn new(protocol: Protocol) -> Self {
        Self::with_home(protocol, "home").await
    }

    pub async fn with_home(protocol: Protocol, name: &str) -> Self {
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let folder = tempfile::Builder::new().prefix("relume-test-").tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let (home, workspace) = (root.join(name), root.join("workspace"));
        fs::create_dir_all(&home).unwrap();
        fs::create_dir(&workspace).unwrap();
        let model = Model::serve(protocol).await;
        let provider = json!({"protocol": protocol.name(), "baseUrl": model.url, "apiKey": KEY});
        let config = json!({"model": "mock/model-1", "providers": {"mock": provider}, "approval": "auto", "python": python()});
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let mut world = Self {
            folder,
            home,
            workspace,
            binary: std::env::var_os("RELUME_BINARY").unwrap_or(env!("CARGO_BIN_EXE_relume").into()).into(),
            model,
            config,
            http,
            user: None,
            variables: Vec::new(),
        };
        world.configure(|_| {});
        world
    }

    pub fn configure(&mut self, change: impl FnOnce(&mut Value)) {
        change(&mut self.config);
        fs::write(self.home.join("config.json"), serde_json::to_string_pretty(&self.config).unwrap())
            .unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.prepared(Command::new(&self.binary), arguments)
    }

    pub fn prepared(&self, mut command: Command, arguments: &[&str]) -> Command {
        let path = format!("{}:/usr/bin:/bin", python().parent().unwrap().display());
        command.args(arguments).current_dir(&self.workspace).env_clear().env("PATH", path);
        command
            .env("HOME", self.folder.path())
            .env("TMPDIR", self.folder.path())
            .env("RELUME_HOME", &self.home);
        command.envs(self.variables.clone());
        if let Some(user) = self.user {
            self.hand_over(user);
            command.uid(user).gid(user);
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        command
    }

    /// A command that runs under a pseudo-terminal. What is written to its stdin is typed there.
    pub fn on_terminal(&self, arguments: &[&str]) -> Command {
        let script = ["-c", "import pty, sys; pty.spawn(sys.argv[1:])", self.binary.to_str().unwrap()];
        let mut command = self.prepared(Command::new(python()), &[&script, arguments].concat());
        command.stdin(Stdio::piped());
        command
    }

    pub fn spawn(&self, arguments: &[&str]) -> Child {
        self.command(arguments).spawn().unwrap()
    }

    pub async fn cli(&self, arguments: &[&str]) -> Output {
        finished(self.spawn(arguments)).await
    }

    /// The stdout of a command that must succeed.
    pub async fn ok(&self, arguments: &[&str]) -> String {
        let output = self.cli(arguments).await;
        assert_eq!(output.code, Some(0), "{arguments:?}: {output:?}");
        output.stdout
    }

    /// What a command prints when `--json` is added to it.
    pub async fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[arguments, &["--json"]].concat()).await).unwrap()
    }

    pub async fn start(&self) {
        self.ok(&["daemon", "start"]).await;
    }

    /// Starts the daemon and creates the session `s`.
    pub async fn begin(&self) {
        self.start().await;
        self.create("s").await;
    }

    pub fn daemon(&self) -> Value {
        serde_json::from_slice(&fs::read(self.home.join("daemon.json")).unwrap()).unwrap()
    }

    pub fn daemon_pid(&self) -> u64 {
        self.daemon()["pid"].as_u64().unwrap()
    }

    /// The daemon's log so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.home.join("logs/daemon.log")).unwrap()
    }

    pub async fn kill_daemon(&self) {
        kill(self.daemon_pid()).await;
    }

    pub async fn crash(&self) {
        self.kill_daemon().await;
        self.start().await;
    }

    pub async fn dump(&self) -> Vec<Value> {
        self.ok(&["journal", "dump", "--json"])
            .await
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Replaces the journal with the saved one of format 1.
    pub fn unpack_format_1(&self) {
        let _ = fs::remove_dir_all(self.home.join("journal"));
        let mut tar = std::process::Command::new("tar");
        tar.arg("-xzf").arg(format_1_fixture("home.tar.gz")).arg("-C").arg(&self.home);
        assert!(tar.status().unwrap().success());
    }

    /// The folder with the checkpoints of the only workspace.
    pub fn checkpoint_store(&self) -> PathBuf {
        fs::read_dir(self.home.join("checkpoints")).unwrap().next().unwrap().unwrap().path()
    }

    /// No checkpoint can be taken until this is dropped.
    pub fn lock_checkpoints(&self) -> fs::File {
        let lock = fs::File::open(self.checkpoint_store().join("lock")).unwrap();
        lock.lock().unwrap();
        lock
    }

    /// A path in the user's home folder.
    pub fn at(&self, name: &str) -> PathBuf {
        self.workspace.parent().unwrap().join(name)
    }

    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        write_with_mode(&self.at(name), content, 0o644);
        self.at(name)
    }

    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.workspace.join(name)).unwrap()
    }

    /// The processes that descend from this world's commands: all of them inherit its `HOME`.
    pub fn processes(&self) -> Vec<u64> {
        let mark = format!("HOME={}", self.folder.path().display());
        let has_mark = |pid: &u64| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment.split(|&byte| byte == 0).any(|entry| entry == mark.as_bytes())
        };
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(has_mark).collect()
    }

    pub fn keeper(&self) -> u64 {
        let folder = fs::read_dir(self.home.join("run")).unwrap().next().unwrap().unwrap().path();
        fs::read_to_string(folder.join("keeper.pid")).unwrap().parse().unwrap()
    }
}

/// Every test also shows that `stop --all` leaves no process behind.
impl Drop for World {
    fn drop(&mut self) {
        let stopped = self.command(&["daemon", "stop", "--all"]).as_std_mut().output().unwrap();
        // Podman leaves this of its own accord, once `doctor` has asked it anything as a user who is not root.
        let is_podmans = |pid: &u64| {
            let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
            ["catatonit", "podman pause"].contains(&name.trim())
        };
        self.processes().into_iter().filter(is_podmans).for_each(|pid| signal(pid, Signal::KILL));
        let deadline = std::time::Instant::now() + Duration::from_secs(5);
        while !self.processes().is_empty() && std::time::Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        let left = self.processes();
        let commands =
            Vec::from_iter(left.iter().map(|pid| fs::read_to_string(format!("/proc/{pid}/cmdline"))));
        left.iter().for_each(|&pid| signal(pid, Signal::KILL));
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.home.join("logs/daemon.log")).unwrap_or_default());
        } else {
            assert_eq!(left, [0; 0], "processes were left behind: {commands:?}, after {stopped:?}");
        }
    }
}

/// The interpreter itself and not a version manager's shim. `RELUME_TEST_PYTHON` names another.
pub fn python() -> &'static Path {
    static PYTHON: OnceLock<PathBuf> = OnceLock::new();
    PYTHON.get_or_init(|| {
        let name = std::env::var("RELUME_TEST_PYTHON").unwrap_or("python3".into());
        let found =
            std::process::Command::new(name).args(["-c", "import sys; print(sys.executable)"]).output();
        String::from_utf8(found.expect("the tests need python3").stdout).unwrap().trim().into()
    })
}

pub fn is_long_mode() -> bool {
    std::env::var_os("RELUME_TEST_LONG").is_some()
}

pub fn seed() -> u64 {
    std::env::var("RELUME_TEST_SEED").map_or(1, |seed| seed.parse().unwrap())
}

/// Gives numbers below a limit. The same seed gives the same numbers.
pub fn seeded() -> impl FnMut(u64) -> u64 {
    let mut random = seed();
    move |limit| {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (random >> 33) % limit
    }
}

#[track_caller]
pub fn soon<T>(future: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = std::panic::Location::caller();
    async move {
        tokio::time::timeout(*PATIENCE, future).await.unwrap_or_else(|_| panic!("waited in vain at {caller}"))
    }
}

/// For a change that sends no event to a test, such as the end of a process that is not its child.
pub async fn until(holds: impl AsyncFn() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}

pub async fn finished(child: Child) -> Output {
    let output = soon(child.wait_with_output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// Reads lines until one holds `wanted`, and returns them all.
pub async fn read_until(reader: &mut BufReader<impl tokio::io::AsyncRead + Unpin>, wanted: &str) -> String {
    let mut text = String::new();
    while !text.contains(wanted) {
        assert!(soon(reader.read_line(&mut text)).await.unwrap() > 0, "no {wanted:?} in {text:?}");
    }
    text
}

pub fn signal(pid: u64, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

pub async fn kill(pid: u64) {
    signal(pid, Signal::KILL);
    until(async || !is_alive(pid)).await;
}

/// A zombie is not alive, unless it has threads that are still on their way out.
pub fn is_alive(pid: u64) -> bool {
    match fs::read_to_string(format!("/proc/{pid}/status")) {
        Ok(status) => !(status.contains("State:\tZ") && status.contains("Threads:\t1\n")),
        Err(_) => rustix::process::test_kill_process(Pid::from_raw(pid as i32).unwrap()).is_ok(),
    }
}

/// A figure of /proc/PID/status.
pub fn status_of(pid: u64, name: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim_matches(|character: char| !character.is_ascii_digit()).parse().unwrap()
}

pub fn format_1_fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/fixtures/format-1", name].iter().collect()
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

pub fn write_with_mode(path: &Path, content: &str, mode: u32) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

#[track_caller]
pub fn assert_has(text: &str, wanted: &[&str]) {
    for wanted in wanted {
        assert!(text.contains(wanted), "no {wanted:?} in {text:?}");
    }
}
