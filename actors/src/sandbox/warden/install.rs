//! What is installed in a box before its server starts. Only this step has the network when the server has none.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::super::VENV;
use super::super::backend::FOR_DOWNLOADS;
use super::super::credentials::suggests_credential;
use super::super::plan::Errand;
use super::command::name_of;
use crate::folder::read_in;

const BUILD_VENV: &str = include_str!("build_venv.py");
const MANIFESTS: [&str; 2] = ["requirements.txt", "pyproject.toml"];
const INCLUDES: [&str; 4] = ["--requirement", "--constraint", "-r", "-c"];
const MOST_MANIFESTS: usize = 50;
const MAX_MANIFEST_BYTES: u64 = 8 << 20;
/// A manifest in the folder that one of these is given is someone else's.
const NOT_PYTHON: [&str; 6] = ["npx", "node", "bun", "bunx", "deno", "uvx"];
/// The server's variables that an installation gets, by the starts of their names.
const FOR_INSTALLERS: [&str; 8] = ["PIP_", "UV_", "NPM_CONFIG_", "HOME", "PATH", "TMPDIR", "LANG", "LC_"];
const NPX_VALUED: [&str; 6] = ["-p", "--package", "--registry", "--cache", "--userconfig", "--loglevel"];
const UVX_VALUED: [&str; 15] = [
    "--from",
    "--with",
    "-w",
    "--with-editable",
    "--with-requirements",
    "--python",
    "-p",
    "--index",
    "--index-url",
    "-i",
    "--default-index",
    "--extra-index-url",
    "--find-links",
    "-f",
    "--constraints",
];

pub struct Installation {
    /// For the display.
    pub what: String,
    pub words: Vec<String>,
    /// It is done again when this changes.
    pub stamp: String,
    /// What the server needs to know of it.
    pub variables: &'static [(&'static str, &'static str)],
}

/// A digest of the Python manifests in `source`, if this program is to have a venv.
pub fn manifests_of(program: &Path, source: &Path) -> Option<String> {
    let is_there = |name: &&str| source.join(name).symlink_metadata().is_ok_and(|found| found.is_file());
    if NOT_PYTHON.contains(&name_of(program)) || !MANIFESTS.iter().any(is_there) {
        return None;
    }
    let (mut digest, mut files) = (blake3::Hasher::new(), MANIFESTS.map(|name| source.join(name)).to_vec());
    for index in 0..MOST_MANIFESTS {
        let Some(path) = files.get(index).cloned() else { break };
        let bytes = read_in(rustix::fs::CWD, path.as_os_str(), MAX_MANIFEST_BYTES).unwrap_or_default();
        digest.update(&bytes).update(&[0]);
        // One file of requirements may include another.
        let text = String::from_utf8_lossy(&bytes);
        let named = text
            .lines()
            .filter_map(|line| INCLUDES.iter().find_map(|option| line.trim().strip_prefix(option)));
        let included = named.filter_map(|rest| {
            path.with_file_name("")
                .join(rest.trim_start_matches('=').split_whitespace().next()?)
                .canonicalize()
                .ok()
        });
        files.extend(included.filter(|path| path.starts_with(source)).take(MOST_MANIFESTS));
    }
    Some(digest.finalize().to_string())
}

impl Installation {
    /// `identity` changes with the interpreter.
    pub fn venv(python: &str, identity: &str, manifests: &str) -> Self {
        Self {
            what: "building its venv".into(),
            words: [python, "-I", "-u", "-c", BUILD_VENV, VENV].map(str::to_owned).into(),
            stamp: format!("{identity} {manifests}"),
            variables: &[("VIRTUAL_ENV", VENV), ("UV_PROJECT_ENVIRONMENT", VENV), ("UV_NO_SYNC", "1")],
        }
    }

    /// Has `npx` or `uvx` fetch its package and run nothing of it, for a server that is to have no network.
    pub fn package(words: &[String], identity: &str) -> Option<Self> {
        let (program, arguments) = words.split_first()?;
        let (valued, naming, idle, variables): (&[&str], &[&str], &[&str], &[_]) =
            match name_of(program.as_ref()) {
                "npx" => (
                    &NPX_VALUED,
                    &["--package", "-p"],
                    &["--yes", "--call", "exit"],
                    &[("npm_config_offline", "true"), ("npm_config_yes", "true")],
                ),
                "uvx" => (&UVX_VALUED, &["--from"], &["python", "-c", ""], &[("UV_OFFLINE", "1")]),
                _ => return None,
            };
        let mut end = 0;
        while let Some(option) = arguments.get(end).filter(|word| word.starts_with('-')) {
            end += if valued.contains(&option.as_str()) { 2 } else { 1 };
        }
        let (options, package) = (arguments.get(..end)?, arguments.get(end)?);
        let is_named =
            options.iter().any(|option| naming.contains(&option.split('=').next().unwrap_or_default()));
        let named = if is_named { Vec::new() } else { vec![naming[0], package] };
        let options = options.iter().map(String::as_str).filter(|option| *option != "--");
        let words: Vec<_> = [program.as_str()]
            .into_iter()
            .chain(options)
            .chain(named)
            .chain(idle.iter().copied())
            .map(str::to_owned)
            .collect();
        let stamp = blake3::hash(format!("{identity} {words:?}").as_bytes()).to_string();
        Some(Self { what: "fetching its package".into(), words, stamp, variables })
    }

    /// It runs strangers' code with the network, so it gets none of the server's credentials but a registry's.
    pub fn errand(&self, server: &BTreeMap<String, String>, is_on_host: bool) -> Errand {
        let is_for_downloads = |name: &str| FOR_DOWNLOADS.contains(&&*name.to_ascii_uppercase());
        let is_for_installers = |name: &str| match FOR_INSTALLERS
            .iter()
            .position(|start| name.to_ascii_uppercase().starts_with(start))
        {
            Some(3..) => !suggests_credential(name),
            found => found.is_some(),
        };
        // A container has certificates of its own.
        let users = std::env::vars()
            .filter(|(name, value)| is_for_downloads(name) && (is_on_host || !value.starts_with('/')));
        let servers =
            server.clone().into_iter().filter(|(name, _)| is_for_downloads(name) || is_for_installers(name));
        Errand { words: self.words.clone(), variables: users.chain(servers).collect() }
    }

    pub fn is_done(&self, stamp_file: &Path) -> bool {
        fs::read_to_string(stamp_file).is_ok_and(|stamp| stamp == self.stamp)
    }
}
