//! All that a crash takes: the actors' states, the appends not yet committed, and the links to the keepers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use futures::executor::block_on;
use relume_journal::{Append, Journal, MemoryDisk};

use super::family::{CHILD, FORK};
use super::session::ID;
use crate::Error;
use crate::kernel::Kernel;
use crate::mcp::Server;
use crate::runtime::{Entity, Machine, stream_of};
use crate::session::Session;

pub struct Daemon {
    pub journal: Journal,
    pub session: Actor<Session>,
    pub child: Actor<Session>,
    pub fork: Actor<Session>,
    pub kernel: Actor<Kernel>,
    pub server: Actor<Server>,
    pub queue: Queue,
    /// By instance.
    pub links: BTreeMap<String, Link>,
    /// Answers to clients, each with the position that must be durable first.
    pub answers: Vec<(u64, String)>,
}

pub struct Actor<E> {
    id: &'static str,
    machine: Machine<E>,
    position: u64,
}

/// The journal's own queue would commit at a time of its choosing, so appends wait here for the seed's.
pub struct Queue {
    appends: VecDeque<Append>,
    position: u64,
}

#[derive(Default)]
pub struct Link {
    pub is_servers: bool,
    pub to_keeper: Vec<u8>,
    pub from_keeper: Vec<u8>,
    pub is_caught_up: bool,
    /// A frame's number, and the position that must be durable before it is acknowledged.
    pub unacknowledged: Option<(u64, u64)>,
    /// The work that has had its turn on this link.
    pub sent: BTreeSet<String>,
}

impl Daemon {
    pub fn start(disk: &MemoryDisk) -> Self {
        let journal = Journal::in_memory(disk).unwrap();
        let queue = Queue { appends: VecDeque::new(), position: journal.position() };
        Self {
            session: Actor::load(&journal, ID),
            child: Actor::load(&journal, CHILD),
            fork: Actor::load(&journal, FORK),
            kernel: Actor::load(&journal, ID),
            server: Actor::load(&journal, ID),
            journal,
            queue,
            links: BTreeMap::new(),
            answers: Vec::new(),
        }
    }

    pub fn is_durable<E>(&self, actor: &Actor<E>) -> bool {
        actor.position <= self.journal.position()
    }

    pub fn has_uncommitted(&self) -> bool {
        !self.queue.appends.is_empty()
    }

    /// Commits the oldest append. One at a time, since a group commit has fewer places to crash at.
    pub fn commit(&mut self) -> Result<(), relume_journal::Error> {
        let Some(append) = self.queue.appends.pop_front() else { return Ok(()) };
        block_on(async { self.journal.sync(self.journal.append(append).await?).await })
    }
}

impl<E: Entity> Actor<E> {
    fn load(journal: &Journal, id: &'static str) -> Self {
        Self { id, machine: Machine::default().caught_up(journal, &stream_of::<E>(id)).unwrap(), position: 0 }
    }

    pub fn state(&self) -> &E {
        &self.machine.state
    }

    pub fn would_change(&self, command: E::Command) -> bool {
        !self.state().decide(command, 0).is_ok_and(|events| events.is_empty())
    }

    /// Returns the position that makes the command's effect durable.
    pub fn tell(&mut self, command: E::Command, queue: &mut Queue, now_ms: u64) -> Result<u64, Error> {
        let (seq_before, events) = (self.machine.seq, self.state().decide(command, now_ms)?);
        if let Some(append) = self.machine.advance(events, &stream_of::<E>(self.id), now_ms)? {
            queue.position += self.machine.seq - seq_before;
            self.position = queue.position;
            queue.appends.push_back(append);
        }
        Ok(self.position)
    }
}
