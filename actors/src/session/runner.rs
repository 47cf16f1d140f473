//! The session's I/O: settings, the model, and its kernel.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::approvals::Place;
use super::event::Extras;
use super::preparation::Preparation;
use super::tools::Action;
use super::{Command, Open, Session, Step, Ties, Work};
use crate::guidance::Guidance;
use crate::home::Owner;
use crate::kernel::{self, CellResult, Kernel};
use crate::live::Signal;
use crate::mcp::Server;
use crate::model::{self, Model, Route};
use crate::runtime::{Entities, Reporter, Runner, Task, blocking, now_ms, unless_passing};
use crate::sandbox::hidden_paths;
use crate::services::Services;
use crate::{Error, ToolCall};

const TELL_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// How kernels and servers reach sessions. It is set once the sessions' supervisor runs, which needs theirs first.
#[derive(Clone, Default)]
pub struct Sessions(pub Arc<OnceLock<Entities<Session>>>);

impl Sessions {
    pub async fn get(&self) -> &Entities<Session> {
        let Some(sessions) = self.0.get() else { return std::future::pending().await };
        sessions
    }

    /// Returns once the session has decided. It needs no sync, as the session's events follow the sender's. Sessions
    /// that are stopped hear at the next start.
    pub async fn tell(self, session: String, command: Command) {
        while let Err(error) = self.get().await.tell(&session, command.clone()).await {
            tracing::debug!(session, %error, "a session could not be told");
            tokio::time::sleep(TELL_AGAIN_AFTER).await;
        }
    }
}

#[derive(Clone)]
pub struct SessionRunner {
    pub(super) id: String,
    pub(super) services: Arc<Services>,
    pub(super) sessions: Sessions,
    pub(super) kernels: Entities<Kernel>,
    pub(super) servers: Entities<Server>,
}

impl Runner for SessionRunner {
    type Entity = Session;
    type Shared = (Arc<Services>, Sessions, Entities<Kernel>, Entities<Server>);

    fn new(shared: &Self::Shared, id: &str) -> Self {
        let (services, sessions, kernels, servers) = shared.clone();
        Self { id: id.to_owned(), services, sessions, kernels, servers }
    }

    fn start(&self, work: Work, session: &Session, reporter: Reporter<Session>) -> Task {
        let runner = self.clone();
        let (open, work) = match (session, work) {
            (Session::Open(open), work) => (open, work),
            (Session::Disposing(ties), _) => return Box::pin(runner.dispose(ties.clone(), reporter)),
            (Session::Absent, _) => return Box::pin(async { Ok(()) }),
        };
        if let Some(lineage) = open.agents.lineage() {
            self.services.roots().entry(self.id.clone()).or_insert_with(|| lineage.root.clone());
        }
        match (work, &open.turn) {
            (Work::Locate { call }, _) => runner.locate(open, call, reporter),
            (Work::Checkpoint(due), _) => runner.checkpoint(open, due, reporter),
            (Work::Inherit, _) => runner.inherit(open, reporter),
            (Work::TellParent { .. }, _) => runner.tell_parent(open, reporter),
            (Work::FollowParent { .. }, _) => runner.follow_parent(open, reporter),
            (Work::CancelChild { child, mark }, _) => Box::pin(runner.cancel_child(child, mark, reporter)),
            (Work::Tick { schedule, since, due_ms }, _) => {
                let Some((prompt, when)) = open.schedules.get(&schedule) else {
                    return Box::pin(async { Ok(()) });
                };
                let sandboxes = (open.sandbox(), open.servers.sandbox.clone());
                let workspace = open.workspace.clone();
                Box::pin(async move {
                    sleep_until(due_ms).await;
                    let guidance =
                        Guidance::for_next_turn(&runner.services, &runner.id, &workspace, sandboxes);
                    let extras = Extras::of_prompt(prompt, guidance, &reporter.journal).await?;
                    let next_ms = blocking(move || when.next_ms(now_ms().max(due_ms)).ok()).await?;
                    reporter.report(Command::Tick { schedule, since, next_ms, extras }).await.map(drop)
                })
            }
            (Work::Rewind { .. }, Some(turn)) => match turn.first.input.rewind() {
                Some((to, scope)) => runner.rewind(open, (turn.seq, to, scope), turn.saved_files, reporter),
                None => Box::pin(async { Ok(()) }),
            },
            (Work::LoadSkill { call }, Some(turn)) => {
                let guidance = Guidance::of(
                    &self.services,
                    &self.id,
                    open.workspace.as_ref(),
                    open.servers.sandbox.as_ref(),
                );
                Box::pin(load_skill(
                    call,
                    turn.call().and_then(|call| call.action.clone().ok()),
                    guidance,
                    reporter,
                ))
            }
            (Work::Errand { errand, cancel }, _) => runner.run_errand(open, errand, cancel, reporter),
            (Work::WatchQuestions { server }, _) => runner.watch_questions(open, server, reporter),
            (Work::Answer { question }, _) => runner.pass_answer(open, question),
            (Work::Leave { server, since }, _) => Box::pin(async move {
                runner.leave(&server, since).await?;
                reporter.report(Command::ServerLeft { server, since }).await.map(drop)
            }),
            (Work::Prepare { .. }, Some(turn)) => {
                Box::pin(runner.prepare(Preparation::of(open, turn), reporter))
            }
            (Work::CallServer { call, cancel }, _) => runner.call_server(open, call, cancel, reporter),
            (Work::Request { request, failures, not_before_ms }, Some(turn)) => {
                let model = open.context.as_ref().map(|context| context.model.clone());
                let attempt = Attempt {
                    turn: turn.seq,
                    request,
                    failures,
                    not_before_ms,
                    model,
                    body: open.request.clone(),
                    is_shown: open.compaction.under_way.is_none(),
                };
                self.beating(runner.request(attempt, reporter))
            }
            (Work::RunCell { call, .. }, _) => {
                let run = open.kernel_command(&self.id);
                self.beating(runner.run_cell(call, run, reporter))
            }
            (Work::CallHost { call }, Some(turn)) => {
                let action = turn.call().and_then(|call| call.action.clone().ok());
                // With the time, since a salvage or an older backup can bring a number round again.
                let id = format!("{}-{}-{call}", self.id, turn.call().map_or(0, |call| call.time_ms));
                let files =
                    (open.workspace.clone().into(), open.output_file(&self.services.home, &self.id, call));
                self.beating(runner.call_host(call, id, files, action, reporter))
            }
            (Work::AwaitSettings { .. }, Some(turn)) => {
                let in_use = open.context.as_ref().map(|context| context.model.full_name());
                let model = if turn.step == Step::Preparing { open.choices.model.clone() } else { in_use };
                Box::pin(runner.await_settings(model, reporter))
            }
            (Work::Dispose, _) | (_, None) => Box::pin(async { Ok(()) }),
        }
    }

    fn on_load(&self, last_event_ms: u64) -> Option<Command> {
        let down = self.services.downtime.since(last_event_ms);
        (last_event_ms > 0 && down > self.services.settings_or_default().pause_after).then(|| {
            let reason = format!(
                "relume was down for {:#}, so the turn waits for you",
                jiff::SignedDuration::from_secs(down.as_secs() as i64)
            );
            Command::Hold { reason }
        })
    }

    fn appended(&self, seq: u64, position: u64) {
        self.services.live.publish(&self.id, Signal::Appended { seq, position });
    }
}

struct Attempt {
    turn: u64,
    request: u64,
    failures: u32,
    not_before_ms: u64,
    model: Option<Model>,
    body: String,
    /// A summary is no reply to the user.
    is_shown: bool,
}

impl SessionRunner {
    /// For work that may outlast the pause's limit with no event.
    pub(super) fn beating(&self, work: impl Future<Output = Result<(), Error>> + Send + 'static) -> Task {
        let services = self.services.clone();
        Box::pin(
            async move { services.downtime.during(services.settings_or_default().pause_after, work).await },
        )
    }

    async fn request(self, attempt: Attempt, reporter: Reporter<Session>) -> Result<(), Error> {
        let Attempt { turn, request, failures, not_before_ms, model, body, is_shown } = attempt;
        reporter.durable().await?;
        sleep_until(not_before_ms).await;
        let name = model.as_ref().map(Model::full_name);
        let resolved = self
            .services
            .settled_settings()
            .and_then(|settings| self.services.resolve(&settings, &self.id, name.as_deref()));
        let mut resolved = match resolved {
            Ok(resolved) => resolved,
            Err(error) => {
                return reporter.report(Command::Pause { turn, reason: error.to_string() }).await.map(drop);
            }
        };
        // The recorded bytes are in the protocol of their time.
        if let (Route::Http(endpoint), Some(protocol)) =
            (&mut resolved.route, model.and_then(|model| model.protocol))
        {
            endpoint.protocol = protocol;
        }

        let mut streaming = Streaming { runner: &self, is_kept: false };
        let show = |chunk| {
            if is_shown {
                self.services.live.publish(&self.id, Signal::Chunk { since: reporter.seq, chunk });
            }
        };
        let command = match model::Client(self.services.clients.clone())
            .send(&resolved.route, request, body, &reporter.journal, show)
            .await
        {
            Ok(reply) => {
                streaming.is_kept = true;
                Command::Replied { request, reply }
            }
            Err(failure) => {
                tracing::warn!(
                    session = self.id,
                    request,
                    failures,
                    failure.message,
                    "a model request failed"
                );
                Command::RequestFailed { request, failures, failure, max_retries: resolved.max_retries }
            }
        };
        drop(streaming);
        reporter.report(command).await.map(drop)
    }

    /// Needs no sync: the kernel's events follow this session's in the journal, so they cannot outlive them.
    async fn run_cell(
        self,
        call: u64,
        run: Option<kernel::Command>,
        reporter: Reporter<Session>,
    ) -> Result<(), Error> {
        let Some(run) = run else { return Ok(()) };
        let finished = async {
            self.kernels.tell(&self.id, run).await?;
            self.kernels.until(&self.id, move |kernel| kernel.result_of(call).cloned()).await
        };
        let unknown = |error| CellResult::default().failed(format!("outcome unknown: {error}"), "");
        let result = unless_passing(finished.await)?.map_or_else(unknown, |(result, _)| result);
        reporter.report(Command::CallFinished { call, result }).await.map(drop)
    }

    async fn call_host(
        self,
        call: u64,
        id: String,
        (workspace, output_file): (PathBuf, PathBuf),
        action: Option<Action>,
        reporter: Reporter<Session>,
    ) -> Result<(), Error> {
        let Some(Action::Host { name, arguments, started }) = action else { return Ok(()) };
        let result = match self.services.tools.iter().find(|tool| tool.definition.name == name) {
            Some(tool) if !started || tool.is_safe_to_repeat => {
                reporter
                    .journal
                    .sync(reporter.report(Command::StartHostCall { call }).await?.position)
                    .await?;
                let arguments = serde_json::from_str(&arguments).unwrap_or_default();
                let outcome =
                    (tool.call)(ToolCall { id, session: self.id.clone(), workspace, arguments }).await;
                let error = outcome
                    .as_ref()
                    .err()
                    .map(|error| error.lines().next().unwrap_or_default().chars().take(300).collect());
                let (Ok(text) | Err(text)) = outcome;
                CellResult { text: kernel::bounded(text, &output_file), images: Vec::new(), error }
            }
            None if !started => CellResult::not_run(&format!("the tool {name} is no longer there")),
            Some(_) | None => CellResult::default().failed(
                "outcome unknown: the program restarted during this call".into(),
                "It may have done none, some or all of its work, and was not made again.",
            ),
        };
        reporter.report(Command::CallFinished { call, result }).await.map(drop)
    }

    async fn await_settings(self, model: Option<String>, reporter: Reporter<Session>) -> Result<(), Error> {
        let mut environments = self.services.environments.subscribe();
        let resolve = || self.services.resolve(&*self.services.settings()?, &self.id, model.as_deref());
        while resolve().is_err() {
            environments.changed().await.map_err(|_| Error::unavailable())?;
        }
        reporter.report(Command::Resume).await.map(drop)
    }

    fn locate(self, open: &Open, call: u64, reporter: Reporter<Session>) -> Task {
        let path = open.unplaced_calls().find(|(own, _)| *own == call).unwrap_or_default().1;
        let (workspace, home) = (PathBuf::from(&open.workspace), &self.services.home);
        let readable =
            [home.output_folder(Owner::new(&self.id, &open.workspace, false)), home.0.join("skills")];
        Box::pin(async move {
            let place = blocking(move || {
                Place::of(
                    &path,
                    &workspace,
                    &hidden_paths(&self.services, None, &self.id, &workspace),
                    &readable,
                )
            });
            reporter.report(Command::Placed { call, place: place.await? }).await.map(drop)
        })
    }

    async fn dispose(
        self,
        Ties { servers, parent, children }: Ties,
        reporter: Reporter<Session>,
    ) -> Result<(), Error> {
        reporter.durable().await?;
        self.leave_family(parent, children).await?;
        for (server, since) in servers {
            self.leave(&server, since).await?;
            // One of its own writes among the files that are about to be removed.
            let has_ended = |server: &Server| {
                (server.has_no_process()
                    || !server.writes_among_its_sessions_files()
                    || !server.callers().is_empty())
                .then_some(())
            };
            unless_passing(self.servers.until(&server, has_ended).await)?.ok();
        }
        // The first stops the process, and the second drops what its end left behind.
        for _ in 0..2 {
            self.kernels.tell(&self.id, kernel::Command::Forget).await?;
            self.kernels.until(&self.id, |kernel| kernel.has_no_process().then_some(())).await?;
        }
        self.services.forget_environment(&self.id);
        if let Err(error) = self.services.home.remove_files_of(&self.id) {
            tracing::warn!(session = self.id, %error, "a deleted session's files could not be removed");
        }
        reporter.report(Command::Disposed).await.map(drop)
    }
}

async fn load_skill(
    call: u64,
    action: Option<Action>,
    guidance: Guidance,
    reporter: Reporter<Session>,
) -> Result<(), Error> {
    let Some(Action::Skill { name }) = action else { return Ok(()) };
    let loaded = blocking(move || guidance.skills().load(&name)).await?;
    let result = loaded
        .map_or_else(|why| CellResult::not_run(&why), |text| CellResult { text, ..CellResult::default() });
    reporter.report(Command::CallFinished { call, result }).await.map(drop)
}

/// In pieces, because the timer stands still while the machine sleeps and the clock does not.
async fn sleep_until(time_ms: u64) {
    while let left_ms @ 1.. = time_ms.saturating_sub(now_ms()) {
        tokio::time::sleep(Duration::from_millis(left_ms.min(60_000))).await;
    }
}

/// Tells subscribers how an attempt ended, however it does, by an abort too.
struct Streaming<'a> {
    runner: &'a SessionRunner,
    is_kept: bool,
}

impl Drop for Streaming<'_> {
    fn drop(&mut self) {
        self.runner.services.live.end_reply(&self.runner.id, self.is_kept);
    }
}
