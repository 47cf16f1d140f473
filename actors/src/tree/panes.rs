//! What an interactive client shows beside a conversation. None of it is journaled, and none of it starts a process.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::servers::listed_servers;
use super::{Tree, summary};
use crate::kernel::{self, Kernel};
use crate::model::{Client, Route};
use crate::runtime::{blocking, index};
use crate::session::past::Past;
use crate::{Approval, Effort, Error, ErrorKind, Sandbox, memory};

/// What a session's next turn would have: its own choices, or else the settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Status {
    /// `provider/model`, if there is one that can be used.
    pub model: Option<String>,
    /// Or why there is none.
    pub problem: Option<String>,
    pub effort: Option<Effort>,
    pub approval: Approval,
    pub is_boxed: bool,
    pub providers: Vec<ProviderInfo>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ProviderInfo {
    pub name: String,
    /// It takes a key, and this session has none for it.
    pub lacks_key: bool,
}

/// A kernel that has a process, or a server that some session has.
#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Process {
    /// `kernel/ID` or `mcp/ID`.
    pub stream: String,
    /// `python`, or the server's.
    pub name: String,
    /// Unless sessions share it.
    pub session: Option<String>,
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>))]
    pub workspace: Option<PathBuf>,
    /// As a session's `kernel`, or /servers, has it.
    pub state: String,
    pub pid: Option<u32>,
    /// Resident, with the processes that it has started.
    pub memory_bytes: Option<u64>,
    pub tools: Option<usize>,
    pub error: Option<String>,
}

#[doc(hidden)]
impl Tree {
    pub async fn status(&self, id: &str) -> Result<Status, Error> {
        let (chosen, services) = (self.configuration(id).await?, &self.0.services);
        let (loaded, settings) = (services.settings(), services.settings_or_default());
        let resolved = loaded.and_then(|settings| services.resolve(&settings, id, chosen.model.as_deref()));
        let provider = |name: &String| ProviderInfo {
            name: name.clone(),
            lacks_key: services.resolve(&settings, id, Some(&format!("{name}/any"))).is_err(),
        };
        Ok(Status {
            problem: resolved.as_ref().err().map(Error::to_string),
            model: resolved.ok().map(|resolved| resolved.model.full_name()),
            effort: chosen.effort.or(settings.effort),
            approval: chosen.approval.unwrap_or(settings.approval),
            is_boxed: chosen.sandbox.unwrap_or(settings.sandbox) != Sandbox::Off,
            providers: settings.providers.keys().map(provider).collect(),
        })
    }

    /// Asks `provider` for its models, with the session's key. Each is `provider/model`.
    pub async fn models(&self, id: &str, provider: &str) -> Result<Vec<String>, Error> {
        summary(&self.enter(id)?.0.journal, id).await?;
        let services = &self.0.services;
        let resolved = services.resolve(&*services.settings()?, id, Some(&format!("{provider}/any")))?;
        let Route::Http(endpoint) = resolved.route else { return Ok(Vec::new()) };
        let names = Client(services.clients.clone()).models(&endpoint).await;
        let failed = |why| Error::new(ErrorKind::Configuration, format!("{provider} lists no models: {why}"));
        Ok(names.map_err(failed)?.iter().map(|name| format!("{provider}/{name}")).collect())
    }

    /// The paths that best fit what a user has typed after an `@`.
    pub async fn paths(&self, id: &str, typed: &str) -> Result<Vec<String>, Error> {
        let (guidance, typed) = (self.guidance(id).await?, typed.to_owned());
        let permit = self.0.services.file_workers.clone().acquire_owned().await;
        blocking(move || (guidance.paths_like(&typed), permit).0).await
    }

    pub async fn past(&self, id: &str, seq: u64) -> Result<Past, Error> {
        let ((generation, _permit), id) = (self.enter(id)?, id.to_owned());
        let timeline = summary(&generation.journal, &id).await?.timeline(&generation.journal, &id);
        blocking(move || Past::of(&timeline, &id, seq)).await?
    }

    pub async fn processes(&self) -> Result<Vec<Process>, Error> {
        let ((generation, _permit), mut all) = (self.generation()?, Vec::new());
        for id in index::busy::<Kernel>(&generation.journal).await? {
            let found: Option<kernel::Summary> =
                index::get(&generation.journal, &kernel::Summary::key(&id)).await?;
            let Some(kernel::Summary { instance: Some(_), pid, .. }) = found else { continue };
            all.push(Process {
                stream: format!("kernel/{id}"),
                name: "python".into(),
                workspace: summary(&generation.journal, &id).await.ok().map(|own| own.workspace.into()),
                session: Some(id),
                state: if pid.is_some() { "attached" } else { "starting" }.into(),
                pid,
                memory_bytes: None,
                tools: None,
                error: None,
            });
        }
        let mut servers = listed_servers(&generation).await?;
        // Every session has a toolbox, and reading one loads its actor.
        let running = index::busy::<crate::mcp::Server>(&generation.journal).await?;
        servers.retain(|(id, name, _)| name != crate::TOOLBOX || running.contains(id));
        for (id, ..) in servers {
            let server = self.server(&generation, &id).await?;
            all.push(Process {
                stream: format!("mcp/{id}"),
                name: server.name,
                session: server.session,
                workspace: server.workspace,
                state: serde_json::json!(server.state).as_str().unwrap_or_default().into(),
                pid: server.pid,
                memory_bytes: None,
                tools: Some(server.tools.len()),
                error: server.error,
            });
        }
        let measured =
            |process: Process| Process { memory_bytes: process.pid.and_then(memory::of_family), ..process };
        blocking(move || all.into_iter().map(measured).collect()).await
    }

    /// Where the server `id` has its stderr.
    pub fn server_log(&self, id: &str) -> Result<PathBuf, Error> {
        super::check_id(id).map(|()| self.0.services.home.server_log(id))
    }
}
