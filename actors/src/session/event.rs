//! What a `session/ID` stream holds. These types are stored: add variants at the end, and change nothing else.

use serde::{Deserialize, Serialize};

use crate::kernel::CellResult;
use crate::model::{Context, Delta, ToolCall, Usage};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Created {
        workspace: String,
    },
    Configured {
        model: Option<String>,
        approval: Option<Approval>,
    },
    InputAccepted {
        id: String,
        input: Input,
    },
    TurnStarted {
        input: String,
    },
    ContextChanged(Context),
    /// A message joins the transcript: the one that began the turn, or one that steers it.
    UserSaid {
        input: String,
        text: String,
    },
    RequestRecorded {
        encoder: u32,
        delta: Delta,
    },
    RetryScheduled {
        error: String,
        delay_ms: u64,
    },
    /// The provider refused what was sent back, so no later request holds what came before this event.
    ReasoningDropped {
        error: String,
    },
    ImagesDropped {
        error: String,
    },
    /// The reply's calls follow as events of their own.
    Replied {
        text: String,
        reasoning: String,
        native: Option<String>,
        usage: Usage,
    },
    /// With `input`, the call is a cell that the user typed.
    ToolCalled {
        call: ToolCall,
        input: Option<String>,
    },
    ToolFinished {
        call: u64,
        id: String,
        result: CellResult,
    },
    Noticed {
        text: String,
        for_model: bool,
    },
    KernelLossTold {
        through: u64,
        text: String,
    },
    InterruptRequested {
        call: u64,
    },
    Paused {
        reason: String,
    },
    Resumed,
    /// Also ends inputs that were still queued.
    TurnEnded {
        inputs: Vec<String>,
        outcome: Outcome,
        output: Option<String>,
        usage: Usage,
    },
    Deleted,
    Disposed,
    /// A pause that only the user ends.
    Held {
        reason: String,
    },
    /// From here on a call to one of the host's tools may have run.
    HostCallStarted {
        call: u64,
    },
    /// Stands where an event of a deleted session was, so that a later one of the same name keeps its numbers.
    Purged,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Message { text: String, steer: bool },
    Cell { code: String, timeout_ms: Option<u64> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    Failed { code: FailureCode, error: String },
    Interrupted,
}

/// What made a turn fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureCode {
    /// There is no model, key, Python or workspace to work with.
    Configuration,
    /// The provider refused, or could not be reached.
    Provider,
    /// The user's cell raised, timed out or lost its kernel.
    Cell,
}

/// Whether a model's tool calls need the user's consent. It is recorded, and does not yet hold any call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Approval {
    /// Ask first.
    Ask,
    /// Never ask.
    Auto,
}
