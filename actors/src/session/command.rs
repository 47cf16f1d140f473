//! What a session can be told, and what it can have in progress.

use relume_journal::BlobId;

use super::Input;
use super::agents::{Birth, Ceiling, Standing};
use super::approvals::Place;
use super::branches::{Fork, Recalled};
use super::checkpoints::Due;
use super::event::Extras;
use super::servers::{Choice, Offering};
use super::terms::{Choices, Findings, Terms};
use crate::kernel::{Ask, CellResult, Loss};
use crate::model::{Context, Failure, Reply};
use crate::{Answer, Decision, When};

#[derive(Clone, Debug)]
pub enum Command {
    Create {
        workspace: String,
    },
    /// Made as a fork. Refused if it exists as anything else.
    Fork(Fork),
    /// Made as a subagent, with its first message.
    Bear {
        birth: Birth,
        task: String,
        client: Option<String>,
    },
    Configure {
        choices: Choices,
        version: u64,
    },
    SetTerms(Terms),
    Approve {
        id: String,
        decision: Decision,
        reason: Option<String>,
        client: Option<String>,
    },
    Grant {
        tool: String,
    },
    Schedule {
        id: String,
        prompt: String,
        when: When,
        next_ms: u64,
    },
    Unschedule {
        id: String,
    },
    /// From its parent.
    Cancel {
        mark: u64,
    },
    HearChild {
        child: String,
        seq: u64,
        standing: Standing,
    },
    ChildGone {
        child: String,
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
        terms: Terms,
        context: Option<(Context, Offering, Findings)>,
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
    Placed {
        call: u64,
        place: Place,
    },
    Checkpointed {
        due: Due,
        files: Result<BlobId, String>,
    },
    Inherited {
        notice: Option<String>,
    },
    FilesSaved {
        turn: u64,
        files: BlobId,
    },
    Rewound {
        turn: u64,
        recalled: Recalled,
        files: Option<(BlobId, String)>,
    },
    Tick {
        schedule: String,
        since: u64,
        next_ms: Option<u64>,
        extras: Extras,
    },
    Spawn {
        errand: u64,
        child: String,
    },
    Bind(Ceiling),
    ParentTold {
        seq: u64,
    },
    ChildCancelled {
        child: String,
        mark: u64,
    },
    Disposed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// It begins again if the session's servers or its parent's rights change.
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
    LoadSkill {
        call: u64,
    },
    /// Find where a call's path leads.
    Locate {
        call: u64,
    },
    Checkpoint(Due),
    /// Copy a fork's variables.
    Inherit,
    Rewind {
        turn: u64,
        is_saved: bool,
    },
    Tick {
        schedule: String,
        since: u64,
        due_ms: u64,
    },
    TellParent {
        seq: u64,
    },
    FollowParent {
        bound_seq: u64,
    },
    CancelChild {
        child: String,
        mark: u64,
    },
    Dispose,
}
