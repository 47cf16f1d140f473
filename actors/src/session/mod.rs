//! A session: a queue of inputs, and at most one turn.
//!
//! A turn on a message goes `Preparing`, then round `Thinking`, `Requesting` and `Calling` for as long as
//! the model calls tools, and ends from `Answered`. A turn on the user's own cell or call
//! goes from `Preparing` to `Calling`.
//!
//! [`command`] is what comes in, [`decide`] and [`turn`] make events, [`event`] is what is stored, and [`apply`] folds it. Each
//! other concern has its own part of those in its own module. Only a `runner` and [`preparation`] do I/O.

mod agents;
mod apply;
pub mod approvals;
pub mod branches;
mod checkpoints;
mod command;
mod compaction;
mod decide;
mod errands;
mod event;
pub mod extras;
pub mod history;
pub mod input;
#[allow(missing_docs)]
pub mod past;
mod preparation;
mod prompt;
mod retry;
mod runner;
pub mod schedules;
pub mod servers;
pub mod submission;
mod summary;
pub mod terms;
mod tools;
mod turn;
pub mod view;

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;

use relume_journal::{BlobId, Journal};
use serde::{Deserialize, Serialize};

pub use command::{Command, Work};
pub use decide::absent;
pub use event::{Event, FailureCode, Input, Outcome};
pub use prompt::check_workspace;
pub use runner::{SessionRunner, Sessions};
pub use summary::Summary;
pub use tools::{PYTHON, catalogue};
#[cfg(test)]
pub use {agents::Mailing, checkpoints::Side, errands::Task};

use self::agents::Agents;
use self::approvals::{Approvals, Consent, Gate};
use self::branches::{Inheritance, Part, Timeline};
use self::checkpoints::Due;
use self::compaction::Compaction;
use self::errands::Errands;
use self::schedules::Schedules;
use self::servers::Servers;
use self::terms::{Choices, Findings, Spent, Terms};
use self::tools::Action;
use crate::home::{Home, Owner};
use crate::kernel::{self, Cell};
use crate::model::{Context, Item, Usage};
use crate::runtime::{Entity, Ledger, Stamp, index};
use crate::{ContextUse, Error};

/// A name can be used again after a deletion. The stream goes on, so no number in it comes twice.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Session {
    #[default]
    Absent,
    Open(Box<Open>),
    /// Deleted, with its kernel and files still to be removed.
    Disposing(Ties),
}

/// The servers that a deleted session is to leave, its parent, and its children.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ties {
    servers: Vec<(String, u64)>,
    parent: Option<String>,
    children: Vec<String>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Open {
    workspace: String,
    created: Stamp,
    /// The last event that changed what a listing shows.
    updated: Stamp,
    title: Option<String>,
    choices: Choices,
    configured_seq: u64,
    terms: Terms,
    findings: Findings,
    /// The nested instructions that are in the transcript.
    told_nested: BTreeSet<String>,
    pub servers: Servers,
    pub errands: Errands,
    pub agents: Agents,
    pub schedules: Schedules,
    approvals: Approvals,
    compaction: Compaction,
    /// As the last turn left it.
    context_use: Option<ContextUse>,
    checkpoints_due: VecDeque<Due>,
    /// For a fork: the session that it was made from, and the events that come before its own.
    source: Option<String>,
    ancestry: Vec<Part>,
    inheritance: Option<Inheritance>,
    inputs: Ledger,
    queue: VecDeque<Queued>,
    turn: Option<Turn>,
    context: Option<Context>,
    transcript: Vec<Item>,
    /// How many notices end the transcript, with no message after them.
    trailing_notices: usize,
    /// The last request, as recorded.
    request: String,
    /// That request's encoder and number of items, unless the context or any of them has changed since.
    requested_items: Option<(u32, usize)>,
    /// Of the turns that have ended.
    usage: Usage,
    losses_told_through: u64,
    /// What `workflow` last gave.
    plan: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Queued {
    id: String,
    input: Input,
    client: Option<String>,
    accepted_ms: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Turn {
    seq: u64,
    first: Queued,
    /// The messages that joined it on the way.
    steered_by: Vec<String>,
    step: Step,
    usage: Usage,
    spent: Spent,
    /// Since its last checkpoint was asked for.
    has_results: bool,
    /// The last checkpoint that it asked for closes its work, so a further call needs one before it.
    is_checkpointed: bool,
    /// For a rewind: the files as they were before it.
    saved_files: Option<BlobId>,
    /// Once an interrupt is asked for: the call that it found running, whose real result is still awaited.
    interrupted_call: Option<u64>,
    paused: Option<Pause>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Pause {
    seq: u64,
    reason: String,
    /// If not, it ends by itself once the settings allow.
    is_held: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Step {
    /// Reading the settings and the workspace's instructions.
    Preparing,
    /// About to ask the model.
    Thinking,
    Requesting {
        request: u64,
        failures: u32,
        not_before_ms: u64,
    },
    /// The calls of one reply, which run in order.
    Calling(VecDeque<Call>),
    /// The model answered with no call, or the user's cell is done.
    Answered {
        output: String,
        error: Option<String>,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Call {
    /// The number of its event, by which the kernel knows it.
    seq: u64,
    time_ms: u64,
    id: String,
    /// What to run, or what to tell the model instead.
    action: Result<Action, String>,
    gate: Gate,
    /// The user typed it, so the transcript does not have it.
    is_users: bool,
}

impl Entity for Session {
    const KIND: &'static str = "session";
    type Command = Command;
    type Event = Event;
    type Work = Work;

    fn decide(&self, command: Command, now_ms: u64) -> Result<Vec<Event>, Error> {
        decide::decide(self, command, now_ms)
    }

    fn follow_on(&self, _now_ms: u64) -> Vec<Event> {
        self.open().map(Open::follow_on).unwrap_or_default()
    }

    fn apply(&mut self, event: Event, stamp: Stamp) {
        apply::apply(self, event, stamp);
    }

    fn recall(&self, event: &mut Event, journal: &Journal, id: &str) -> Result<usize, Error> {
        let ((found, bytes), recalled) = match (event, self.open()) {
            (Event::Forked(fork), _) => {
                (Timeline::of_ancestors(journal, &fork.ancestry).recall(u64::MAX)?, &mut fork.recalled)
            }
            (Event::Rewound { to, recalled, .. }, Some(open)) => {
                (open.timeline(journal, id).recall(*to)?, recalled)
            }
            _ => return Ok(0),
        };
        *recalled = found;
        Ok(bytes)
    }

    fn drop_derived(&mut self) {
        if let Self::Open(open) = self
            && open.encode_last_request().is_some_and(|request| request == open.request)
        {
            open.request = String::new();
        }
    }

    fn restore_derived(&mut self) -> bool {
        let Self::Open(open) = self else { return true };
        if !open.request.is_empty() || open.requested_items.is_none() {
            return true;
        }
        open.request = open.encode_last_request().unwrap_or_default();
        !open.request.is_empty()
    }

    fn pending(&self) -> Vec<Work> {
        match self {
            Self::Absent => Vec::new(),
            Self::Open(open) => open.work(),
            Self::Disposing(_) => vec![Work::Dispose],
        }
    }

    fn index(&self, id: &str) -> Result<index::Entries, Error> {
        self.open().map_or(Ok(index::Entries::new()), |open| Summary::of(open).entries(id))
    }

    fn archive(&self, event: &Event, seq: u64) -> Result<index::Entries, Error> {
        match (self.open(), event) {
            (Some(open), Event::TurnEnded { inputs, .. }) => {
                open.inputs.archive(inputs, seq, open.created.seq)
            }
            _ => Ok(index::Entries::new()),
        }
    }
}

impl Session {
    pub fn open(&self) -> Option<&Open> {
        match self {
            Self::Open(open) => Some(open),
            Self::Absent | Self::Disposing(_) => None,
        }
    }
}

impl Open {
    fn work(&self) -> Vec<Work> {
        let mut work: Vec<_> = self.turn.iter().filter_map(|turn| turn.work(self)).collect();
        work.extend(
            self.server_work()
                .into_iter()
                .chain(self.errand_work())
                .chain(self.agent_work())
                .chain(self.schedules.work()),
        );
        work.extend(self.unplaced_calls().map(|(call, _)| Work::Locate { call }));
        work.extend(self.checkpoints_due.front().copied().map(Work::Checkpoint));
        work.extend(self.is_inheriting().then_some(Work::Inherit));
        work
    }

    pub fn timeline(&self, journal: &Journal, id: &str) -> Timeline {
        Timeline::of(journal, id, self.created.seq, &self.ancestry)
    }

    pub fn history_offset(&self) -> u64 {
        Part::offset_after(&self.ancestry)
    }

    pub fn workspace(&self) -> &str {
        &self.workspace
    }

    fn output_file(&self, home: &Home, session: &str, call: u64) -> PathBuf {
        home.output_file(Owner::new(session, &self.workspace, self.servers.sandbox.is_some()), call)
    }

    /// The last request as it was recorded, with its images by reference.
    pub fn last_request(&self) -> &str {
        &self.request
    }

    /// `None` if the context or the items of that request have changed since, or this build's encoders have.
    fn encode_last_request(&self) -> Option<String> {
        let (_, items) =
            self.requested_items.filter(|(encoder, _)| *encoder == crate::model::ENCODER_VERSION)?;
        Some(crate::model::encode(self.context.as_ref()?, self.transcript.get(..items)?))
    }

    /// The request that the state calls for now.
    pub fn encode_request(&self) -> Option<String> {
        Some(crate::model::encode(
            self.context.as_ref()?,
            self.request_for_summary().as_ref().unwrap_or(&self.transcript),
        ))
    }

    /// What the kernel is told in order to run the current call, if that is a cell.
    pub fn kernel_command(&self, session: &str) -> Option<kernel::Command> {
        let turn = self.turn.as_ref()?;
        let Call { seq, action: Ok(Action::Python(code)), .. } = turn.call()? else { return None };
        let (session, workspace) = (session.to_owned(), self.workspace.clone());
        let cell = Cell {
            session,
            workspace,
            code: code.source.clone(),
            timeout_ms: code.timeout_ms,
            sandbox: self.servers.sandbox.clone(),
        };
        let (losses_told_through, interrupt) = (self.losses_told_through, turn.interrupted_call.is_some());
        Some(kernel::Command::Run { call: *seq, cell, losses_told_through, interrupt })
    }
}

impl Turn {
    fn work(&self, open: &Open) -> Option<Work> {
        if let Some(pause) = &self.paused {
            return (!pause.is_held).then_some(Work::AwaitSettings { turn: self.seq });
        }
        match self.step {
            Step::Preparing if self.first.input.rewind().is_some() => (!open.has_checkpoint_due())
                .then_some(Work::Rewind { turn: self.seq, is_saved: self.saved_files.is_some() }),
            Step::Preparing => Some(Work::Prepare {
                turn: self.seq,
                chosen_seq: open.servers.chosen_seq.max(open.agents.bound_seq()),
            }),
            Step::Requesting { request, failures, not_before_ms } => {
                Some(Work::Request { request, failures, not_before_ms })
            }
            Step::Calling(_) if open.has_checkpoint_due() => None,
            Step::Calling(_) => {
                self.call().filter(|call| call.gate.consent == Consent::Given).map(|call| match call.action {
                    Ok(Action::Skill { .. }) => Work::LoadSkill { call: call.seq },
                    Ok(Action::Host { .. }) => Work::CallHost { call: call.seq },
                    Ok(Action::Server(_)) => {
                        Work::CallServer { call: call.seq, cancel: self.interrupted_call.is_some() }
                    }
                    Ok(Action::Python(_)) | Err(_) => {
                        Work::RunCell { call: call.seq, interrupt: self.interrupted_call.is_some() }
                    }
                })
            }
            Step::Thinking | Step::Answered { .. } => None,
        }
    }

    /// The call that is running, or is next.
    fn call(&self) -> Option<&Call> {
        match &self.step {
            Step::Calling(calls) => calls.front(),
            Step::Preparing | Step::Thinking | Step::Requesting { .. } | Step::Answered { .. } => None,
        }
    }

    fn needs_no_model(&self) -> bool {
        self.first.input.needs_no_model()
    }

    fn inputs(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.first.id).chain(&self.steered_by)
    }
}
