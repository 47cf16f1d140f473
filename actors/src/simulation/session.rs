//! A stand-in for the session's runner, and for the model.

use relume_journal::BlobId;
use serde_json::json;

use super::python::ASKS;
use super::server::QUESTIONS;
use super::world::World;
use crate::kernel::{self, CellResult};
use crate::mcp::catalogue::alias;
use crate::mcp::{self, CallId, Identity, Outcome};
use crate::model::{Context, Failure, FailureKind, Model, Reply, Tool, ToolCall};
use crate::session::servers::{Choice, Chosen, Offering};
use crate::session::terms::Terms;
use crate::session::{self, Command, Event, Open, Task, Work};
use crate::{Decision, PendingApproval, Settings};

/// The id of the one session, of its kernel and of its server.
pub const ID: &str = "s";
/// Small enough for a compaction in mid-turn.
const WINDOW_TOKENS: u64 = 500;

impl World {
    pub fn session_can(&self, work: &Work) -> bool {
        let (kernel, server) = (&self.daemon.kernel, &self.daemon.server);
        match work {
            Work::Prepare { .. } => {
                self.join().is_none_or(|join| server.would_change(join)) || server.state().offer().is_some()
            }
            Work::Request { .. } | Work::Rewind { .. } => self.daemon.is_durable(&self.daemon.session),
            Work::Errand { errand, cancel } if self.errand_to_no_server(*errand).is_some() => {
                self.errand_to_no_server(*errand).is_some_and(|task| self.can_do_errand(&task, *cancel))
            }
            Work::RunCell { call, .. } => {
                kernel.state().result_of(*call).is_some()
                    || kernel.would_change(self.open().kernel_command(ID).unwrap())
            }
            Work::CallServer { call: number, cancel } | Work::Errand { errand: number, cancel } => {
                let command = self.open().server_command(ID, *number, *cancel).unwrap().1;
                server.state().outcome_of(&call_id(*number)).is_some() || server.would_change(command)
            }
            Work::WatchQuestions { .. } => self.daemon.session.would_change(self.questions()),
            Work::Answer { question } => server.would_change(self.answer(*question)),
            _ => true,
        }
    }

    pub fn do_session_work(&mut self, work: Work) -> Result<(), String> {
        let command = match work {
            Work::Prepare { turn, .. } => self.prepare(turn),
            Work::Request { request, failures, not_before_ms } => {
                self.now_ms = self.now_ms.max(not_before_ms);
                Some(self.ask_model(request, failures)?)
            }
            Work::RunCell { call, .. } => {
                let run = self.open().kernel_command(ID).unwrap();
                self.daemon
                    .kernel
                    .tell(run, &mut self.daemon.queue, self.now_ms)
                    .map_err(|refusal| refusal.to_string())?;
                self.daemon
                    .kernel
                    .state()
                    .result_of(call)
                    .cloned()
                    .map(|result| Command::CallFinished { call, result })
            }
            Work::CallServer { call, cancel } => self.call_server(call, cancel)?.map(|outcome| {
                let rendered = outcome.rendered();
                let result = CellResult { text: rendered.text, images: Vec::new(), error: rendered.error };
                Command::CallFinished { call, result }
            }),
            Work::Errand { errand, cancel } => {
                let answer = match self.errand_to_no_server(errand) {
                    Some(task) => self.do_errand(errand, task, cancel),
                    None => self.call_server(errand, cancel)?.map(|outcome| outcome.for_python()),
                };
                answer.map(|answer| {
                    let ask = self.open().errands.get(errand).unwrap().ask;
                    self.tell_kernel(kernel::Command::Answer { ask, answer: answer.into() });
                    Command::ErrandEnded { errand, error: None }
                })
            }
            Work::CancelChild { child, mark } => {
                self.tell_child(Command::Cancel { mark });
                Some(Command::ChildCancelled { child, mark })
            }
            Work::Checkpoint(due) => Some(Command::Checkpointed { due, files: Ok(BlobId::of(b"")) }),
            Work::Rewind { turn, is_saved: false } => {
                Some(Command::FilesSaved { turn, files: BlobId::of(b"") })
            }
            Work::Rewind { turn, .. } => {
                let recalled = self
                    .open()
                    .timeline(&self.daemon.journal, ID)
                    .recall(self.open().rewinding_to().unwrap())
                    .unwrap()
                    .0;
                Some(Command::Rewound { turn, recalled, files: None })
            }
            Work::Tick { schedule, since, .. } => {
                Some(Command::Tick { schedule, since, next_ms: None, extras: Default::default() })
            }
            Work::WatchQuestions { .. } => Some(self.questions()),
            Work::Answer { question } => {
                self.tell_server(self.answer(question));
                None
            }
            _ => return Err(format!("{work:?} is not simulated")),
        };
        let Some(command) = command else { return Ok(()) };
        self.tell_session(command.clone());
        if let Command::CallFinished { call: number, .. } | Command::ErrandEnded { errand: number, .. } =
            command
        {
            self.tell_server(mcp::Command::Recorded { call: call_id(number) });
        }
        Ok(())
    }

    fn prepare(&mut self, turn: u64) -> Option<Command> {
        let identity = Identity { name: "server".into(), probes: true, ..Identity::default() };
        let chosen = Chosen { id: ID.into(), identity, ..Chosen::default() };
        let Some(join) = self.join() else {
            return Some(Command::ChooseServers {
                choice: Choice { servers: vec![chosen], ..Choice::default() },
                relists: false,
                for_turn: Some(turn),
            });
        };
        self.tell_server(join);
        let mut context = context();
        let offering = Offering::make(&mut context, &[(chosen, self.daemon.server.state().offer()?)], &[]);
        Some(Command::Prepared {
            turn,
            terms: terms(),
            context: Some((context, offering, Default::default())),
            loss: None,
        })
    }

    fn ask_model(&mut self, request: u64, failures: u32) -> Result<Command, String> {
        let body = self.open().last_request().to_owned();
        if *self.requests.entry(request).or_insert_with(|| body.clone()) != body {
            return Err(format!("request {request} was repeated with other bytes"));
        }
        Ok(match self.is_faulty() && self.below(8) == 0 {
            true => Command::RequestFailed {
                request,
                failures,
                failure: if self.below(4) == 0 {
                    Failure::new(FailureKind::Overflow, "too long")
                } else {
                    Failure::transient("busy")
                },
                max_retries: 2,
            },
            false => Command::Replied { request, reply: reply_to(&body, &self.session_events())? },
        })
    }

    fn call_server(&mut self, number: u64, cancel: bool) -> Result<Option<Outcome>, String> {
        let command = self.open().server_command(ID, number, cancel).unwrap().1;
        self.echo_server(command.clone());
        self.daemon
            .server
            .tell(command, &mut self.daemon.queue, self.now_ms)
            .map_err(|refusal| refusal.to_string())?;
        Ok(self.daemon.server.state().outcome_of(&call_id(number)).cloned())
    }

    fn join(&self) -> Option<mcp::Command> {
        Some(mcp::Command::Join { claim: self.open().servers.member(ID)?.claim(ID), begins_turn: false })
    }

    fn questions(&self) -> Command {
        Command::Questions { server: ID.into(), open: self.daemon.server.state().questions_for(ID) }
    }

    fn answer(&self, question: u64) -> mcp::Command {
        let (_, question, answer) = self.open().servers.questions.answer_to(question).unwrap();
        mcp::Command::Answer { question, answer }
    }

    /// One call is denied, and one tool is allowed for good.
    pub fn decide(&mut self, PendingApproval { id, arguments, .. }: PendingApproval) {
        let decision = match arguments["code"].as_str() {
            Some("call3.") => Decision::Deny,
            Some("call2.") => Decision::Always,
            _ => Decision::Allow,
        };
        self.tell_session(Command::Approve { id, decision, reason: None, client: None });
    }

    pub fn session_events(&self) -> Vec<Event> {
        self.daemon
            .journal
            .read("session/s", 0, usize::MAX)
            .unwrap()
            .iter()
            .map(|record| record.decode().unwrap())
            .collect()
    }

    fn errand_to_no_server(&self, errand: u64) -> Option<Result<Task, String>> {
        Some(self.open().errands.get(errand)?.task.clone()).filter(|task| !matches!(task, Ok(Task::Call(_))))
    }

    pub fn open(&self) -> &Open {
        self.daemon.session.state().open().unwrap()
    }
}

fn call_id(number: u64) -> CallId {
    CallId { caller: ID.into(), number }
}

pub fn terms() -> Terms {
    Terms::of(&Settings::default())
}

pub fn context() -> Context {
    let model = Model {
        provider: "p".into(),
        name: "m".into(),
        protocol: None,
        max_output_tokens: None,
        window_tokens: WINDOW_TOKENS,
    };
    let tool = Tool { name: session::PYTHON.into(), description: String::new(), schema: "{}".into() };
    Context { model, instructions: String::new(), tools: vec![tool], cache_key: String::new(), effort: None }
}

/// A cell and a call to the server, and then an answer. Like a real provider, it refuses a call that has no result.
/// It keeps count by the events, since a summary or a rewind takes calls out of the request.
fn reply_to(body: &str, events: &[Event]) -> Result<Reply, String> {
    let count = |role: &str| body.matches(&format!("{{\"role\":\"{role}\"")).count();
    if count("tool_call") != count("tool_result") {
        return Err("a request has a call with no result".into());
    }
    let last =
        events.iter().rfind(|event| matches!(event, Event::UserSaid { .. } | Event::ToolFinished { .. }));
    if body.contains("Call no tool") || matches!(last, Some(Event::ToolFinished { .. })) {
        return Ok(Reply { text: "done".into(), ..Reply::default() });
    }
    let call = |index: usize, name: String, mark: char| {
        let number =
            events.iter().filter(|event| matches!(event, Event::ToolCalled { input: None, .. })).count()
                + index;
        let id = format!("call{number}{}", if number / 2 == 1 { '.' } else { mark });
        ToolCall { name, arguments: json!({"code": id}).to_string(), id }
    };
    let calls = vec![call(0, session::PYTHON.into(), ASKS), call(1, alias("server", "tool"), QUESTIONS)];
    Ok(Reply { calls, ..Reply::default() })
}
