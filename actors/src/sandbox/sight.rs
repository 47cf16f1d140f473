//! What a session's box sees: the host as it is, read-only and less what is private.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::credentials::{Private, resolved};
use super::host_path::normal;
use super::layout::{Cover, Layout, Mount};
use super::{Confinement, TEMP};
use crate::services::Services;

/// Where NixOS has its programs.
const SHOWN_IN_RUN: [&str; 2] = ["/run/current-system", "/run/opengl-driver"];

pub struct Sight {
    terms: Confinement,
    workspace: PathBuf,
    pub(super) private: Private,
    /// The workspace first.
    pub(super) writable: Vec<PathBuf>,
}

/// Credentials and relume's home, and what the terms hide besides.
pub fn hidden_paths(
    services: &Services,
    terms: Option<&Confinement>,
    session: &str,
    workspace: &Path,
) -> Vec<PathBuf> {
    hidden(&Private::of(services, &services.environment_of(session)), terms, workspace)
}

impl Sight {
    pub fn of(services: &Services, terms: &Confinement, session: &str, workspace: &Path) -> Self {
        let private = Private::of(services, &services.environment_of(session));
        let mut writable = vec![workspace.to_owned()];
        let mut named: Vec<_> = terms.write.iter().map(|path| absolute(path, workspace, &private)).collect();
        named.sort();
        for path in &named {
            // A link there would be the box's own choice.
            if !writable.iter().chain(&named).any(|own| path != own && path.starts_with(own)) {
                // A tool's cache may not be there yet.
                let _ = (!path.exists()).then(|| fs::create_dir_all(path));
                writable.extend(path.canonicalize());
            }
        }
        Self { terms: terms.clone(), workspace: workspace.into(), private, writable }
    }

    /// Opens a regular file, if the box could. What is checked is what was opened, so no link can change in between.
    pub fn open(&self, path: &Path) -> io::Result<Option<File>> {
        #[cfg(target_os = "linux")]
        let flags = libc::O_PATH;
        #[cfg(not(target_os = "linux"))]
        let flags = libc::O_NONBLOCK;
        let Ok(found) = File::options().read(true).custom_flags(flags).open(path) else { return Ok(None) };
        let handle = format!("/proc/self/fd/{}", found.as_raw_fd());
        let is_allowed = found.metadata()?.is_file() && self.layout().shows(&fs::read_link(&handle)?);
        is_allowed.then(|| File::open(&handle)).transpose()
    }

    pub(super) fn layout(&self) -> Layout {
        let mut layout = Layout::default();
        layout.set("/", Mount::ReadOnly("/".into()));
        layout.set("/proc", Mount::Processes);
        layout.set("/dev", Mount::Devices);
        // These hold the sockets of programs that would act for the box.
        layout.set("/run", Mount::Frame);
        [TEMP, "/var/tmp"]
            .into_iter()
            .filter(|at| Path::new(at).is_dir())
            .for_each(|at| layout.set(at, Mount::Scratch));
        SHOWN_IN_RUN.iter().for_each(|path| layout.show(path.as_ref()));
        layout.show(&resolved("/etc/resolv.conf".as_ref()));
        self.private
            .homes
            .iter()
            .filter(|home| !layout.0.contains_key(*home))
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|home| layout.show(home));
        self.readable().for_each(|path| layout.set(&path, Mount::ReadOnly(path.clone())));
        self.writable.iter().for_each(|path| layout.set(path, Mount::Writable(path.clone())));
        hidden(&self.private, Some(&self.terms), &self.workspace)
            .iter()
            .for_each(|path| layout.cover(Cover::Hide, path));
        layout
    }

    pub(super) fn readable(&self) -> impl Iterator<Item = PathBuf> {
        let named = self.terms.read.iter().map(|path| absolute(path, &self.workspace, &self.private));
        let outside = named.filter(|path| !self.writable.iter().any(|own| path.starts_with(own)));
        outside
            .filter_map(|path| path.canonicalize().ok())
            .filter(|path| !self.private.own_homes.contains(path))
    }
}

fn hidden(private: &Private, terms: Option<&Confinement>, workspace: &Path) -> Vec<PathBuf> {
    let named = terms
        .into_iter()
        .flat_map(|terms| &terms.hide)
        .map(|path| resolved(&absolute(path, workspace, private)));
    private.all().cloned().chain(named).collect()
}

fn absolute(path: &str, workspace: &Path, private: &Private) -> PathBuf {
    let at_home = Path::new(path).strip_prefix("~").ok().zip(private.homes.first());
    normal(&at_home.map_or_else(|| workspace.join(path), |(rest, home)| home.join(rest)))
}
