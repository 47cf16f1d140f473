//! What a `session/ID` stream holds. These types are stored: add variants at the end, and change nothing else.

use std::sync::Arc;

use relume_journal::BlobId;
use serde::{Deserialize, Serialize};

use super::servers::{Choice, Offer};
use crate::Sandbox;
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
        sandbox: Option<Sandbox>,
        mcp: bool,
    },
    InputAccepted {
        id: String,
        input: Input,
        /// Who gave it, if the host said.
        client: Option<String>,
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
    /// With `input`, the call is one that the user typed. `client` began the turn.
    ToolCalled {
        call: ToolCall,
        input: Option<String>,
        client: Option<String>,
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
    /// With `relists`, the session joins even its old servers anew, and so they list their tools again.
    ServersChosen {
        choice: Choice,
        relists: bool,
    },
    ServerLeft {
        server: String,
    },
    ServersOffered {
        offers: Vec<Offer>,
    },
    /// `ask` is the number of the kernel's event.
    ErrandAccepted {
        ask: u64,
        request: Arc<str>,
        client: Option<String>,
    },
    ErrandCancelled {
        ask: u64,
    },
    /// The kernel's stream has the answer.
    ErrandEnded {
        errand: u64,
        error: Option<String>,
    },
    ErrandsAbandoned,
    /// `server` is an id, and `number` that of the event in its stream.
    QuestionAsked {
        server: String,
        name: String,
        number: u64,
        params: String,
    },
    QuestionAnswered {
        question: u64,
        answer: String,
    },
    /// The server has its answer, or no longer wants one.
    QuestionClosed {
        question: u64,
    },
    /// As `UserSaid`, for an input that is a notice.
    ToolboxSaid {
        input: String,
        text: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Message {
        text: String,
        steer: bool,
    },
    Cell {
        code: String,
        timeout_ms: Option<u64>,
    },
    /// `name` is `server/tool` or one of the toolbox's, and `arguments` a JSON object.
    Tool {
        name: String,
        arguments: String,
    },
    /// It joins the running turn at its next step. With none, it gets one of its own only if it `wakes`.
    Notice {
        text: String,
        wakes: bool,
    },
}

impl Input {
    /// A cell or a call that the user typed.
    pub fn needs_no_model(&self) -> bool {
        matches!(self, Self::Cell { .. } | Self::Tool { .. })
    }

    pub fn digest(&self) -> BlobId {
        let (head, text) = match self {
            Self::Message { text, steer } => (format!("message {steer}"), text),
            Self::Cell { code, timeout_ms } => (format!("cell {}", timeout_ms.unwrap_or_default()), code),
            Self::Tool { name, arguments } => (format!("tool {name:?}"), arguments),
            Self::Notice { text, .. } => ("notice".into(), text),
        };
        BlobId::of(format!("{head}\n{text}").as_bytes())
    }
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
    /// The user's cell raised, timed out or lost its kernel, or the user's call to a tool failed.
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
