//! A session: a queue of inputs, and at most one turn.
//!
//! A turn on a message goes `Preparing`, then round `Thinking`, `Requesting` and `Calling` for as long as
//! the model calls tools, and ends from `Answered`. A turn on a cell goes from `Preparing` to `Calling`.
//!
//! [`event`] is what is stored, [`decide`] makes events, [`apply`] folds them, and only [`runner`] does I/O.

mod apply;
mod decide;
mod event;
pub mod history;
mod prompt;
mod retry;
mod runner;
mod tools;
pub mod view;

use std::collections::{BTreeMap, VecDeque};

use relume_journal::BlobId;
use serde::{Deserialize, Serialize};

pub use decide::absent;
pub use event::{Approval, Event, FailureCode, Input, Outcome};
pub use prompt::check_workspace;
pub use runner::SessionRunner;
pub use view::Summary;

use self::tools::Code;
use crate::Error;
use crate::kernel::{CellResult, Loss};
use crate::model::{Context, Failure, Item, Reply, Usage};
use crate::runtime::{Entity, Stamp, index};

/// A name can be used again after a deletion. The stream goes on, so no number in it comes twice.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Session {
    #[default]
    Absent,
    Open(Box<Open>),
    /// Deleted, with its kernel and files still to be removed.
    Disposing,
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
    configured_seq: u64,
    inputs: BTreeMap<String, Accepted>,
    queue: VecDeque<Queued>,
    turn: Option<Turn>,
    context: Option<Context>,
    transcript: Vec<Item>,
    /// The last request, as recorded.
    request: String,
    /// Of the turns that have ended.
    usage: Usage,
    losses_told_through: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Accepted {
    seq: u64,
    digest: BlobId,
    /// The event that holds its outcome.
    ended_seq: Option<u64>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Queued {
    id: String,
    input: Input,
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
    paused: Option<String>,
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
    id: String,
    /// What to run, or what to tell the model instead.
    code: Result<Code, String>,
}

#[derive(Clone, Debug)]
pub enum Command {
    Create {
        workspace: String,
    },
    Configure {
        model: Option<String>,
        approval: Option<Approval>,
        version: u64,
    },
    Submit {
        id: String,
        input: Input,
    },
    /// Ends the turn of that input, or whichever is running.
    Interrupt {
        input: Option<String>,
    },
    Resume,
    Delete,
    // The rest are the reports of tasks. Each names what it answers, so a late one changes nothing.
    Prepared {
        turn: u64,
        context: Option<Context>,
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
    CellFinished {
        call: u64,
        result: CellResult,
    },
    Disposed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Prepare {
        turn: u64,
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
            Self::Open(open) => open.turn.iter().filter_map(Turn::work).collect(),
            Self::Disposing => vec![Work::Dispose],
        }
    }

    fn index(&self, id: &str) -> Result<index::Entries, Error> {
        self.open().map_or(Ok(index::Entries::new()), |open| Summary::of(open).entries(id))
    }
}

impl Session {
    pub fn open(&self) -> Option<&Open> {
        match self {
            Self::Open(open) => Some(open),
            Self::Absent | Self::Disposing => None,
        }
    }
}

impl Turn {
    fn work(&self) -> Option<Work> {
        match self.step {
            _ if self.paused.is_some() => Some(Work::AwaitSettings { turn: self.seq }),
            Step::Preparing => Some(Work::Prepare { turn: self.seq }),
            Step::Requesting { request, failures, not_before_ms } => {
                Some(Work::Request { request, failures, not_before_ms })
            }
            Step::Calling(_) => self
                .call()
                .map(|call| Work::RunCell { call: call.seq, interrupt: self.interrupted_call.is_some() }),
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

    fn is_cell(&self) -> bool {
        matches!(self.first.input, Input::Cell { .. })
    }

    fn inputs(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.first.id).chain(&self.steered_by)
    }
}
