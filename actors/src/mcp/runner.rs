//! The server's I/O, whatever the transport: the link, the sending, and the timers.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::definition::{Resolved, Target};
use super::rpc::{self, Incoming, Message};
use super::secrets::Secrets;
use super::{
    CallId, Catalogue, Cause, Command, Identity, Notice, Report, Server, Timer, Work, http, question, stdio,
    toolbox,
};
use crate::keeper::ANSWER_DEADLINE;
use crate::keeper::append_to_log;
use crate::live::Signal;
use crate::runtime::{Reporter, Runner, Task, Told, now_ms};
use crate::services::Services;
use crate::session::{self, Sessions};
use crate::{Error, ErrorKind, McpServer, sandbox};

const SILENCE: Duration = Duration::from_secs(1);
/// Silence counts from when a remote server has taken the probe, unless that takes longer than this.
const JOURNEY: Duration = Duration::from_secs(4);
/// Long enough for a first `npx` on a slow line.
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(300);
const PAGE_LIMIT: Duration = Duration::from_secs(120);
const RELIST_DELAY: Duration = Duration::from_secs(30);
/// Slows a server that asks again as soon as it is dismissed.
const DISMISSAL_DELAY: Duration = Duration::from_millis(250);
const CALLERS_TRIED: usize = 16;

pub struct ServerRunner(Arc<Shared>);

struct Shared {
    /// Told of each frame of the server's.
    heard: tokio::sync::Notify,
    id: String,
    services: Arc<Services>,
    sessions: Sessions,
    wire: watch::Sender<Option<Wire>>,
    /// For each request that is being timed, by its JSON-RPC id.
    progress: Mutex<HashMap<u64, mpsc::Sender<String>>>,
}

/// A link on which all that the server had said has been reported, so that what is known of it is current.
#[derive(Clone)]
struct Wire {
    instance: String,
    outlet: Outlet,
}

#[derive(Clone)]
pub enum Outlet {
    Keeper(stdio::Outlet),
    Remote(http::Outlet),
}

impl Runner for ServerRunner {
    type Entity = Server;
    type Shared = (Arc<Services>, Sessions);

    fn new((services, sessions): &Self::Shared, id: &str) -> Self {
        let (wire, progress, heard) = Default::default();
        Self(Arc::new(Shared {
            id: id.to_owned(),
            services: services.clone(),
            sessions: sessions.clone(),
            wire,
            progress,
            heard,
        }))
    }

    fn start(&self, work: Work, server: &Server, reporter: Reporter<Server>) -> Task {
        let worker = |instance| Worker { shared: self.0.clone(), instance, reporter };
        let connection = server.connection.as_ref();
        match work {
            Work::Link { instance } => {
                let others = server.callers.keys().take(CALLERS_TRIED);
                Box::pin(worker(instance).link(Dial {
                    identity: server.identity.clone(),
                    callers: std::iter::once(&server.latest_caller).chain(others).cloned().collect(),
                    may_spawn: server.may_spawn(),
                }))
            }
            Work::Offer { instance, .. } => Box::pin(worker(instance).offer()),
            Work::Send { instance, through } => {
                let (worker, lines, catalogue) =
                    (worker(instance), server.outbox(through), server.catalogue.clone());
                let checks_life = server.identity.is_toolbox
                    && lines.last().is_some_and(|(_, line)| rpc::is_cancellation(line));
                Box::pin(async move {
                    let check =
                        async { if checks_life { worker.kill_unless_it_answers().await } else { Ok(()) } };
                    futures::try_join!(worker.send(lines, catalogue), check).map(drop)
                })
            }
            Work::Reap { instance } => {
                self.0.services.forget_answers_of(&self.0.id);
                Box::pin(worker(instance).reap())
            }
            Work::Notify { notice } => {
                let told = server.owner().cloned().zip(server.notices.get(&notice).cloned());
                Box::pin(worker(String::new()).notify(notice, told))
            }
            Work::Beat => {
                let services = self.0.services.clone();
                Box::pin(async move {
                    services
                        .downtime
                        .during(services.settings_or_default().pause_after, std::future::pending())
                        .await
                })
            }
            Work::Wait(timer) => {
                let instance = connection.map(|connection| connection.instance.clone()).unwrap_or_default();
                // Here, or the first report of progress could come before the task.
                let progress = match timer {
                    Timer::Call { sent: Some(request), .. } => Some(self.0.follow_progress(request)),
                    Timer::Silence { since } if server.identity.is_remote => {
                        Some(self.0.follow_progress(since))
                    }
                    _ => None,
                };
                Box::pin(worker(instance).wait(timer, progress))
            }
        }
    }

    fn on_load(&self, _last_event_ms: u64) -> Option<Command> {
        Some(Command::Sever)
    }
}

impl Shared {
    fn follow_progress(&self, request: u64) -> mpsc::Receiver<String> {
        let (sender, receiver) = mpsc::channel(16);
        let mut followed = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        followed.retain(|_, sender| !sender.is_closed());
        followed.insert(request, sender);
        receiver
    }
}

pub struct Worker {
    shared: Arc<Shared>,
    pub instance: String,
    pub reporter: Reporter<Server>,
}

struct Dial {
    identity: Identity,
    /// Whose variables to try, in order.
    callers: Vec<String>,
    may_spawn: bool,
}

impl Worker {
    async fn link(self, dial: Dial) -> Result<(), Error> {
        self.reporter.durable().await?;
        let (services, workspace) = (self.services(), Path::new(&dial.identity.workspace));
        services.forget_answers_of(&self.shared.id);
        let definition = self.definition(&dial.identity);
        let identity =
            definition.as_ref().map(|definition| definition.identify(dial.identity.clone(), services));
        if let Some(identity) = identity.ok().filter(|identity| dial.may_spawn && *identity != dial.identity)
        {
            return self.report(Report::Redefined(identity)).await.map(drop);
        }
        // A process that runs needs no definition, and may have outlived the variables that it was given.
        let (target, secrets) = match definition
            .and_then(|found| found.resolve(workspace, &services.environments_of(&dial.callers)))
        {
            Ok(Resolved { target, secrets }) => (Some(target), secrets),
            Err(why) if dial.may_spawn => return self.ended(why, Cause::Unusable).await,
            Err(_) => (None, Secrets::default()),
        };
        let launch = match target.filter(|_| dial.may_spawn) {
            Some(Target::Remote(endpoint)) => {
                return http::link(&self, endpoint, &dial.identity.name, &secrets).await;
            }
            None => return stdio::link(&self, None, secrets).await,
            Some(Target::Boxed(launch, wanted)) => {
                sandbox::server_launch(wanted, launch, &dial.identity, services).await
            }
            Some(Target::Program(launch)) if dial.identity.is_toolbox => {
                let completed = toolbox::complete(launch, &self.shared.id, &dial.identity, services).await;
                completed.map_err(|why| (format!("could not be started: {why}"), Cause::Failed))
            }
            Some(Target::Program(launch)) => Ok(launch),
        };
        match launch {
            Ok(launch) => stdio::link(&self, Some(launch), secrets).await,
            Err((why, cause)) => self.ended(why, cause).await,
        }
    }

    fn definition(&self, identity: &Identity) -> Result<McpServer, String> {
        let settings =
            self.services().settled_settings().map_err(|error| format!("cannot start, since {error}"))?;
        let found = self.services().servers_of(&settings, identity.workspace.as_ref()).remove(&identity.name);
        found.ok_or_else(|| "is no longer in the settings".into())
    }

    /// Deals with one thing that the server said. Returns what to say back at once, if anything.
    pub async fn hear(
        &self,
        incoming: Incoming,
        (frame, within): (u64, Option<u64>),
        secrets: &Secrets,
    ) -> Result<Heard, Error> {
        self.shared.heard.notify_waiters();
        let report = match incoming {
            Incoming::Message(mut message) => {
                if let Message::Response { reply: Err(error), .. } = &mut message {
                    error.message = secrets.scrub(&error.message);
                    error.data = rpc::value(&secrets.scrub(&error.data.to_string()));
                }
                if let Message::Elicitation { id, .. } = &message {
                    let dismissal = rpc::response(id, question::DISMISSED).to_string();
                    return match self.report(Report::Heard { frame, message, within }).await {
                        Err(rejection) if rejection.kind() == ErrorKind::NotFound => {
                            tokio::time::sleep(DISMISSAL_DELAY).await;
                            Ok(Heard::Reply(dismissal))
                        }
                        told => Ok(Heard::At(told?.position)),
                    };
                }
                Report::Heard { frame, message, within }
            }
            Incoming::Unanswered { request, mut failure } => {
                failure.why = secrets.scrub(&failure.why);
                Report::Unanswered { request: request.or(within), failure }
            }
            Incoming::Reflex { response } => return Ok(Heard::Reply(response)),
            Incoming::Progress { request, text } => {
                let followed = self.shared.progress.lock().unwrap_or_else(PoisonError::into_inner);
                followed.get(&request).map(|follower| follower.try_send(text));
                return Ok(Heard::Nothing);
            }
            Incoming::ResourcesChanged => {
                self.services().resources.invalidate(&super::resources_of(&self.shared.id));
                return Ok(Heard::Nothing);
            }
            Incoming::Log(line) => {
                self.log(&line);
                return Ok(Heard::Nothing);
            }
        };
        let is_change = matches!(report, Report::Heard { message: Message::ListChanged, .. });
        let told = self.report(report).await?;
        if is_change {
            self.services().forget_answers_of(&self.shared.id);
        }
        Ok(Heard::At(told.position))
    }

    /// After a long time with no tree, no job is worth tokens that no one asked to spend.
    async fn notify(self, notice: u64, told: Option<(String, Notice)>) -> Result<(), Error> {
        if let Some((session, Notice { text, wakes_since_ms })) = told {
            let (downtime, limit) =
                (&self.services().downtime, self.services().settings_or_default().pause_after);
            let wakes = wakes_since_ms.is_some_and(|since_ms| downtime.since(since_ms) <= limit);
            self.shared
                .sessions
                .clone()
                .tell(session, session::Command::Notify { number: notice, text, wakes })
                .await;
        }
        self.reporter.report(Command::Notified { notice }).await.map(drop)
    }

    pub fn set_outlet(&self, outlet: Option<Outlet>) {
        self.shared.wire.send_replace(outlet.map(|outlet| Wire { instance: self.instance.clone(), outlet }));
    }

    async fn outlet(&self, wire: &mut watch::Receiver<Option<Wire>>) -> Result<Outlet, Error> {
        let is_mine = |wire: &Option<Wire>| wire.as_ref().is_some_and(|wire| wire.instance == self.instance);
        let current = wire.wait_for(is_mine).await.ok().and_then(|wire| wire.clone());
        current.map(|wire| wire.outlet).ok_or_else(Error::unavailable)
    }

    async fn offer(self) -> Result<(), Error> {
        self.outlet(&mut self.shared.wire.subscribe()).await?;
        self.report(Report::ReadyToSend).await.map(drop)
    }

    /// Sends `lines` once linked, and again on each new link to the same keeper, which drops repeats.
    async fn send(
        &self,
        lines: Vec<(u64, Arc<str>)>,
        catalogue: Option<Arc<Catalogue>>,
    ) -> Result<(), Error> {
        self.reporter.durable().await?;
        let mut wire = self.shared.wire.subscribe();
        loop {
            match self.outlet(&mut wire).await? {
                Outlet::Keeper(keeper) => keeper.send(&lines).await,
                Outlet::Remote(remote) => remote.send(&lines, catalogue.as_ref()),
            }
            wire.changed().await.map_err(|_| Error::unavailable())?;
        }
    }

    /// The toolbox times its own commands, so nothing else would notice that it has stopped. A cancellation has no
    /// answer, so a ping follows it.
    async fn kill_unless_it_answers(&self) -> Result<(), Error> {
        self.reporter.durable().await?;
        let answered = async {
            let Outlet::Keeper(keeper) = self.outlet(&mut self.shared.wire.subscribe()).await? else {
                return Ok(());
            };
            let heard = self.shared.heard.notified();
            keeper.ping().await;
            heard.await;
            Ok(())
        };
        match tokio::time::timeout(ANSWER_DEADLINE, answered).await {
            Ok(outcome) => outcome,
            Err(_) => {
                self.ended(
                    format!("did not answer within {ANSWER_DEADLINE:?}, and was killed"),
                    Cause::Failed,
                )
                .await
            }
        }
    }

    async fn wait(self, timer: Timer, progress: Option<mpsc::Receiver<String>>) -> Result<(), Error> {
        let settings = self.services().settings_or_default();
        let left_of = |whole: Duration, since_ms| {
            whole.saturating_sub(Duration::from_millis(now_ms().saturating_sub(since_ms)))
        };
        let (delay, blames_server) = match timer {
            Timer::Silence { .. } => (SILENCE, true),
            Timer::Handshake { limit_ms, .. } => {
                (limit_ms.map_or(HANDSHAKE_LIMIT, Duration::from_millis), true)
            }
            Timer::Page { .. } => (PAGE_LIMIT, true),
            Timer::Relist => (RELIST_DELAY, false),
            Timer::Call { sent, timeout_ms, .. } => (Duration::from_millis(timeout_ms), sent.is_some()),
            Timer::Backoff { failures, since_ms } => {
                (left_of(settings.mcp_retry_delay * 2_u32.pow(failures.saturating_sub(1)), since_ms), false)
            }
            Timer::Idle { since_ms } => (left_of(settings.mcp_idle_timeout, since_ms), false),
        };
        // The answer may be among the frames that the keeper holds.
        if blames_server {
            self.outlet(&mut self.shared.wire.subscribe()).await?;
        }
        match (&timer, progress) {
            (Timer::Call { call, .. }, Some(progress)) => self.outwait_progress(call, progress, delay).await,
            (_, Some(mut taken)) => {
                let _ = tokio::time::timeout(JOURNEY, taken.recv()).await;
                tokio::time::sleep(delay).await;
            }
            (_, None) => tokio::time::sleep(delay).await,
        }
        self.reporter.report(Command::Elapsed(timer)).await.map(drop)
    }

    async fn outwait_progress(
        &self,
        call: &CallId,
        mut progress: mpsc::Receiver<String>,
        patience: Duration,
    ) {
        while let Ok(text) = tokio::time::timeout(patience, progress.recv()).await {
            match text {
                Some(text) if text.is_empty() => {}
                Some(text) => {
                    let text = if text.ends_with('\n') { text } else { text + "\n" };
                    self.services().live.publish(&call.caller, Signal::Output { call: call.number, text });
                }
                // A newer task has taken over.
                None => std::future::pending().await,
            }
        }
    }

    async fn reap(self) -> Result<(), Error> {
        self.reporter.durable().await?;
        let folder = self.services().home.run_folder(&self.instance);
        let failed = |error| Error::new(ErrorKind::Internal, format!("{}: {error}", folder.path().display()));
        folder.reap().await.map_err(failed)?;
        self.reporter.report(Command::Reaped { instance: self.instance.clone() }).await.map(drop)
    }

    /// Never returns well: the report makes this task's work cease to be pending.
    pub async fn ended(&self, why: String, cause: Cause) -> Result<(), Error> {
        tracing::info!(server = self.shared.id, instance = self.instance, "an MCP server's connection ended");
        self.log(&format!("[relume] the server {}", why.lines().next().unwrap_or_default()));
        self.services().forget_answers_of(&self.shared.id);
        self.report(Report::Ended { why, cause }).await?;
        std::future::pending().await
    }

    pub async fn report(&self, report: Report) -> Result<Told, Error> {
        self.reporter.report(Command::Report { instance: self.instance.clone(), report }).await
    }

    pub fn services(&self) -> &Arc<Services> {
        &self.shared.services
    }

    /// A log that cannot be opened costs the server nothing else.
    pub fn open_log(&self) -> Option<std::fs::File> {
        crate::keeper::open_log(&self.services().home.server_log(&self.shared.id)).ok()
    }

    fn log(&self, line: &str) {
        self.open_log().inspect(|log| append_to_log(log, format!("{line}\n").as_bytes()));
    }
}

pub enum Heard {
    Nothing,
    /// It is dealt with once the journal is durable to this position.
    At(u64),
    Reply(String),
}
