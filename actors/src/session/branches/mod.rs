//! Forks and rewinds. Each is one small event that points into a [`Timeline`], and the fold reads what it points at.

mod files;
mod marks;
mod runner;
mod span;
mod timeline;

use serde::{Deserialize, Serialize};

pub use files::{Scope, Target};
pub use marks::Marks;
pub use timeline::{Moment, Part, Timeline};

use super::terms::Choices;
use super::{Event, Open, Outcome, Step, Turn};
use crate::model::Item;

/// A conversation as it was at some point.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recalled {
    transcript: Vec<Item>,
    plan: Option<String>,
    title: Option<String>,
    is_plan_mode_told: bool,
    /// The first call that had no result yet, by its number in its own stream.
    open_call: Option<u64>,
    has_cells: bool,
}

/// It is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fork {
    pub workspace: String,
    pub ancestry: Vec<Part>,
    pub source: String,
    pub choices: Choices,
    #[serde(skip)]
    pub recalled: Recalled,
}

/// Variables that a new fork is still to get.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inheritance {
    session: String,
    before_call: u64,
}

impl Open {
    pub(super) fn forked(mut self, Fork { ancestry, source, choices, recalled, .. }: Fork) -> Self {
        self.inheritance = ancestry.last().filter(|_| recalled.has_cells).map(|part| Inheritance {
            session: part.session.clone(),
            before_call: recalled.open_call.unwrap_or(part.through + 1),
        });
        (self.ancestry, self.source, self.choices, self.title) =
            (ancestry, Some(source), choices, recalled.title.clone());
        self.take_up(recalled);
        self
    }

    /// What a fork of it starts with. A subagent's fork gains no rights.
    pub fn choices_for_fork(&self) -> Choices {
        let approval = self.agents.ceiling().map(|_| self.approval()).or(self.choices.approval);
        Choices {
            approval,
            sandbox: self.sandbox(),
            is_without_servers: !self.has_servers(),
            ..self.choices.clone()
        }
    }

    pub fn rewinding_to(&self) -> Option<u64> {
        self.turn.as_ref()?.first.input.rewind().map(|(to, _)| to)
    }

    pub fn is_inheriting(&self) -> bool {
        self.inheritance.is_some()
    }

    pub(super) fn rewound(&mut self, recalled: Recalled, notice: &str) {
        self.take_up(recalled);
        self.notice(notice);
    }

    fn take_up(&mut self, recalled: Recalled) {
        (self.transcript, self.plan) = (recalled.transcript, recalled.plan);
        self.begin_afresh();
        self.approvals.is_plan_mode_told = recalled.is_plan_mode_told;
    }

    /// A provider refuses a call with no result, and its own form of the last reply may hold later calls.
    fn recalled(&self, has_cells: bool) -> Recalled {
        let mut transcript = self.transcript.clone();
        let step = self.turn.as_ref().map(|turn| &turn.step);
        let calls = if let Some(Step::Calling(calls)) = step { calls.iter().collect() } else { Vec::new() };
        let is_models = self.turn.as_ref().is_some_and(|turn| !turn.needs_no_model());
        if is_models && matches!(step, Some(Step::Calling(_) | Step::Answered { .. })) {
            let last = transcript
                .iter_mut()
                .rev()
                .find_map(|item| if let Item::Assistant { native, .. } = item { Some(native) } else { None });
            last.map(Option::take);
        }
        let unanswered = calls.iter().filter(|call| is_models && !call.is_users).map(|call| Item::ToolResult {
            call_id: call.id.clone(),
            text: "[outcome unknown: the conversation branched off before this call's result. It may have done its work.]".into(),
            images: Vec::new(),
            is_error: true,
        });
        transcript.extend(unanswered);
        let (open_call, is_plan_mode_told) =
            (calls.first().map(|call| call.seq), self.approvals.is_plan_mode_told);
        Recalled {
            transcript,
            plan: self.plan.clone(),
            title: self.title.clone(),
            is_plan_mode_told,
            open_call,
            has_cells,
        }
    }
}

impl Turn {
    /// `files` is the checkpoint that was restored, with a word on how that went.
    pub(super) fn rewind(
        &self,
        to: u64,
        recalled: Recalled,
        files: Option<(relume_journal::BlobId, String)>,
    ) -> Vec<Event> {
        let (files, said) = files.unzip();
        let said = said.unwrap_or("Files are not restored, and may have later changes.".into());
        let text = format!(
            "The user has rewound the conversation to #{to}. {said} The Python kernel and background jobs are not rewound."
        );
        vec![
            Event::Rewound { to, files, text: text.clone(), recalled },
            self.end(Outcome::Completed, Some(text)),
        ]
    }
}
