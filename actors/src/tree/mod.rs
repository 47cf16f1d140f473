//! The tree as its host sees it. Nothing is returned before the events behind it are on disk.

mod branches;
mod builder;
#[allow(missing_docs)]
pub mod feed;
mod inputs;
#[allow(missing_docs)]
pub mod panes;
mod root;
mod schedules;
mod servers;
mod subscription;
mod tasks;
mod tools;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::Stream;
use futures::future::join_all;
use ractor::ActorRef;
use relume_journal::Journal;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

pub use branches::RewindPlan;
pub use builder::TreeBuilder;
pub use root::INDEXERS;
pub use servers::Catalog;
pub use subscription::Update;

use self::root::{Generation, Reload};
use crate::kernel::{self, Kernel};
use crate::mcp::{self, Server};
use crate::runtime::{Told, blocking, index};
use crate::services::Services;
use crate::session::{self, Command, Session, Summary, history};
use crate::{Configuration, Environment, Error, ErrorKind, HistoryItem, Inspector, Page, SessionInfo};

/// How many calls and subscriptions may be open at once. This is what bounds the actors' mailboxes.
const MAX_CALLERS: usize = 4096;
const MAX_ID_BYTES: usize = 64;
const MAX_PAGE_ITEMS: usize = 1000;

/// A running tree of sessions, kernels and MCP servers on one folder. Clones share it.
///
/// Ids of sessions and inputs are the caller's to choose: 1 to 64 of `A-Z`, `a-z`, `0-9`, `_` and `-`.
/// So a call that got no answer can always be made again.
#[derive(Clone)]
pub struct Tree(Arc<Inner>);

struct Inner {
    root: ActorRef<Reload>,
    current: watch::Receiver<Result<Generation, Error>>,
    services: Arc<Services>,
    callers: Arc<Semaphore>,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.root.stop(None);
    }
}

impl Tree {
    /// Begins to set up a tree that keeps its journal, sockets and output under `home`.
    pub fn builder(home: impl Into<PathBuf>) -> TreeBuilder {
        TreeBuilder::new(home.into())
    }

    /// Makes a session that works in `workspace`, an absolute path. Returns false if it was there already.
    /// Its MCP servers start, or list their tools again, in the background.
    pub async fn create_session(&self, id: &str, workspace: &Path) -> Result<bool, Error> {
        self.create(id, workspace, None).await
    }

    /// Does [`create_session`](Self::create_session) and [`set_environment`](Self::set_environment) at once, so
    /// that the servers that start have the client's variables.
    pub async fn create_session_with(
        &self,
        id: &str,
        workspace: &Path,
        environment: Environment,
    ) -> Result<bool, Error> {
        self.create(id, workspace, Some(environment)).await
    }

    async fn create(
        &self,
        id: &str,
        workspace: &Path,
        environment: Option<Environment>,
    ) -> Result<bool, Error> {
        let workspace = real_workspace(workspace)?;
        let is_new = self.tell(id, Command::Create { workspace }).await?;
        if let Some(environment) = environment {
            self.take_environment(id, environment).await?;
        }
        self.offer_servers(id).await.map(|()| is_new)
    }

    /// Broken settings are for the next turn to report.
    async fn offer_servers(&self, id: &str) -> Result<(), Error> {
        match self.choose_servers(id, false).await {
            Err(error) if error.kind() != ErrorKind::Configuration => Err(error),
            _ => Ok(()),
        }
    }

    /// Ends a session's turn and kernel, and removes it, its subagents and its output files. Its events stay in the journal.
    pub async fn delete_session(&self, id: &str) -> Result<(), Error> {
        self.tell(id, Command::Delete).await?;
        self.until(id, |session| (!matches!(session, Session::Disposing(_))).then_some(())).await.map(drop)
    }

    /// Gives a session its client's environment: for provider keys, and for the next kernel that it starts.
    /// Until then, and after a restart, it has this process's. A turn that is paused for want of a key goes on.
    pub async fn set_environment(&self, id: &str, environment: Environment) -> Result<(), Error> {
        summary(&self.enter(id)?.0.journal, id).await?;
        self.take_environment(id, environment).await
    }

    /// A toolbox that had to make do with this process's variables is replaced.
    async fn take_environment(&self, id: &str, environment: Environment) -> Result<(), Error> {
        self.0.services.set_environment(id, environment);
        let stand_in = self.0.services.toolbox.as_ref().and_then(|toolbox| toolbox.stand_ins().remove(id));
        let Some(server) = stand_in else { return Ok(()) };
        self.generation()?.0.servers.tell(&server, mcp::Command::Restart).await.map(drop)
    }

    /// One session. Loads no actor and starts no kernel.
    pub async fn session(&self, id: &str) -> Result<SessionInfo, Error> {
        let (Generation { journal, .. }, _permit) = self.enter(id)?;
        info(&journal, id).await
    }

    /// Up to `limit` sessions, the newest first, after the cursor of an earlier page.
    pub async fn sessions(&self, after: Option<&str>, limit: usize) -> Result<Page<SessionInfo>, Error> {
        self.listed(Summary::LISTING, after, limit).await
    }

    /// The same for the sessions of `workspace` that have had a message and are no subagents, the last used first.
    pub async fn conversations(
        &self,
        workspace: &Path,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Page<SessionInfo>, Error> {
        self.listed(&Summary::listing_in(&real_workspace(workspace)?), after, limit).await
    }

    /// The subagents that a session has spawned. Loads its actor.
    pub async fn subagents(&self, id: &str) -> Result<Vec<SessionInfo>, Error> {
        let ids: Vec<_> =
            self.read(id, |open| open.agents.children().map(|(id, _)| id.clone()).collect()).await?;
        let (Generation { journal, .. }, _permit) = self.generation()?;
        let mut all = infos(&journal, &ids).await?;
        all.sort_by_key(|info| info.created);
        Ok(all)
    }

    async fn listed(
        &self,
        listing: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Page<SessionInfo>, Error> {
        let (Generation { journal, .. }, _permit) = self.generation()?;
        let limit = limit.clamp(1, MAX_PAGE_ITEMS);
        let listed = journal
            .index_entries(listing, &format!("{listing}{}", after.unwrap_or_default()), limit + 1)
            .await?;
        let next = listed.get(limit).map(|_| listed[limit - 1].0[listing.len()..].to_owned());
        let ids: Vec<_> = listed.iter().take(limit).map(|(_, id)| String::from_utf8_lossy(id)).collect();
        Ok(Page { items: infos(&journal, &ids).await?, next })
    }

    /// What a session has chosen in place of the settings.
    pub async fn configuration(&self, id: &str) -> Result<Configuration, Error> {
        Ok(summary(&self.enter(id)?.0.journal, id).await?.configuration)
    }

    /// Stores a changed [`configuration`](Self::configuration). Fails with [`ErrorKind::Stale`] if another
    /// change came first.
    pub async fn configure(&self, id: &str, configuration: Configuration) -> Result<(), Error> {
        let (version, choices) = (configuration.version, configuration.into_choices());
        if let Some(model) = &choices.model {
            self.0.services.settings()?.check_model(model)?;
        }
        if [choices.max_steps, choices.max_tokens].contains(&Some(0)) {
            return Err(Error::new(ErrorKind::Invalid, "a limit of steps or tokens is at least 1"));
        }
        self.tell(id, Command::Configure { choices, version }).await?;
        self.offer_servers(id).await
    }

    /// Up to `limit` history items after the one numbered `after_seq`.
    pub async fn history(&self, id: &str, after_seq: u64, limit: usize) -> Result<Page<HistoryItem>, Error> {
        let (Generation { journal, .. }, _permit) = self.enter(id)?;
        let timeline = summary(&journal, id).await?.timeline(&journal, id);
        blocking(move || history::page(&timeline, after_seq, limit.clamp(1, MAX_PAGE_ITEMS))).await?
    }

    /// The last `limit` items before the one numbered `before_seq`, the oldest first. The cursor leads further back.
    pub async fn history_before(
        &self,
        id: &str,
        before_seq: u64,
        limit: usize,
    ) -> Result<Page<HistoryItem>, Error> {
        let (Generation { journal, .. }, _permit) = self.enter(id)?;
        let timeline = summary(&journal, id).await?.timeline(&journal, id);
        blocking(move || history::page_before(&timeline, before_seq, limit.clamp(1, MAX_PAGE_ITEMS))).await?
    }

    /// The bytes of an image in a history, and their media type.
    pub async fn image(&self, id: &str) -> Result<(Vec<u8>, &'static str), Error> {
        let missing = || Error::new(ErrorKind::NotFound, format!("there is no image {id:.80}"));
        let ((Generation { journal, .. }, _permit), blob) =
            (self.generation()?, id.parse().map_err(|_| missing())?);
        let bytes = blocking(move || journal.blob(blob)).await??.ok_or_else(missing)?;
        mcp::result::image_type(&bytes).map(|kind| (bytes, kind)).ok_or_else(missing)
    }

    /// The history after `after_seq`, and then all that happens, with no item missed or repeated.
    ///
    /// The stream ends when the session is deleted, or the tree shuts down or reloads. Subscribe again from
    /// the last item's number.
    pub async fn subscribe(
        &self,
        id: &str,
        after_seq: u64,
    ) -> Result<impl Stream<Item = Update> + Send + use<>, Error> {
        let (Generation { journal, .. }, permit) = self.enter(id)?;
        let signals = self.0.services.live.subscribe(id);
        let timeline = summary(&journal, id).await?.timeline(&journal, id);
        Ok(subscription::updates(journal, timeline, after_seq, signals, permit))
    }

    /// A reader of this tree's journal.
    pub fn inspector(&self) -> Result<Inspector, Error> {
        Ok(Inspector::of(self.generation()?.0.journal))
    }

    /// Stops the actors and closes the journal. Children run on, and the next tree on this folder attaches to them.
    pub async fn shut_down(&self) {
        let _ = self.0.root.stop_and_wait(None, None).await;
    }

    /// Has every kernel save its variables and end, stops every MCP server, and then shuts down.
    pub async fn shut_down_with_children(&self) -> Result<(), Error> {
        let ended = self.end_children().await;
        self.shut_down().await;
        ended
    }

    async fn end_children(&self) -> Result<(), Error> {
        let Generation { journal, sessions, kernels, servers, gateway } = self.0.current.borrow().clone()?;
        // First, or a turn would start another kernel for its next cell.
        sessions.stop().await;
        gateway.stop().await;
        let end = async |id: &String| {
            kernels.tell(id, kernel::Command::Stop).await?;
            kernels.until(id, |kernel| kernel.has_no_process().then_some(())).await.map(drop)
        };
        let stop = async |id: &String| {
            servers.tell(id, mcp::Command::Stop).await?;
            servers.until(id, |server| server.has_no_process().then_some(())).await.map(drop)
        };
        let (kernels, servers) =
            (index::busy::<Kernel>(&journal).await?, index::busy::<Server>(&journal).await?);
        let (ended, stopped) =
            futures::join!(join_all(kernels.iter().map(end)), join_all(servers.iter().map(stop)));
        ended.into_iter().chain(stopped).collect()
    }

    async fn tell(&self, id: &str, command: Command) -> Result<bool, Error> {
        let (generation, _permit) = self.enter(id)?;
        durably(&generation.journal, id, generation.sessions.tell(id, command).await).await
    }

    /// Something of a session's state as it is now.
    async fn read<T: Send + 'static>(
        &self,
        id: &str,
        part: impl Fn(&session::Open) -> T + Send + Sync + 'static,
    ) -> Result<T, Error> {
        self.until(id, move |session| Some(session.open().map(&part))).await?.0.ok_or_else(|| no_session(id))
    }

    async fn until<T: Send + 'static>(
        &self,
        id: &str,
        question: impl Fn(&Session) -> Option<T> + Send + Sync + 'static,
    ) -> Result<(T, Journal), Error> {
        let (generation, _permit) = self.enter(id)?;
        let (answer, position) = generation.sessions.until(id, question).await?;
        generation.journal.sync(position).await?;
        Ok((answer, generation.journal))
    }

    fn enter(&self, id: &str) -> Result<(Generation, OwnedSemaphorePermit), Error> {
        check_id(id)?;
        self.generation()
    }

    fn generation(&self) -> Result<(Generation, OwnedSemaphorePermit), Error> {
        let busy =
            |_| Error::new(ErrorKind::Busy, format!("{MAX_CALLERS} requests are open, which is the limit"));
        let permit = self.0.callers.clone().try_acquire_owned().map_err(busy)?;
        Ok((self.0.current.borrow().clone()?, permit))
    }
}

async fn durably(journal: &Journal, id: &str, told: Result<Told, Error>) -> Result<bool, Error> {
    let told = told.map_err(|error| if error == session::absent() { no_session(id) } else { error })?;
    journal.sync(told.position).await?;
    Ok(told.changed)
}

fn real_workspace(workspace: &Path) -> Result<String, Error> {
    let invalid =
        |problem: &str| Error::new(ErrorKind::Invalid, format!("the workspace {workspace:?} {problem}"));
    if !workspace.is_absolute() {
        return Err(invalid("is not an absolute path"));
    }
    session::check_workspace(workspace)?;
    let resolved =
        workspace.canonicalize().map_err(|error| invalid(&format!("cannot be opened: {error}")))?;
    resolved.to_str().map(str::to_owned).ok_or_else(|| invalid("is not valid UTF-8"))
}

async fn summary(journal: &Journal, id: &str) -> Result<Summary, Error> {
    index::get(journal, &Summary::key(id)).await?.ok_or_else(|| no_session(id))
}

/// Together, so that while others write, the reads share their waits for a sync.
async fn infos(journal: &Journal, ids: &[impl AsRef<str>]) -> Result<Vec<SessionInfo>, Error> {
    let is_deleted =
        |info: &Result<_, Error>| info.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    join_all(ids.iter().map(|id| info(journal, id.as_ref())))
        .await
        .into_iter()
        .filter(|info| !is_deleted(info))
        .collect()
}

async fn info(journal: &Journal, id: &str) -> Result<SessionInfo, Error> {
    let kernel_key = kernel::Summary::key(id);
    let (session, kernel) = futures::try_join!(summary(journal, id), index::get(journal, &kernel_key))?;
    Ok(session.into_info(id.to_owned(), kernel.unwrap_or_default()))
}

/// Checks that `id` can name a session or an input.
pub fn check_id(id: &str) -> Result<(), Error> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    if (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(is_allowed) {
        return Ok(());
    }
    let shown: String = id.chars().take(MAX_ID_BYTES + 1).collect();
    Err(Error::new(
        ErrorKind::Invalid,
        format!("the id {shown:?} is not 1 to {MAX_ID_BYTES} of A-Z, a-z, 0-9, _ and -"),
    ))
}

fn no_session(id: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no session {id}"))
}
