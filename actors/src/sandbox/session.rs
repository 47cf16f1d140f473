//! The start of a session's kernel or toolbox in a box.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::backend::Backend;
use super::credentials::{resolved, suggests_credential};
use super::layout::Mount;
use super::plan::{Plan, Purpose, SocketPolicy};
use super::{Confinement, OWN_FOLDER, Sight, TEMP};
use crate::Environment;
use crate::home::Owner;
use crate::keeper::Launch;
use crate::services::Services;

/// Finds the interpreter from inside, and becomes the kernel or the toolbox.
const ENTER: &str = include_str!("enter.sh");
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
    sight: Sight,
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
        let sight = Sight::of(services, terms, session, workspace);
        let Sight { private, writable, .. } = &sight;
        if resolved(workspace) != workspace {
            return Err(refusal(format!("the workspace {} has become a link", workspace.display())));
        }
        if let Some((path, why)) = writable.iter().find_map(|path| Some((path, private.objection_to(path)?)))
        {
            return Err(refusal(format!(
                "{} {why}, so it may not be writable; use a project's folder",
                path.display()
            )));
        }
        let backend = Backend::find(false, &environment, writable).map_err(refusal)?;
        backend.check(&services.probed).await.map_err(refusal)?;
        let owner = Owner { session, boxed_in: Some(workspace) };
        Ok(Self { services, terms, owner, workspace, environment, sight, backend })
    }

    /// The kernel's launch. `python` is the one in the settings, and `inner.program` is not used.
    pub fn kernel(&self, python: Option<&Path>, inner: Launch) -> Result<Launch, String> {
        self.launch(python, None, inner)
    }

    pub fn toolbox(&self, python: Option<&Path>, inner: Launch) -> Result<Launch, String> {
        self.launch(python, Some(inner.program.clone()), inner)
    }

    /// For the model.
    pub fn description(&self) -> String {
        let writable: Vec<_> = self.sight.writable.iter().map(|path| path.display().to_string()).collect();
        let network = if self.terms.network {
            "They have the network."
        } else {
            "They have no network, and the two have a loopback each."
        };
        let sockets = if self.terms.has_unix_sockets() { "" } else { "Unix sockets elsewhere are refused. " };
        format!(
            "Sandbox: `python` runs in one box, and `shell` and `text_editor` in another. They can write only {} and a \
             private {TEMP}, and not git's hooks or config. {network} {sockets}Credentials, relume's own files and other \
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
        let (home, mut layout) = (&self.services.home, self.sight.layout());
        let (output, variables, temp) =
            (home.output_folder(self.owner), home.variables_folder(self.owner), home.temp_folder(self.owner));
        for (at, folder) in [(&*output, &output), (&*variables, &variables), (Path::new(TEMP), &temp)] {
            let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
            made.map_err(|error| format!("{}: {error}", folder.display()))?;
            layout.set(at, Mount::Writable(folder.clone()));
        }
        layout.show(&home.0.join("skills"));
        self.sight.writable.iter().for_each(|folder| layout.guard_git(folder));
        let sockets = (!self.terms.has_unix_sockets()).then(|| SocketPolicy {
            named: self.sight.readable().collect(),
            allows_abstract: !self.terms.network,
        });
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
            sockets,
        };
        Plan { backend: self.backend.clone(), purpose }.around(inner, self.services, &self.environment)
    }

    /// Tools that write in the home are sent to the temporary folder, unless the settings let them write there.
    fn caches(&self) -> impl Iterator<Item = (OsString, OsString)> {
        CACHES.into_iter().filter_map(|(name, folder, is_of_use_offline)| {
            let usual = self
                .environment
                .get(name)
                .map(PathBuf::from)
                .or_else(|| Some(self.sight.private.homes.first()?.join(folder)));
            let is_writable = usual
                .is_some_and(|usual| self.sight.writable.iter().any(|own| resolved(&usual).starts_with(own)));
            (!is_writable && (self.terms.network || !is_of_use_offline))
                .then(|| (name.into(), Path::new(TEMP).join(".home").join(folder).into()))
        })
    }
}
