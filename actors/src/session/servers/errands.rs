//! What a kernel asks of its session. An errand is no part of a turn, and may outlast the cell that began it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ServerCall;
use super::wish::Task;
use crate::kernel::Ask;
use crate::session::{Event, Work};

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

    pub fn accept(&mut self, seq: u64, errand: Errand) {
        self.last_ask = errand.ask;
        self.open.insert(seq, errand);
    }

    pub fn cancel(&mut self, ask: u64) {
        self.open.values_mut().for_each(|errand| errand.is_cancelled |= errand.ask == ask);
    }

    pub fn end(&mut self, errand: u64) {
        self.open.remove(&errand);
    }

    pub fn server_calls(&self) -> impl Iterator<Item = (u64, &ServerCall)> {
        self.open.iter().filter_map(|(&seq, errand)| match &errand.task {
            Ok(Task::Call(call)) => Some((seq, call)),
            Ok(Task::ListTools) | Err(_) => None,
        })
    }

    pub fn work(&self) -> impl Iterator<Item = Work> {
        self.open.iter().map(|(&errand, open)| Work::Errand { errand, cancel: open.is_cancelled })
    }
}
