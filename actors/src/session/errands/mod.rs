//! What a kernel asks of its session. An errand is no part of a turn, and may outlast the cell that began it.

mod runner;
mod search;
mod task;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use task::Task;

use super::approvals::{Consent, Gate};
use super::servers::ServerCall;
use super::{Event, Open, Work};
use crate::kernel::Ask;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Errands {
    open: BTreeMap<u64, Errand>,
    /// The kernel tells all its open asks each time, so none below this is new.
    last_ask: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Errand {
    pub ask: u64,
    /// What to do, or what to tell the cell instead.
    pub task: Result<Task, String>,
    pub is_cancelled: bool,
    pub gate: Gate,
}

impl Errands {
    /// One that is new and already cancelled is cancelled at the same time, so it is never sent.
    pub fn hear(&self, asks: Vec<Ask>, client: Option<&String>) -> Vec<Event> {
        let events = asks.into_iter().flat_map(|Ask { id, request, is_cancelled }| {
            let is_new = id > self.last_ask;
            let is_live = is_new || self.open.values().any(|errand| errand.ask == id && !errand.is_cancelled);
            let accepted =
                is_new.then_some(Event::ErrandAccepted { ask: id, request, client: client.cloned() });
            accepted
                .into_iter()
                .chain((is_cancelled && is_live).then_some(Event::ErrandCancelled { ask: id }))
        });
        events.collect()
    }

    pub fn get(&self, errand: u64) -> Option<&Errand> {
        self.open.get(&errand)
    }

    pub fn get_mut(&mut self, errand: u64) -> Option<&mut Errand> {
        self.open.get_mut(&errand)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &Errand)> {
        self.open.iter().map(|(&seq, errand)| (seq, errand))
    }

    pub fn server_calls(&self) -> impl Iterator<Item = (u64, &ServerCall)> {
        self.iter().filter_map(
            |(seq, errand)| if let Ok(Task::Call(call)) = &errand.task { Some((seq, call)) } else { None },
        )
    }
}

impl Open {
    pub(super) fn errand_work(&self) -> impl Iterator<Item = Work> {
        let is_ready = |errand: &Errand| {
            errand.is_cancelled || !errand.task.as_ref().is_ok_and(|task| self.agents.holds_up(task))
        };
        let ready = self
            .errands
            .iter()
            .filter(move |(_, errand)| errand.gate.consent == Consent::Given && is_ready(errand));
        ready.map(|(errand, open)| Work::Errand { errand, cancel: open.is_cancelled })
    }

    pub(super) fn apply_to_errands(&mut self, event: Event, seq: u64) {
        match event {
            Event::ErrandAccepted { ask, request, .. } => {
                let task = self.task_of(&request);
                if let Ok(Task::Cancel { child }) = &task {
                    self.agents.cancel(Some(child), seq);
                }
                let gate = Gate::open_if(
                    !matches!(task, Ok(Task::Call(_)))
                        || self.allows_everything()
                        || self.is_kernel_the_users(),
                );
                self.errands.last_ask = ask;
                self.errands.open.insert(seq, Errand { ask, task, is_cancelled: false, gate });
            }
            Event::ErrandCancelled { ask } => {
                for errand in self.errands.open.values_mut().filter(|errand| errand.ask == ask) {
                    errand.is_cancelled = true;
                    if errand.gate.consent != Consent::Given {
                        (errand.task, errand.gate) = (Err("it was cancelled".into()), Gate::open_if(true));
                    }
                }
            }
            Event::ErrandEnded { errand, .. } => _ = self.errands.open.remove(&errand),
            Event::ErrandsAbandoned => (self.errands, self.servers.questions) = Default::default(),
            _ => {}
        }
    }

    /// In a box the model's code runs unasked, and a task of that may still be running beside the user's cell.
    fn is_kernel_the_users(&self) -> bool {
        self.context.is_none()
            || (self.servers.sandbox.is_none()
                && self.turn.as_ref().is_some_and(|turn| turn.needs_no_model()))
    }
}
