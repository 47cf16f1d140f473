//! The session's I/O: settings, the model, and its kernel.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::tools::Action;
use super::{Command, Open, Session, Step, Turn, Work, prompt, tools};
use crate::kernel::{self, CellResult, Kernel};
use crate::live::Signal;
use crate::model::{Context, Model, Route};
use crate::runtime::{Entities, Reporter, Runner, Task, now_ms};
use crate::services::Services;
use crate::{Error, ErrorKind, ToolCall};

#[derive(Clone)]
pub struct SessionRunner {
    id: String,
    services: Arc<Services>,
    kernels: Entities<Kernel>,
}

impl Runner for SessionRunner {
    type Entity = Session;
    type Shared = (Arc<Services>, Entities<Kernel>);

    fn new((services, kernels): &Self::Shared, id: &str) -> Self {
        Self { id: id.to_owned(), services: services.clone(), kernels: kernels.clone() }
    }

    fn start(&self, work: Work, session: &Session, reporter: Reporter<Session>) -> Task {
        let runner = self.clone();
        let Some((open, turn)) = session.open().and_then(|open| Some((open, open.turn.as_ref()?))) else {
            return Box::pin(runner.dispose(reporter));
        };
        match work {
            Work::Prepare { .. } => Box::pin(runner.prepare(Preparation::of(open, turn), reporter)),
            Work::Request { request, failures, not_before_ms } => {
                let model = open.context.as_ref().map(|context| context.model.clone());
                let attempt = Attempt {
                    turn: turn.seq,
                    request,
                    failures,
                    not_before_ms,
                    model,
                    body: open.request.clone(),
                };
                self.beating(runner.request(attempt, reporter))
            }
            Work::RunCell { call, .. } => {
                let run = open.kernel_command(&self.id);
                self.beating(runner.run_cell(call, run, reporter))
            }
            Work::CallHost { call } => {
                let action = turn.call().and_then(|call| call.action.clone().ok());
                // With the time, since a salvage or an older backup can bring a number round again.
                let id = format!("{}-{}-{call}", self.id, turn.call().map_or(0, |call| call.time_ms));
                self.beating(runner.call_host(call, id, open.workspace.clone().into(), action, reporter))
            }
            Work::AwaitSettings { .. } => {
                let in_use = open.context.as_ref().map(|context| context.model.full_name());
                let model = if turn.step == Step::Preparing { open.model.clone() } else { in_use };
                Box::pin(runner.await_settings(model, reporter))
            }
            Work::Dispose => Box::pin(runner.dispose(reporter)),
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

struct Preparation {
    turn: u64,
    is_cell: bool,
    accepted_ms: u64,
    created_ms: u64,
    workspace: PathBuf,
    model: Option<String>,
    losses_told_through: u64,
}

impl Preparation {
    fn of(open: &Open, turn: &Turn) -> Self {
        Self {
            turn: turn.seq,
            is_cell: turn.is_cell(),
            accepted_ms: turn.first.accepted_ms,
            created_ms: open.created.time_ms,
            workspace: open.workspace.clone().into(),
            model: open.model.clone(),
            losses_told_through: open.losses_told_through,
        }
    }
}

/// Why a turn cannot begin, and what that does to it.
enum Obstacle {
    Fails(Error),
    Pauses(Error),
}

struct Attempt {
    turn: u64,
    request: u64,
    failures: u32,
    not_before_ms: u64,
    model: Option<Model>,
    body: String,
}

impl SessionRunner {
    /// For work that may outlast the pause's limit with no event.
    fn beating(&self, work: impl Future<Output = Result<(), Error>> + Send + 'static) -> Task {
        let services = self.services.clone();
        Box::pin(
            async move { services.downtime.during(services.settings_or_default().pause_after, work).await },
        )
    }

    async fn prepare(self, preparation: Preparation, reporter: Reporter<Session>) -> Result<(), Error> {
        let Preparation { turn, losses_told_through, .. } = preparation;
        let command = match self.context_for(&preparation) {
            Err(Obstacle::Fails(error)) => Command::CannotPrepare { turn, reason: error.to_string() },
            Err(Obstacle::Pauses(error)) => Command::Pause { turn, reason: error.to_string() },
            Ok(context) => {
                let loss = self
                    .kernels
                    .until(&self.id, move |kernel| Some(kernel.loss_after(losses_told_through).cloned()));
                // A kernel that cannot be asked says why in the result of the first cell.
                Command::Prepared { turn, context, loss: loss.await.ok().and_then(|(loss, _)| loss) }
            }
        };
        reporter.report(command).await.map(drop)
    }

    fn context_for(&self, preparation: &Preparation) -> Result<Option<Context>, Obstacle> {
        let workspace = &preparation.workspace;
        let settings = self.services.settings().map_err(Obstacle::Fails)?;
        prompt::check_workspace(workspace).map_err(Obstacle::Fails)?;
        if preparation.is_cell {
            return Ok(None);
        }
        let resolved =
            self.services.resolve(&settings, &self.id, preparation.model.as_deref()).map_err(|error| {
                // The key may have been in a client's environment, which a restart forgets.
                match preparation.accepted_ms < self.services.downtime.started_ms {
                    true => Obstacle::Pauses(error),
                    false => Obstacle::Fails(error),
                }
            })?;
        let session = blake3::hash(format!("{} {}", self.id, preparation.created_ms).as_bytes());
        Ok(Some(Context {
            model: resolved.model,
            instructions: prompt::instructions(workspace).map_err(Obstacle::Fails)?,
            tools: tools::catalogue(&self.services.tools),
            cache_key: session.to_hex()[..32].to_owned(),
        }))
    }

    async fn request(self, attempt: Attempt, reporter: Reporter<Session>) -> Result<(), Error> {
        let Attempt { turn, request, failures, not_before_ms, model, body } = attempt;
        reporter.durable().await?;
        // In pieces, because the timer stands still while the machine sleeps and the clock does not.
        while let left_ms @ 1.. = not_before_ms.saturating_sub(now_ms()) {
            tokio::time::sleep(Duration::from_millis(left_ms.min(60_000))).await;
        }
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

        let mut abandoned = DiscardUnlessKept(Some(&self));
        let show = |chunk| self.services.live.publish(&self.id, Signal::Chunk { since: reporter.seq, chunk });
        let command =
            match self.services.client.send(&resolved.route, request, body, &reporter.journal, show).await {
                Ok(reply) => {
                    abandoned.0 = None;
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
        drop(abandoned);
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
        let result = match finished.await {
            Ok((result, _)) => result,
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Storage) => {
                return Err(error);
            }
            Err(error) => CellResult::default().failed(format!("outcome unknown: {error}"), ""),
        };
        reporter.report(Command::CallFinished { call, result }).await.map(drop)
    }

    async fn call_host(
        self,
        call: u64,
        id: String,
        workspace: PathBuf,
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
                CellResult {
                    text: kernel::bounded(text, &self.services.home.output_file(&self.id, call)),
                    images: Vec::new(),
                    error,
                }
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

    async fn dispose(self, reporter: Reporter<Session>) -> Result<(), Error> {
        reporter.durable().await?;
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

/// Tells subscribers to drop an attempt's deltas however the attempt ends, by an abort too.
struct DiscardUnlessKept<'a>(Option<&'a SessionRunner>);

impl Drop for DiscardUnlessKept<'_> {
    fn drop(&mut self) {
        if let Some(runner) = self.0 {
            runner.services.live.publish(&runner.id, Signal::Discard);
        }
    }
}
