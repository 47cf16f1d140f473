//! The time between two checkpoints of a turn. A turn has one, and one more after each wait for the user.

use std::ops::RangeInclusive;

use relume_journal::BlobId;

use crate::kernel::CellResult;
use crate::mcp::rpc;
use crate::model::ToolCall;

/// Tools that change no file of the workspace.
const HARMLESS: [&str; 2] = ["workflow", crate::guidance::SKILL];

#[derive(Clone, Default)]
pub struct Span {
    pub before: Option<Result<BlobId, String>>,
    pub after: Option<Result<BlobId, String>>,
    pub(super) began_ms: u64,
    /// When `after` had been taken.
    pub(super) ended_ms: Option<u64>,
    pub effect: Effect,
}

/// What calls may have done to the files.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Effect {
    #[default]
    Nothing,
    /// This many changes by the editor, which leaves a record of each.
    Edits(usize),
    Anything,
}

impl Span {
    pub(super) fn beginning_at(began_ms: u64) -> Self {
        Self { began_ms, ..Self::default() }
    }

    pub fn times_ms(&self) -> RangeInclusive<u64> {
        self.began_ms..=self.ended_ms.unwrap_or(u64::MAX)
    }

    pub(super) fn note_result(&mut self, call: Effect, result: &CellResult) {
        let is_refused_edit = call == Effect::Edits(1)
            && result.error.as_ref().is_some_and(|error| !error.contains("outcome unknown"));
        if !result.has_run() || is_refused_edit {
            return;
        }
        self.effect = match (self.effect, call) {
            (Effect::Nothing, effect) | (effect, Effect::Nothing) => effect,
            (Effect::Edits(earlier), Effect::Edits(more)) => Effect::Edits(earlier + more),
            _ => Effect::Anything,
        };
    }
}

impl Effect {
    pub(super) fn of(call: &ToolCall) -> Self {
        match call.name.as_str() {
            "text_editor" if rpc::value(&call.arguments)["command"] == "view" => Self::Nothing,
            "text_editor" => Self::Edits(1),
            name if HARMLESS.contains(&name) => Self::Nothing,
            _ => Self::Anything,
        }
    }
}
