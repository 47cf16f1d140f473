//! The fold.

use std::collections::VecDeque;

use super::approvals::Gate;
use super::servers::Wish;
use super::terms::Spent;
use super::tools::{self, Action, Code};
use super::{Call, Event, Input, Open, Outcome, Pause, Queued, Session, Step, Ties, Turn};
use crate::ContextUse;
use crate::kernel::CellResult;
use crate::mcp::rpc::clipped;
use crate::model::{Item, Native, ToolCall, Usage, arguments_object, sound_arguments, sound_name};
use crate::runtime::Stamp;

const TITLE_CHARACTERS: usize = 80;
/// Cells that the user runs between two messages must not fill the model's context, or the session's memory.
const MOST_TRAILING_NOTICES: usize = 20;
const TOLD_CODE_CHARACTERS: usize = 4000;

pub fn apply(session: &mut Session, event: Event, stamp: Stamp) {
    let new = |workspace: &str| Open {
        workspace: workspace.into(),
        created: stamp,
        updated: stamp,
        configured_seq: stamp.seq,
        ..Open::default()
    };
    match (event, &mut *session) {
        (Event::Created { workspace }, _) => *session = Session::Open(new(&workspace).into()),
        (Event::Forked(fork), _) => *session = Session::Open(new(&fork.workspace).forked(fork).into()),
        (Event::Born(birth), _) => *session = Session::Open(new(&birth.workspace).born(birth).into()),
        (Event::Deleted, _) => {
            *session = Session::Disposing(session.open().map(Open::ties).unwrap_or_default())
        }
        (Event::Disposed | Event::Purged, _) => *session = Session::Absent,
        (event, Session::Open(open)) => open.apply(event, stamp),
        (_, Session::Absent | Session::Disposing(_)) => {}
    }
}

impl Open {
    fn apply(&mut self, event: Event, stamp: Stamp) {
        match event {
            Event::Created { .. }
            | Event::Forked(_)
            | Event::Born(_)
            | Event::Deleted
            | Event::Disposed
            | Event::Purged => {}
            Event::ServersChosen { .. }
            | Event::ServerLeft { .. }
            | Event::ServersOffered { .. }
            | Event::QuestionAsked { .. }
            | Event::QuestionAnswered { .. }
            | Event::QuestionClosed { .. } => self.servers.apply(event, stamp.seq),
            Event::ErrandAccepted { .. }
            | Event::ErrandCancelled { .. }
            | Event::ErrandEnded { .. }
            | Event::ErrandsAbandoned => self.apply_to_errands(event, stamp.seq),
            Event::CallPlaced { .. }
            | Event::CallCleared { .. }
            | Event::CallRefused { .. }
            | Event::ApprovalAsked { .. }
            | Event::ApprovalDecided { .. }
            | Event::ToolGranted { .. }
            | Event::PlanModeTold { .. } => self.apply_approval(event),
            Event::CompactionBegan { .. } | Event::Compacted { .. } => self.apply_compaction(event),
            Event::Scheduled { .. } | Event::Ticked { .. } | Event::Unscheduled { .. } => {
                self.schedules.apply(event, stamp.seq)
            }
            Event::Bound(_)
            | Event::StandingChanged(_)
            | Event::ParentTold
            | Event::Cancelled { .. }
            | Event::ChildSpawned { .. }
            | Event::ChildHeard { .. }
            | Event::ChildCancelled { .. }
            | Event::ChildGone { .. } => self.apply_to_agents(event, stamp.seq),
            Event::Inherited => self.inheritance = None,
            Event::Rewound { text, recalled, .. } => self.rewound(recalled, &text),
            Event::CheckpointWanted { side } => self.checkpoint_wanted(side),
            Event::Checkpointed { .. } => _ = self.checkpoints_due.pop_front(),
            Event::FilesSaved { files } => self.change_turn(|turn| turn.saved_files = Some(files)),
            Event::TermsSet(terms) => self.terms = terms,
            Event::FilesRead(findings) => self.findings = findings,
            Event::InstructionsTold(nested) => {
                self.notice(&format!(
                    "{} follows. It holds for the files in {}/.\n\n{}",
                    nested.path,
                    nested.folder(),
                    nested.text
                ));
                self.told_nested.insert(nested.path);
            }
            Event::Configured(choices) => {
                (self.choices, self.configured_seq, self.updated) = (choices, stamp.seq, stamp);
                self.drop_servers_if_forbidden(stamp.seq);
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
                    spent: Spent::default(),
                    has_results: false,
                    is_checkpointed: false,
                    saved_files: None,
                    interrupted_call: None,
                    paused: None,
                });
            }
            Event::ContextChanged(context) => {
                if self.context.as_ref().is_none_or(|old| old.model != context.model) {
                    self.compaction = Default::default();
                }
                (self.context, self.requested_items) = (Some(context), None);
            }
            Event::UserSaid { input, text, extras } => {
                let images = extras.all_images().cloned().collect();
                self.said(&input, Item::User { text: extras.expansion.unwrap_or(text), images });
            }
            Event::ToolboxSaid { input, text } => self.said(&input, Item::user(as_notice(&text))),
            Event::MailRead { input, from, text } => self.said(&input, Item::user(as_mail(&from, &text))),
            Event::RequestRecorded { encoder, delta } => {
                self.requested_items =
                    self.compaction.under_way.is_none().then_some((encoder, self.transcript.len()));
                self.trailing_notices = 0;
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
            Event::ToolCalled { call, input, .. } => self.called(call, input.is_some(), stamp),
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
                self.change_turn(|turn| turn.paused = Some(Pause { seq: stamp.seq, reason, is_held: false }))
            }
            Event::Held { reason } => {
                self.change_turn(|turn| turn.paused = Some(Pause { seq: stamp.seq, reason, is_held: true }))
            }
            Event::HostCallStarted { call: _ } => {
                if let Some(Call { action: Ok(Action::Host { started, .. }), .. }) = self.next_call() {
                    *started = true;
                }
            }
            Event::Resumed => self.change_turn(|turn| {
                if turn.paused.take().is_some_and(|pause| pause.is_held) {
                    turn.spent = Spent::default();
                }
            }),
            Event::TurnEnded { inputs, outcome, output, usage } => {
                for id in &inputs {
                    self.unqueue(id);
                    self.inputs.end(id, stamp.seq);
                }
                if let Some(turn) = self.turn.take_if(|turn| inputs.contains(&turn.first.id)) {
                    self.ended(&turn, &outcome, output, stamp.seq);
                }
                self.usage.add(usage);
                self.updated = stamp;
            }
        }
    }

    fn ended(&mut self, turn: &Turn, outcome: &Outcome, output: Option<String>, seq: u64) {
        if *outcome == Outcome::Interrupted {
            self.queue.iter_mut().for_each(Queued::let_sleep);
        }
        if *outcome == Outcome::Interrupted && !turn.needs_no_model() {
            self.agents.cancel(None, seq);
        }
        if !turn.needs_no_model() && !matches!(turn.first.input, Input::Compact { .. }) {
            self.agents.note_end(outcome, output, seq);
        }
        self.checkpoint_after(turn);
        self.compaction.end_turn();
        self.context_use = self
            .context
            .as_ref()
            .map(|_| ContextUse { tokens: self.context_tokens(), window: self.window_tokens() });
    }

    fn ties(&self) -> Ties {
        Ties {
            servers: self.servers.memberships(),
            parent: self.agents.lineage().map(|own| own.parent.clone()),
            children: self.agents.children().map(|(id, _)| id.clone()).collect(),
        }
    }

    fn accept(&mut self, queued: Queued, stamp: Stamp) {
        if let (None, Input::Message { text, .. } | Input::Tick { text, .. }) = (&self.title, &queued.input) {
            self.title = text.trim().lines().next().map(|line| line.chars().take(TITLE_CHARACTERS).collect());
        }
        self.inputs.accept(queued.id.clone(), queued.input.digest(), stamp.seq);
        self.queue.push_back(queued);
        self.updated = stamp;
    }

    fn said(&mut self, input: &str, item: Item) {
        if let Some(turn) = self.turn.as_ref().filter(|turn| turn.first.id == input) {
            self.checkpoint_before(turn.seq);
        }
        let steering = self.unqueue(input).map(|queued| queued.id);
        self.change_turn(|turn| turn.steered_by.extend(steering));
        self.transcript.push(item);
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
        self.compaction.measure(self.transcript.len(), usage);
        let tokens =
            if usage.input == 0 { self.context_tokens() } else { usage.input.saturating_add(usage.output) };
        // Only by whole percents, since each change is a write to the index.
        let used = ContextUse { tokens, window: self.window_tokens() };
        if self.context_use.is_none_or(|old| old.tokens.abs_diff(tokens) >= used.window / 100) {
            self.context_use = Some(used);
        }
        self.change_turn(|turn| {
            turn.usage.add(usage);
            turn.spent =
                Spent { steps: turn.spent.steps + 1, tokens: turn.spent.tokens.saturating_add(tokens) };
        });
        self.go_to(Step::Answered { output: text, error: None });
    }

    fn called(&mut self, call: ToolCall, is_users: bool, Stamp { seq, time_ms }: Stamp) {
        let Some(turn) = &mut self.turn else { return };
        let action = match &turn.first.input {
            Input::Cell { code, timeout_ms } => {
                Ok(Action::Python(Code { source: code.clone(), timeout_ms: *timeout_ms }))
            }
            Input::Tool { name, arguments } => arguments_object(arguments)
                .and_then(|arguments| self.servers.call_for(Wish::tool(None, name, arguments)))
                .map(Action::Server),
            _ if is_users => arguments_object(&call.arguments)
                .and_then(|arguments| self.servers.call_for(Wish::of_model(arguments)?))
                .map(Action::Server),
            _ => {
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
        let call = Call { seq, time_ms, id: call.id, action, gate: Gate::open_if(is_users), is_users };
        match &mut turn.step {
            Step::Calling(calls) => calls.push_back(call),
            step => *step = Step::Calling(VecDeque::from([call])),
        }
        self.let_next_call_through();
    }

    fn let_next_call_through(&mut self) {
        let is_open = self.allows_everything()
            && self.turn.as_ref().is_some_and(|turn| turn.interrupted_call.is_none());
        self.next_call().filter(|_| is_open).into_iter().for_each(|call| call.gate = Gate::open_if(true));
    }

    fn finished(&mut self, CellResult { text, images, error }: CellResult) {
        let Some(Turn { step: Step::Calling(calls), first, has_results, .. }) = &mut self.turn else {
            return;
        };
        let Some(call) = calls.pop_front() else { return };
        *has_results = true;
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
            // The prompt of an MCP server's that a command stands for.
            _ if call.is_users && error.is_some() => {
                return self.go_to(Step::Answered { output: text, error });
            }
            _ if call.is_users => {
                self.transcript.push(Item::User { text: format!("That command's prompt:\n{shown}"), images });
                return self.go_to(Step::Thinking);
            }
            _ => {
                let (text, is_error) = (shown.to_owned(), error.is_some());
                self.transcript.push(Item::ToolResult { call_id: call.id, text, images, is_error });
                if calls.is_empty() {
                    self.go_to(Step::Thinking);
                }
                return self.let_next_call_through();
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
        self.compaction.forget_count();
        self.requested_items = None;
        for item in &mut self.transcript {
            if let Item::ToolResult { text, images, .. } | Item::User { text, images } = item
                && !std::mem::take(images).is_empty()
            {
                text.push_str("\n[The images here were removed, because the provider refused them.]");
            }
        }
        self.go_to(Step::Thinking);
    }

    pub(super) fn notice(&mut self, text: &str) {
        match self.trailing_notices {
            MOST_TRAILING_NOTICES => {
                _ = self.transcript.remove(self.transcript.len() - MOST_TRAILING_NOTICES)
            }
            _ => self.trailing_notices += 1,
        }
        self.transcript.push(Item::user(as_notice(text)));
    }

    fn unqueue(&mut self, id: &str) -> Option<Queued> {
        self.queue.remove(self.queue.iter().position(|queued| queued.id == id)?)
    }

    pub(super) fn go_to(&mut self, step: Step) {
        self.change_turn(|turn| turn.step = step);
    }

    pub(super) fn change_turn(&mut self, change: impl FnOnce(&mut Turn)) {
        self.turn.as_mut().map(change);
    }
}

impl Queued {
    /// The user has just stopped the model, so a notice that was waiting does not start it again.
    fn let_sleep(&mut self) {
        if let Input::Notice { wakes, .. } | Input::Mail { wakes, .. } = &mut self.input {
            *wakes = false;
        }
    }
}

fn as_notice(text: &str) -> String {
    format!("<notice>\n{}\n</notice>", text.trim_end())
}

/// Another agent's words must not pass for relume's or the user's.
fn as_mail(from: &str, text: &str) -> String {
    let quoted: String = text.trim_end().split(['\n', '\r']).map(|line| format!("> {line}\n")).collect();
    as_notice(&format!("Mail from the agent {from}:\n{quoted}"))
}
