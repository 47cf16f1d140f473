//! The warden: the keeper's child, outside the box. It prepares the box, runs the real child in it, and ends as
//! that does. Its stdin and stdout are the child's, and its stderr is the log.

mod bubblewrap;
mod command;
mod engine;
#[cfg(target_os = "linux")]
mod guard;
mod install;
mod limits;
#[cfg(target_os = "linux")]
mod seccomp;
mod server;
#[cfg(target_os = "linux")]
mod sockets;
mod stage;
mod toolchain;

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

pub use bubblewrap::ISOLATION;
pub use stage::remove_tree;

use super::backend::{Backend, Kind};
use super::layout::Layout;
use super::plan::{Errand, Plan, Purpose};
use super::terms::Limits;
use crate::keeper::MARK_VARIABLE;

/// The first argument that makes an executable act as a warden.
pub const WARDEN_FLAG: &str = "--as-warden";
/// As the engines use it: the box failed, and not what is in it.
const OWN_FAILURE: i32 = 125;

/// One command in one box.
struct Run<'a> {
    layout: &'a Layout,
    errand: &'a Errand,
    directory: &'a Path,
    network: bool,
    is_root_read_only: bool,
    /// If not, it reads nothing and prints to the log.
    has_stdio: bool,
}

/// Returns the exit status.
pub fn run_warden(words: impl Iterator<Item = String>) -> i32 {
    // So that `pkill -9 relume` ends the daemon alone.
    let _ = std::fs::write("/proc/self/comm", "warden");
    let mut words = limits::words_in_scope().unwrap_or_else(|| words.collect()).into_iter();
    let (role, words) = (words.next().unwrap_or_default(), words.collect::<Vec<_>>());
    let detail = words.first().cloned().unwrap_or_default();
    let outcome = match &*role {
        "run" => run(words),
        "try" => parsed(&detail).and_then(try_out).map(|()| 0),
        "sweep" => parsed(&detail).map(engine::remove_once_alone).map(|()| 0),
        #[cfg(target_os = "linux")]
        "cover" => parsed(&detail).and_then(guard::cover_from_outside).map(|()| 0),
        _ => Err(format!("a warden has no role {role:?}")),
    };
    outcome.unwrap_or_else(|why| {
        say(&why);
        OWN_FAILURE
    })
}

/// Removes what a box may have left outside its run folder. All its processes have ended.
pub fn clean_up(run_folder: &Path) {
    engine::remove_noted(run_folder);
    limits::remove_noted(run_folder);
}

fn run(words: Vec<String>) -> Result<i32, String> {
    let (Plan { backend, purpose }, errand) = Plan::received(words)?;
    let run_folder = PathBuf::from(std::env::var_os(MARK_VARIABLE).ok_or("a warden needs a keeper")?);
    let status = match purpose {
        Purpose::Server(plan) => server::serve(&backend, &plan, errand, &run_folder)?,
        Purpose::Session { layout, workspace, network, toolbox, sockets } => {
            #[cfg(target_os = "linux")]
            if let Some(policy) = sockets {
                sockets::confine(policy).map_err(|error| format!("the sandbox cannot be made: {error}"))?;
            }
            let run = Run {
                layout: &layout,
                errand: &errand,
                directory: &workspace,
                network,
                is_root_read_only: true,
                has_stdio: true,
            };
            bubblewrap::run(&backend, &run, toolbox.as_deref())?
        }
    };
    Ok(code_of(status))
}

fn try_out((backend, limits): (Backend, Limits)) -> Result<(), String> {
    match backend.kind {
        Kind::Bubblewrap => limits::try_out(limits),
        Kind::Podman | Kind::Docker => engine::examine(&backend, limits).map(drop),
    }
}

fn parsed<T: serde::de::DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|error| error.to_string())
}

fn code_of(status: ExitStatus) -> i32 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(OWN_FAILURE)
}

/// A name for what a run makes outside its folder.
fn name_of(run_folder: &Path) -> String {
    format!("relume-{}", run_folder.file_name().unwrap_or_default().display())
}

/// This executable, for another of the warden's roles.
fn own_role(role: &str, detail: &impl serde::Serialize) -> std::process::Command {
    let own = if cfg!(target_os = "linux") {
        "/proc/self/exe".into()
    } else {
        std::env::current_exe().unwrap_or_default()
    };
    let mut command = outside(own);
    command.args([WARDEN_FLAG, role, &serde_json::json!(detail).to_string()]);
    command
}

/// A command that gets neither the child's variables nor its stdin and stdout.
fn outside(program: impl AsRef<std::ffi::OsStr>) -> std::process::Command {
    let mut command = std::process::Command::new(program);
    let own = std::env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(|name| !super::plan::is_of_plan(name)));
    command.env_clear().envs(own).stdin(std::process::Stdio::null()).stdout(std::io::stderr());
    command
}

/// The stdout of a command that is to succeed, or else the end of what it said.
fn answer_of(command: &mut std::process::Command) -> Result<String, String> {
    let output = command.stdout(std::process::Stdio::piped()).output().map_err(|error| error.to_string())?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(text(&output.stderr).lines().last().unwrap_or_default().to_owned()),
    }
}

/// With the keeper gone, no one reads the log.
fn say(words: &str) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("[relume] {words}\n").as_bytes());
}
