//! A server's box as callers see it.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::BoxTerms;

/// In the run folder, where the warden keeps it current.
const NOTE: &str = "box.json";

/// An MCP server's box.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct BoxInfo {
    /// Whether the server is running in this box now, under each limit that is named here.
    pub in_force: bool,
    /// What the box is doing before the server can start.
    pub progress: Option<String>,
    /// `bubblewrap`, `podman` or `docker`, once it is started.
    pub backend: Option<String>,
    /// The image of its container.
    pub image: Option<String>,
    /// Whether the server has the network.
    pub network: bool,
    /// The folder at /workspace, once it is started.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>))]
    pub host_path: Option<PathBuf>,
    /// `ro` for a copy of that folder, and `rw` for the folder itself.
    pub host_path_mode: String,
    /// Its limit of processors.
    pub cpus: Option<f64>,
    /// Its limit of memory, in MiB.
    pub memory_mb: Option<u64>,
    /// Its limit of processes and threads.
    pub pids_limit: Option<u64>,
    /// Whether it may write only its temporary folder, its home and a writable `host_path`.
    pub read_only_rootfs: bool,
}

impl BoxInfo {
    pub(crate) fn of(terms: &BoxTerms) -> Self {
        Self {
            in_force: false,
            progress: None,
            backend: None,
            image: terms.image.clone(),
            network: terms.network,
            host_path: None,
            host_path_mode: if terms.is_host_path_writable { "rw" } else { "ro" }.into(),
            cpus: terms.limits.millicpus.map(|millicpus| millicpus as f64 / 1e3),
            memory_mb: terms.limits.memory_mb,
            pids_limit: terms.limits.pids,
            read_only_rootfs: terms.is_root_read_only,
        }
    }

    pub(crate) fn noted_in(run_folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(run_folder.join(NOTE)).ok()?).ok()
    }

    /// A failure costs only the display.
    pub(super) fn note_in(&self, run_folder: &Path) {
        let draft = run_folder.join(NOTE).with_extension("new");
        let written = fs::write(&draft, serde_json::to_vec(self).unwrap_or_default());
        let _ = written.and_then(|()| fs::rename(draft, run_folder.join(NOTE)));
    }
}
