use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use relume_journal::Journal;
use tokio::sync::{Semaphore, watch};

use super::root::Root;
use super::{Inner, MAX_CALLERS, Tree};
use crate::runtime::{blocking, now_ms};
use crate::services::{LoadSettings, Services};
use crate::{Environment, Error, ErrorKind, Settings};

/// Sets up a [`Tree`]. Made by [`Tree::builder`].
#[must_use]
pub struct TreeBuilder {
    home: PathBuf,
    load_settings: LoadSettings,
    keeper_executable: Option<PathBuf>,
}

impl TreeBuilder {
    pub(super) fn new(home: PathBuf) -> Self {
        Self { home, load_settings: Box::new(|| Ok(Settings::default())), keeper_executable: None }
    }

    /// Where the settings come from. `load` is called as each turn begins, and its error fails that turn.
    pub fn settings(self, load: impl Fn() -> Result<Settings, String> + Send + Sync + 'static) -> Self {
        Self { load_settings: Box::new(load), ..self }
    }

    /// A program that calls [`crate::run_keeper_if_asked`]. By default it is the running one.
    pub fn keeper_executable(self, path: impl Into<PathBuf>) -> Self {
        Self { keeper_executable: Some(path.into()), ..self }
    }

    /// Opens the journal, attaches to the kernels that are running, and lets unfinished turns go on.
    pub async fn open(self) -> Result<Tree, Error> {
        self.start(true).await
    }

    /// Ends the kernels that an earlier tree left running in this folder, and lets no turn go on.
    pub async fn end_children(self) -> Result<(), Error> {
        self.start(false).await?.shut_down_with_children().await
    }

    async fn start(self, wakes_sessions: bool) -> Result<Tree, Error> {
        let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.home);
        let home = created
            .and_then(|()| self.home.canonicalize())
            .map_err(|error| Error::new(ErrorKind::Storage, format!("{}: {error}", self.home.display())))?;
        let journal_folder = home.join("journal");
        let journal = blocking(move || Journal::open(journal_folder)).await??;
        let services = Arc::new(Services {
            home,
            keeper_executable: self.keeper_executable.map_or_else(own_executable, Ok)?,
            started_ms: now_ms(),
            live: Default::default(),
            client: Default::default(),
            load_settings: self.load_settings,
            last_settings: Default::default(),
            fallback_environment: Environment::current(),
            environments: Default::default(),
        });
        let (sender, current) = watch::channel(Err(Error::unavailable()));
        let root =
            Root { services: services.clone(), current: sender, wakes_sessions }.start(journal).await?;
        Ok(Tree(Arc::new(Inner { root, current, services, callers: Arc::new(Semaphore::new(MAX_CALLERS)) })))
    }
}

/// On Linux this names the running program even after an upgrade has replaced its file.
fn own_executable() -> Result<PathBuf, Error> {
    if cfg!(target_os = "linux") {
        return Ok("/proc/self/exe".into());
    }
    std::env::current_exe()
        .map_err(|error| Error::new(ErrorKind::Configuration, format!("no keeper executable: {error}")))
}
