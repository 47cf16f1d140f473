//! A stand-in for an MCP server on stdio, and for its runner.

use serde_json::{Value, json};

use super::child::{Deed, Keeper, Program};
use super::daemon::Link;
use super::world::{Bug, World};
use crate::keeper::ToKeeper;
use crate::mcp::rpc::{self, Incoming};
use crate::mcp::{Cause, Command, Report, Timer, Work};

/// A call whose code has this puts a question to the user.
pub const QUESTIONS: char = '?';

#[derive(Default)]
pub struct McpServer {
    is_stateless: bool,
    is_initialized: bool,
    /// Each call's id and code, and whether it waits for the user.
    running: Vec<(Value, String, bool)>,
    used_ids: Vec<Value>,
}

impl McpServer {
    pub fn has_work(&self) -> bool {
        self.running.iter().any(|(_, _, is_asking)| !is_asking)
    }

    /// The newest first, so that answers come out of order.
    pub fn work(&mut self) -> Deed {
        let (id, code, _) = self.running.remove(self.running.iter().rposition(|call| !call.2).unwrap());
        Deed::saying(
            json!({"id": id, "result": {"content": [{"type": "text", "text": format!("ran {code}")}]}}),
        )
    }

    pub fn obey(&mut self, message: &Value) -> Result<Deed, String> {
        let (id, params) = (&message["id"], &message["params"]);
        if !id.is_null() && self.used_ids.contains(id) {
            return Err(format!("a request or an answer ran twice: {message}"));
        }
        self.used_ids.push(id.clone());
        let result = match message["method"].as_str() {
            Some(rpc::PROBE) if self.is_stateless => json!({"supportedVersions": [rpc::STATELESS_VERSION]}),
            Some(rpc::INITIALIZE) if !self.is_stateless => {
                match std::mem::replace(&mut self.is_initialized, true) {
                    true => return Err("a second handshake".into()),
                    false => json!({"protocolVersion": "2025-06-18"}),
                }
            }
            Some(rpc::PROBE | rpc::INITIALIZE) => {
                return Ok(Deed::saying(json!({"id": id, "error": {"code": -1}})));
            }
            Some("tools/list") => json!({"tools": [{"name": "tool"}]}),
            Some(rpc::CALL_TOOL) => return Ok(self.call(id, params)),
            Some(rpc::CANCELLED) => {
                self.running.retain(|(own, _, _)| *own != params["requestId"]);
                return Ok(Deed::default());
            }
            _ => {
                self.running
                    .iter_mut()
                    .for_each(|(own, _, is_asking)| *is_asking &= *id != format!("about {own}"));
                return Ok(Deed::default());
            }
        };
        Ok(Deed::saying(json!({"id": id, "result": result})))
    }

    fn call(&mut self, id: &Value, params: &Value) -> Deed {
        let code = params["arguments"]["code"].as_str().unwrap().to_owned();
        let asks = code.contains(QUESTIONS) && params["inputResponses"].is_null();
        let mut question = json!({"method": rpc::ELICITATION, "params": {"message": code}});
        if asks && self.is_stateless {
            let result = json!({"resultType": "input_required", "inputRequests": {"sure": question}});
            return Deed::saying(json!({"id": id, "result": result}));
        }
        question["id"] = format!("about {id}").into();
        self.running.push((id.clone(), code.clone(), asks));
        Deed { says: asks.then_some(question).into_iter().collect(), began: Some(code), exits: false }
    }
}

impl World {
    pub fn server_can(&self, work: &Work) -> bool {
        let is_durable = self.daemon.is_durable(&self.daemon.server);
        let is_ready = |instance| {
            self.live_link(instance)
                .is_some_and(|link| link.is_caught_up && !link.sent.contains(&format!("{work:?}")))
        };
        match work {
            Work::Link { instance } => self.live_link(instance).is_none() && is_durable,
            Work::Offer { instance, .. } => is_ready(instance),
            Work::Send { instance, .. } => {
                is_ready(instance) && (is_durable || self.has(Bug::CallsBeforeSync))
            }
            Work::Reap { .. } => is_durable,
            Work::Wait(Timer::Backoff { .. }) => true,
            Work::Wait(Timer::Silence { .. }) => self.is_faulty(),
            Work::Wait(_) | Work::Notify { .. } | Work::Beat => false,
        }
    }

    pub fn do_server_work(&mut self, work: Work) {
        match &work {
            Work::Notify { .. } | Work::Beat => unreachable!("only the toolbox has jobs"),
            Work::Link { instance } => {
                if self.daemon.server.state().may_spawn() {
                    let server = McpServer { is_stateless: self.below(2) == 0, ..McpServer::default() };
                    self.keepers.entry(instance.clone()).or_insert(Keeper::of(Program::Server(server)));
                }
                let report = match self.attach(instance, Link { is_servers: true, ..Link::default() }) {
                    true => Report::Linked { pid: None },
                    false => Report::Ended { why: "was lost".into(), cause: Cause::Failed },
                };
                self.report_to_server(instance, report);
            }
            Work::Offer { instance, .. } => _ = self.report_to_server(instance, Report::ReadyToSend),
            Work::Send { instance, through } => {
                let lines = self.daemon.server.state().outbox(*through);
                for (id, line) in &lines {
                    self.send(
                        instance,
                        ToKeeper::Deliver { id: *id, floor: lines[0].0, line: line.to_string() },
                    );
                }
                self.link(instance).sent.insert(format!("{work:?}"));
            }
            Work::Reap { instance } => {
                self.keepers.remove(instance);
                self.tell_server(Command::Reaped { instance: instance.clone() });
            }
            Work::Wait(timer) => _ = self.tell_server(Command::Elapsed(timer.clone())),
        }
    }

    /// Returns the position that must be durable before the frame is acknowledged.
    pub fn hear_server(&mut self, instance: &str, number: u64, line: &str) -> u64 {
        let Some(Incoming::Message(message)) = rpc::parse(line).pop() else { panic!("{line} is no message") };
        let frame = if self.has(Bug::KeepsNoCursor) { self.steps } else { number };
        self.report_to_server(instance, Report::Heard { frame, message, within: None })
    }

    pub fn report_to_server(&mut self, instance: &str, report: Report) -> u64 {
        self.tell_server(Command::Report { instance: instance.to_owned(), report })
    }
}
