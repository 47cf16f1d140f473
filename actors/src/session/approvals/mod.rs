//! Approvals. Each call of a model's, or of its cells', passes a [`Gate`] before it runs.

mod deed;
mod place;
mod rule_text;
mod rules;
mod script;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use place::Place;
pub use rules::Rule;

use self::deed::{Deed, Nature};
use super::errands::Task;
use super::tools::Action;
use super::{Event, Open, Step};
use crate::mcp::rpc::{self, clipped};
use crate::{Error, ErrorKind};

/// So that a decision that is sent again is told from a late one.
const DECISIONS_REMEMBERED: usize = 64;
const REASON_CHARACTERS: usize = 4000;
const PLAN_ON: &str = "Plan mode is on. You may only read: view files, and run plain commands such as ls, cat, grep, rg, find and \
    git log. Investigate, and then give the user a plan. They will turn plan mode off if they accept it.";
const PLAN_OFF: &str = "Plan mode is off. You may now make changes.";

/// Which of a model's calls need the user's consent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Approval {
    /// All, but for viewing the workspace's files and for code that runs in a sandbox.
    #[default]
    Ask,
    /// None.
    Auto,
    /// As `Ask`, but edits to the workspace's files need none.
    Edits,
    /// As `Ask`, but a call that could change anything is refused.
    Plan,
}

/// The user's word on a call that is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// This call may run.
    Allow,
    /// So may every call to that tool in this session.
    Always,
    /// It does not run, and the model is told.
    Deny,
}

/// A call that waits for the user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct PendingApproval {
    /// By which it is decided.
    pub id: String,
    /// The tool, by the name that the model has for it.
    pub tool: String,
    /// The same, by the name that rules and people use.
    pub name: String,
    /// An object.
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub arguments: Value,
    /// Rules that would let it, and its like, run unasked.
    pub rules: Vec<String>,
    /// The subagent that makes it, if one does.
    pub subagent: Option<String>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Approvals {
    /// The tools that are allowed for the session.
    pub granted: BTreeSet<String>,
    /// Each with its call and its tool.
    decided: VecDeque<(u64, String, Decision)>,
    pub is_plan_mode_told: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    pub consent: Consent,
    /// Where the call's path leads, once that has been looked up.
    place: Option<Place>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Consent {
    #[default]
    Undecided,
    Asked,
    /// A call that is refused has this too, with the refusal in place of its action.
    Given,
}

enum Verdict {
    Allow,
    Ask,
    Refuse(String),
    /// It depends on where the path leads.
    Locate,
}

impl Approval {
    pub(crate) fn stricter(self, other: Self) -> Self {
        [Self::Plan, Self::Ask, Self::Edits]
            .into_iter()
            .find(|mode| [self, other].contains(mode))
            .unwrap_or(Self::Auto)
    }
}

impl Gate {
    pub fn open_if(is_open: bool) -> Self {
        Self { consent: if is_open { Consent::Given } else { Consent::Undecided }, place: None }
    }
}

impl Open {
    /// Such a call passes with no event.
    pub(super) fn allows_everything(&self) -> bool {
        self.approval() == Approval::Auto && self.rules().1.is_empty()
    }

    /// A held call is judged again after each change, so that a new rule or mode settles it.
    pub(super) fn judge_calls(&self) -> Vec<Event> {
        let judged = self.gated().filter_map(|(call, gate, deed)| {
            match deed.map_or(Verdict::Allow, |deed| self.judge(&deed, gate.place)) {
                Verdict::Allow => Some(Event::CallCleared { call }),
                Verdict::Refuse(why) => Some(Event::CallRefused { call, why }),
                Verdict::Ask if gate.consent == Consent::Undecided => Some(Event::ApprovalAsked { call }),
                Verdict::Ask | Verdict::Locate => None,
            }
        });
        judged.collect()
    }

    fn judge(&self, deed: &Deed, place: Option<Place>) -> Verdict {
        let (mode, (allow, deny)) = (self.approval(), self.rules());
        if let Some(name) = deed.unreadable_argument() {
            return Verdict::Refuse(format!("the argument \"{name}\" must be a string"));
        }
        if let Some(rule) = rules::denying(deny, deed) {
            return Verdict::Refuse(format!(
                "the user's rule {rule:?} denies it. Do not try another way to the same end"
            ));
        }
        if mode == Approval::Plan && !deed.only_reads() {
            return Verdict::Refuse(
                "plan mode allows only reading. Finish with a plan, and the user can turn the mode off"
                    .into(),
            );
        }
        let is_granted = self.approvals.granted.contains(&deed.name)
            || self.agents.ceiling().is_some_and(|ceiling| ceiling.granted.contains(&deed.name));
        let is_boxed = deed.is_sessions_own && self.servers.sandbox.is_some();
        match (deed.nature, place) {
            _ if mode == Approval::Auto || is_granted || is_boxed || rules::allow(allow, deed) => {
                Verdict::Allow
            }
            (Nature::Harmless, _) | (Nature::Views, Some(Place::Workspace | Place::ReadOnly)) => {
                Verdict::Allow
            }
            (Nature::Edits, Some(Place::Workspace)) if mode == Approval::Edits => Verdict::Allow,
            (Nature::Views | Nature::Edits, None) => Verdict::Locate,
            (Nature::Views | Nature::Edits | Nature::Reads | Nature::Acts, _) => Verdict::Ask,
        }
    }

    /// The calls that are next to run and have not passed.
    fn gated(&self) -> impl Iterator<Item = (u64, &Gate, Option<Deed>)> {
        let turn = self.turn.as_ref().filter(|turn| turn.interrupted_call.is_none());
        let call = turn.and_then(|turn| turn.call()).filter(|call| call.gate.consent != Consent::Given);
        let call = call.and_then(|call| {
            Some((call.seq, &call.gate, Deed::of(call.action.as_ref().ok()?, &self.servers)))
        });
        let errands = self.errands.iter().filter(|(_, errand)| errand.gate.consent != Consent::Given).map(
            |(seq, errand)| {
                let action = if let Ok(Task::Call(call)) = &errand.task {
                    Some(Action::Server(call.clone()))
                } else {
                    None
                };
                (seq, &errand.gate, action.and_then(|action| Deed::of(&action, &self.servers)))
            },
        );
        call.into_iter().chain(errands)
    }

    /// Each call whose path must be looked up, and that path.
    pub fn unplaced_calls(&self) -> impl Iterator<Item = (u64, String)> {
        let undecided =
            self.gated().filter(|(_, gate, _)| gate.consent == Consent::Undecided && gate.place.is_none());
        undecided.filter_map(|(call, _, deed)| Some((call, deed?.path().to_owned())))
    }

    pub(super) fn place_call(&self, call: u64, place: Place) -> Option<Vec<Event>> {
        self.unplaced_calls().any(|(own, _)| own == call).then(|| vec![Event::CallPlaced { call, place }])
    }

    /// Its own, and then its subagents'. An interrupt is about to cancel them all.
    pub fn pending_approvals(&self) -> Vec<PendingApproval> {
        if self.turn.as_ref().is_some_and(|turn| turn.interrupted_call.is_some()) {
            return Vec::new();
        }
        let asked = self.gated().filter(|(_, gate, _)| gate.consent == Consent::Asked);
        let own = asked.filter_map(|(call, _, deed)| {
            let deed = deed?;
            let rules = rules::suggested_for(&deed);
            Some(PendingApproval {
                id: call.to_string(),
                tool: deed.alias,
                name: deed.name,
                arguments: deed.arguments,
                rules,
                subagent: None,
            })
        });
        let theirs = self.agents.approvals_of_children().flat_map(|(child, number, json)| {
            Vec::<PendingApproval>::deserialize(rpc::value(json)).unwrap_or_default().into_iter().map(
                move |pending| PendingApproval {
                    id: format!("{number}-{}", pending.id),
                    subagent: pending.subagent.or_else(|| Some(child.to_owned())),
                    ..pending
                },
            )
        });
        own.chain(theirs).collect()
    }

    pub(super) fn approve(
        &self,
        id: &str,
        decision: Decision,
        reason: Option<String>,
        client: Option<String>,
    ) -> Result<Vec<Event>, Error> {
        let call = id.parse().unwrap_or(0);
        match self.decision_on(call) {
            Some((_, given)) if given == decision => Ok(Vec::new()),
            Some(_) => Err(Error::new(ErrorKind::Conflict, format!("approval {id} has another decision"))),
            None if self.gated().any(|(own, gate, _)| own == call && gate.consent == Consent::Asked) => {
                let reason = reason
                    .map(|reason| clipped(reason.trim(), REASON_CHARACTERS))
                    .filter(|reason| !reason.is_empty());
                let tool = self
                    .gated()
                    .find(|(own, ..)| *own == call)
                    .and_then(|(.., deed)| deed)
                    .map(|deed| deed.name);
                Ok(vec![Event::ApprovalDecided {
                    call,
                    tool: tool.unwrap_or_default(),
                    decision,
                    reason,
                    client,
                }])
            }
            None => Err(Error::new(ErrorKind::NotFound, format!("there is no open approval {id:.80}"))),
        }
    }

    /// The tool, and what was decided.
    pub fn decision_on(&self, call: u64) -> Option<(String, Decision)> {
        self.approvals
            .decided
            .iter()
            .find(|(own, ..)| *own == call)
            .map(|(_, tool, decision)| (tool.clone(), *decision))
    }

    pub(super) fn tell_of_plan_mode(&self) -> Option<Event> {
        let is_on = self.approval() == Approval::Plan;
        (is_on != self.approvals.is_plan_mode_told).then_some(Event::PlanModeTold { is_on })
    }

    pub(super) fn apply_approval(&mut self, event: Event) {
        match event {
            Event::CallPlaced { call, place } => self.change_gate(call, |gate| gate.place = Some(place)),
            Event::ApprovalAsked { call } => self.change_gate(call, |gate| gate.consent = Consent::Asked),
            Event::CallCleared { call } => self.pass(call, None),
            Event::CallRefused { call, why } => self.pass(call, Some(why)),
            Event::ApprovalDecided { call, tool, decision, reason, client: _ } => {
                let denial = reason.map_or("the user denied it".into(), |reason| {
                    format!("the user denied it, and said: {reason}")
                });
                self.pass(call, (decision == Decision::Deny).then_some(denial));
                self.approvals.granted.extend((decision == Decision::Always).then(|| tool.clone()));
                self.approvals.decided.push_front((call, tool, decision));
                self.approvals.decided.truncate(DECISIONS_REMEMBERED);
            }
            Event::ToolGranted { tool } => _ = self.approvals.granted.insert(tool),
            Event::PlanModeTold { is_on } => {
                self.approvals.is_plan_mode_told = is_on;
                self.notice(if is_on { PLAN_ON } else { PLAN_OFF });
            }
            _ => {}
        }
    }

    fn pass(&mut self, call: u64, refusal: Option<String>) {
        self.change_gate(call, |gate| gate.consent = Consent::Given);
        match (refusal, self.errands.get_mut(call)) {
            (None, _) => {}
            (Some(why), Some(errand)) => errand.task = Err(why),
            (Some(why), None) => self.next_call().into_iter().for_each(|next| next.action = Err(why.clone())),
        }
    }

    fn change_gate(&mut self, call: u64, change: impl FnOnce(&mut Gate)) {
        match self.errands.get_mut(call) {
            Some(errand) => change(&mut errand.gate),
            None => _ = self.next_call().map(|next| change(&mut next.gate)),
        }
    }

    pub(super) fn next_call(&mut self) -> Option<&mut super::Call> {
        if let Step::Calling(calls) = &mut self.turn.as_mut()?.step { calls.front_mut() } else { None }
    }
}
