//! Which Python a kernel runs, and in what environment.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use relume_base::Environment;
use relume_base::files::is_executable;
use relume_base::paths::find_program;

use super::{Access, Interpreter};
use crate::runtime::Error;

/// `python` if it is given, else the workspace's `.venv`, else `python3` on the `PATH`.
pub fn find(python: Option<&Path>, workspace: &Path, environment: &Environment) -> Result<PathBuf, Error> {
    let executable = |path: &Path| Some(workspace.join(path)).filter(|path| is_executable(path));
    let on_path = |name: &Path| find_program(name, environment, workspace);
    let found = match python {
        Some(name) if name.components().count() == 1 => on_path(name),
        Some(path) => executable(path),
        None => executable(Path::new(".venv/bin/python")).or_else(|| on_path(Path::new("python3"))),
    };
    found.ok_or_else(|| {
        let problem = match python {
            Some(path) => format!("there is no program {}; mend or remove \"python\" in config.json", path.display()),
            None => "there is no python3 on the PATH; install Python 3.9 or later, or set \"python\" in config.json".into(),
        };
        Error::misconfigured(problem)
    })
}

/// What the model's code and commands get.
pub fn variables(wanted: &Interpreter, python: Option<&Path>, access: &Access) -> Vec<(OsString, OsString)> {
    let Access { path: workspace, environment, .. } = access;
    // The first value of a name is a default, since a later one replaces it.
    let mut variables: Vec<(OsString, OsString)> = vec![("MPLBACKEND".into(), "agg".into())];
    let environment = environment.unattended();
    let inherited = environment.iter().filter(|(name, _)| !wanted.withheld.contains(*name));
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
