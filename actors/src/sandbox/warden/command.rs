//! A server's command line, as it must read inside its box.

use std::path::Path;

use super::super::VENV;
use super::super::host_path::{HostPath, split_option, venv_of};

pub struct Rewriting<'a> {
    pub host_path: Option<&'a HostPath>,
    pub has_venv: bool,
    /// The box's interpreter, where it has no venv.
    pub python: &'a str,
}

impl Rewriting<'_> {
    pub fn program(&self, word: &str) -> String {
        match is_python(word.as_ref()) && self.has_venv {
            true => format!("{VENV}/bin/python"),
            false => self.word(word),
        }
    }

    pub fn word(&self, word: &str) -> String {
        let (option, path) = split_option(word);
        let inside = self.host_path.and_then(|host_path| host_path.inside(path));
        let is_of_source = inside.is_some() || path.is_relative();
        match (venv_of(path), inside) {
            (Some(_), _) if is_python(path) && !self.has_venv => format!("{option}{}", self.python),
            (Some(_), _) if is_python(path) => format!("{option}{VENV}/bin/python"),
            (Some(_), _) if is_of_source && self.has_venv => format!("{option}{VENV}/bin/{}", name_of(path)),
            // A venv is left out of the copy, and the box is shown the real one.
            (Some(venv), _) if venv.join("pyvenv.cfg").exists() => word.to_owned(),
            (_, Some(inside)) => format!("{option}{}", inside.display()),
            (_, None) => word.to_owned(),
        }
    }
}

pub fn is_python(program: &Path) -> bool {
    name_of(program)
        .strip_prefix("python")
        .is_some_and(|version| version.chars().all(|one| one.is_ascii_digit() || one == '.'))
}

pub fn runs_sources(program: &Path) -> bool {
    is_python(program)
        || ["uv", "sh", "bash", "env", "poetry", "pipenv", "mcp", "fastmcp"].contains(&name_of(program))
}

pub fn name_of(program: &Path) -> &str {
    program.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
