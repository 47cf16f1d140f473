//! Which events a command causes, and which follow from the state alone.

use super::servers::{Choice, Offering};
use super::tools::Action;
use super::{
    Call, Command, Event, FailureCode, Input, Open, Outcome, Queued, Session, Step, Turn, Work, retry, tools,
};
use crate::kernel::{CellResult, Loss};
use crate::model::{self, Context, Delta, Reply, ToolCall, Usage};
use crate::{Error, ErrorKind};

const MAX_QUEUED_INPUTS: usize = 256;

pub fn decide(session: &Session, command: Command, now_ms: u64) -> Result<Vec<Event>, Error> {
    match (session, command) {
        (Session::Open(open), command) => open.decide(command, now_ms),
        (Session::Absent, Command::Create { workspace }) => Ok(vec![Event::Created { workspace }]),
        (Session::Disposing(_), Command::Create { .. }) => {
            Err(Error::new(ErrorKind::Busy, "a session of that id is being deleted; try again"))
        }
        (Session::Disposing(_), Command::Disposed) => Ok(vec![Event::Disposed]),
        (
            _,
            Command::Configure { .. }
            | Command::Submit { .. }
            | Command::Interrupt { .. }
            | Command::Resume
            | Command::Answer { .. },
        )
        | (Session::Absent, Command::Delete) => Err(absent()),
        (Session::Absent | Session::Disposing(_), _) => Ok(Vec::new()),
    }
}

pub fn absent() -> Error {
    Error::new(ErrorKind::NotFound, "there is no such session")
}

fn sandbox_notice(choice: &Choice) -> Event {
    let state = if choice.sandbox.is_some() { "on" } else { "off" };
    let text = format!(
        "The sandbox has changed, and is {state}. The kernel and the toolbox are replaced, and any background job has ended."
    );
    Event::Noticed { text, for_model: true }
}

impl Open {
    fn decide(&self, command: Command, now_ms: u64) -> Result<Vec<Event>, Error> {
        let turn_at = |seq| self.turn.as_ref().filter(|turn| turn.seq == seq && turn.paused.is_none());
        let preparing = |seq| turn_at(seq).filter(|turn| turn.step == Step::Preparing);
        let requesting = |wanted| {
            self.turn.as_ref().and_then(|turn| match turn.step {
                Step::Requesting { request, failures, .. } if request == wanted => Some((turn, failures)),
                _ => None,
            })
        };
        let running = |seq| self.turn.as_ref().and_then(Turn::call).filter(|call| call.seq == seq);
        let events = match command {
            Command::Create { workspace } if workspace == self.workspace => None,
            Command::Create { .. } => {
                return Err(Error::new(
                    ErrorKind::Conflict,
                    format!("the session exists, in {}", self.workspace),
                ));
            }
            Command::Configure { version, .. } if version != self.configured_seq => {
                return Err(Error::new(ErrorKind::Stale, "the configuration has changed since it was read"));
            }
            Command::Configure { model, approval, sandbox, mcp, .. } => {
                let is_new = (&model, approval, sandbox, mcp)
                    != (&self.model, self.approval, self.sandbox, !self.is_without_servers);
                is_new.then(|| vec![Event::Configured { model, approval, sandbox, mcp }])
            }
            Command::ChooseServers { choice, relists, for_turn } => {
                let is_new = choice != self.servers.choice() || (relists && choice != Choice::default());
                let changes_sandbox = choice.sandbox != self.servers.sandbox;
                let is_allowed = (!self.is_without_servers || choice == choice.only_toolbox())
                    && (!changes_sandbox || for_turn.and_then(preparing).is_some());
                let notice =
                    (changes_sandbox && !self.transcript.is_empty()).then(|| sandbox_notice(&choice));
                (is_new && is_allowed)
                    .then(|| [Event::ServersChosen { choice, relists }].into_iter().chain(notice).collect())
            }
            Command::ServerLeft { server, since } => self
                .server_work()
                .contains(&Work::Leave { server: server.clone(), since })
                .then(|| vec![Event::ServerLeft { server }]),
            Command::Asks(asks) => Some(
                self.servers
                    .errands
                    .hear(asks, self.turn.as_ref().and_then(|turn| turn.first.client.as_ref())),
            ),
            Command::ErrandEnded { errand, error } => {
                self.servers.errands.get(errand).map(|_| vec![Event::ErrandEnded { errand, error }])
            }
            Command::Questions { server, open } => {
                let name =
                    self.servers.member(&server).map_or(&server, |member| &member.chosen.identity.name);
                Some(self.servers.questions.hear(&server, name, open))
            }
            Command::Answer { question, answer } => return self.servers.questions.answer(&question, answer),
            Command::Submit { id, input, client, forgot_at } => {
                return self.submit(id, input, client, forgot_at);
            }
            Command::Notify { number, text, wakes } => {
                // No client's id has an @ in it. A session that has never had a model may have none to wake.
                let (id, input) =
                    (format!("@{number}"), Input::Notice { text, wakes: wakes && self.context.is_some() });
                self.inputs.get(&id).is_none().then(|| vec![Event::InputAccepted { id, input, client: None }])
            }
            Command::Interrupt { input } => return self.interrupt(input),
            Command::Resume => {
                self.turn.as_ref().and_then(|turn| turn.paused.as_ref()).map(|_| vec![Event::Resumed])
            }
            Command::Delete => Some(self.delete()),
            Command::Prepared { turn, context, loss } => {
                preparing(turn).map(|turn| self.begin(turn, context, loss))
            }
            Command::CannotPrepare { turn, reason } => preparing(turn).map(|turn| {
                turn.opening().into_iter().chain(turn.fail(FailureCode::Configuration, reason)).collect()
            }),
            Command::Pause { turn, reason } => turn_at(turn).map(|_| vec![Event::Paused { reason }]),
            Command::Replied { request, reply } => requesting(request).map(|(turn, _)| turn.replied(reply)),
            Command::RequestFailed { request, failures, failure, max_retries } => requesting(request)
                .filter(|(_, current)| *current == failures)
                .map(|(turn, _)| retry::after_failure(self, turn, failures, failure, max_retries, now_ms)),
            Command::StartHostCall { call } => running(call)
                .filter(|running| matches!(running.action, Ok(Action::Host { started: false, .. })))
                .map(|_| vec![Event::HostCallStarted { call }]),
            Command::CallFinished { call, result } => {
                running(call).map(|running| vec![running.finished(result)])
            }
            Command::Hold { reason } => {
                let is_lone_cell =
                    |turn: &Turn| turn.needs_no_model() && turn.call().is_some() && self.queue.is_empty();
                let is_held = |turn: &Turn| turn.paused.as_ref().is_some_and(|pause| pause.is_held);
                self.turn
                    .as_ref()
                    .filter(|turn| !is_lone_cell(turn) && !is_held(turn))
                    .map(|_| vec![Event::Held { reason }])
            }
            Command::AbandonCalls { why } => Some(self.abandon_calls(format!("outcome unknown: {why}"))),
            Command::Disposed => None,
        };
        Ok(events.unwrap_or_default())
    }

    fn submit(
        &self,
        id: String,
        input: Input,
        client: Option<String>,
        forgot_at: u64,
    ) -> Result<Vec<Event>, Error> {
        match self.inputs.get(&id) {
            Some(accepted) => accepted.check_is_repeat("input", &id, input.digest()).map(|()| Vec::new()),
            None if forgot_at != self.inputs.forgot_at => {
                Err(Error::new(ErrorKind::Stale, "the input may be in the archive"))
            }
            None if self.queue.len() >= MAX_QUEUED_INPUTS => Err(Error::new(
                ErrorKind::Busy,
                format!("{MAX_QUEUED_INPUTS} inputs are queued, which is the limit"),
            )),
            None => Ok(vec![Event::InputAccepted { id, input, client }]),
        }
    }

    fn interrupt(&self, input: Option<String>) -> Result<Vec<Event>, Error> {
        if let Some(id) = &input {
            if self.inputs.get(id).is_none() && self.inputs.forgot_at == 0 {
                return Err(Error::new(ErrorKind::NotFound, format!("there is no input {id}")));
            }
            if self.queue.iter().any(|queued| queued.id == *id) {
                let (inputs, usage) = (vec![id.clone()], Usage::default());
                return Ok(vec![Event::TurnEnded {
                    inputs,
                    outcome: Outcome::Interrupted,
                    output: None,
                    usage,
                }]);
            }
        }
        let is_meant = |turn: &&Turn| input.as_ref().is_none_or(|id| turn.inputs().any(|own| own == id));
        let Some(turn) = self.turn.as_ref().filter(is_meant) else { return Ok(Vec::new()) };
        Ok(match turn.call() {
            Some(_) if turn.interrupted_call.is_some() => Vec::new(),
            Some(call) => vec![Event::InterruptRequested { call: call.seq }],
            None if turn.step == Step::Preparing => {
                turn.opening().into_iter().chain(turn.end_interrupted(None)).collect()
            }
            None => turn.end_interrupted(None),
        })
    }

    /// What is open ends first, so that it is in the audits.
    fn delete(&self) -> Vec<Event> {
        let error = || "outcome unknown: the session was deleted".to_owned();
        let call = self
            .turn
            .iter()
            .filter_map(Turn::call)
            .map(|call| call.finished(CellResult::default().failed(error(), "")));
        let errands = self
            .servers
            .errands
            .server_calls()
            .map(|(errand, _)| Event::ErrandEnded { errand, error: Some(error()) });
        let turn = self.turn.iter().map(|turn| turn.end(Outcome::Interrupted, None));
        call.chain(errands).chain(turn).chain([Event::Deleted]).collect()
    }

    /// The user's cells that had not begun count too, since the original may have gone on to run them.
    fn abandon_calls(&self, error: String) -> Vec<Event> {
        let preparing = self.turn.iter().filter(|turn| turn.step == Step::Preparing).map(|turn| &turn.first);
        let cells = preparing.chain(&self.queue).filter(|queued| queued.input.needs_no_model());
        let mut events: Vec<_> = cells
            .map(|cell| Event::TurnEnded {
                inputs: vec![cell.id.clone()],
                outcome: Outcome::Failed { code: FailureCode::Cell, error: error.clone() },
                output: None,
                usage: Usage::default(),
            })
            .collect();
        if let Some(Turn { step: Step::Calling(calls), .. }) = &self.turn {
            events.extend(
                calls.iter().map(|call| call.finished(CellResult::default().failed(error.clone(), ""))),
            );
        }
        events.extend(
            (self.servers.errands != Default::default() || self.servers.questions != Default::default())
                .then_some(Event::ErrandsAbandoned),
        );
        events
    }

    fn begin(&self, turn: &Turn, context: Option<(Context, Offering)>, loss: Option<Loss>) -> Vec<Event> {
        let (context, offering) = context.unzip();
        let offered = offering.map(|offering| self.servers.offer(offering, self.context.is_none()));
        let changed =
            context.filter(|context| Some(context) != self.context.as_ref()).map(Event::ContextChanged);
        let loss = loss.map(|Loss { seq, text }| Event::KernelLossTold { through: seq, text });
        let cell = match &turn.first.input {
            Input::Cell { code, timeout_ms } => {
                let call = tools::python_call(format!("cell_{}", turn.seq), code, *timeout_ms);
                Some(Event::ToolCalled {
                    call,
                    input: Some(turn.first.id.clone()),
                    client: turn.first.client.clone(),
                })
            }
            Input::Tool { name, arguments } => {
                let call = ToolCall {
                    id: format!("call_{}", turn.seq),
                    name: name.clone(),
                    arguments: arguments.clone(),
                };
                Some(Event::ToolCalled {
                    call,
                    input: Some(turn.first.id.clone()),
                    client: turn.first.client.clone(),
                })
            }
            Input::Message { .. } | Input::Notice { .. } => None,
        };
        offered
            .into_iter()
            .flatten()
            .chain([changed, loss, turn.opening(), cell].into_iter().flatten())
            .collect()
    }

    pub(super) fn follow_on(&self) -> Vec<Event> {
        let Some(turn) = &self.turn else { return self.queue.front().map(Queued::start).unwrap_or_default() };
        let interrupted = turn.interrupted_call.is_some();
        let steering = || {
            let steers = |queued: &&Queued| {
                matches!(queued.input, Input::Message { steer: true, .. } | Input::Notice { .. })
            };
            let said = self.queue.iter().filter(steers).filter_map(Queued::said);
            Some(said.collect::<Vec<_>>()).filter(|said| !said.is_empty())
        };
        match &turn.step {
            Step::Preparing | Step::Requesting { .. } => Vec::new(),
            Step::Calling(_) => turn.settle_call().into_iter().collect(),
            Step::Thinking if interrupted => turn.end_interrupted(None),
            Step::Thinking => steering().unwrap_or_else(|| self.next_request().into_iter().collect()),
            Step::Answered { output, error: Some(_) } if interrupted => {
                turn.end_interrupted(Some(output.clone()))
            }
            Step::Answered { output, error: Some(error) } => {
                vec![turn.end(
                    Outcome::Failed { code: FailureCode::Cell, error: error.clone() },
                    Some(output.clone()),
                )]
            }
            Step::Answered { output, error: None } => steering()
                .filter(|_| !turn.needs_no_model())
                .unwrap_or_else(|| vec![turn.end(Outcome::Completed, Some(output.clone()))]),
        }
    }

    fn next_request(&self) -> Option<Event> {
        let delta = match self.requested_items {
            Some((model::ENCODER_VERSION, items)) => {
                model::extend(self.context.as_ref()?, &self.transcript, items, &self.request)
            }
            Some(_) | None => Delta::between(&self.request, &self.encode_request()?),
        };
        Some(Event::RequestRecorded { encoder: model::ENCODER_VERSION, delta })
    }
}

impl Queued {
    fn start(&self) -> Vec<Event> {
        match &self.input {
            Input::Notice { text, wakes: false } => {
                let (inputs, usage) = (vec![self.id.clone()], Usage::default());
                let ended = Event::TurnEnded { inputs, outcome: Outcome::Completed, output: None, usage };
                vec![Event::Noticed { text: text.clone(), for_model: true }, ended]
            }
            _ => vec![Event::TurnStarted { input: self.id.clone() }],
        }
    }

    fn said(&self) -> Option<Event> {
        let input = self.id.clone();
        match &self.input {
            Input::Message { text, .. } => Some(Event::UserSaid { input, text: text.clone() }),
            Input::Notice { text, .. } => Some(Event::ToolboxSaid { input, text: text.clone() }),
            Input::Cell { .. } | Input::Tool { .. } => None,
        }
    }
}

impl Turn {
    fn replied(&self, Reply { text, reasoning, calls, native, usage, cut_short }: Reply) -> Vec<Event> {
        let is_empty = text.trim().is_empty() && calls.is_empty();
        let notice = match cut_short {
            Some(reason) => Some(format!("The provider cut the reply short ({reason}).")),
            None => is_empty.then(|| "The model's reply was empty.".to_owned()),
        };
        // Reasoning that led to nothing would be a blank message to the next model.
        let native = native.filter(|_| !is_empty);
        let calls = calls.into_iter().map(|call| Event::ToolCalled {
            call,
            input: None,
            client: self.first.client.clone(),
        });
        let notice = notice.map(|text| Event::Noticed { text, for_model: false });
        std::iter::once(Event::Replied { text, reasoning, native, usage })
            .chain(calls)
            .chain(notice)
            .collect()
    }

    /// The first message enters the history however the turn ends, so that it is not lost.
    fn opening(&self) -> Option<Event> {
        self.first.said()
    }

    /// Every call gets a result, or each later request would be refused. This gives one to a call that is not to run.
    fn settle_call(&self) -> Option<Event> {
        let call = self.call()?;
        let result = match &call.action {
            _ if self.interrupted_call.is_some_and(|running| running != call.seq) => {
                CellResult::not_run("the user interrupted the turn before it")
            }
            Err(mistake) => CellResult::not_run(mistake),
            Ok(Action::Host { started, .. }) if self.interrupted_call.is_some() => match started {
                true => {
                    CellResult::default().failed("outcome unknown: the user interrupted the call".into(), "")
                }
                false => CellResult::not_run("the user interrupted the turn before it"),
            },
            Ok(Action::Python(_) | Action::Host { .. } | Action::Server(_)) => return None,
        };
        Some(call.finished(result))
    }

    fn end_interrupted(&self, output: Option<String>) -> Vec<Event> {
        let notice = Event::Noticed { text: "The user interrupted the turn.".into(), for_model: true };
        (!self.needs_no_model())
            .then_some(notice)
            .into_iter()
            .chain([self.end(Outcome::Interrupted, output)])
            .collect()
    }

    pub(super) fn fail(&self, code: FailureCode, error: String) -> Vec<Event> {
        vec![self.end(Outcome::Failed { code, error }, None)]
    }

    fn end(&self, outcome: Outcome, output: Option<String>) -> Event {
        Event::TurnEnded { inputs: self.inputs().cloned().collect(), outcome, output, usage: self.usage }
    }
}

impl Call {
    fn finished(&self, result: CellResult) -> Event {
        Event::ToolFinished { call: self.seq, id: self.id.clone(), result }
    }
}
