//! Limits for bubblewrap, which has none of its own. The warden joins cgroups, and the box inherits them.
//!
//! With cgroup v1 it makes them, which takes root. With v2 it asks systemd for a scope. Either way it then reads
//! each limit back, since systemd passes over one whose controller it does not have.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::super::terms::{Limit, Limits};
use super::{answer_of, name_of, outside};

const ROOT: &str = "/sys/fs/cgroup";
/// In the run folder: the cgroups to remove.
const NOTE: &str = "cgroups";
const PERIOD_MICROS: u64 = 100_000;
/// The warden's two threads and bubblewrap's two processes.
const OWN_PIDS: u64 = 4;
const IN_SCOPE_VARIABLE: &str = "RELUME_BOX_IN_SCOPE";
const REMOVAL_ATTEMPTS: usize = 100;

/// With cgroup v2 this starts the warden again, inside a scope.
pub fn enter(limits: Limits, run_folder: &Path) -> Result<(), String> {
    let unified: Vec<_> = limits.asked().filter(|limit| own_v1(limit.controller).is_none()).collect();
    if let Some(first) = unified.first().filter(|_| std::env::var_os(IN_SCOPE_VARIABLE).is_none()) {
        return Err(refusal(first, &format!("systemd gives no scope ({})", restart_in_scope(&unified))));
    }
    let mut made = String::new();
    for limit in limits.asked() {
        let (file, value) = setting(&limit, own_v1(limit.controller).is_some());
        if let Some(own) = own_v1(limit.controller) {
            let group = own.join(name_of(run_folder));
            made += &format!("{}\n", group.display());
            let joined = fs::write(run_folder.join(NOTE), &made).and_then(|()| join_v1(&group, file, &value));
            joined.map_err(|error| refusal(&limit, &format!("only root may use cgroup v1 ({error})")))?;
        }
        let found = own_group(limit.controller).and_then(|group| fs::read_to_string(group.join(file)).ok());
        if found.is_none_or(|found| found.split_whitespace().next() != Some(&value)) {
            let why = format!(
                "the {} controller is not delegated to you (see Delegate= in systemd.resource-control)",
                limit.controller
            );
            return Err(refusal(&limit, &why));
        }
    }
    Ok(())
}

/// For `doctor`.
pub fn try_out(limits: Limits) -> Result<(), String> {
    let before: Vec<_> = limits.asked().filter_map(|limit| own_v1(limit.controller)).collect();
    if before.is_empty() {
        return enter(limits, ROOT.as_ref());
    }
    let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
    let entered = enter(limits, folder.path());
    before.iter().for_each(|group| _ = fs::write(group.join("cgroup.procs"), "0"));
    remove_noted(folder.path());
    entered
}

pub fn has_killed_for_memory() -> bool {
    let counts = own_group("memory").into_iter().flat_map(|group| {
        ["memory.oom_control", "memory.events"].map(|file| fs::read_to_string(group.join(file)))
    });
    counts.flatten().any(|counts| {
        counts.lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
    })
}

pub fn remove_noted(run_folder: &Path) {
    for group in fs::read_to_string(run_folder.join(NOTE)).unwrap_or_default().lines() {
        // Its last processes may still be on their way out.
        for _ in 0..REMOVAL_ATTEMPTS {
            if !fs::remove_dir(group).is_err_and(|error| error.kind() == std::io::ErrorKind::ResourceBusy) {
                break;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

fn refusal(limit: &Limit, why: &str) -> String {
    format!("\"{}\" cannot be enforced here, since {why}; remove it, or give the box an \"image\"", limit.key)
}

/// The file that holds a limit, and the first word in it.
fn setting(limit: &Limit, is_v1: bool) -> (&'static str, String) {
    let (v1, v2, value) = match limit.controller {
        "cpu" => ("cpu.cfs_quota_us", "cpu.max", limit.amount.saturating_mul(PERIOD_MICROS) / 1000),
        "memory" => ("memory.limit_in_bytes", "memory.max", limit.amount.saturating_mul(1 << 20)),
        _ => ("pids.max", "pids.max", limit.amount.saturating_add(OWN_PIDS)),
    };
    (if is_v1 { v1 } else { v2 }, value.to_string())
}

fn join_v1(group: &Path, file: &str, value: &str) -> std::io::Result<()> {
    fs::create_dir_all(group)?;
    fs::write(group.join(file), value)?;
    // Swap must not stand in for memory. Where it is not counted, it is not used.
    if file.starts_with("memory") && fs::write(group.join("memory.memsw.limit_in_bytes"), value).is_err() {
        fs::write(group.join("memory.swappiness"), "0")?;
    }
    fs::write(group.join("cgroup.procs"), "0")
}

/// Returns only why it failed.
fn restart_in_scope(limits: &[Limit]) -> String {
    let mut options = vec!["--scope".to_owned(), "--quiet".into(), "--collect".into()];
    options.extend((!rustix::process::geteuid().is_root()).then(|| "--user".into()));
    for limit in limits {
        let value = setting(limit, false).1;
        options.extend(match limit.controller {
            "cpu" => vec![format!("--property=CPUQuota={}%", limit.amount / 10)],
            "memory" => vec![format!("--property=MemoryMax={value}"), "--property=MemorySwapMax=0".into()],
            _ => vec![format!("--property=TasksMax={value}")],
        });
    }
    // First with nothing at stake, since after the exec no one could say what a failure means.
    if let Err(why) = answer_of(outside("systemd-run").args(&options).args(["/bin/sh", "-c", ":"])) {
        return why;
    }
    // The parent is this same program.
    let own = format!("/proc/{}/exe", std::os::unix::process::parent_id());
    let mut again = std::process::Command::new("systemd-run");
    let words = serde_json::json!(std::env::args().skip(2).collect::<Vec<_>>()).to_string();
    again.args(options).args([&own, super::WARDEN_FLAG]).env(IN_SCOPE_VARIABLE, words).exec().to_string()
}

/// The warden's words, if it was started again. They come in a variable, since systemd-run may expand a `$`.
pub fn words_in_scope() -> Option<Vec<String>> {
    serde_json::from_str(&std::env::var(IN_SCOPE_VARIABLE).ok()?).ok()
}

fn own_group(controller: &str) -> Option<PathBuf> {
    own_v1(controller).or_else(|| own_where(ROOT.as_ref(), str::is_empty))
}

fn own_v1(controller: &str) -> Option<PathBuf> {
    own_where(&Path::new(ROOT).join(controller), |names| names.split(',').any(|name| name == controller))
}

fn own_where(mount: &Path, has_controller: impl Fn(&str) -> bool) -> Option<PathBuf> {
    let table = fs::read_to_string("/proc/self/cgroup").ok()?;
    let mut rows = table.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    rows.find(|(names, _)| has_controller(names)).map(|(_, path)| mount.join(path))
}
