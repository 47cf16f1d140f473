//! What the actors of one tree share. It outlasts a reload of the journal.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{Semaphore, watch};

use crate::cache::Cache;
use crate::checkpoints::Checkpoints;
use crate::downtime::Downtime;
use crate::home::{Home, Owner};
use crate::kernel::Budget;
use crate::live::Live;
use crate::mcp::{Salt, TOOLBOX, Toolbox, resources_of};
use crate::net::Clients;
use crate::runtime::blocking;
use crate::sandbox::{Confinement, Probed, hidden_paths};
use crate::settings::Resolved;
use crate::tool::HostTool;
use crate::{Environment, Error, ErrorKind, McpServer, Settings, ToolInfo, model};

pub type LoadSettings = Box<dyn Fn() -> Result<Settings, String> + Send + Sync>;
pub type AdjustServers = Box<dyn Fn(&Path, &mut BTreeMap<String, McpServer>) + Send + Sync>;

pub struct Services {
    pub home: Home,
    pub keeper_executable: PathBuf,
    pub downtime: Downtime,
    pub budget: Budget,
    pub tools: Vec<HostTool>,
    pub providers: Vec<(String, model::HostProvider)>,
    pub toolbox: Option<Toolbox>,
    /// Results of `resources/read`.
    pub resources: Cache<Arc<str>>,
    /// The gateway's.
    pub tool_lists: Cache<Arc<[ToolInfo]>>,
    pub live: Live,
    pub clients: Arc<Clients>,
    pub salt: Salt,
    pub probed: Probed,
    pub adjust_servers: AdjustServers,
    pub load_settings: LoadSettings,
    pub last_settings: Mutex<Option<Arc<Settings>>>,
    pub fallback_environment: Environment,
    pub environments: watch::Sender<HashMap<String, Environment>>,
    /// By subagent: the session at the top, whose environment it has.
    pub roots: Mutex<HashMap<String, String>>,
    /// So that many turns at once do not each take a thread for their files.
    pub file_workers: Arc<Semaphore>,
}

impl Services {
    /// The settings as the host has them now.
    pub fn settings(&self) -> Result<Arc<Settings>, Error> {
        let loaded = (self.load_settings)().map_err(|cause| Error::new(ErrorKind::Configuration, cause))?;
        let settings = Arc::new(Settings { host_providers: self.providers.clone(), ..loaded });
        *self.last_settings.lock().unwrap_or_else(PoisonError::into_inner) = Some(settings.clone());
        Ok(settings)
    }

    /// The settings last loaded. A turn in progress uses these, so a half-edited file does not stop it.
    pub fn settled_settings(&self) -> Result<Arc<Settings>, Error> {
        let last = self.last_settings.lock().unwrap_or_else(PoisonError::into_inner).clone();
        last.map_or_else(|| self.settings(), Ok)
    }

    /// For what must go on even while the settings are broken.
    pub fn settings_or_default(&self) -> Arc<Settings> {
        self.settled_settings().unwrap_or_default()
    }

    pub fn resolve(
        &self,
        settings: &Settings,
        session: &str,
        model: Option<&str>,
    ) -> Result<Resolved, Error> {
        settings.resolve(model, &[&self.environment_of(session), &self.fallback_environment])
    }

    pub fn servers_of(&self, settings: &Settings, workspace: &Path) -> BTreeMap<String, McpServer> {
        let mut servers = settings.mcp_servers.clone();
        (self.adjust_servers)(workspace, &mut servers);
        servers.values_mut().for_each(|server| server.settle_box(settings));
        servers.extend(self.toolbox.as_ref().map(|toolbox| (TOOLBOX.to_owned(), toolbox.server(settings))));
        servers
    }

    /// What that server has said may no longer hold.
    pub fn forget_answers_of(&self, server: &str) {
        self.resources.invalidate(&resources_of(server));
        self.tool_lists.invalidate("");
    }

    /// Those that clients have brought for these sessions, and then this process's.
    pub fn environments_of(&self, sessions: &[String]) -> Vec<Environment> {
        let known = self.environments.borrow();
        let brought = sessions
            .iter()
            .filter_map(|session| known.get(session).or_else(|| known.get(self.roots().get(session)?)));
        brought.chain([&self.fallback_environment]).cloned().collect()
    }

    pub fn environment_of(&self, session: &str) -> Environment {
        self.environments_of(&[session.to_owned()]).swap_remove(0)
    }

    pub fn roots(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.roots.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` on a workspace's checkpoints, off the async threads.
    pub async fn with_checkpoints<T: Send + 'static>(
        &self,
        (session, workspace, sandbox): (&str, &Path, Option<&Confinement>),
        work: impl FnOnce(Checkpoints) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let checkpoints = Checkpoints {
            store: self.home.checkpoints_folder(workspace),
            workspace: workspace.into(),
            session: (
                session.into(),
                self.home.output_folder(Owner { session, boxed_in: sandbox.map(|_| workspace) }),
            ),
            hidden: hidden_paths(self, sandbox, session, workspace),
            most_bytes: self.settings_or_default().checkpoint_bytes,
        };
        let permit = self.file_workers.clone().acquire_owned().await;
        blocking(move || (work(checkpoints), permit).0).await
    }

    /// A key that an earlier client brought stays, so that a second terminal without it pauses no turn.
    pub fn set_environment(&self, session: &str, environment: Environment) {
        let settings = self.settings_or_default();
        let keys = settings.secret_variables();
        self.environments.send_modify(|all| {
            let earlier = all.get(session).into_iter().flat_map(Environment::iter);
            let kept = earlier.filter(|(name, _)| keys.contains(name) && environment.get(name).is_none());
            let environment: Environment =
                environment.iter().chain(kept).map(|(name, value)| (name.into(), value.into())).collect();
            // Sessions started from one shell share one copy.
            let shared = all.values().take(64).find(|known| **known == environment).cloned();
            all.insert(session.to_owned(), shared.unwrap_or(environment));
        });
    }

    pub fn forget_environment(&self, session: &str) {
        self.environments.send_modify(|all| _ = all.remove(session));
        self.roots().remove(session);
        self.toolbox.iter().for_each(|toolbox| _ = toolbox.stand_ins().remove(session));
    }
}
