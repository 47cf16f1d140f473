//! The daemon's part in starting a boxed server: all that can be refused at once.

use std::path::PathBuf;

use super::BoxTerms;
use super::backend::Backend;
use super::credentials::Private;
use super::host_path::HostPath;
use super::plan::{Plan, Purpose, ServerPlan};
use crate::Environment;
use crate::keeper::Launch;
use crate::mcp::{Cause, Identity};
use crate::services::Services;

/// A server's box, with its variables expanded.
pub struct ServerBox {
    pub terms: BoxTerms,
    pub host_path: Option<PathBuf>,
    pub has_own_directory: bool,
    /// The caller's, in which the backend is sought and run.
    pub environment: Environment,
}

/// The error completes "it ...".
pub async fn server_launch(
    wanted: ServerBox,
    inner: Launch,
    identity: &Identity,
    services: &Services,
) -> Result<Launch, (String, Cause)> {
    let ServerBox { terms, host_path, has_own_directory, environment } = wanted;
    let (private, workspace) = (Private::of(services, &environment), PathBuf::from(&identity.workspace));
    let directory = has_own_directory.then(|| inner.directory.clone());
    let arguments: Vec<_> = inner.arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let host_path =
        match host_path {
            Some(path) => {
                let named = HostPath::named(&path, &workspace, &private);
                Some(named.map_err(|problem| {
                    (format!("cannot be boxed: its hostPath {problem}"), Cause::Unusable)
                })?)
            }
            None => HostPath::infer(&inner.program, &arguments, directory.as_deref(), &workspace, &private),
        };
    // A backend may be in the middle of an upgrade, so this is tried again.
    let failure = |why: String| (format!("cannot be boxed, and does not run unboxed: {why}"), Cause::Failed);
    let writable = host_path
        .iter()
        .map(|own| own.real.clone())
        .chain([workspace])
        .filter(|folder| private.objection_to(folder).is_none());
    let backend =
        Backend::find(terms.image.is_some(), &environment, &writable.collect::<Vec<_>>()).map_err(failure)?;
    backend.check(&services.probed).await.map_err(failure)?;
    let (state, hidden) = (services.home.box_folder(identity), private.all().cloned().collect());
    let purpose =
        Purpose::Server(ServerPlan { terms, state, host_path, directory, homes: private.homes, hidden });
    Plan { backend, purpose }.around(inner, services, &environment).map_err(failure)
}
