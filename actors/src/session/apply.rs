//! The fold.

use std::collections::VecDeque;

use super::servers::Wish;
use super::tools::{self, Action, Code};
use super::{Call, Event, Input, Open, Outcome, Pause, Queued, Session, Step, Turn};
use crate::kernel::CellResult;
use crate::mcp::rpc::clipped;
use crate::model::{Item, Native, ToolCall, Usage, arguments_object, sound_arguments, sound_name};
use crate::runtime::Stamp;

const TITLE_CHARACTERS: usize = 80;
/// Cells that the user runs between two messages must not fill the model's context, or the session's memory.
const MOST_TRAILING_NOTICES: usize = 20;
const TOLD_CODE_CHARACTERS: usize = 4000;

pub fn apply(session: &mut Session, event: Event, stamp: Stamp) {
    match (event, &mut *session) {
        (Event::Created { workspace }, _) => {
            let open = Open {
                workspace,
                created: stamp,
                updated: stamp,
                configured_seq: stamp.seq,
                ..Open::default()
            };
            *session = Session::Open(Box::new(open));
        }
        (Event::Deleted, _) => {
            *session =
                Session::Disposing(session.open().map(|open| open.servers.memberships()).unwrap_or_default())
        }
        (Event::Disposed | Event::Purged, _) => *session = Session::Absent,
        (event, Session::Open(open)) => open.apply(event, stamp),
        (_, Session::Absent | Session::Disposing(_)) => {}
    }
}

impl Open {
    fn apply(&mut self, event: Event, stamp: Stamp) {
        match event {
            Event::Created { .. } | Event::Deleted | Event::Disposed | Event::Purged => {}
            Event::ServersChosen { .. }
            | Event::ServerLeft { .. }
            | Event::ServersOffered { .. }
            | Event::ErrandAccepted { .. }
            | Event::ErrandCancelled { .. }
            | Event::ErrandEnded { .. }
            | Event::ErrandsAbandoned
            | Event::QuestionAsked { .. }
            | Event::QuestionAnswered { .. }
            | Event::QuestionClosed { .. } => self.servers.apply(event, stamp.seq),
            Event::Configured { model, approval, sandbox, mcp } => {
                (self.sandbox, self.is_without_servers) = (sandbox, !mcp);
                if !mcp {
                    self.servers.take_choice(self.servers.choice().only_toolbox(), false, stamp.seq);
                }
                (self.model, self.approval, self.configured_seq, self.updated) =
                    (model, approval, stamp.seq, stamp);
            }
            Event::InputAccepted { id, input, client } => {
                self.accept(Queued { id, input, client, accepted_ms: stamp.time_ms }, stamp)
            }
            Event::TurnStarted { input } => {
                self.turn = self.unqueue(&input).map(|first| Turn {
                    seq: stamp.seq,
                    first,
                    steered_by: Vec::new(),
                    step: Step::Preparing,
                    usage: Usage::default(),
                    interrupted_call: None,
                    paused: None,
                });
            }
            Event::ContextChanged(context) => (self.context, self.requested_items) = (Some(context), None),
            Event::UserSaid { input, text } => self.said(&input, text),
            Event::ToolboxSaid { input, text } => self.said(&input, as_notice(&text)),
            Event::RequestRecorded { encoder, delta } => {
                self.requested_items = Some((encoder, self.transcript.len()));
                delta.apply(&mut self.request);
                self.go_to(Step::Requesting { request: stamp.seq, failures: 0, not_before_ms: 0 });
            }
            Event::RetryScheduled { error: _, delay_ms } => self.change_turn(|turn| {
                if let Step::Requesting { failures, not_before_ms, .. } = &mut turn.step {
                    (*failures, *not_before_ms) = (*failures + 1, stamp.time_ms + delay_ms);
                }
            }),
            Event::ReasoningDropped { error: _ } => self.drop_reasoning(),
            Event::ImagesDropped { error: _ } => self.drop_images(),
            Event::Replied { text, reasoning: _, native, usage } => self.replied(text, native, usage),
            Event::ToolCalled { call, .. } => self.called(call, stamp),
            Event::ToolFinished { call: _, id: _, result } => self.finished(result),
            Event::Noticed { text, for_model: true } => self.notice(&text),
            Event::Noticed { for_model: false, .. } => {}
            Event::KernelLossTold { through, text } => {
                self.losses_told_through = through;
                self.notice(&text);
            }
            Event::InterruptRequested { call } => {
                self.change_turn(|turn| (turn.interrupted_call, turn.paused) = (Some(call), None))
            }
            Event::Paused { reason } => {
                self.change_turn(|turn| turn.paused = Some(Pause { reason, is_held: false }))
            }
            Event::Held { reason } => {
                self.change_turn(|turn| turn.paused = Some(Pause { reason, is_held: true }))
            }
            Event::HostCallStarted { call: _ } => self.change_turn(|turn| {
                if let Step::Calling(calls) = &mut turn.step
                    && let Some(Call { action: Ok(Action::Host { started, .. }), .. }) = calls.front_mut()
                {
                    *started = true;
                }
            }),
            Event::Resumed => self.change_turn(|turn| turn.paused = None),
            Event::TurnEnded { inputs, outcome, output: _, usage } => {
                for id in &inputs {
                    self.unqueue(id);
                    self.inputs.end(id, stamp.seq);
                }
                if self.turn.take_if(|turn| inputs.contains(&turn.first.id)).is_some()
                    && outcome == Outcome::Interrupted
                {
                    self.queue.iter_mut().for_each(Queued::let_sleep);
                }
                self.usage.add(usage);
                self.updated = stamp;
            }
        }
    }

    fn accept(&mut self, queued: Queued, stamp: Stamp) {
        if let (None, Input::Message { text, .. }) = (&self.title, &queued.input) {
            self.title = text.trim().lines().next().map(|line| line.chars().take(TITLE_CHARACTERS).collect());
        }
        self.inputs.accept(queued.id.clone(), queued.input.digest(), stamp.seq);
        self.queue.push_back(queued);
        self.updated = stamp;
    }

    fn said(&mut self, input: &str, text: String) {
        let steering = self.unqueue(input).map(|queued| queued.id);
        self.change_turn(|turn| turn.steered_by.extend(steering));
        self.transcript.push(Item::User(text));
        self.trailing_notices = 0;
        self.go_to(Step::Thinking);
    }

    fn replied(&mut self, text: String, native: Option<String>, usage: Usage) {
        let origin = self.context.as_ref().map(|context| context.model.clone());
        let native = origin.zip(native).map(|(origin, json)| Native { origin, json });
        // A blank message is refused when it is sent back. If calls follow, they bring the item.
        if native.is_some() || !text.trim().is_empty() {
            self.transcript.push(Item::Assistant { text: text.clone(), calls: Vec::new(), native });
        }
        self.change_turn(|turn| turn.usage.add(usage));
        self.go_to(Step::Answered { output: text, error: None });
    }

    fn called(&mut self, call: ToolCall, Stamp { seq, time_ms }: Stamp) {
        let Some(turn) = &mut self.turn else { return };
        let action = match &turn.first.input {
            Input::Cell { code, timeout_ms } => {
                Ok(Action::Python(Code { source: code.clone(), timeout_ms: *timeout_ms }))
            }
            Input::Tool { name, arguments } => arguments_object(arguments)
                .and_then(|arguments| self.servers.call_for(Wish::tool(None, name, arguments)))
                .map(Action::Server),
            Input::Message { .. } | Input::Notice { .. } => {
                let sound = ToolCall {
                    arguments: sound_arguments(&call.arguments),
                    name: sound_name(&call.name),
                    id: call.id.clone(),
                };
                match self.transcript.last_mut() {
                    Some(Item::Assistant { calls, .. }) => calls.push(sound),
                    _ => self.transcript.push(Item::Assistant {
                        text: String::new(),
                        calls: vec![sound],
                        native: None,
                    }),
                }
                tools::action_of(
                    &call,
                    self.context.as_ref().map_or(&[], |context| &context.tools),
                    &self.servers,
                )
            }
        };
        let call = Call { seq, time_ms, id: call.id, action };
        match &mut turn.step {
            Step::Calling(calls) => calls.push_back(call),
            step => *step = Step::Calling(VecDeque::from([call])),
        }
    }

    fn finished(&mut self, CellResult { text, images, error }: CellResult) {
        let Some(Turn { step: Step::Calling(calls), first, .. }) = &mut self.turn else { return };
        let Some(call) = calls.pop_front() else { return };
        if error.is_none() && matches!(&call.action, Ok(Action::Server(call)) if call.is_planning) {
            self.plan = Some(text.clone());
        }
        let shown = if text.trim().is_empty() { "(no output)" } else { &text };
        let deed = match &first.input {
            Input::Cell { code, .. } => {
                format!("ran this cell in your kernel:\n{}", clipped(code, TOLD_CODE_CHARACTERS))
            }
            Input::Tool { name, arguments } => {
                format!("called {name} with:\n{}", clipped(arguments, TOLD_CODE_CHARACTERS))
            }
            Input::Message { .. } | Input::Notice { .. } => {
                let (text, is_error) = (shown.to_owned(), error.is_some());
                self.transcript.push(Item::ToolResult { call_id: call.id, text, images, is_error });
                if calls.is_empty() {
                    self.go_to(Step::Thinking);
                }
                return;
            }
        };
        self.notice(&format!("The user {deed}\nIts output:\n{shown}"));
        self.go_to(Step::Answered { output: text, error });
    }

    fn drop_reasoning(&mut self) {
        self.requested_items = None;
        for item in &mut self.transcript {
            if let Item::Assistant { native, .. } = item {
                *native = None;
            }
        }
        self.go_to(Step::Thinking);
    }

    fn drop_images(&mut self) {
        self.requested_items = None;
        for item in &mut self.transcript {
            if let Item::ToolResult { text, images, .. } = item
                && !std::mem::take(images).is_empty()
            {
                text.push_str("\n[This result's images were removed, because the provider refused them.]");
            }
        }
        self.go_to(Step::Thinking);
    }

    fn notice(&mut self, text: &str) {
        match self.trailing_notices {
            MOST_TRAILING_NOTICES => {
                _ = self.transcript.remove(self.transcript.len() - MOST_TRAILING_NOTICES)
            }
            _ => self.trailing_notices += 1,
        }
        self.transcript.push(Item::User(as_notice(text)));
    }

    fn unqueue(&mut self, id: &str) -> Option<Queued> {
        self.queue.remove(self.queue.iter().position(|queued| queued.id == id)?)
    }

    fn go_to(&mut self, step: Step) {
        self.change_turn(|turn| turn.step = step);
    }

    fn change_turn(&mut self, change: impl FnOnce(&mut Turn)) {
        self.turn.as_mut().map(change);
    }
}

impl Queued {
    /// The user has just stopped the model, so a notice that was waiting does not start it again.
    fn let_sleep(&mut self) {
        if let Input::Notice { wakes, .. } = &mut self.input {
            *wakes = false;
        }
    }
}

fn as_notice(text: &str) -> String {
    format!("<notice>\n{}\n</notice>", text.trim_end())
}
