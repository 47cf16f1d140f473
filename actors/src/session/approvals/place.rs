//! Where a call's path really leads. This is the one part of an approval that needs the disk.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

/// An edit in one of these could have code run later, or change what the model is told.
const SENSITIVE: [&str; 6] = [".git", ".mcp.json", ".venv", ".relume", ".claude", ".agents"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Workspace,
    /// It may be viewed unasked, and never edited unasked.
    ReadOnly,
    Elsewhere,
}

impl Place {
    /// `readable` are the folders of the session's long output and of the user's skills.
    pub fn of(given: &str, workspace: &Path, hidden: &[PathBuf], readable: &[PathBuf]) -> Self {
        let Some(real) = real_path(&workspace.join(given)).filter(|_| !Path::new(given).starts_with("~"))
        else {
            return Self::Elsewhere;
        };
        let is_hidden = hidden.iter().any(|own| real.starts_with(own) && !workspace.starts_with(own));
        let is_sensitive =
            |rest: &Path| rest.iter().any(|name| SENSITIVE.iter().any(|own| name.eq_ignore_ascii_case(own)));
        match real.strip_prefix(workspace) {
            _ if readable.iter().any(|own| real.starts_with(own)) => Self::ReadOnly,
            Ok(rest) if !is_hidden && is_sensitive(rest) => Self::ReadOnly,
            Ok(_) if !is_hidden => Self::Workspace,
            Ok(_) | Err(_) => Self::Elsewhere,
        }
    }
}

/// What does not exist yet must be plain names, and no link that dangles.
fn real_path(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok())?;
    let rest = path.strip_prefix(existing).ok()?;
    rest.components()
        .all(|part| matches!(part, Component::Normal(_)))
        .then(|| Some(existing.canonicalize().ok()?.join(rest)))?
}
