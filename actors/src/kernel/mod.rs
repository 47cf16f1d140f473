//! A session's Python kernel: at most one process, and at most one cell.
//!
//! A cell is accepted, then sent, then finished. The send is journaled before the frame leaves, and only
//! while a keeper is attached, so a cell that was never sent is known never to have run.

mod apply;
mod asks;
mod budget;
mod decide;
mod event;
mod frames;
mod interpreter;
mod output;
mod runner;
mod saved;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use asks::{Ask, Word};
pub use budget::{Budget, Occupancy};
pub use event::{Cell, CellResult, Event};
pub use interpreter::{find_python, variables};
pub use output::{bounded, recovered};
pub use runner::KernelRunner;

use self::asks::Asks;
use self::saved::Saved;
use crate::Error;
use crate::runtime::{Entity, Stamp, index};
use crate::sandbox::Confinement;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    process: Option<Process>,
    call: Option<Call>,
    /// Calls come one at a time, so a new one means that the session has recorded this result.
    finished: Option<(u64, CellResult)>,
    last_call: u64,
    last_finished_call: u64,
    /// The loss of a process or of variables that no result has told of yet.
    loss: Option<Loss>,
    /// How the last process went, unless another has started since.
    departure: Option<Departure>,
    /// Every new process starts from these variables.
    saved: Option<Saved>,
    asks: Asks,
    sandbox: Option<Confinement>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Process {
    instance: String,
    started_seq: u64,
    workspace: String,
    sandbox: Option<Confinement>,
    pid: Option<u32>,
    last_used_ms: u64,
    release: Option<Release>,
    /// The event that asked it to save and go on.
    saving: Option<u64>,
    stop: Option<Stop>,
    /// How it ended. It stays here until its keeper has been reaped.
    ended: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Release {
    seq: u64,
    deferred: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stop {
    pub seq: u64,
    pub save: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Call {
    id: u64,
    cell: Cell,
    losses_told_through: u64,
    sent_seq: Option<u64>,
    interrupt_seq: Option<u64>,
    /// A process has already died with this cell waiting.
    was_passed_on: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub seq: u64,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Departure {
    Lost,
    Released,
}

#[derive(Clone, Debug)]
pub enum Command {
    /// `call` is the number of the session's event that asked for the cell.
    Run {
        call: u64,
        cell: Cell,
        losses_told_through: u64,
        interrupt: bool,
    },
    /// Ends a process that has another sandbox.
    Confine(Option<Confinement>),
    /// Saves the variables, if they are those of the point before that call, and are not saved yet.
    SaveBefore {
        call: u64,
    },
    Inherit {
        call: u64,
        sandbox: Option<Confinement>,
        unsaved: String,
    },
    /// Ends the process, having saved its variables if that can be done in time.
    Stop,
    /// Stops the process, or with none drops all that a later session of the same name must not hear of.
    Forget,
    Abandon {
        how: String,
    },
    Answer {
        ask: u64,
        answer: Arc<str>,
    },
    /// From the tasks, about one instance.
    Report {
        instance: String,
        report: Report,
    },
}

#[derive(Clone, Debug)]
pub enum Report {
    Ready {
        pid: u32,
        python: String,
    },
    ReadyToSend {
        call: u64,
    },
    /// `was_cut` by an interrupt or a timeout. With `ended`, the process died of this cell.
    Result {
        call: u64,
        result: CellResult,
        was_cut: bool,
        ended: Option<String>,
    },
    Asking(Word),
    DueForRelease {
        reason: String,
    },
    ReleaseDeferred {
        why: String,
    },
    Released {
        unsaved: String,
    },
    /// The variables that were left out, or why none was saved.
    Saved {
        seq: u64,
        outcome: Result<String, String>,
    },
    /// The process ended with no cell begun, even if one had been sent.
    EndedIdle {
        how: String,
    },
    Ended {
        how: String,
    },
    /// The keeper is gone. With a cell that was sent and never answered, `output` is what it wrote.
    Reaped {
        output: String,
    },
}

/// Work on one instance.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Work {
    pub instance: String,
    pub job: Job,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    /// Spawn the keeper if it never attached, stay attached, and report its frames.
    Link,
    /// Wait for an attach in this daemon's life, and then ask to journal the send.
    Offer {
        call: u64,
    },
    /// Deliver the cell, and its interrupt if there is one, under the numbers of their events.
    Send {
        call: u64,
        sent_seq: u64,
        interrupt_seq: Option<u64>,
    },
    /// Count against the memory budget, and if idle, wait to be due for release.
    Occupy {
        pid: u32,
        occupancy: Occupancy,
    },
    Release {
        seq: u64,
    },
    Save {
        seq: u64,
    },
    Stop(Stop),
    Reap,
    /// Tell the session of the open asks. They may be those of an earlier instance.
    Forward {
        seq: u64,
    },
    Answer {
        seq: u64,
    },
}

/// What the index holds for a kernel that has ever started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub instance: Option<String>,
    pub pid: Option<u32>,
    pub departure: Option<Departure>,
}

impl Summary {
    pub fn key(id: &str) -> String {
        format!("kernel/{id}")
    }
}

impl Entity for Kernel {
    const KIND: &'static str = "kernel";
    type Command = Command;
    type Event = Event;
    type Work = Work;

    fn decide(&self, command: Command, _now_ms: u64) -> Result<Vec<Event>, Error> {
        decide::decide(self, command)
    }

    fn follow_on(&self, now_ms: u64) -> Vec<Event> {
        let waiting = self.call.as_ref().filter(|_| self.process.is_none());
        let seed =
            waiting.map(|call| format!("{} {} {} {now_ms}", call.cell.session, call.id, call.was_passed_on));
        let instance = seed.map(|seed| blake3::hash(seed.as_bytes()).to_hex()[..16].to_owned());
        instance.map(|instance| Event::Starting { instance }).into_iter().collect()
    }

    fn apply(&mut self, event: Event, stamp: Stamp) {
        self.take_in(event, stamp);
    }

    fn pending(&self) -> Vec<Work> {
        let forward =
            self.asks.unforwarded().map(|seq| Work { instance: String::new(), job: Job::Forward { seq } });
        let Some(process) = &self.process else { return forward.into_iter().collect() };
        let jobs = match (&process.ended, process.stop, process.pid) {
            (Some(_), _, _) => vec![Job::Reap],
            (None, Some(stop), _) => vec![Job::Link, Job::Stop(stop)],
            (None, None, None) => vec![Job::Link],
            (None, None, Some(pid)) => {
                let (occupancy, job) = self.activity(process);
                let answers = self.asks.undelivered().map(|seq| Job::Answer { seq });
                [Job::Link, Job::Occupy { pid, occupancy }].into_iter().chain(job).chain(answers).collect()
            }
        };
        jobs.into_iter().map(|job| Work { instance: process.instance.clone(), job }).chain(forward).collect()
    }

    fn index(&self, id: &str) -> Result<index::Entries, Error> {
        let alive = self.process.as_ref().filter(|process| process.ended.is_none());
        if alive.is_none() && self.departure.is_none() {
            return Ok(index::Entries::new());
        }
        let instance = alive.map(|process| process.instance.clone());
        let summary =
            Summary { instance, pid: alive.and_then(|process| process.pid), departure: self.departure };
        Ok([(Summary::key(id), relume_journal::encode(&summary)?)].into())
    }
}

impl Kernel {
    pub fn result_of(&self, call: u64) -> Option<&CellResult> {
        self.finished.as_ref().filter(|(finished, _)| *finished == call).map(|(_, result)| result)
    }

    pub fn loss_after(&self, told_through: u64) -> Option<&Loss> {
        self.loss.as_ref().filter(|loss| loss.seq > told_through)
    }

    #[cfg(test)]
    pub fn code_of_call(&self) -> Option<&str> {
        self.call.as_ref().map(|call| call.cell.code.as_str())
    }

    pub fn asks(&self) -> &Asks {
        &self.asks
    }

    /// The keeper may forget the ids below this, given that those of earlier cells are settled.
    pub fn floor_for(&self, sent_seq: u64) -> u64 {
        self.asks.undelivered().fold(sent_seq, u64::min)
    }

    pub fn is_being_replaced(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.sandbox != self.sandbox)
    }

    pub fn has_no_process(&self) -> bool {
        self.process.is_none()
    }

    /// Until an attach is journaled nothing can have run, so the keeper may be spawned again.
    pub fn may_spawn(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.pid.is_none() && process.stop.is_none())
    }

    fn activity(&self, process: &Process) -> (Occupancy, Option<Job>) {
        if let Some(seq) = process.saving {
            return (Occupancy::Working, Some(Job::Save { seq }));
        }
        match (&self.call, &process.release) {
            (Some(Call { id, sent_seq: None, .. }), _) => {
                (Occupancy::Working, Some(Job::Offer { call: *id }))
            }
            (Some(Call { id, sent_seq: Some(sent_seq), interrupt_seq, .. }), _) => (
                Occupancy::Working,
                Some(Job::Send { call: *id, sent_seq: *sent_seq, interrupt_seq: *interrupt_seq }),
            ),
            (None, Some(Release { seq, deferred: false })) => {
                (Occupancy::Leaving, Some(Job::Release { seq: *seq }))
            }
            (None, Some(Release { deferred: true, .. })) => (Occupancy::Working, None),
            (None, None) => (Occupancy::Idle { since_ms: process.last_used_ms }, None),
        }
    }

    fn loss_because(&self, how: &str, seq: u64) -> Loss {
        Loss { seq, text: format!("The Python kernel {how}. {}", self.what_is_left()) }
    }

    fn what_is_left(&self) -> String {
        match self.saved.as_ref().map(|saved| crate::session::view::timestamp(saved.time_ms)) {
            None => {
                "Its variables, imports and definitions are gone; the next cell gets a new kernel.".into()
            }
            Some(time) => format!(
                "The next cell gets a new kernel, with the variables saved at {time:.0}; all changes since are gone."
            ),
        }
    }
}
