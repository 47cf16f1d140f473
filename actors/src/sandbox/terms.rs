//! What a host asks of a box, and the form in which that is stored.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Secret;

const STARTUP_TIMEOUT: Duration = Duration::from_secs(300);
/// A stored type can gain no field, so a [`Confinement`] has this among its variables. No variable has a `=` in its name.
const UNIX_SOCKETS: &str = "unixSockets=on";

/// Whether a session's kernel and toolbox are confined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Sandbox {
    /// They have the user's rights.
    #[default]
    Off,
    /// They can write only the workspace and a temporary folder of their own.
    Workspace,
}

/// What a confined session may do besides. A path may start with `~/`, or be relative to the workspace.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SandboxAccess {
    /// Whether it has the network, this machine's own ports included.
    pub network: bool,
    /// Paths that it may write.
    pub write: Vec<String>,
    /// Paths that it may read, though they would be hidden.
    pub read: Vec<String>,
    /// More paths to hide.
    pub hide: Vec<String>,
    /// Variables that it gets, though their names suggest a credential.
    pub env: Vec<String>,
    /// Whether it may reach every Unix socket that it can see. This removes its seccomp filter.
    pub unix_sockets: bool,
}

/// An MCP server's box. What it leaves open comes from [`Settings::mcp_box`](crate::Settings::mcp_box).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct McpBox {
    /// Whether the server runs unboxed, whatever the default is.
    pub is_off: bool,
    /// An image for Podman or Docker. With none, the backend is bubblewrap.
    pub image: Option<String>,
    /// Whether the server has the network. By default it has.
    pub network: Option<bool>,
    /// The folder that appears at /workspace. By default it is inferred from the command line.
    pub host_path: Option<String>,
    /// Whether the box has that folder itself. By default it has a copy.
    pub is_host_path_writable: Option<bool>,
    /// More variables.
    pub env: BTreeMap<String, Secret>,
    /// How long the server may take to start, with its installation. By default 5 minutes.
    pub startup_timeout: Option<Duration>,
    /// How many processors' time it may use.
    pub cpus: Option<f64>,
    /// How much memory it may use, in MiB.
    pub memory_mb: Option<u64>,
    /// How many processes and threads it may have.
    pub pids_limit: Option<u64>,
    /// Whether it may write only its temporary folder, its home and a writable `host_path`.
    pub read_only_rootfs: Option<bool>,
    /// Whether it comes from a stranger's file, and so may not be wider than the default.
    pub may_only_narrow: bool,
}

/// A session's [`SandboxAccess`]. It is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Confinement {
    pub network: bool,
    pub write: Vec<String>,
    pub read: Vec<String>,
    pub hide: Vec<String>,
    pub env: Vec<String>,
    /// A box guards only the repository that it found, so a new one needs a new box.
    pub has_repository: bool,
}

/// The part of an [`McpBox`] that holds no secret. It is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BoxTerms {
    pub image: Option<String>,
    pub network: bool,
    pub is_host_path_writable: bool,
    pub is_root_read_only: bool,
    pub startup_timeout_ms: u64,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub millicpus: Option<u64>,
    pub memory_mb: Option<u64>,
    pub pids: Option<u64>,
}

/// One that is asked for.
#[derive(Clone, Copy)]
pub struct Limit {
    /// Its name in config.json.
    pub key: &'static str,
    /// The cgroup controller that enforces it.
    pub controller: &'static str,
    pub amount: u64,
}

impl Sandbox {
    pub(crate) fn with(
        self,
        access: &SandboxAccess,
        workspace: impl AsRef<std::path::Path>,
    ) -> Option<Confinement> {
        let SandboxAccess { network, write, read, hide, mut env, unix_sockets } = access.clone();
        env.retain(|name| name != UNIX_SOCKETS);
        env.extend(unix_sockets.then(|| UNIX_SOCKETS.to_owned()));
        (self == Self::Workspace).then(|| Confinement {
            network,
            write,
            read,
            hide,
            env,
            has_repository: workspace.as_ref().join(".git").exists(),
        })
    }
}

impl Confinement {
    pub fn has_unix_sockets(&self) -> bool {
        self.env.iter().any(|name| name == UNIX_SOCKETS)
    }
}

impl McpBox {
    /// The box that comes of a server's own and the default.
    pub(crate) fn settle(own: Option<Self>, default: Option<&Self>) -> Option<Self> {
        let default = default.filter(|default| !default.is_off).cloned();
        let own = own.or_else(|| default.clone()).filter(|own| !own.is_off)?;
        let own = match &default {
            Some(default) if own.may_only_narrow => own.within(default),
            Some(_) | None => own,
        };
        let default = default.unwrap_or_default();
        Some(Self {
            is_off: false,
            may_only_narrow: false,
            image: own.image.or(default.image),
            network: own.network.or(default.network),
            host_path: own.host_path.or(default.host_path),
            is_host_path_writable: own.is_host_path_writable.or(default.is_host_path_writable),
            env: default.env.into_iter().chain(own.env).collect(),
            startup_timeout: own.startup_timeout.or(default.startup_timeout),
            cpus: own.cpus.or(default.cpus),
            memory_mb: own.memory_mb.or(default.memory_mb),
            pids_limit: own.pids_limit.or(default.pids_limit),
            read_only_rootfs: own.read_only_rootfs.or(default.read_only_rootfs),
        })
    }

    /// Leaves open whatever would be wider.
    fn within(self, default: &Self) -> Self {
        Self {
            image: self.image.filter(|_| default.image.is_none()),
            network: self.network.filter(|is_on| !is_on),
            is_host_path_writable: self.is_host_path_writable.filter(|is_writable| !is_writable),
            read_only_rootfs: self.read_only_rootfs.filter(|is_read_only| *is_read_only),
            cpus: self.cpus.filter(|own| default.cpus.is_none_or(|most| *own < most)),
            memory_mb: self.memory_mb.filter(|own| default.memory_mb.is_none_or(|most| *own < most)),
            pids_limit: self.pids_limit.filter(|own| default.pids_limit.is_none_or(|most| *own < most)),
            ..self
        }
    }

    #[doc(hidden)]
    pub fn asks_for(&self, key: &str) -> bool {
        self.terms().limits.asked().any(|limit| limit.key == key)
    }

    pub(crate) fn terms(&self) -> BoxTerms {
        BoxTerms {
            image: self.image.clone(),
            network: self.network.unwrap_or(true),
            is_host_path_writable: self.is_host_path_writable.unwrap_or(false),
            is_root_read_only: self.read_only_rootfs.unwrap_or(false),
            startup_timeout_ms: self.startup_timeout.unwrap_or(STARTUP_TIMEOUT).as_millis() as u64,
            limits: Limits {
                // To the engines, a limit of nothing is no limit.
                millicpus: self.cpus.map(|cpus| ((cpus * 1e3).round() as u64).max(10)),
                memory_mb: self.memory_mb.map(|megabytes| megabytes.max(1)),
                pids: self.pids_limit.map(|pids| pids.max(1)),
            },
        }
    }
}

impl Limits {
    pub fn asked(self) -> impl Iterator<Item = Limit> {
        let all = [
            ("cpus", "cpu", self.millicpus),
            ("memoryMb", "memory", self.memory_mb),
            ("pidsLimit", "pids", self.pids),
        ];
        all.into_iter()
            .filter_map(|(key, controller, amount)| Some(Limit { key, controller, amount: amount? }))
    }
}
