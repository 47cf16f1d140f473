//! Which events a command causes.

use super::approvals::Consent;
use super::checkpoints::Side;
use super::event::Extras;
use super::servers::Choice;
use super::tools::Action;
use super::{Command, Event, FailureCode, Input, Open, Outcome, Session, Step, Turn, Work, retry};
use crate::kernel::CellResult;
use crate::{Error, ErrorKind};

const MAX_QUEUED_INPUTS: usize = 256;
const MAX_QUEUED_BYTES: usize = 8 << 20;

pub fn decide(session: &Session, command: Command, now_ms: u64) -> Result<Vec<Event>, Error> {
    match (session, command) {
        (Session::Open(open), command) => open.decide(command, now_ms),
        (Session::Absent, Command::Create { workspace }) => Ok(vec![Event::Created { workspace }]),
        (Session::Absent, Command::Fork(fork)) => Ok(vec![Event::Forked(fork)]),
        (Session::Absent, Command::Bear { birth, task, client }) => {
            let input = Input::Message { text: task, steer: false, extras: Extras::default() };
            Ok(vec![Event::Born(birth), Event::InputAccepted { id: "task".into(), input, client }])
        }
        (Session::Disposing(_), Command::Create { .. } | Command::Fork(_) | Command::Bear { .. }) => {
            Err(Error::new(ErrorKind::Busy, "a session of that id is being deleted; try again"))
        }
        (Session::Disposing(_), Command::Disposed) => Ok(vec![Event::Disposed]),
        (
            _,
            Command::Configure { .. }
            | Command::Submit { .. }
            | Command::Interrupt { .. }
            | Command::Resume
            | Command::Approve { .. }
            | Command::Schedule { .. }
            | Command::Unschedule { .. }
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
        let is_pending = |work| self.work().contains(&work);
        let events = match command {
            Command::Create { workspace } if workspace == self.workspace && self.source.is_none() => None,
            Command::Fork(fork)
                if (Some(&fork.source), &fork.ancestry) == (self.source.as_ref(), &self.ancestry) =>
            {
                None
            }
            Command::Bear { birth, .. } if self.agents.lineage() == Some(&birth.lineage) => None,
            Command::Create { .. } | Command::Fork(_) | Command::Bear { .. } => {
                return Err(Error::new(
                    ErrorKind::Conflict,
                    format!("the session exists, in {}", self.workspace),
                ));
            }
            Command::Configure { version, .. } if version != self.configured_seq => {
                return Err(Error::new(ErrorKind::Stale, "the configuration has changed since it was read"));
            }
            Command::Configure { choices, .. } => {
                (choices != self.choices).then(|| vec![Event::Configured(choices)])
            }
            Command::SetTerms(terms) => self.take_terms(terms).map(|event| vec![event]),
            Command::Approve { id, decision, reason, client } => {
                return self.approve(&id, decision, reason, client);
            }
            Command::Grant { tool } => {
                (!self.approvals.granted.contains(&tool)).then(|| vec![Event::ToolGranted { tool }])
            }
            Command::Placed { call, place } => self.place_call(call, place),
            Command::Schedule { id, prompt, when, next_ms } => {
                return self.schedules.set(id, prompt, when, next_ms);
            }
            Command::Unschedule { id } => return self.schedules.remove(id),
            Command::Tick { schedule, since, next_ms, extras } => self.tick(schedule, since, next_ms, extras),
            Command::Spawn { errand, child } => return self.spawn(errand, child),
            Command::HearChild { child, seq, standing } => self.hear_child(child, seq, standing),
            Command::ChildGone { child } => {
                self.agents.find(&child, false).ok().map(|child| vec![Event::ChildGone { child }])
            }
            Command::ChildCancelled { child, mark } => {
                is_pending(Work::CancelChild { child: child.clone(), mark })
                    .then(|| vec![Event::ChildCancelled { child }])
            }
            Command::Cancel { mark } => self.be_cancelled(mark),
            Command::Bind(ceiling) => self.bind(ceiling),
            Command::ParentTold { seq } => {
                is_pending(Work::TellParent { seq }).then(|| vec![Event::ParentTold])
            }
            Command::Checkpointed { due, files } => is_pending(Work::Checkpoint(due))
                .then(|| vec![Event::Checkpointed { turn: due.turn, side: due.side, files }]),
            Command::Inherited { notice } => self.is_inheriting().then(|| {
                notice
                    .map(|text| Event::Noticed { text, for_model: true })
                    .into_iter()
                    .chain([Event::Inherited])
                    .collect()
            }),
            Command::FilesSaved { turn, files } => {
                is_pending(Work::Rewind { turn, is_saved: false }).then(|| vec![Event::FilesSaved { files }])
            }
            Command::Rewound { turn, recalled, files } => {
                preparing(turn).zip(self.rewinding_to()).map(|(turn, to)| turn.rewind(to, recalled, files))
            }
            Command::ChooseServers { choice, relists, for_turn } => {
                let is_new = choice != self.servers.choice() || (relists && choice != Choice::default());
                let changes_sandbox = choice.sandbox != self.servers.sandbox;
                let is_allowed = (self.has_servers() || choice == choice.only_toolbox())
                    && (!changes_sandbox || for_turn.and_then(preparing).is_some());
                let notice =
                    (changes_sandbox && !self.transcript.is_empty()).then(|| sandbox_notice(&choice));
                (is_new && is_allowed)
                    .then(|| [Event::ServersChosen { choice, relists }].into_iter().chain(notice).collect())
            }
            Command::ServerLeft { server, since } => {
                is_pending(Work::Leave { server: server.clone(), since })
                    .then(|| vec![Event::ServerLeft { server }])
            }
            Command::Asks(asks) => {
                Some(self.errands.hear(asks, self.turn.as_ref().and_then(|turn| turn.first.client.as_ref())))
            }
            Command::ErrandEnded { errand, error } => {
                self.errands.get(errand).map(|_| vec![Event::ErrandEnded { errand, error }])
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
            Command::Prepared { turn, terms, context, loss } => preparing(turn).map(|turn| {
                let is_checkpointed = terms.has_checkpoints && turn.needs_no_model();
                let checkpoint = is_checkpointed.then_some(Event::CheckpointWanted { side: Side::Before });
                self.take_terms(terms)
                    .into_iter()
                    .chain(checkpoint)
                    .chain(self.begin(turn, context, loss))
                    .collect()
            }),
            Command::CannotPrepare { turn, reason } => preparing(turn).map(|turn| {
                turn.opening().into_iter().chain(turn.fail(FailureCode::Configuration, reason)).collect()
            }),
            Command::Pause { turn, reason } => turn_at(turn).map(|_| vec![Event::Paused { reason }]),
            Command::Replied { request, reply } => {
                requesting(request).map(|(turn, _)| match self.compaction.under_way {
                    Some(cut) => self.after_summary(turn, cut, reply),
                    None => {
                        let checkpoint =
                            self.last_checkpoint().filter(|_| turn.has_results && reply.calls.is_empty());
                        turn.replied(reply).into_iter().chain(checkpoint).collect()
                    }
                })
            }
            Command::RequestFailed { request, failures, failure, max_retries } => requesting(request)
                .filter(|(_, current)| *current == failures)
                .map(|(turn, _)| retry::after_failure(self, turn, failures, failure, max_retries, now_ms)),
            Command::StartHostCall { call } => running(call)
                .filter(|running| matches!(running.action, Ok(Action::Host { started: false, .. })))
                .map(|_| vec![Event::HostCallStarted { call }]),
            Command::CallFinished { call, result } => {
                running(call).zip(self.turn.as_ref()).map(|(running, turn)| {
                    let is_last = turn.needs_no_model() || turn.interrupted_call.is_some();
                    [running.finished(result)]
                        .into_iter()
                        .chain(self.last_checkpoint().filter(|_| is_last))
                        .collect()
                })
            }
            Command::Hold { reason } => {
                let is_lone_cell =
                    |turn: &Turn| turn.needs_no_model() && turn.call().is_some() && self.queue.is_empty();
                let is_held = |turn: &Turn| turn.paused.as_ref().is_some_and(|pause| pause.is_held);
                self.turn
                    .as_ref()
                    .filter(|turn| {
                        !is_lone_cell(turn) && !is_held(turn) && self.pending_approvals().is_empty()
                    })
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
            None if self.queue.iter().map(|queued| queued.input.bytes()).sum::<usize>() + input.bytes()
                > MAX_QUEUED_BYTES =>
            {
                let problem = format!(
                    "the queued inputs may have {MAX_QUEUED_BYTES} bytes in all; wait for some to run"
                );
                Err(Error::new(ErrorKind::Busy, problem))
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
            if let Some(queued) = self.queue.iter().find(|queued| queued.id == *id) {
                return Ok(vec![queued.end(Outcome::Interrupted)]);
            }
        }
        let is_meant = |turn: &Turn| input.as_ref().is_none_or(|id| turn.inputs().any(|own| own == id));
        Ok(if self.turn.as_ref().is_some_and(is_meant) { self.interrupt_turn() } else { Vec::new() })
    }

    pub(super) fn interrupt_turn(&self) -> Vec<Event> {
        let Some(turn) = &self.turn else { return Vec::new() };
        match turn.call() {
            Some(_) if turn.interrupted_call.is_some() => Vec::new(),
            Some(call) => vec![Event::InterruptRequested { call: call.seq }],
            // It is over but for that.
            None if self.awaits_last_checkpoint(turn) && turn.is_over() => Vec::new(),
            // A restore is not left half done.
            None if turn.saved_files.is_some() && turn.paused.is_none() => Vec::new(),
            None if turn.step == Step::Preparing => {
                turn.opening().into_iter().chain(turn.end_interrupted(None)).collect()
            }
            None => turn.end_interrupted(None),
        }
    }

    /// What is open ends first, so that it is in the audits.
    fn delete(&self) -> Vec<Event> {
        let error = || "outcome unknown: the session was deleted".to_owned();
        let call = self.turn.iter().filter_map(Turn::call).map(|call| match call.gate.consent {
            Consent::Given => call.finished(CellResult::default().failed(error(), "")),
            Consent::Undecided | Consent::Asked => {
                call.finished(CellResult::not_run("the session was deleted"))
            }
        });
        let errands = self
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
            .map(|cell| cell.end(Outcome::Failed { code: FailureCode::Cell, error: error.clone() }))
            .collect();
        if let Some(Turn { step: Step::Calling(calls), .. }) = &self.turn {
            events.extend(
                calls.iter().map(|call| call.finished(CellResult::default().failed(error.clone(), ""))),
            );
        }
        events.extend(
            (self.errands != Default::default() || self.servers.questions != Default::default())
                .then_some(Event::ErrandsAbandoned),
        );
        events
    }
}
