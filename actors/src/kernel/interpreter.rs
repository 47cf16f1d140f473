//! Which Python a kernel runs, and in what environment.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::frames;
use crate::keeper::{Launch, is_executable};
use crate::{Environment, Error, ErrorKind, Settings};

/// The interpreter for a workspace: the one in the settings, else its `.venv`, else `python3` on the `PATH`.
pub fn find_python(
    settings: &Settings,
    workspace: &Path,
    environment: &Environment,
) -> Result<PathBuf, Error> {
    let on_path = |name: &Path| {
        let mut folders =
            std::env::split_paths(environment.get("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin"));
        folders.find_map(|folder| executable(workspace.join(folder).join(name)))
    };
    let found = match &settings.python {
        Some(name) if name.components().count() == 1 => on_path(name),
        Some(path) => executable(workspace.join(path)),
        None => executable(workspace.join(".venv/bin/python")).or_else(|| on_path("python3".as_ref())),
    };
    found.ok_or_else(|| {
        let problem = match &settings.python {
            Some(path) => format!("there is no program {}; mend or remove \"python\" in config.json", path.display()),
            None => "there is no python3 on the PATH; install Python 3.9 or later, or set \"python\" in config.json".into(),
        };
        Error::new(ErrorKind::Configuration, problem)
    })
}

/// With no `python`, it is for a box to find: the daemon does not look at what a box can write.
pub fn launch(
    settings: &Settings,
    python: Option<PathBuf>,
    workspace: &Path,
    environment: &Environment,
) -> Launch {
    // -u also unbuffers C's stdio, which keeps all output in order and none of it lost in a crash.
    let arguments = vec!["-u".into(), "-c".into(), frames::BOOT.into()];
    let environment = variables(settings, python.as_deref(), workspace, environment);
    Launch {
        program: python.unwrap_or_default(),
        arguments,
        directory: workspace.into(),
        environment,
        log: None,
    }
}

/// What the model's code and commands get.
pub fn variables(
    settings: &Settings,
    python: Option<&Path>,
    workspace: &Path,
    environment: &Environment,
) -> Vec<(OsString, OsString)> {
    let secret = settings.secret_variables();
    // The first value of a name is a default, since a later one replaces it.
    let mut variables: Vec<(OsString, OsString)> = vec![("MPLBACKEND".into(), "agg".into())];
    let inherited = environment.iter().filter(|(name, _)| !secret.contains(name));
    variables.extend(inherited.map(|(name, value)| (name.into(), value.into())));
    variables.push(("PWD".into(), workspace.into()));
    // Commands should find the same virtual environment.
    if let Some((bin, venv)) = python.and_then(Path::parent).and_then(|bin| Some((bin, bin.parent()?)))
        && venv.join("pyvenv.cfg").is_file()
    {
        let path = format!("{}:{}", bin.display(), environment.get("PATH").unwrap_or("/usr/bin:/bin"));
        variables.extend([("VIRTUAL_ENV".into(), venv.into()), ("PATH".into(), path.into())]);
    }
    variables
}

fn executable(path: PathBuf) -> Option<PathBuf> {
    is_executable(&path).then_some(path)
}
