//! The model's instructions: relume's own, and then what the user's files add.

use std::fs;
use std::io::ErrorKind as IoKind;
use std::path::Path;

use super::terms::Findings;
use crate::guidance::Guidance;
use crate::model::Context;
use crate::{Error, ErrorKind};

const OWN: &str = include_str!("prompt.md");

pub fn own_instructions(workspace: &str) -> String {
    format!("{OWN}\nWorkspace: {workspace}\nSystem: {}\n", std::env::consts::OS)
}

/// Blocks on the disk.
pub fn add_guidance(context: &mut Context, guidance: &Guidance) -> Result<Findings, Error> {
    context.instructions +=
        &guidance.instructions().map_err(|why| Error::new(ErrorKind::Configuration, why))?;
    let (nested, skills) = (guidance.nested(), guidance.skills());
    if !nested.is_empty() {
        let paths: Vec<_> = nested.iter().map(|own| own.path.as_str()).collect();
        context.instructions += &format!(
            "\nThese hold for their own folders, and you get each when you first look there: {}\n",
            paths.join(", ")
        );
    }
    if let Some((listing, tool)) = skills.offer() {
        context.instructions += &listing;
        context.tools.push(tool);
    }
    Ok(Findings { nested, problems: skills.problems })
}

pub fn check_workspace(workspace: &Path) -> Result<(), Error> {
    let problem = match fs::metadata(workspace) {
        Ok(metadata) if metadata.is_dir() => return Ok(()),
        Ok(_) => "is not a folder".to_owned(),
        Err(error) if error.kind() == IoKind::NotFound => {
            "does not exist; create it, or use another".to_owned()
        }
        Err(error) => format!("cannot be opened: {error}"),
    };
    Err(Error::new(ErrorKind::Invalid, format!("the workspace {} {problem}", workspace.display())))
}
