//! What governs a session: its own choices, then the settings, and for a subagent its parent's rights. These types are stored.

use serde::{Deserialize, Serialize};

use super::{Event, Open, Turn};
use crate::guidance::Nested;
use crate::model::Item;
use crate::{Approval, Effort, Rule, Sandbox, Settings};

/// What it has chosen in place of the settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Choices {
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub approval: Option<Approval>,
    pub sandbox: Option<Sandbox>,
    pub is_without_servers: bool,
    pub max_steps: Option<u64>,
    pub max_tokens: Option<u64>,
}

/// The settings that decisions depend on, as they were last read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub approval: Approval,
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
    pub max_steps: Option<u64>,
    pub max_tokens: Option<u64>,
    pub has_checkpoints: bool,
    pub subagent_depth: u32,
    pub subagents_at_once: u32,
}

/// What was found in the user's files, beyond the instructions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub nested: Vec<Nested>,
    pub problems: Vec<String>,
}

/// What a turn has used since it began, or was last let go on.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    pub steps: u64,
    pub tokens: u64,
}

impl Terms {
    pub fn of(settings: &Settings) -> Self {
        Self {
            approval: settings.approval,
            allow: settings.allow.clone(),
            deny: settings.deny.clone(),
            max_steps: settings.max_steps,
            max_tokens: settings.max_tokens,
            has_checkpoints: settings.checkpoint_bytes > 0,
            subagent_depth: settings.subagent_depth,
            subagents_at_once: settings.subagents_at_once,
        }
    }
}

impl Open {
    pub(super) fn approval(&self) -> Approval {
        match (self.choices.approval, self.agents.ceiling()) {
            (own, Some(ceiling)) => own.unwrap_or(ceiling.approval).stricter(ceiling.approval),
            (own, None) => own.unwrap_or(self.terms.approval),
        }
    }

    /// Those that allow, and those that deny. A subagent has its parent's.
    pub(super) fn rules(&self) -> (&[Rule], &[Rule]) {
        self.agents.ceiling().map_or((&self.terms.allow, &self.terms.deny), |own| (&own.allow, &own.deny))
    }

    /// `None` leaves it to the settings.
    pub fn sandbox(&self) -> Option<Sandbox> {
        self.agents
            .ceiling()
            .filter(|ceiling| ceiling.is_boxed)
            .map(|_| Sandbox::Workspace)
            .or(self.choices.sandbox)
    }

    pub(super) fn has_servers(&self) -> bool {
        !self.choices.is_without_servers && self.agents.ceiling().is_none_or(|ceiling| ceiling.has_servers)
    }

    pub(super) fn take_terms(&self, terms: Terms) -> Option<Event> {
        (terms != self.terms).then_some(Event::TermsSet(terms))
    }

    /// The user hears of each problem once.
    pub(super) fn take_findings(&self, findings: Findings) -> Vec<Event> {
        let new = findings.problems.iter().filter(|problem| !self.findings.problems.contains(problem));
        let notices: Vec<_> =
            new.map(|text| Event::Noticed { text: text.clone(), for_model: false }).collect();
        (findings != self.findings).then_some(Event::FilesRead(findings)).into_iter().chain(notices).collect()
    }

    /// A folder's instructions follow the first call that names the folder.
    pub(super) fn tell_of_folder(&self) -> Option<Event> {
        let mut untold =
            self.findings.nested.iter().filter(|nested| !self.told_nested.contains(&nested.path));
        let calls = self
            .transcript
            .iter()
            .rev()
            .find_map(|item| if let Item::Assistant { calls, .. } = item { Some(calls) } else { None })?;
        let touched = untold.find(|nested| calls.iter().any(|call| nested.is_touched_by(&call.arguments)));
        touched.map(|nested| Event::InstructionsTold(nested.clone()))
    }

    pub(super) fn hold_at_limit(&self, turn: &Turn) -> Option<Event> {
        let limits = [
            (turn.spent.steps, self.choices.max_steps.or(self.terms.max_steps), "steps"),
            (turn.spent.tokens, self.choices.max_tokens.or(self.terms.max_tokens), "tokens"),
        ];
        limits.into_iter().find_map(|(spent, limit, unit)| {
            let limit = limit.filter(|limit| spent >= *limit && spent > 0)?;
            Some(Event::Held { reason: format!("it has reached its limit of {limit} {unit}") })
        })
    }
}
