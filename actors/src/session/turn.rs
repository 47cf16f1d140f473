//! How a turn begins, moves from step to step with no command, and ends.

use super::approvals::Consent;
use super::servers::{BROWSE, Offering};
use super::terms::Findings;
use super::tools::Action;
use super::{Call, Event, FailureCode, Input, Open, Outcome, Queued, Step, Turn, tools};
use crate::kernel::{CellResult, Loss};
use crate::model::{self, Context, Delta, Reply, ToolCall, Usage};

impl Open {
    pub(super) fn begin(
        &self,
        turn: &Turn,
        context: Option<(Context, Offering, Findings)>,
        loss: Option<Loss>,
    ) -> Vec<Event> {
        let mut events = Vec::new();
        if let Some((context, offering, findings)) = context {
            events.extend(
                self.servers
                    .offer(offering, self.context.is_none())
                    .into_iter()
                    .chain(self.take_findings(findings)),
            );
            events
                .extend((Some(&context) != self.context.as_ref()).then_some(Event::ContextChanged(context)));
        }
        events.extend(loss.map(|Loss { seq, text }| Event::KernelLossTold { through: seq, text }));
        events.extend(turn.opening());
        let named = |name: &str, arguments: &String| ToolCall {
            id: format!("call_{}", turn.seq),
            name: name.into(),
            arguments: arguments.clone(),
        };
        let call = match &turn.first.input {
            Input::Cell { code, timeout_ms } => {
                Some(tools::python_call(format!("cell_{}", turn.seq), code, *timeout_ms))
            }
            Input::Tool { name, arguments } => Some(named(name, arguments)),
            Input::Message { extras, .. } => extras.prompt.as_ref().map(|arguments| named(BROWSE, arguments)),
            Input::Compact { .. } => {
                return events.into_iter().chain([self.compact_on_request(turn)]).collect();
            }
            Input::Notice { .. }
            | Input::Mail { .. }
            | Input::Tick { .. }
            | Input::Rewind { .. }
            | Input::RewindOwn { .. } => None,
        };
        events.extend(call.map(|call| Event::ToolCalled {
            call,
            input: Some(turn.first.id.clone()),
            client: turn.first.client.clone(),
        }));
        events
    }

    pub(super) fn follow_on(&self) -> Vec<Event> {
        let steps: [fn(&Self) -> Vec<Event>; 5] = [
            |open| open.withdraw_awaited_answer().into_iter().collect(),
            Self::advance_turn,
            Self::judge_calls,
            |open| open.checkpoint_around_wait().into_iter().collect(),
            |open| open.change_standing().into_iter().collect(),
        ];
        steps.into_iter().map(|step| step(self)).find(|events| !events.is_empty()).unwrap_or_default()
    }

    fn advance_turn(&self) -> Vec<Event> {
        let Some(turn) = &self.turn else {
            return self
                .queue
                .front()
                .filter(|_| !self.is_inheriting())
                .map(Queued::start)
                .unwrap_or_default();
        };
        let interrupted = turn.interrupted_call.is_some();
        let steering = || {
            let may_be_joined = !turn.needs_no_model() && !matches!(turn.first.input, Input::Compact { .. });
            let said = self
                .queue
                .iter()
                .filter(|queued| may_be_joined && queued.input.joins_a_turn())
                .filter_map(Queued::said);
            Some(said.collect::<Vec<_>>()).filter(|said| !said.is_empty())
        };
        match &turn.step {
            Step::Preparing | Step::Requesting { .. } => Vec::new(),
            Step::Calling(_) => turn.settle_call().into_iter().collect(),
            Step::Thinking | Step::Answered { .. } if self.awaits_last_checkpoint(turn) => Vec::new(),
            Step::Thinking if interrupted => turn.end_interrupted(None),
            Step::Thinking if turn.paused.is_some() => Vec::new(),
            Step::Thinking if self.compaction.under_way.is_some() => {
                self.next_request().into_iter().collect()
            }
            Step::Thinking => steering().unwrap_or_else(|| {
                let first = self.hold_at_limit(turn).or_else(|| self.compact_if_due());
                let told = || self.tell_of_plan_mode().or_else(|| self.tell_of_folder());
                first.or_else(told).or_else(|| self.next_request()).into_iter().collect()
            }),
            Step::Answered { output, error: Some(_) } if interrupted => {
                turn.end_interrupted(Some(output.clone()))
            }
            Step::Answered { output, error: Some(error) } => {
                vec![turn.end(
                    Outcome::Failed { code: FailureCode::Cell, error: error.clone() },
                    Some(output.clone()),
                )]
            }
            Step::Answered { output, error: None } => {
                steering().unwrap_or_else(|| vec![turn.end(Outcome::Completed, Some(output.clone()))])
            }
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
                vec![Event::Noticed { text: text.clone(), for_model: true }, self.end(Outcome::Completed)]
            }
            Input::Mail { wakes: false, .. } => {
                self.said().into_iter().chain([self.end(Outcome::Completed)]).collect()
            }
            _ => vec![Event::TurnStarted { input: self.id.clone() }],
        }
    }

    /// With no turn.
    pub(super) fn end(&self, outcome: Outcome) -> Event {
        Event::TurnEnded { inputs: vec![self.id.clone()], outcome, output: None, usage: Usage::default() }
    }

    fn said(&self) -> Option<Event> {
        let (input, text) = (self.id.clone(), self.input.text().to_owned());
        match &self.input {
            Input::Message { extras, .. } | Input::Tick { extras, .. } => {
                Some(Event::UserSaid { input, text, extras: extras.clone() })
            }

            Input::Notice { .. } => Some(Event::ToolboxSaid { input, text }),
            Input::Mail { from, .. } => Some(Event::MailRead { input, from: from.clone(), text }),
            Input::Cell { .. }
            | Input::Tool { .. }
            | Input::Compact { .. }
            | Input::Rewind { .. }
            | Input::RewindOwn { .. } => None,
        }
    }
}

impl Turn {
    pub(super) fn replied(
        &self,
        Reply { text, reasoning, calls, native, usage, cut_short }: Reply,
    ) -> Vec<Event> {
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
    pub(super) fn opening(&self) -> Option<Event> {
        self.first.said()
    }

    /// Every call gets a result, or each later request would be refused. This gives one to a call that is not to run.
    fn settle_call(&self) -> Option<Event> {
        let call = self.call()?;
        let result = match &call.action {
            _ if self
                .interrupted_call
                .is_some_and(|running| running != call.seq || call.gate.consent != Consent::Given) =>
            {
                CellResult::not_run("the user interrupted the turn before it")
            }
            Err(mistake) => CellResult::not_run(mistake),
            Ok(Action::Host { started, .. }) if self.interrupted_call.is_some() => match started {
                true => {
                    CellResult::default().failed("outcome unknown: the user interrupted the call".into(), "")
                }
                false => CellResult::not_run("the user interrupted the turn before it"),
            },
            Ok(Action::Python(_) | Action::Host { .. } | Action::Server(_) | Action::Skill { .. }) => {
                return None;
            }
        };
        Some(call.finished(result))
    }

    pub(super) fn end_interrupted(&self, output: Option<String>) -> Vec<Event> {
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

    pub(super) fn end(&self, outcome: Outcome, output: Option<String>) -> Event {
        Event::TurnEnded { inputs: self.inputs().cloned().collect(), outcome, output, usage: self.usage }
    }
}

impl Call {
    pub(super) fn finished(&self, result: CellResult) -> Event {
        Event::ToolFinished { call: self.seq, id: self.id.clone(), result }
    }
}
