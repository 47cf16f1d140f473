//! Which of the host's folders a server's box has, and what the host's paths are inside it.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::WORKSPACE;
use super::credentials::Private;

const MANIFESTS: [&str; 3] = ["pyproject.toml", "requirements.txt", "package.json"];
/// How far above a script its project may begin.
const PROJECT_LEVELS: usize = 4;
const VENV_NAMES: [&str; 4] = [".venv", "venv", ".env", "env"];
/// No server's own folder is in one of these.
const SYSTEM: [&str; 12] = [
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/sbin",
    "/usr/local/bin",
    "/etc",
    "/proc",
    "/sys",
    "/dev",
    "/run",
];
/// Nor is it one of these, which everyone shares.
const SHARED: [&str; 10] =
    ["/tmp", "/var", "/var/tmp", "/usr", "/usr/local", "/opt", "/srv", "/mnt", "/media", "/home"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostPath {
    /// As the command line spells it.
    spelled: PathBuf,
    pub real: PathBuf,
}

impl HostPath {
    /// The error follows "its hostPath".
    pub fn named(path: &Path, workspace: &Path, private: &Private) -> Result<Self, String> {
        let spelled = normal(&workspace.join(path));
        let problem = |problem: &str| format!("{} {problem}", spelled.display());
        let real = spelled
            .canonicalize()
            .ok()
            .filter(|real| real.is_dir())
            .ok_or_else(|| problem("is not a folder"))?;
        if let Some(objection) = private.objection_to(&real) {
            return Err(problem(&format!("{objection}; name the server's own folder")));
        }
        if private.credentials.contains(&real) {
            return Err(problem("holds credentials; name the server's own folder"));
        }
        // A boxed session may have made that link.
        if spelled.starts_with(workspace) && !real.starts_with(workspace) {
            return Err(problem("is a link that leads out of the workspace; name its target"));
        }
        Ok(Self { spelled, real })
    }

    /// From the first of the command, the arguments and the working folder that gives one.
    pub fn infer(
        program: &Path,
        arguments: &[String],
        directory: Option<&Path>,
        workspace: &Path,
        private: &Private,
    ) -> Option<Self> {
        let allowed = |folder: &Path| {
            let found = Self::named(folder, workspace, private).ok()?;
            let is_private =
                private.all().any(|hidden| found.real.starts_with(hidden) && !workspace.starts_with(hidden));
            let is_common = SYSTEM.iter().any(|own| found.real.starts_with(own))
                || SHARED.iter().any(|own| found.real == Path::new(own));
            (!is_private && !is_common).then_some(found)
        };
        let project_of = |file: &Path| {
            let above = file.ancestors().skip(1).take(PROJECT_LEVELS).map_while(allowed);
            above.into_iter().find(|folder| has_manifest(&folder.real)).or_else(|| allowed(file.parent()?))
        };
        let given_by = |path: &Path| match venv_of(path) {
            Some(venv) => allowed(venv.parent()?)
                .filter(|project| MANIFESTS[..2].iter().any(|name| project.real.join(name).is_file())),
            None if path.is_dir() => allowed(path),
            None if path.is_file()
                && installation_of(path, &private.homes).is_none()
                && !is_among_programs(path, private) =>
            {
                project_of(path)
            }
            None => None,
        };
        // An interpreter's own project counts last, and any other program's first.
        let first = Some(program).filter(|program| {
            !program.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python"))
        });
        let paths =
            first.into_iter().chain(arguments.iter().map(|word| split_option(word).1)).chain([program]);
        paths
            .filter(|path| path.is_absolute())
            .find_map(|path| given_by(&normal(path)))
            .or_else(|| allowed(directory?))
    }

    /// Where the box has the host's `path`, by whole components.
    pub fn inside(&self, path: &Path) -> Option<PathBuf> {
        let path = normal(path);
        let rest = [&self.spelled, &self.real].into_iter().find_map(|own| path.strip_prefix(own).ok())?;
        Some(Path::new(WORKSPACE).components().chain(rest.components()).collect())
    }
}

/// `--name=` and its value, or nothing and the word.
pub fn split_option(word: &str) -> (&str, &Path) {
    let end = word.find('=').filter(|_| !word.starts_with('/')).map_or(0, |sign| sign + 1);
    (&word[..end], Path::new(&word[end..]))
}

/// The venv that has this program, whether or not it is there.
pub fn venv_of(program: &Path) -> Option<&Path> {
    let venv = program.parent().filter(|folder| folder.ends_with("bin"))?.parent()?;
    let has_the_name = VENV_NAMES.iter().any(|name| venv.ends_with(name))
        || venv.parent().is_some_and(|all| all.ends_with(".virtualenvs"));
    (has_the_name || (venv.is_absolute() && venv.join("pyvenv.cfg").is_file())).then_some(venv)
}

/// The folder of a toolchain, a version manager or installed packages that this program belongs to.
pub fn installation_of<'a>(program: &'a Path, homes: &[PathBuf]) -> Option<&'a Path> {
    let by_layout = program.parent().and_then(|folder| {
        let marks: &[&str] = match folder.file_name()?.to_str()? {
            "bin" => &["lib", "conda-meta"],
            "shims" => &["versions", "installs"],
            _ => return None,
        };
        folder.parent().filter(|prefix| marks.iter().any(|mark| prefix.join(mark).is_dir()))
    });
    let is_personal =
        |prefix: &Path| homes.iter().any(|home| home.starts_with(prefix) || home.join(".local") == prefix);
    let packages = program.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    packages.or(by_layout.filter(|prefix| !is_personal(prefix) && !has_manifest(prefix)))
}

/// With `.` and `..` taken out, and no link resolved.
pub fn normal(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut whole, component| {
        match component {
            Component::ParentDir if whole.is_absolute() => _ = whole.pop(),
            _ => whole.push(component),
        }
        whole
    })
}

fn has_manifest(folder: &Path) -> bool {
    MANIFESTS.iter().any(|name| folder.join(name).is_file())
}

/// In a folder such as ~/.local/bin.
fn is_among_programs(path: &Path, private: &Private) -> bool {
    let is_own = |home: &PathBuf| {
        ["bin", ".local/bin", ".cargo/bin", "go/bin"].iter().any(|own| path.starts_with(home.join(own)))
    };
    private.homes.iter().any(is_own)
}
