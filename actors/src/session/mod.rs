//! A session: a queue of inputs, and at most one turn.
//!
//! A turn on a message goes `Preparing`, then round `Thinking`, `Requesting` and `Calling` for as long as
//! the model calls tools, and ends from `Answered`. A turn on the user's own cell or call
//! goes from `Preparing` to `Calling`.
//!
//! [`event`] is what is stored, [`decide`] makes events, [`apply`] folds them, and only [`runner`] does I/O.

mod apply;
mod decide;
mod event;
pub mod history;
mod preparation;
mod prompt;
mod retry;
mod runner;
pub mod servers;
mod tools;
pub mod view;

use std::collections::VecDeque;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use decide::absent;
pub use event::{Approval, Event, FailureCode, Input, Outcome};
pub use prompt::check_workspace;
pub use runner::{SessionRunner, Sessions};
pub use tools::{PYTHON, catalogue};
pub use view::Summary;

use self::servers::{Choice, Offering, Servers};
use self::tools::Action;
use crate::home::{Home, Owner};
use crate::kernel::{self, Ask, Cell, CellResult, Loss};
use crate::model::{Context, Failure, Item, Reply, Usage};
use crate::runtime::{Entity, Ledger, Stamp, index};
use crate::{Answer, Error, Sandbox};

/// A name can be used again after a deletion. The stream goes on, so no number in it comes twice.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Session {
    #[default]
    Absent,
    Open(Box<Open>),
    /// Deleted, with its kernel and files still to be removed, and these servers to be left.
    Disposing(Vec<(String, u64)>),
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Open {
    workspace: String,
    created: Stamp,
    /// The last event that changed what a listing shows.
    updated: Stamp,
    title: Option<String>,
    model: Option<String>,
    approval: Option<Approval>,
    sandbox: Option<Sandbox>,
    is_without_servers: bool,
    configured_seq: u64,
    pub servers: Servers,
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
    /// Once an interrupt is asked for: the call that it found running, whose real result is still awaited.
    interrupted_call: Option<u64>,
    paused: Option<Pause>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Pause {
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
}

#[derive(Clone, Debug)]
pub enum Command {
    Create {
        workspace: String,
    },
    Configure {
        model: Option<String>,
        approval: Option<Approval>,
        sandbox: Option<Sandbox>,
        mcp: bool,
        version: u64,
    },
    /// Refused as stale unless the sender has looked for `id` in the archive since `forgot_at`.
    Submit {
        id: String,
        input: Input,
        client: Option<String>,
        forgot_at: u64,
    },
    /// From its toolbox, whose event has that number.
    Notify {
        number: u64,
        text: String,
        wakes: bool,
    },
    /// Ends the turn of that input, or whichever is running.
    Interrupt {
        input: Option<String>,
    },
    Resume,
    Delete,
    /// Pauses the turn until the user resumes it, unless it would spend nothing more anyway.
    Hold {
        reason: String,
    },
    /// Ends the open calls as `outcome unknown`. For a journal that was imported or salvaged.
    AbandonCalls {
        why: String,
    },
    /// Only the preparing of a turn may change the sandbox.
    ChooseServers {
        choice: Choice,
        relists: bool,
        for_turn: Option<u64>,
    },
    Answer {
        question: String,
        answer: Answer,
    },
    /// All that the kernel is waiting for.
    Asks(Vec<Ask>),
    // The rest are the reports of tasks. Each names what it answers, so a late one changes nothing.
    Prepared {
        turn: u64,
        context: Option<(Context, Offering)>,
        loss: Option<Loss>,
    },
    CannotPrepare {
        turn: u64,
        reason: String,
    },
    /// The turn cannot go on until a client brings a key or mends the settings.
    Pause {
        turn: u64,
        reason: String,
    },
    Replied {
        request: u64,
        reply: Reply,
    },
    RequestFailed {
        request: u64,
        failures: u32,
        failure: Failure,
        max_retries: u32,
    },
    StartHostCall {
        call: u64,
    },
    CallFinished {
        call: u64,
        result: CellResult,
    },
    ErrandEnded {
        errand: u64,
        error: Option<String>,
    },
    Questions {
        server: String,
        open: Vec<(u64, String)>,
    },
    ServerLeft {
        server: String,
        since: u64,
    },
    Disposed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// It begins again if the session's servers change.
    Prepare {
        turn: u64,
        chosen_seq: u64,
    },
    /// Send the recorded request once the time has come. That time is the retry's journaled timer.
    Request {
        request: u64,
        failures: u32,
        not_before_ms: u64,
    },
    RunCell {
        call: u64,
        interrupt: bool,
    },
    CallHost {
        call: u64,
    },
    CallServer {
        call: u64,
        cancel: bool,
    },
    Errand {
        errand: u64,
        cancel: bool,
    },
    WatchQuestions {
        server: String,
    },
    Answer {
        question: u64,
    },
    Leave {
        server: String,
        since: u64,
    },
    AwaitSettings {
        turn: u64,
    },
    Dispose,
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

    fn pending(&self) -> Vec<Work> {
        match self {
            Self::Absent => Vec::new(),
            Self::Open(open) => open
                .turn
                .iter()
                .filter_map(|turn| turn.work(open.servers.chosen_seq))
                .chain(open.server_work())
                .collect(),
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
    pub fn forgot_inputs_at(&self) -> u64 {
        self.inputs.forgot_at
    }

    fn output_file(&self, home: &Home, session: &str, call: u64) -> PathBuf {
        home.output_file(Owner::new(session, &self.workspace, self.servers.sandbox.is_some()), call)
    }

    /// The last request as it was recorded, with its images by reference.
    pub fn last_request(&self) -> &str {
        &self.request
    }

    /// The request that the state calls for now.
    pub fn encode_request(&self) -> Option<String> {
        Some(crate::model::encode(self.context.as_ref()?, &self.transcript))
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
    fn work(&self, chosen_seq: u64) -> Option<Work> {
        if let Some(pause) = &self.paused {
            return (!pause.is_held).then_some(Work::AwaitSettings { turn: self.seq });
        }
        match self.step {
            Step::Preparing => Some(Work::Prepare { turn: self.seq, chosen_seq }),
            Step::Requesting { request, failures, not_before_ms } => {
                Some(Work::Request { request, failures, not_before_ms })
            }
            Step::Calling(_) => self.call().map(|call| match call.action {
                Ok(Action::Host { .. }) => Work::CallHost { call: call.seq },
                Ok(Action::Server(_)) => {
                    Work::CallServer { call: call.seq, cancel: self.interrupted_call.is_some() }
                }
                Ok(Action::Python(_)) | Err(_) => {
                    Work::RunCell { call: call.seq, interrupt: self.interrupted_call.is_some() }
                }
            }),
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

    /// A cell or a call that the user typed.
    fn needs_no_model(&self) -> bool {
        self.first.input.needs_no_model()
    }

    fn inputs(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.first.id).chain(&self.steered_by)
    }
}
