//! Subagents: sessions that another session has spawned.
//!
//! A child tells its parent each change of its [`Standing`], and while it works it follows its parent's [`Ceiling`].

mod runner;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::errands::Task;
use super::terms::Choices;
use super::{Event, Input, Open, Outcome, Queued, Work};
use crate::mcp::rpc::clipped;
use crate::{Approval, Error, ErrorKind, Rule, Sandbox};

pub const PARENT: &str = "parent";
const MOST_CHILDREN: usize = 1000;
const ANSWER_CHARACTERS_IN_MAIL: usize = 24_000;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Agents {
    parent: Option<Parent>,
    /// By id.
    children: BTreeMap<String, Child>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Parent {
    lineage: Lineage,
    ceiling: Ceiling,
    bound_seq: u64,
    /// How its last turn ended.
    last: Option<Ending>,
    standing: Standing,
    standing_seq: u64,
    is_told: bool,
    cancelled_through: u64,
}

/// It is stored, as are the next four.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub parent: String,
    pub root: String,
    pub depth: u32,
}

/// The most that a child may do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ceiling {
    pub approval: Approval,
    pub granted: BTreeSet<String>,
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
    pub is_boxed: bool,
    pub has_servers: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Birth {
    pub workspace: String,
    pub lineage: Lineage,
    pub ceiling: Ceiling,
    pub choices: Choices,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// As JSON, if there are any.
    approvals: Option<String>,
    /// With none, it is working.
    pub ending: Option<Ending>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    seq: u64,
    /// Or what became of it, to follow its name.
    pub answer: Result<String, String>,
    mail: Mailing,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mailing {
    Wakes,
    Waits,
    None,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Child {
    /// That of the errand that spawned it.
    number: u64,
    is_working: bool,
    approvals: Option<String>,
    heard_seq: u64,
    /// The event that called for it to be cancelled, until it has been told.
    cancel: Option<u64>,
}

impl Agents {
    pub fn lineage(&self) -> Option<&Lineage> {
        self.parent.as_ref().map(|parent| &parent.lineage)
    }

    pub fn ceiling(&self) -> Option<&Ceiling> {
        self.parent.as_ref().map(|parent| &parent.ceiling)
    }

    pub fn bound_seq(&self) -> u64 {
        self.parent.as_ref().map_or(0, |parent| parent.bound_seq)
    }

    pub fn standing(&self) -> Option<(u64, Standing)> {
        self.parent.as_ref().map(|parent| (parent.standing_seq, parent.standing.clone()))
    }

    /// Each one's id, and whether it is working.
    pub fn children(&self) -> impl Iterator<Item = (&String, bool)> {
        self.children.iter().map(|(id, child)| (id, child.is_working))
    }

    pub fn is_resting(&self, child: &str) -> bool {
        self.children.get(child).is_some_and(|child| !child.is_working)
    }

    pub fn child_numbered(&self, number: u64) -> Option<&String> {
        self.children.iter().find(|(_, child)| child.number == number).map(|(id, _)| id)
    }

    pub fn approvals_of_children(&self) -> impl Iterator<Item = (&str, u64, &str)> {
        self.children
            .iter()
            .filter_map(|(id, child)| Some((id.as_str(), child.number, child.approvals.as_deref()?)))
    }

    /// The session that a cell means.
    pub fn find(&self, name: &str, may_be_parent: bool) -> Result<String, String> {
        match self.lineage().filter(|own| may_be_parent && [PARENT, &own.parent].contains(&name)) {
            Some(lineage) => Ok(lineage.parent.clone()),
            None if self.children.contains_key(name) => Ok(name.into()),
            None => Err(format!("this session has no subagent or parent {name:.80?}")),
        }
    }

    /// Whether an errand is to wait on. A cancel waits until it has been told, and a wait until the work is done.
    pub fn holds_up(&self, task: &Task) -> bool {
        let is = |id: &String, test: fn(&Child) -> bool| self.children.get(id).is_some_and(test);
        match task {
            Task::Wait { child } => is(child, |child| child.is_working),
            Task::Cancel { child } | Task::Send { to: child, .. } => {
                is(child, |child| child.cancel.is_some())
            }
            _ => false,
        }
    }

    /// With no `only`, all that are working.
    pub(super) fn cancel(&mut self, only: Option<&str>, seq: u64) {
        let meant =
            self.children.iter_mut().filter(|(id, child)| only.map_or(child.is_working, |only| only == *id));
        meant.for_each(|(_, child)| child.cancel = Some(seq));
    }

    pub(super) fn note_end(&mut self, outcome: &Outcome, output: Option<String>, seq: u64) {
        let Some(parent) = &mut self.parent else { return };
        let (answer, mail) = match outcome {
            Outcome::Completed => (Ok(output.unwrap_or_default()), Mailing::Wakes),
            Outcome::Failed { error, .. } => (Err(format!("failed: {error}")), Mailing::Wakes),
            Outcome::Interrupted => (Err("was cancelled".into()), Mailing::None),
        };
        parent.last = Some(Ending { seq, answer, mail });
    }
}

impl Open {
    pub(super) fn born(mut self, Birth { lineage, ceiling, choices, .. }: Birth) -> Self {
        let (standing, bound_seq) = (Standing::default(), self.created.seq);
        let parent = Parent {
            lineage,
            ceiling,
            bound_seq,
            last: None,
            standing,
            standing_seq: 0,
            is_told: true,
            cancelled_through: 0,
        };
        (self.agents.parent, self.choices) = (Some(parent), choices);
        self
    }

    pub fn ceiling_for_children(&self) -> Ceiling {
        let inherited = self.agents.ceiling().into_iter().flat_map(|ceiling| &ceiling.granted);
        Ceiling {
            approval: self.approval(),
            granted: self.approvals.granted.iter().chain(inherited).cloned().collect(),
            allow: self.rules().0.to_vec(),
            deny: self.rules().1.to_vec(),
            is_boxed: self.servers.sandbox.is_some() || self.sandbox() == Some(Sandbox::Workspace),
            has_servers: self.has_servers(),
        }
    }

    /// What the errand `errand` of the session `id` makes: the child's id, and the command that makes it.
    pub fn birth(&self, id: &str, errand: u64) -> Option<(String, super::Command)> {
        let Ok(Task::Spawn { task, model, approval }) = self.errands.get(errand)?.task.clone() else {
            return None;
        };
        let lineage = Lineage {
            parent: id.into(),
            root: self.agents.lineage().map_or(id, |own| &own.root).into(),
            depth: self.depth() + 1,
        };
        let hash = blake3::hash(format!("{id} {} {errand}", self.created.time_ms).as_bytes()).to_hex();
        let child = format!("{:.40}-{hash:.10}", lineage.root);
        let choices =
            Choices { model: model.or(self.choices.model.clone()), approval, ..self.choices.clone() };
        let birth = Birth {
            workspace: self.workspace.clone(),
            lineage,
            ceiling: self.ceiling_for_children(),
            choices,
        };
        Some((
            child,
            super::Command::Bear {
                birth,
                task,
                client: self.turn.as_ref().and_then(|turn| turn.first.client.clone()),
            },
        ))
    }

    pub(super) fn spawn(&self, errand: u64, child: String) -> Result<Vec<Event>, Error> {
        match self.errands.get(errand) {
            _ if self.agents.children.contains_key(&child) => Ok(Vec::new()),
            Some(own) if !own.is_cancelled => Ok(vec![Event::ChildSpawned { errand, child }]),
            Some(_) | None => Err(Error::new(ErrorKind::Invalid, "it was cancelled")),
        }
    }

    pub(super) fn check_room_for_child(&self) -> Result<(), String> {
        match self.terms.subagent_depth {
            most if self.depth() >= most => Err(format!("subagents may go {most} deep (subagents.maxDepth)")),
            _ if self.agents.children.len() >= MOST_CHILDREN => Err(format!(
                "a session may have {MOST_CHILDREN} subagents; send one more work, or have the user remove some"
            )),
            _ => self.check_room_for_worker(),
        }
    }

    /// Those that an open errand is about to start count too, so the last to be asked for is the one refused.
    pub(super) fn check_room_for_worker(&self) -> Result<(), String> {
        let starting = self.errands.iter().filter(|(seq, errand)| match &errand.task {
            Ok(Task::Spawn { .. }) => self.agents.child_numbered(*seq).is_none(),
            Ok(Task::Send { to, .. }) => self.agents.is_resting(to),
            _ => false,
        });
        let (working, most) =
            (self.agents.children().filter(|(_, is_working)| *is_working), self.terms.subagents_at_once);
        match working.count() + starting.count() < most as usize {
            true => Ok(()),
            false => Err(format!(
                "{most} subagents are working, which is the limit (subagents.maxRunning); wait for one"
            )),
        }
    }

    /// An answer is mailed. A wait takes it back, before the model has read it.
    pub(super) fn hear_child(
        &self,
        id: String,
        seq: u64,
        Standing { approvals, ending }: Standing,
    ) -> Option<Vec<Event>> {
        self.agents.children.get(&id).filter(|child| seq > child.heard_seq)?;
        let mail = ending.as_ref().filter(|ending| ending.mail != Mailing::None).and_then(
            |Ending { seq, answer, mail }| {
                let text = match answer {
                    Ok(answer) => format!(
                        "This subagent has finished. Its answer:\n{}",
                        clipped(answer, ANSWER_CHARACTERS_IN_MAIL)
                    ),
                    Err(what) => format!("This subagent {what}"),
                };
                // A session that has never had a model may have none to wake.
                let input = Input::Mail {
                    from: id.clone(),
                    text,
                    wakes: *mail == Mailing::Wakes && self.context.is_some(),
                };
                let own_id = format!("{}{seq}", answers_of(&id));
                self.inputs.get(&own_id).is_none().then_some(Event::InputAccepted {
                    id: own_id,
                    input,
                    client: None,
                })
            },
        );
        Some(
            [Event::ChildHeard { child: id, seq, is_working: ending.is_none(), approvals }]
                .into_iter()
                .chain(mail)
                .collect(),
        )
    }

    pub(super) fn withdraw_awaited_answer(&self) -> Option<Event> {
        let mut awaited = self.errands.iter().filter_map(|(_, errand)| match &errand.task {
            Ok(Task::Wait { child }) if !errand.is_cancelled && !self.queue.is_empty() => {
                Some(answers_of(child))
            }
            _ => None,
        });
        awaited
            .find_map(|start| self.queue.iter().find(|queued| queued.id.starts_with(&start)))
            .map(|queued| queued.end(Outcome::Completed))
    }

    pub(super) fn be_cancelled(&self, mark: u64) -> Option<Vec<Event>> {
        self.agents.parent.as_ref().filter(|parent| mark > parent.cancelled_through)?;
        let queued = self.queue.iter().map(|queued: &Queued| queued.end(Outcome::Interrupted));
        Some([Event::Cancelled { mark }].into_iter().chain(queued).chain(self.interrupt_turn()).collect())
    }

    pub(super) fn bind(&self, ceiling: Ceiling) -> Option<Vec<Event>> {
        self.agents.ceiling().filter(|own| **own != ceiling).map(|_| vec![Event::Bound(ceiling)])
    }

    /// It has not ended while a child of its own may yet wake it.
    pub(super) fn change_standing(&self) -> Option<Event> {
        let parent = self.agents.parent.as_ref()?;
        let ending = match &self.turn {
            Some(turn) => turn.paused.as_ref().filter(|pause| pause.is_held).map(|pause| Ending {
                seq: pause.seq,
                answer: Err(format!("is paused, since {}. The user can resume it", pause.reason)),
                mail: Mailing::Waits,
            }),
            None if self.agents.children().any(|(_, is_working)| is_working) => None,
            None => parent.last.clone(),
        };
        let approvals = Some(self.pending_approvals())
            .filter(|all| !all.is_empty())
            .map(|all| serde_json::json!(all).to_string());
        let standing = Standing { approvals, ending };
        (standing != parent.standing).then_some(Event::StandingChanged(standing))
    }

    pub(super) fn agent_work(&self) -> impl Iterator<Item = Work> {
        let parent = self.agents.parent.as_ref();
        let tell = parent
            .filter(|parent| !parent.is_told)
            .map(|parent| Work::TellParent { seq: parent.standing_seq });
        let is_active = self.turn.is_some()
            || self.errands.iter().next().is_some()
            || self.agents.children().any(|(_, is_working)| is_working);
        let follow =
            parent.filter(|_| is_active).map(|parent| Work::FollowParent { bound_seq: parent.bound_seq });
        // One that is still being made would not hear.
        let made = self
            .agents
            .children
            .iter()
            .filter(|(_, child)| child.cancel.is_some() && self.errands.get(child.number).is_none());
        let cancels =
            made.filter_map(|(id, child)| Some(Work::CancelChild { child: id.clone(), mark: child.cancel? }));
        tell.into_iter().chain(follow).chain(cancels)
    }

    pub(super) fn apply_to_agents(&mut self, event: Event, seq: u64) {
        let children = &mut self.agents.children;
        match (event, &mut self.agents.parent) {
            (Event::ChildSpawned { errand, child }, _) => {
                children.insert(
                    child,
                    Child { number: errand, is_working: true, approvals: None, heard_seq: 0, cancel: None },
                );
            }
            (Event::ChildHeard { child, seq, is_working, approvals }, _) => {
                if let Some(child) = children.get_mut(&child) {
                    (child.heard_seq, child.is_working, child.approvals) = (seq, is_working, approvals);
                }
            }
            (Event::ChildCancelled { child }, _) => {
                _ = children.get_mut(&child).map(|child| child.cancel = None)
            }
            (Event::ChildGone { child }, _) => _ = children.remove(&child),
            (Event::Bound(ceiling), Some(parent)) => {
                (parent.ceiling, parent.bound_seq) = (ceiling, seq);
                self.drop_servers_if_forbidden(seq);
            }
            (Event::StandingChanged(standing), Some(parent)) => {
                (parent.standing, parent.standing_seq, parent.is_told) = (standing, seq, false)
            }
            (Event::ParentTold, Some(parent)) => parent.is_told = true,
            (Event::Cancelled { mark }, Some(parent)) => {
                parent.cancelled_through = mark;
                if parent.standing.ending.is_none() {
                    self.agents.note_end(&Outcome::Interrupted, None, seq);
                }
                self.agents.cancel(None, seq);
            }
            _ => {}
        }
    }

    pub(super) fn depth(&self) -> u32 {
        self.agents.lineage().map_or(0, |own| own.depth)
    }
}

pub fn instructions(depth: u32, most_depth: u32) -> String {
    let parts = [(depth < most_depth, include_str!("parent.md")), (depth > 0, include_str!("child.md"))];
    parts.into_iter().filter(|(is_told, _)| *is_told).map(|(_, text)| format!("\n{text}")).collect()
}

/// The start of the ids of the inputs that hold a child's answers. No client's id has an @ in it.
fn answers_of(child: &str) -> String {
    format!("@answer/{child}/")
}
