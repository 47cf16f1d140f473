//! The session's dealings with the servers' actors. None needs a sync, since their events follow its own.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Chosen, Member, Standing};
use crate::Error;
use crate::home::Home;
use crate::kernel::{self, CellResult};
use crate::mcp::{self, Calling, Server, rpc};
use crate::model::Image;
use crate::runtime::{Entities, Reporter, Task, unless_passing};
use crate::services::Services;
use crate::session::runner::SessionRunner;
use crate::session::{Command, Open, Session};

pub const GONE: &str = "the server is gone";
/// How long a turn waits for a listing that a server has said is needed.
const CHANGE_PATIENCE: Duration = Duration::from_secs(2);

/// The toolbox is joined by its first call. Returns the position that makes it durable. A server whose actor has failed says so when it is asked.
pub async fn join(servers: &Entities<Server>, session: &str, members: &[Member], begins_turn: bool) -> u64 {
    let joins = members.iter().filter(|member| !member.chosen.identity.is_toolbox).map(|member| {
        servers.tell(&member.chosen.id, mcp::Command::Join { claim: member.claim(session), begins_turn })
    });
    futures::future::join_all(joins).await.into_iter().flatten().map(|told| told.position).max().unwrap_or(0)
}

/// Each server's standing, the toolbox's first. One that was never seen is waited for as long as `patience` says.
pub async fn gather(
    servers: &Entities<Server>,
    services: &Services,
    mut chosen: Vec<Chosen>,
    patience: impl Fn(&Chosen) -> Duration,
) -> Vec<(Chosen, Standing)> {
    let standing = async |chosen: &Chosen| {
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
        if let Some(offer) = offer {
            return Ok::<_, Error>(offer);
        }
        let home = Home(services.home.0.clone());
        let (step, _) = servers
            .until(id, move |server| Some(server.box_info(&home).and_then(|own| own.progress)))
            .await?;
        let step = step.map(|step| format!(" ({step})")).unwrap_or_default();
        Ok(Err(format!("it is still starting{step}, and joins a later turn once it is ready")))
    };
    chosen.sort_by_key(|chosen| !chosen.identity.is_toolbox);
    let each = chosen.into_iter().map(async |chosen| {
        let standing = match services.toolbox.as_ref().filter(|_| chosen.identity.is_toolbox) {
            Some(toolbox) => Ok(toolbox.catalogue.clone()),
            None => standing(&chosen).await.unwrap_or_else(|error| Err(error.to_string())),
        };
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
        let (calling, output_file) =
            (self.calling(open, call, cancel), open.output_file(&self.services.home, &self.id, call));
        self.clone().beating(async move {
            let Some(calling) = calling else {
                let result = CellResult::not_run(GONE);
                return reporter.report(Command::CallFinished { call, result }).await.map(drop);
            };
            let outcome = calling.outcome().await?;
            let mut rendered = outcome.rendered();
            let text = if calling.is_toolbox {
                calling.partial_output(&outcome) + &rendered.text
            } else {
                // Two of the three protocols have no other way to say so.
                if outcome.result().is_ok() && rendered.error.is_some() {
                    rendered.text += "\n[The tool reports that it failed.]";
                }
                kernel::bounded(rendered.text, &output_file)
            };
            let mut result = CellResult { text, images: Vec::new(), error: rendered.error };
            for (media_type, bytes) in rendered.images {
                result.images.push(Image {
                    media_type: media_type.into(),
                    blob: reporter.journal.append_blob(bytes).await?,
                });
            }
            calling.record(async move { reporter.report(Command::CallFinished { call, result }).await }).await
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

    pub(in crate::session) fn calling(&self, open: &Open, number: u64, cancel: bool) -> Option<Calling> {
        Calling::new(&self.servers, &self.services, open.server_command(&self.id, number, cancel)?)
    }

    pub(in crate::session) async fn list_tools(&self, mut chosen: Vec<Chosen>) -> Value {
        chosen.retain(|chosen| !chosen.identity.is_toolbox);
        let wakes = chosen.iter().map(|chosen| self.servers.tell(&chosen.id, mcp::Command::Wake));
        futures::future::join_all(wakes).await;
        let (mut tools, patience) =
            (Vec::new(), |chosen: &Chosen| Duration::from_millis(chosen.startup_timeout_ms));
        for (chosen, standing) in gather(&self.servers, &self.services, chosen, patience).await {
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
        tools.into()
    }
}
