//! What a `session/ID` stream holds. These types are stored: add variants at the end, and change nothing else.

use std::sync::Arc;

use relume_journal::BlobId;
use serde::{Deserialize, Serialize};

use super::agents::{Birth, Ceiling, Standing};
use super::approvals::Place;
use super::branches::{Fork, Recalled, Scope};
use super::checkpoints::Side;
use super::compaction::Cut;
use super::servers::{Choice, Offer};
use super::terms::{Choices, Findings, Terms};
use crate::guidance::Nested;
use crate::kernel::CellResult;
use crate::model::{Context, Delta, Image, ToolCall, Usage};
use crate::{Decision, When};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Created {
        workspace: String,
    },
    Configured(Choices),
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
        extras: Extras,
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
    TermsSet(Terms),
    FilesRead(Findings),
    InstructionsTold(Nested),
    /// In these five, `call` is the number of a `ToolCalled` or an `ErrandAccepted`.
    CallPlaced {
        call: u64,
        place: Place,
    },
    CallCleared {
        call: u64,
    },
    CallRefused {
        call: u64,
        why: String,
    },
    ApprovalAsked {
        call: u64,
    },
    ApprovalDecided {
        call: u64,
        tool: String,
        decision: Decision,
        reason: Option<String>,
        client: Option<String>,
    },
    /// The user said "always" to a subagent's call.
    ToolGranted {
        tool: String,
    },
    PlanModeTold {
        is_on: bool,
    },
    /// The next request asks for a summary. `error` is what was wrong with the last.
    CompactionBegan {
        cut: Cut,
        refused_tokens: Option<u64>,
        error: Option<String>,
    },
    /// The transcript's first `items` give way to the summary, and to the user's last message if that was among them.
    Compacted {
        summary: String,
        items: usize,
        said: Option<String>,
        usage: Usage,
    },
    /// A stream's first event, as `Created` and `Born` are.
    Forked(Fork),
    /// The fork has its source's variables, or cannot have them.
    Inherited,
    /// `to` is a number in the history, and `files` the checkpoint that was restored.
    Rewound {
        to: u64,
        files: Option<BlobId>,
        text: String,
        #[serde(skip)]
        recalled: Recalled,
    },
    Checkpointed {
        turn: u64,
        side: Side,
        files: Result<BlobId, String>,
    },
    /// Before a restore.
    FilesSaved {
        files: BlobId,
    },
    Scheduled {
        id: String,
        prompt: String,
        when: When,
        next_ms: u64,
    },
    /// With no `input`, the tick is skipped.
    Ticked {
        id: String,
        next_ms: Option<u64>,
        input: Option<String>,
    },
    Unscheduled {
        id: String,
    },
    Born(Birth),
    Bound(Ceiling),
    StandingChanged(Standing),
    ParentTold,
    /// `mark` is a number in the parent's stream.
    Cancelled {
        mark: u64,
    },
    ChildSpawned {
        errand: u64,
        child: String,
    },
    /// `seq` is a number in the child's stream.
    ChildHeard {
        child: String,
        seq: u64,
        is_working: bool,
        approvals: Option<String>,
    },
    ChildCancelled {
        child: String,
    },
    ChildGone {
        child: String,
    },
    /// As `UserSaid`, for mail.
    MailRead {
        input: String,
        from: String,
        text: String,
    },
    /// The checkpoint beside a message's first request needs no such event.
    CheckpointWanted {
        side: Side,
    },
}

/// What was added to a message as it was submitted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extras {
    /// What the model gets in place of the text: a command's own, or the text with the files that it mentions.
    pub expansion: Option<String>,
    pub images: Vec<Image>,
    pub mentioned_images: Vec<Image>,
    /// The arguments of the call to an MCP server that gives the command's text.
    pub prompt: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Message {
        text: String,
        steer: bool,
        extras: Extras,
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
    /// From a parent or a child. It joins a turn as a notice does.
    Mail {
        from: String,
        text: String,
        wakes: bool,
    },
    /// A schedule's message.
    Tick {
        text: String,
        extras: Extras,
    },
    Compact {
        focus: Option<String>,
    },
    /// With `files`, it restores the whole checkpoint of that point.
    Rewind {
        asked: Option<u64>,
        to: u64,
        files: bool,
    },
    /// It also takes back what the session's own turns did to the files.
    RewindOwn {
        asked: Option<u64>,
        to: u64,
        force: bool,
    },
}

impl Extras {
    pub fn all_images(&self) -> impl Iterator<Item = &Image> {
        self.images.iter().chain(&self.mentioned_images)
    }
}

impl Input {
    /// A cell or a call that the user typed, or a rewind.
    pub fn needs_no_model(&self) -> bool {
        matches!(self, Self::Cell { .. } | Self::Tool { .. }) || self.rewind().is_some()
    }

    /// For a rewind: the point, and which files go back.
    pub fn rewind(&self) -> Option<(u64, Scope)> {
        match *self {
            Self::Rewind { to, files: false, .. } => Some((to, Scope::Conversation)),
            Self::Rewind { to, files: true, .. } => Some((to, Scope::AllFiles)),
            Self::RewindOwn { to, force, .. } => Some((to, Scope::OwnFiles { force })),
            _ => None,
        }
    }

    pub fn joins_a_turn(&self) -> bool {
        matches!(self, Self::Message { steer: true, .. } | Self::Notice { .. } | Self::Mail { .. })
    }

    pub fn text(&self) -> &str {
        match self {
            Self::Message { text, .. }
            | Self::Notice { text, .. }
            | Self::Mail { text, .. }
            | Self::Tick { text, .. } => text,
            Self::Cell { code: text, .. } | Self::Tool { arguments: text, .. } => text,
            Self::Compact { focus } => focus.as_deref().unwrap_or_default(),
            Self::Rewind { .. } | Self::RewindOwn { .. } => "",
        }
    }

    /// The size of its text, with what was added to that.
    pub fn bytes(&self) -> usize {
        let added = match self {
            Self::Message { extras, .. } | Self::Tick { extras, .. } => extras.expansion.as_deref(),
            _ => None,
        };
        self.text().len() + added.map_or(0, str::len)
    }

    /// Of what the sender gave, and not of what was found for it, which may have changed when it is sent again.
    pub fn digest(&self) -> BlobId {
        let head = match self {
            Self::Message { steer, extras, .. } => extras
                .images
                .iter()
                .fold(format!("message {steer}"), |head, image| format!("{head} {}", image.blob)),
            Self::Cell { timeout_ms, .. } => format!("cell {}", timeout_ms.unwrap_or_default()),
            Self::Tool { name, .. } => format!("tool {name:?}"),
            Self::Notice { .. } | Self::Mail { .. } | Self::Tick { .. } => "notice".into(),
            Self::Compact { .. } => "compact".into(),
            Self::Rewind { asked, .. } | Self::RewindOwn { asked, .. } => {
                let files = !matches!(self, Self::Rewind { files: false, .. });
                format!("rewind {} {files}", asked.map_or("last".into(), |seq| seq.to_string()))
            }
        };
        BlobId::of(format!("{head}\n{}", self.text()).as_bytes())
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
    /// There is no model, key, Python, workspace or checkpoint to work with.
    Configuration,
    /// The provider refused, or could not be reached.
    Provider,
    /// The user's cell raised, timed out or lost its kernel, or the user's call to a tool failed.
    Cell,
}
