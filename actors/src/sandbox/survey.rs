//! What this machine can enforce, found by trying it.
#![allow(missing_docs)]

use std::path::Path;

use super::WARDEN_FLAG;
use super::backend::{Backend, Probed, said_by};
use super::terms::Limits;
use crate::Environment;

pub struct Ability {
    /// Whether it is that of containers, and not of bubblewrap.
    pub has_image: bool,
    /// A key of `box`. With none, this is about the backend itself.
    pub limit: Option<&'static str>,
    pub outcome: Result<String, String>,
}

/// `executable` acts as a keeper.
pub async fn survey_sandboxes(executable: &Path, environment: &Environment) -> Vec<Ability> {
    let (mut abilities, none) = (Vec::new(), Limits::default());
    let each = [
        none,
        Limits { millicpus: Some(1000), ..none },
        Limits { memory_mb: Some(256), ..none },
        Limits { pids: Some(64), ..none },
    ];
    for has_image in [false, true] {
        for limits in each {
            let (limit, tried) = (
                limits.asked().next().map(|limit| limit.key),
                try_out(executable, has_image, limits, environment).await,
            );
            let is_missing = limit.is_none() && tried.is_err();
            let outcome = tried.map(|backend| {
                limit.map_or_else(|| backend.program.display().to_string(), |_| "enforced".into())
            });
            abilities.push(Ability { has_image, limit, outcome });
            if is_missing {
                break;
            }
        }
    }
    abilities
}

async fn try_out(
    executable: &Path,
    has_image: bool,
    limits: Limits,
    environment: &Environment,
) -> Result<Backend, String> {
    let backend = Backend::find(has_image, environment, &[])?;
    backend.check(&Probed::default()).await?;
    let mut command = tokio::process::Command::new(executable);
    command.env_clear().envs(backend.variables(environment));
    command.args([WARDEN_FLAG, "try", &serde_json::json!([backend, limits]).to_string()]);
    said_by(command).await.map(|()| backend)
}
