//! Which program makes a box, and whether it works here.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::warden::ISOLATION;
use crate::Environment;
use crate::keeper::is_executable;

const PROBE_DEADLINE: Duration = Duration::from_secs(30);
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// What a backend needs of the user's variables, by the starts of their names. The box gets none of them.
const FOR_BACKENDS: [&str; 8] = [
    "HOME",
    "TMPDIR",
    "XDG_",
    "DBUS_SESSION_BUS_ADDRESS",
    "DOCKER_",
    "CONTAINER",
    "REGISTRY_AUTH_FILE",
    "SSH_AUTH_SOCK",
];
/// The way to a registry. An installation gets these too.
pub const FOR_DOWNLOADS: [&str; 8] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Backend {
    pub kind: Kind,
    pub program: PathBuf,
    /// The user's `PATH`, less the folders that a box can write.
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Bubblewrap,
    Podman,
    Docker,
}

/// Whether bubblewrap has made a box in this tree's life.
#[derive(Default)]
pub struct Probed(AtomicBool);

impl Backend {
    pub fn find(has_image: bool, environment: &Environment, writable: &[PathBuf]) -> Result<Self, String> {
        let is_safe = |folder: &&str| {
            let real = Path::new(folder).canonicalize().ok().filter(|_| folder.starts_with('/'));
            real.is_some_and(|real| {
                !writable.iter().any(|own| real.starts_with(own) || Path::new(folder).starts_with(own))
            })
        };
        let folders: Vec<_> =
            environment.get("PATH").unwrap_or(DEFAULT_PATH).split(':').filter(is_safe).collect();
        let found = |kind, name| {
            let program =
                folders.iter().map(|folder| Path::new(folder).join(name)).find(|path| is_executable(path))?;
            Some(Self { kind, program, path: folders.join(":") })
        };
        match has_image {
            true => found(Kind::Podman, "podman").or_else(|| found(Kind::Docker, "docker")).ok_or(
                "neither podman nor docker is on the PATH; install one, or remove \"image\" to use bubblewrap",
            ),
            false if cfg!(target_os = "linux") => found(Kind::Bubblewrap, "bwrap")
                .ok_or("bwrap is not on the PATH; install the package bubblewrap"),
            false => Err("bubblewrap is for Linux alone; here only an MCP server with an \"image\" can be boxed"),
        }
        .map_err(str::to_owned)
    }

    pub fn name(&self) -> &'static str {
        match self.kind {
            Kind::Bubblewrap => "bubblewrap",
            Kind::Podman => "podman",
            Kind::Docker => "docker",
        }
    }

    /// For all that runs outside the box. `LD_PRELOAD` and its like could name a file that the box has written.
    pub fn variables(&self, environment: &Environment) -> Vec<(OsString, OsString)> {
        let is_needed = |name: &str| {
            FOR_BACKENDS.iter().any(|start| name.starts_with(start))
                || FOR_DOWNLOADS.contains(&&*name.to_ascii_uppercase())
        };
        let needed = environment.iter().filter(|(name, _)| is_needed(name)).chain([("PATH", &*self.path)]);
        needed.map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// An engine is asked at each start instead, by the warden.
    pub async fn check(&self, probed: &Probed) -> Result<(), String> {
        if self.kind != Kind::Bubblewrap || probed.0.load(Ordering::Relaxed) {
            return Ok(());
        }
        let mut command = tokio::process::Command::new(&self.program);
        command.env_clear().args(ISOLATION).args([
            "--ro-bind",
            "/",
            "/",
            "--proc",
            "/proc",
            "--perms",
            "0755",
            "--dir",
            "/proc",
            "/bin/sh",
            "-c",
            ":",
        ]);
        said_by(command).await.map_err(|said| {
            format!(
                "bubblewrap cannot make a box here ({said}); it needs version 0.5 or later, and user namespaces, \
                 which sysctl, AppArmor or an outer container may forbid"
            )
        })?;
        probed.0.store(true, Ordering::Relaxed);
        Ok(())
    }
}

/// What the command said, if it failed.
pub async fn said_by(mut command: tokio::process::Command) -> Result<(), String> {
    let run = command.current_dir("/").stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(PROBE_DEADLINE, run)
        .await
        .map_err(|_| "it hangs")?
        .map_err(|error| error.to_string())?;
    let said = || String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("[relume] ").to_owned();
    if output.status.success() { Ok(()) } else { Err(said()) }
}
