use std::collections::BTreeMap;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use relume_journal::Journal;
use tokio::sync::{Semaphore, watch};

use super::root::Root;
use super::{Inner, MAX_CALLERS, Tree, check_id};
use crate::downtime::Downtime;
use crate::home::Home;
use crate::mcp::Toolbox;
use crate::model::HostProvider;
use crate::runtime::blocking;
use crate::services::{AdjustServers, LoadSettings, Services};
use crate::tool::HostTool;
use crate::{Environment, Error, ErrorKind, McpServer, ModelProvider, Settings, Tool, ToolDefinition};

const FILE_WORKERS: usize = 4;

/// Sets up a [`Tree`]. Made by [`Tree::builder`].
#[must_use]
pub struct TreeBuilder {
    home: PathBuf,
    load_settings: LoadSettings,
    adjust_servers: AdjustServers,
    keeper_executable: Option<PathBuf>,
    tools: Vec<HostTool>,
    toolbox: Option<Toolbox>,
    providers: Vec<(String, HostProvider)>,
}

impl TreeBuilder {
    pub(super) fn new(home: PathBuf) -> Self {
        Self {
            home,
            load_settings: Box::new(|| Ok(Settings::default())),
            adjust_servers: Box::new(|_, _| {}),
            keeper_executable: None,
            tools: Vec::new(),
            toolbox: None,
            providers: Vec::new(),
        }
    }

    /// Where the settings come from. `load` is called as each turn begins, and its error fails that turn.
    pub fn settings(self, load: impl Fn() -> Result<Settings, String> + Send + Sync + 'static) -> Self {
        Self { load_settings: Box::new(load), ..self }
    }

    /// Lets the host change [`Settings::mcp_servers`] for each workspace. `adjust` is called as each turn begins,
    /// and as a server starts.
    pub fn workspace_servers(
        self,
        adjust: impl Fn(&Path, &mut BTreeMap<String, McpServer>) + Send + Sync + 'static,
    ) -> Self {
        Self { adjust_servers: Box::new(adjust), ..self }
    }

    /// Offers the model a tool of the host's, beside `python`.
    pub fn tool(mut self, tool: impl Tool) -> Self {
        self.tools.push(HostTool::new(tool));
        self
    }

    /// Gives each session a toolbox. `program` is a `relume` executable, and `tools` what its
    /// `relume toolbox --schema` lists. [`Settings::toolbox_tools`] says which of them the model is offered.
    pub fn toolbox(self, program: impl Into<PathBuf>, tools: &[serde_json::Value]) -> Self {
        Self { toolbox: Some(Toolbox::new(program.into(), tools)), ..self }
    }

    /// Adds a provider of the host's, whose models are named `name/MODEL`. If neither the settings nor a
    /// session names a model, the first of these is used, with the model `default`.
    pub fn provider(mut self, name: impl Into<String>, provider: impl ModelProvider) -> Self {
        self.providers.push((name.into(), HostProvider::new(provider)));
        self
    }

    /// A program that calls [`crate::run_keeper_if_asked`]. By default it is the running one.
    pub fn keeper_executable(self, path: impl Into<PathBuf>) -> Self {
        Self { keeper_executable: Some(path.into()), ..self }
    }

    /// Opens the journal, attaches to the kernels and servers that are running, and lets unfinished turns go on.
    /// Fails if the tree could not start keepers.
    pub async fn open(self) -> Result<Tree, Error> {
        self.start(true).await
    }

    /// Ends the kernels and servers that an earlier tree left running in this folder, and lets no turn go on.
    pub async fn end_children(self) -> Result<(), Error> {
        self.start(false).await?.shut_down_with_children().await
    }

    fn check_names(&self) -> Result<(), Error> {
        let mut taken = vec![crate::session::PYTHON, crate::guidance::SKILL];
        taken.extend(
            self.toolbox.iter().flat_map(|toolbox| &toolbox.catalogue.tools).map(|tool| tool.name.as_str()),
        );
        for ToolDefinition { name, schema, .. } in self.tools.iter().map(|tool| &tool.definition) {
            check_id(name)?;
            let problem = if taken.contains(&name.as_str()) || name.starts_with("mcp_") {
                "has a name that is taken"
            } else if schema["type"] != "object" {
                "needs a schema with \"type\": \"object\""
            } else {
                taken.push(name);
                continue;
            };
            return Err(Error::new(ErrorKind::Invalid, format!("the tool {name} {problem}")));
        }
        self.providers.iter().try_for_each(|(name, _)| check_id(name))
    }

    async fn start(self, wakes_sessions: bool) -> Result<Tree, Error> {
        self.check_names()?;
        let keeper_executable = crate::keeper::executable(self.keeper_executable).await?;
        let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.home);
        let home = created
            .and_then(|()| self.home.canonicalize())
            .map_err(|error| Error::new(ErrorKind::Storage, format!("{}: {error}", self.home.display())))?;
        let home = Home(home);
        let journal_folder = home.journal();
        let journal = blocking(move || Journal::open(journal_folder)).await??;
        let services = Arc::new(Services {
            downtime: Downtime::measure(&home.0),
            home,
            keeper_executable,
            budget: Default::default(),
            tools: self.tools,
            toolbox: self.toolbox,
            resources: Default::default(),
            tool_lists: Default::default(),
            providers: self.providers,
            live: Default::default(),
            clients: Default::default(),
            salt: Default::default(),
            probed: Default::default(),
            adjust_servers: self.adjust_servers,
            load_settings: self.load_settings,
            last_settings: Default::default(),
            fallback_environment: Environment::current(),
            environments: Default::default(),
            roots: Default::default(),
            file_workers: Semaphore::new(FILE_WORKERS).into(),
        });
        let (sender, current) = watch::channel(Err(Error::unavailable()));
        let root =
            Root { services: services.clone(), current: sender, wakes_sessions }.start(journal).await?;
        Ok(Tree(Arc::new(Inner { root, current, services, callers: Arc::new(Semaphore::new(MAX_CALLERS)) })))
    }
}

#[cfg(test)]
#[tokio::test]
async fn a_program_that_never_offered_to_be_a_keeper_is_told_how() {
    let folder = tempfile::tempdir().unwrap();
    let error = Tree::builder(folder.path()).open().await.err().unwrap();
    assert!(error.to_string().contains("run_keeper_if_asked"), "{error}");
}
