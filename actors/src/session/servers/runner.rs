//! The session's dealings with the servers' actors. None needs a sync, since their events follow its own.

use std::time::Duration;

use serde_json::{Value, json};

use super::wish::Task as Errand;
use super::{Chosen, Member, Standing};
use crate::kernel::{self, CellResult};
use crate::mcp::{self, CallId, Outcome, Server, rpc};
use crate::model::Image;
use crate::runtime::{Entities, Reporter, Task};
use crate::session::runner::SessionRunner;
use crate::session::{Command, Open, Session};
use crate::{Error, ErrorKind};

/// How long a turn waits for a listing that a server has said is needed.
const CHANGE_PATIENCE: Duration = Duration::from_secs(2);

/// Returns the position that makes it durable. A server whose actor has failed says so when it is asked.
pub async fn join(servers: &Entities<Server>, session: &str, members: &[Member], begins_turn: bool) -> u64 {
    let joins = members.iter().map(|member| {
        servers.tell(&member.chosen.id, mcp::Command::Join { claim: member.claim(session), begins_turn })
    });
    futures::future::join_all(joins).await.into_iter().flatten().map(|told| told.position).max().unwrap_or(0)
}

/// Each server's standing. One that was never seen is waited for as long as `patience` says.
pub async fn gather(
    servers: &Entities<Server>,
    members: Vec<Member>,
    patience: impl Fn(&Chosen) -> Duration,
) -> Vec<(Chosen, Standing)> {
    let standing =
        async |chosen: &Chosen| {
            let (id, patience) = (&chosen.id, patience(chosen));
            let mut offer = servers.until(id, |server| Some(server.offer())).await?.0;
            if offer.is_none() {
                offer = tokio::time::timeout(patience, servers.until(id, Server::offer))
                    .await
                    .ok()
                    .transpose()?
                    .map(|(offer, _)| offer);
            }
            let settled = servers.until(id, |server| server.offer().filter(|_| !server.is_changing()));
            if offer.as_ref().is_some_and(Result::is_ok)
                && let Ok(settled) = tokio::time::timeout(CHANGE_PATIENCE, settled).await
            {
                offer = Some(settled?.0);
            }
            Ok::<_, Error>(offer.unwrap_or_else(|| {
                Err("it is still starting, and joins a later turn once it is ready".into())
            }))
        };
    let each = members.into_iter().map(async |Member { chosen, .. }| {
        let standing = standing(&chosen).await.unwrap_or_else(|error| Err(error.to_string()));
        (chosen, standing)
    });
    futures::future::join_all(each).await
}

impl SessionRunner {
    pub(in crate::session) fn call_server(
        self,
        open: &Open,
        call: u64,
        cancel: bool,
        reporter: Reporter<Session>,
    ) -> Task {
        let command = open.server_command(&self.id, call, cancel);
        self.clone().beating(async move {
            let server = command.as_ref().map(|(server, _)| server.clone());
            let outcome = self.outcome(call, command).await?;
            let mut rendered = outcome.rendered();
            // Two of the three protocols have no other way to say so.
            if outcome.result().is_ok() && rendered.error.is_some() {
                rendered.text += "\n[The tool reports that it failed.]";
            }
            let text = kernel::bounded(rendered.text, &self.services.home.output_file(&self.id, call));
            let mut result = CellResult { text, images: Vec::new(), error: rendered.error };
            for (media_type, bytes) in rendered.images {
                result.images.push(Image {
                    media_type: media_type.into(),
                    blob: reporter.journal.append_blob(bytes).await?,
                });
            }
            self.record(Command::CallFinished { call, result }, server, call, reporter).await
        })
    }

    pub(in crate::session) fn run_errand(
        self,
        open: &Open,
        errand: u64,
        cancel: bool,
        reporter: Reporter<Session>,
    ) -> Task {
        let (command, accepted) =
            (open.server_command(&self.id, errand, cancel), open.servers.errands.get(errand).cloned());
        let members = open.servers.enabled();
        Box::pin(async move {
            let Some(accepted) = accepted else { return Ok(()) };
            let server = command.as_ref().map(|(server, _)| server.clone());
            let outcome = match accepted.task {
                Ok(Errand::Call(_)) => self.outcome(errand, command).await?,
                Ok(Errand::ListTools) if cancel => Outcome::NotRun("it was cancelled".into()),
                Ok(Errand::ListTools) => self.list_tools(members).await,
                Err(mistake) => Outcome::NotRun(mistake),
            };
            let answer = kernel::Command::Answer { ask: accepted.ask, answer: outcome.for_python().into() };
            unless_passing(self.kernels.tell(&self.id, answer).await)?.ok();
            self.record(Command::ErrandEnded { errand }, server, errand, reporter).await
        })
    }

    pub(in crate::session) fn watch_questions(
        self,
        open: &Open,
        server: String,
        reporter: Reporter<Session>,
    ) -> Task {
        let mut known = open.servers.questions.numbers_on(&server);
        Box::pin(async move {
            loop {
                let (session, seen) = (self.id.clone(), known.clone());
                let changed = self.servers.until(&server, move |server| {
                    Some(server.questions_for(&session))
                        .filter(|open| !open.iter().map(|(number, _)| number).eq(&seen))
                });
                let Ok((open, _)) = unless_passing(changed.await)? else { return Ok(()) };
                known = open.iter().map(|(number, _)| *number).collect();
                reporter.report(Command::Questions { server: server.clone(), open }).await?;
            }
        })
    }

    pub(in crate::session) fn pass_answer(self, open: &Open, question: u64) -> Task {
        let answered = open.servers.questions.answer_to(question);
        Box::pin(async move {
            let Some((server, question, answer)) = answered else { return Ok(()) };
            unless_passing(self.servers.tell(&server, mcp::Command::Answer { question, answer }).await)
                .map(drop)
        })
    }

    pub(in crate::session) async fn leave(&self, server: &str, since: u64) -> Result<(), Error> {
        unless_passing(
            self.servers.tell(server, mcp::Command::Leave { caller: self.id.clone(), since }).await,
        )
        .map(drop)
    }

    async fn outcome(&self, number: u64, command: Option<(String, mcp::Command)>) -> Result<Outcome, Error> {
        let Some((server, command)) = command else {
            return Ok(Outcome::NotRun("the server is gone".into()));
        };
        let call = CallId { caller: self.id.clone(), number };
        let finished = async {
            self.servers.tell(&server, command).await?;
            self.servers.until(&server, move |server| server.outcome_of(&call).cloned()).await
        };
        Ok(unless_passing(finished.await)?
            .map_or_else(|error| Outcome::Unknown(error.to_string()), |(outcome, _)| outcome))
    }

    /// The report ends this task, so another lets the server forget the outcome.
    async fn record(
        self,
        report: Command,
        server: Option<String>,
        number: u64,
        reporter: Reporter<Session>,
    ) -> Result<(), Error> {
        let recorded = tokio::spawn(async move {
            reporter.report(report).await?;
            if let Some(server) = server {
                let call = CallId { caller: self.id.clone(), number };
                let _ = self.servers.tell(&server, mcp::Command::Recorded { call }).await;
            }
            Ok(())
        });
        recorded.await.unwrap_or_else(|_| Err(Error::unavailable()))
    }

    async fn list_tools(&self, members: Vec<Member>) -> Outcome {
        let wakes = members.iter().map(|member| self.servers.tell(&member.chosen.id, mcp::Command::Wake));
        futures::future::join_all(wakes).await;
        let mut tools = Vec::new();
        for (chosen, standing) in
            gather(&self.servers, members, |chosen| Duration::from_millis(chosen.startup_timeout_ms)).await
        {
            for tool in
                standing.iter().flat_map(|known| &known.tools).filter(|tool| chosen.allows(&tool.name))
            {
                let (mut listed, server) = (rpc::value(&tool.definition), &chosen.identity.name);
                listed["name"] = format!("{server}/{}", tool.name).into();
                listed["server"] = server.as_str().into();
                listed["description"] = json!(listed["description"].as_str().unwrap_or_default());
                tools.push(listed);
            }
        }
        Outcome::Result(Value::from(tools).to_string().into())
    }
}

/// An error that a reload of the tree mends is passed up. Any other is the caller's to put into words.
fn unless_passing<T>(answer: Result<T, Error>) -> Result<Result<T, Error>, Error> {
    match answer {
        Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Storage) => Err(error),
        answer => Ok(answer),
    }
}
