//! All that a crash takes: the actors' states, the appends not yet committed, and the link to the keeper.

use std::collections::{BTreeSet, VecDeque};

use futures::executor::block_on;
use relume_journal::{Append, Journal, MemoryDisk};

use crate::Error;
use crate::kernel::{self, Kernel};
use crate::runtime::{Entity, Machine, stream_of};
use crate::session::Session;

pub struct Daemon {
    pub journal: Journal,
    pub session: Actor<Session>,
    pub kernel: Actor<Kernel>,
    pub queue: Queue,
    pub link: Option<Link>,
    /// Answers to clients, each with the position that must be durable first.
    pub answers: Vec<(u64, String)>,
}

pub struct Actor<E> {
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
    pub instance: String,
    pub to_keeper: Vec<u8>,
    pub from_keeper: Vec<u8>,
    pub is_caught_up: bool,
    /// A frame's number, and the position that must be durable before it is acknowledged.
    pub unacknowledged: Option<(u64, u64)>,
    pub sent: BTreeSet<kernel::Job>,
}

impl Daemon {
    pub fn start(disk: &MemoryDisk) -> Self {
        let journal = Journal::in_memory(disk).unwrap();
        let queue = Queue { appends: VecDeque::new(), position: journal.position() };
        Self {
            session: Actor::load(&journal),
            kernel: Actor::load(&journal),
            journal,
            queue,
            link: None,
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
    fn load(journal: &Journal) -> Self {
        Self { machine: Machine::default().caught_up(journal, &stream_of::<E>("s")).unwrap(), position: 0 }
    }

    pub fn state(&self) -> &E {
        &self.machine.state
    }

    /// Returns the position that makes the command's effect durable.
    pub fn tell(&mut self, command: E::Command, queue: &mut Queue, now_ms: u64) -> Result<u64, Error> {
        let (seq_before, events) = (self.machine.seq, self.state().decide(command, now_ms)?);
        if let Some(append) = self.machine.advance(events, &stream_of::<E>("s"), now_ms)? {
            queue.position += self.machine.seq - seq_before;
            self.position = queue.position;
            queue.appends.push_back(append);
        }
        Ok(self.position)
    }
}
