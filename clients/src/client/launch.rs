//! Starts a daemon for a client that finds none.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use tokio::io::AsyncReadExt;

use super::remote::URL_VARIABLE;
use crate::exit;
use crate::home::{DaemonState, Home};
use crate::systemd::Unit;
use crate::wire::ALREADY_RUNS;

/// How long systemd has to start the daemon, before the client does.
const UNIT_TIMEOUT: Duration = Duration::from_secs(5);
const UNIT_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Starts a daemon in the background, and returns once it is ready, has been killed, or has lost the lock to another.
pub async fn start_daemon(home: &Home) -> anyhow::Result<()> {
    if let Some(unit) = Unit::of_last_daemon(home)
        && start_unit(&unit, home).await
    {
        return Ok(());
    }
    let mut daemon = tokio::process::Command::new(executable()?)
        .args(["daemon", "run", "--detached"])
        .env("RELUME_HOME", home.path())
        .env_remove(URL_VARIABLE)
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start the daemon")?;
    let mut stderr_text = String::new();
    if let Some(mut stderr) = daemon.stderr.take() {
        stderr.read_to_string(&mut stderr_text).await?;
    }
    let has_failed = !stderr_text.is_empty() && !stderr_text.contains(ALREADY_RUNS);
    if !has_failed || matches!(home.daemon_state(), DaemonState::Up(_)) {
        return Ok(());
    }
    let cause = stderr_text.trim().trim_start_matches("relume: ");
    Err(match daemon.wait().await?.code() {
        Some(2) => exit::usage(cause),
        _ => anyhow!("the daemon did not start: {cause}"),
    })
}

/// Returns whether a daemon came. systemd may start it even if this user may not ask for that.
async fn start_unit(unit: &Unit, home: &Home) -> bool {
    let _ = unit.control("start").await;
    let deadline = Instant::now() + UNIT_TIMEOUT;
    while Instant::now() < deadline {
        if !matches!(home.daemon_state(), DaemonState::Down) {
            return true;
        }
        tokio::time::sleep(UNIT_POLL_INTERVAL).await;
    }
    false
}

/// After an upgrade has replaced this program's file, the new one is what should run.
fn executable() -> anyhow::Result<PathBuf> {
    let path = std::env::current_exe().context("cannot find relume's own executable")?;
    let replaced = path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map(PathBuf::from);
    Ok(replaced.unwrap_or(path))
}
