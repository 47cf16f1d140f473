//! The toolbox: a stdio server that each session has for itself, and that starts at its first call.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::Value;

use super::{Catalogue, GUEST, Identity, McpServer, Peer};
use crate::home::Owner;
use crate::keeper::Launch;
use crate::sandbox::SessionBox;
use crate::services::Services;
use crate::{Secret, Settings, kernel};

/// The toolbox's name among the MCP servers.
pub const TOOLBOX: &str = "relume-toolbox";
/// It times its commands itself, for up to a week.
const CALL_TIMEOUT: Duration = Duration::from_secs(8 * 86_400);

pub struct Toolbox {
    program: PathBuf,
    /// As the host declared it, so that its tools are offered with no process.
    pub catalogue: Arc<Catalogue>,
    version: String,
    /// By session: the ids of those that started before a client had brought its variables.
    stand_ins: Mutex<HashMap<String, String>>,
}

impl Toolbox {
    pub fn new(program: PathBuf, tools: &[Value]) -> Self {
        let catalogue = Catalogue::new(Peer::default(), tools.iter().cloned(), std::iter::empty(), false);
        let digest = blake3::hash(Value::from(tools).to_string().as_bytes());
        Self {
            program,
            stand_ins: Mutex::default(),
            catalogue: catalogue.into(),
            version: format!("{} {digest}", env!("CARGO_PKG_VERSION")),
        }
    }

    pub fn stand_ins(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.stand_ins.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn server(&self, settings: &Settings) -> McpServer {
        let ignoring = (!settings.respects_gitignore).then_some("--no-gitignore");
        let program = self.program.to_string_lossy().replace("${", "$${");
        let mut server = McpServer::stdio(&program, ["toolbox", "--supervised"].into_iter().chain(ignoring));
        // For the fingerprint alone, so that an upgrade replaces the process.
        server.env.insert("VERSION".into(), Secret::text(&self.version));
        (server.is_toolbox, server.per_session, server.probes) = (true, true, false);
        (server.enabled_tools, server.call_timeout) = (Some(settings.toolbox_tools.clone()), CALL_TIMEOUT);
        server
    }
}

/// Unlike other servers it gets the variables that a kernel gets, and its owner's folder for output.
pub async fn complete(
    mut launch: Launch,
    id: &str,
    identity: &Identity,
    services: &Services,
) -> Result<Launch, String> {
    let (owner, workspace) = (identity.owner(), Path::new(&identity.workspace));
    let (settings, environment) = (services.settings_or_default(), services.environment_of(owner.session));
    let python =
        identity.sandbox.is_none().then(|| kernel::find_python(&settings, workspace, &environment).ok());
    launch.environment = kernel::variables(&settings, python.flatten().as_deref(), workspace, &environment);
    if let Some(toolbox) =
        services.toolbox.as_ref().filter(|_| services.environments_of(&[owner.session.into()]).len() == 1)
    {
        toolbox.stand_ins().insert(owner.session.to_owned(), id.to_owned());
    }
    launch.arguments.extend(["--state".into(), services.home.output_folder(owner).into()]);
    launch.arguments.extend((owner.session != GUEST).then(|| "--keep-output".into()));
    match &identity.sandbox {
        Some(terms) => SessionBox::new(services, terms, owner.session, workspace)
            .await?
            .toolbox(settings.python.as_deref(), launch),
        None => Ok(launch),
    }
}

impl Identity {
    /// Of a toolbox's files.
    pub fn owner(&self) -> Owner<'_> {
        Owner::new(self.session.as_deref().unwrap_or_default(), &self.workspace, self.sandbox.is_some())
    }
}
