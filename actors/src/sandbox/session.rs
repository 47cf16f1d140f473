//! The box of a session's kernel and toolbox: the host as it is, read-only and less what is private.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::backend::Backend;
use super::credentials::{Private, resolved, suggests_credential};
use super::host_path::normal;
use super::layout::{Cover, Layout, Mount};
use super::plan::{Plan, Purpose};
use super::{Confinement, OWN_FOLDER, TEMP};
use crate::Environment;
use crate::home::Owner;
use crate::keeper::Launch;
use crate::services::Services;

/// Finds the interpreter from inside, and becomes the kernel or the toolbox.
const ENTER: &str = include_str!("enter.sh");
/// Where NixOS has its programs.
const SHOWN_IN_RUN: [&str; 2] = ["/run/current-system", "/run/opengl-driver"];
const MOST_SOCKETS: usize = 200;
/// A variable, the folder in the home that it stands for, and whether what is there is worth more than writing
/// while there is no network.
const CACHES: [(&str, &str, bool); 9] = [
    ("XDG_CACHE_HOME", ".cache", false),
    ("XDG_STATE_HOME", ".local/state", false),
    ("npm_config_cache", ".npm", false),
    ("npm_config_store_dir", ".local/share/pnpm/store", false),
    ("YARN_GLOBAL_FOLDER", ".yarn/berry", true),
    ("BUN_INSTALL_CACHE_DIR", ".bun/install/cache", false),
    ("CARGO_HOME", ".cargo", true),
    ("GOPATH", "go", true),
    ("GRADLE_USER_HOME", ".gradle", false),
];

pub struct SessionBox<'a> {
    services: &'a Services,
    terms: &'a Confinement,
    owner: Owner<'a>,
    workspace: &'a Path,
    environment: Environment,
    private: Private,
    /// The workspace first.
    writable: Vec<PathBuf>,
    backend: Backend,
}

impl<'a> SessionBox<'a> {
    /// Fails unless such a box can be made now.
    pub async fn new(
        services: &'a Services,
        terms: &'a Confinement,
        session: &'a str,
        workspace: &'a Path,
    ) -> Result<Self, String> {
        let refusal = |why: String| format!("the sandbox cannot be made, and nothing runs without it: {why}");
        let environment = services.environment_of(session);
        let private = Private::of(services, &environment);
        if resolved(workspace) != workspace {
            return Err(refusal(format!("the workspace {} has become a link", workspace.display())));
        }
        let mut writable = vec![workspace.to_owned()];
        let mut named: Vec<_> = terms.write.iter().map(|path| absolute(path, workspace, &private)).collect();
        named.sort();
        for path in &named {
            // A link there would be the box's own choice.
            if !writable.iter().chain(&named).any(|own| path != own && path.starts_with(own)) {
                writable.extend(path.canonicalize());
            }
        }
        if let Some((path, why)) = writable.iter().find_map(|path| Some((path, private.objection_to(path)?)))
        {
            return Err(refusal(format!(
                "{} {why}, so it may not be writable; use a project's folder",
                path.display()
            )));
        }
        let backend = Backend::find(false, &environment, &writable).map_err(refusal)?;
        backend.check(&services.probed).await.map_err(refusal)?;
        let owner = Owner { session, boxed_in: Some(workspace) };
        Ok(Self { services, terms, owner, workspace, environment, private, writable, backend })
    }

    /// The kernel's launch. `python` is the one in the settings, and `inner.program` is not used.
    pub fn kernel(&self, python: Option<&Path>, inner: Launch) -> Result<Launch, String> {
        self.launch(python, None, inner)
    }

    pub fn toolbox(&self, python: Option<&Path>, inner: Launch) -> Result<Launch, String> {
        self.launch(python, Some(inner.program.clone()), inner)
    }

    /// Opens a regular file, if the box could. What is checked is what was opened, so no link can change in between.
    pub fn open(&self, path: &Path) -> io::Result<Option<File>> {
        #[cfg(target_os = "linux")]
        let flags = libc::O_PATH;
        #[cfg(not(target_os = "linux"))]
        let flags = libc::O_NONBLOCK;
        let Ok(found) = File::options().read(true).custom_flags(flags).open(path) else { return Ok(None) };
        let handle = format!("/proc/self/fd/{}", found.as_raw_fd());
        let is_allowed = found.metadata()?.is_file() && self.view().shows(&fs::read_link(&handle)?);
        is_allowed.then(|| File::open(&handle)).transpose()
    }

    /// For the model.
    pub fn description(&self) -> String {
        let writable: Vec<_> = self.writable.iter().map(|path| path.display().to_string()).collect();
        let network = if self.terms.network {
            "They have the network."
        } else {
            "They have no network, and the two have a loopback each."
        };
        format!(
            "Sandbox: `python` runs in one box, and `shell` and `text_editor` in another. They can write only {} and a \
             private {TEMP}, and not git's hooks or config. {network} Credentials, relume's own files and other \
             processes are hidden. Do not try to get around this. If the task needs more, say so: the user can \
             allow it with \"sandboxAccess\" in config.json.\n",
            writable.join(", ")
        )
    }

    fn launch(
        &self,
        python: Option<&Path>,
        toolbox: Option<PathBuf>,
        mut inner: Launch,
    ) -> Result<Launch, String> {
        let (home, mut layout) = (&self.services.home, self.view());
        let (output, variables, temp) =
            (home.output_folder(self.owner), home.variables_folder(self.owner), home.temp_folder(self.owner));
        for (at, folder) in [(&*output, &output), (&*variables, &variables), (Path::new(TEMP), &temp)] {
            let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
            made.map_err(|error| format!("{}: {error}", folder.display()))?;
            layout.set(at, Mount::Writable(folder.clone()));
        }
        self.writable.iter().for_each(|folder| layout.guard_git(folder));
        for socket in listening_sockets().filter(|socket| !self.is_named(socket)).take(MOST_SOCKETS) {
            layout.cover(Cover::Hide, &socket);
        }
        let is_passed =
            |name: &str| !suggests_credential(name) || self.terms.env.iter().any(|own| own == name);
        inner.environment.retain(|(name, _)| name.to_str().is_some_and(is_passed));
        inner.environment.extend(self.caches().chain([("TMPDIR".into(), TEMP.into())]));
        let program = if toolbox.is_some() { format!("{OWN_FOLDER}/toolbox") } else { String::new() };
        let first = [
            "-c".into(),
            ENTER.into(),
            "relume".into(),
            python.unwrap_or("".as_ref()).into(),
            program.into(),
        ];
        (inner.program, inner.arguments) =
            ("/bin/sh".into(), first.into_iter().chain(inner.arguments).collect());
        let purpose = Purpose::Session {
            layout,
            workspace: self.workspace.into(),
            network: self.terms.network,
            toolbox,
        };
        Plan { backend: self.backend.clone(), purpose }.around(inner, self.services, &self.environment)
    }

    fn view(&self) -> Layout {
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
        let named =
            self.terms.hide.iter().map(|path| resolved(&absolute(path, self.workspace, &self.private)));
        self.private.all().cloned().chain(named).for_each(|path| layout.cover(Cover::Hide, &path));
        layout
    }

    fn readable(&self) -> impl Iterator<Item = PathBuf> {
        let named = self.terms.read.iter().map(|path| absolute(path, self.workspace, &self.private));
        let outside = named.filter(|path| !self.writable.iter().any(|own| path.starts_with(own)));
        outside
            .filter_map(|path| path.canonicalize().ok())
            .filter(|path| !self.private.own_homes.contains(path))
    }

    fn is_named(&self, path: &Path) -> bool {
        self.writable.iter().cloned().chain(self.readable()).any(|own| path.starts_with(own))
    }

    /// Tools that write in the home are sent to the temporary folder, unless the settings let them write there.
    fn caches(&self) -> impl Iterator<Item = (OsString, OsString)> {
        CACHES.into_iter().filter_map(|(name, folder, is_of_use_offline)| {
            let usual = self
                .environment
                .get(name)
                .map(PathBuf::from)
                .or_else(|| Some(self.private.homes.first()?.join(folder)));
            let is_writable =
                usual.is_some_and(|usual| self.writable.iter().any(|own| resolved(&usual).starts_with(own)));
            (!is_writable && (self.terms.network || !is_of_use_offline))
                .then(|| (name.into(), Path::new(TEMP).join(".home").join(folder).into()))
        })
    }
}

fn absolute(path: &str, workspace: &Path, private: &Private) -> PathBuf {
    let at_home = Path::new(path).strip_prefix("~").ok().zip(private.homes.first());
    normal(&at_home.map_or_else(|| workspace.join(path), |(rest, home)| home.join(rest)))
}

/// A read-only mount does not keep a box from connecting to a socket on it.
fn listening_sockets() -> impl Iterator<Item = PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let paths = table.lines().filter_map(|line| Some(PathBuf::from(&line[line.find(" /")? + 1..])));
    let real = paths
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .filter_map(|path| path.canonicalize().ok());
    real.filter(|path| {
        !path.starts_with("/run") && path.metadata().is_ok_and(|found| found.file_type().is_socket())
    })
}
