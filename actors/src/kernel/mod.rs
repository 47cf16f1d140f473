//! A session's Python kernel: at most one process, and at most one cell.
//!
//! A cell is accepted, then sent, then finished. The send is journaled before the frame leaves, and only
//! while a keeper is attached, so a cell that was never sent is known never to have run.

mod event;
mod frames;
mod interpreter;
mod output;
mod runner;

use serde::{Deserialize, Serialize};

pub use event::{Cell, CellResult, Event};
pub use interpreter::find_python;
pub use runner::KernelRunner;

use crate::runtime::{Entity, Stamp, index};
use crate::{Error, ErrorKind};

const STATE_IS_GONE: &str =
    "Its variables, imports and definitions are gone; the next cell gets a new kernel.";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    process: Option<Process>,
    call: Option<Call>,
    /// Calls come one at a time, so a new one means that the session has recorded this result.
    finished: Option<(u64, CellResult)>,
    last_call: u64,
    /// The loss of a process that no result has told of yet.
    loss: Option<Loss>,
    /// Whether the last process has ended with none started since.
    lost: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Process {
    instance: String,
    started_seq: u64,
    workspace: String,
    pid: Option<u32>,
    stopping: bool,
    /// How it ended. It stays here until its keeper has been reaped.
    ended: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Call {
    id: u64,
    cell: Cell,
    losses_told_through: u64,
    sent_seq: Option<u64>,
    interrupt_seq: Option<u64>,
    /// A process has already ended with this cell sent and not begun.
    was_passed_on: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub seq: u64,
    pub text: String,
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
    Stop,
    /// Stops the process, and drops what a later session of the same name must not hear of.
    Forget,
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
    /// With `ended`, the process died of this cell, and the result says so.
    Result {
        call: u64,
        result: CellResult,
        /// By an interrupt or a timeout.
        was_cut: bool,
        ended: Option<String>,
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// Spawn the keeper if it never attached, stay attached, and report its frames.
    Link {
        instance: String,
    },
    /// Wait for an attach in this daemon's life, and then ask to journal the send.
    Offer {
        instance: String,
        call: u64,
    },
    /// Deliver the cell, and its interrupt if there is one, under the numbers of their events.
    Send {
        instance: String,
        sent_seq: u64,
        interrupt_seq: Option<u64>,
    },
    Stop {
        instance: String,
    },
    Reap {
        instance: String,
    },
}

impl Work {
    fn instance(&self) -> &str {
        let (Self::Link { instance }
        | Self::Offer { instance, .. }
        | Self::Send { instance, .. }
        | Self::Stop { instance }
        | Self::Reap { instance }) = self;
        instance
    }
}

/// What the index holds for a kernel that has ever started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub instance: Option<String>,
    pub pid: Option<u32>,
    pub lost: bool,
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
        Ok(match command {
            Command::Run { call, cell, losses_told_through, interrupt } => {
                return self.decide_run(call, cell, losses_told_through, interrupt);
            }
            Command::Stop => self.decide_stop(),
            Command::Forget if self.process.is_some() || self.call.is_some() => self.decide_stop(),
            Command::Forget if self.finished.is_some() || self.lost => vec![Event::Forgotten],
            Command::Forget => Vec::new(),
            Command::Report { instance, report } => match &self.process {
                Some(process) if process.instance == instance => self.decide_report(process, report),
                Some(_) | None => Vec::new(),
            },
        })
    }

    fn follow_on(&self, now_ms: u64) -> Vec<Event> {
        match (&self.call, &self.process) {
            (Some(call), None) => {
                let seed = format!("{} {} {now_ms} {}", call.id, call.cell.session, self.loss_seq());
                vec![Event::Starting { instance: blake3::hash(seed.as_bytes()).to_hex()[..16].to_owned() }]
            }
            (Some(_), Some(_)) | (None, _) => Vec::new(),
        }
    }

    fn apply(&mut self, event: Event, stamp: Stamp) {
        match event {
            Event::CellAccepted { call, cell, losses_told_through } => {
                self.call = Some(Call {
                    id: call,
                    cell,
                    losses_told_through,
                    sent_seq: None,
                    interrupt_seq: None,
                    was_passed_on: false,
                });
                (self.last_call, self.finished) = (call, None);
            }
            Event::Starting { instance } => {
                let workspace =
                    self.call.as_ref().map(|call| call.cell.workspace.clone()).unwrap_or_default();
                let started_seq = stamp.seq;
                self.process = Some(Process {
                    instance,
                    started_seq,
                    workspace,
                    pid: None,
                    stopping: false,
                    ended: None,
                });
                self.lost = false;
            }
            Event::Attached { pid, python: _ } => self.change_process(|process| process.pid = Some(pid)),
            Event::CellSent { call: _ } => self.change_call(|call| call.sent_seq = Some(stamp.seq)),
            Event::CellNotBegun { call: _ } => {
                self.change_call(|call| (call.sent_seq, call.was_passed_on) = (None, true))
            }
            Event::InterruptSent { call: _ } => self.change_call(|call| call.interrupt_seq = Some(stamp.seq)),
            Event::CellFinished { call, result } => {
                (self.call, self.finished, self.loss) = (None, Some((call, result)), None)
            }
            Event::Stopping => self.change_process(|process| process.stopping = true),
            Event::Ended { how, idle } => {
                if idle {
                    self.loss = Some(Loss {
                        seq: stamp.seq,
                        text: format!("The Python kernel {how}. {STATE_IS_GONE}"),
                    });
                }
                self.lost = true;
                self.change_process(|process| process.ended = Some(how));
            }
            Event::Reaped => self.process = None,
            Event::Forgotten => *self = Self { last_call: self.last_call, ..Self::default() },
        }
    }

    fn pending(&self) -> Vec<Work> {
        let Some(process) = &self.process else { return Vec::new() };
        let instance = || process.instance.clone();
        if process.ended.is_some() {
            return vec![Work::Reap { instance: instance() }];
        }
        let mut work = vec![Work::Link { instance: instance() }];
        if process.stopping {
            work.push(Work::Stop { instance: instance() });
        } else if let Some(call) = self.call.as_ref().filter(|_| process.pid.is_some()) {
            work.push(match call.sent_seq {
                None => Work::Offer { instance: instance(), call: call.id },
                Some(sent_seq) => {
                    Work::Send { instance: instance(), sent_seq, interrupt_seq: call.interrupt_seq }
                }
            });
        }
        work
    }

    fn index(&self, id: &str) -> Result<index::Entries, Error> {
        let alive = self.process.as_ref().filter(|process| process.ended.is_none());
        if alive.is_none() && !self.lost {
            return Ok(index::Entries::new());
        }
        let instance = alive.map(|process| process.instance.clone());
        let summary = Summary { instance, pid: alive.and_then(|process| process.pid), lost: self.lost };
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

    pub fn has_no_process(&self) -> bool {
        self.process.is_none()
    }

    fn decide_run(
        &self,
        id: u64,
        cell: Cell,
        losses_told_through: u64,
        interrupt: bool,
    ) -> Result<Vec<Event>, Error> {
        let not_run = || self.finish(id, CellResult::not_run("it was interrupted before it began"));
        match &self.call {
            Some(call) if call.id == id => Ok(match (call.sent_seq, call.interrupt_seq) {
                (None, _) if interrupt => vec![not_run()],
                (Some(_), None) if interrupt => vec![Event::InterruptSent { call: id }],
                _ => Vec::new(),
            }),
            None if self.result_of(id).is_some() => Ok(Vec::new()),
            None if id > self.last_call => {
                let accepted = Event::CellAccepted { call: id, cell, losses_told_through };
                Ok(std::iter::once(accepted).chain(interrupt.then(not_run)).collect())
            }
            Some(_) | None => {
                let refusal = format!("call {id} is out of turn: the kernel's last is {}", self.last_call);
                Err(Error::new(ErrorKind::Conflict, refusal))
            }
        }
    }

    fn decide_stop(&self) -> Vec<Event> {
        let unsent = self.call.as_ref().filter(|call| call.sent_seq.is_none());
        let running = self.process.as_ref().filter(|process| !process.stopping && process.ended.is_none());
        let not_run = unsent
            .map(|call| self.finish(call.id, CellResult::not_run("the Python kernel was stopped first")));
        not_run.into_iter().chain(running.map(|_| Event::Stopping)).collect()
    }

    fn decide_report(&self, process: &Process, report: Report) -> Vec<Event> {
        let current = |id| self.call.as_ref().filter(|call| call.id == id);
        let sent = self.call.as_ref().filter(|call| call.sent_seq.is_some());
        let as_asked = |how| if process.stopping { "was stopped".to_owned() } else { how };
        match (report, &process.ended) {
            (Report::Reaped { output }, Some(how)) => {
                let unknown =
                    |call: &Call| self.finish(call.id, CellResult::unknown(output, how, STATE_IS_GONE));
                sent.map(unknown).into_iter().chain([Event::Reaped]).collect()
            }
            (Report::Reaped { .. }, None) | (_, Some(_)) => Vec::new(),
            (Report::Ready { pid, python }, None) if process.pid.is_none() => {
                vec![Event::Attached { pid, python }]
            }
            (Report::ReadyToSend { call }, None)
                if current(call).is_some() && sent.is_none() && !process.stopping =>
            {
                vec![Event::CellSent { call }]
            }
            (Report::Result { call, result, was_cut, ended }, None) if current(call).is_some() => {
                match ended.map(as_asked) {
                    None if process.stopping => {
                        vec![self.finish(call, result.noting("The Python kernel is being stopped."))]
                    }
                    None if was_cut => {
                        vec![self.finish(call, result.noting("The kernel and its variables are kept."))]
                    }
                    None => vec![self.finish(call, result)],
                    Some(how) => {
                        vec![
                            self.finish(call, result.fatal(&how, STATE_IS_GONE)),
                            Event::Ended { how, idle: false },
                        ]
                    }
                }
            }
            (Report::Ready { .. } | Report::ReadyToSend { .. } | Report::Result { .. }, None) => Vec::new(),
            (Report::EndedIdle { how } | Report::Ended { how }, None) if process.pid.is_none() => {
                let failure = CellResult::not_run(&format!("the Python kernel did not start: it {how}"));
                let failed = self
                    .call
                    .as_ref()
                    .filter(|_| !process.stopping)
                    .map(|call| self.finish(call.id, failure));
                failed.into_iter().chain([Event::Ended { how, idle: false }]).collect()
            }
            (Report::EndedIdle { how }, None) => {
                // A waiting cell gets one more kernel, so that a Python that always dies is not started for ever.
                let unbegun = self.call.as_ref().map(|call| {
                    if process.stopping || call.interrupt_seq.is_some() {
                        self.finish(call.id, CellResult::not_run("it was stopped before it began"))
                    } else if call.was_passed_on {
                        self.finish(call.id, CellResult::not_run(&format!("the Python kernel {how}")))
                    } else {
                        Event::CellNotBegun { call: call.id }
                    }
                });
                unbegun.into_iter().chain([Event::Ended { how: as_asked(how), idle: true }]).collect()
            }
            (Report::Ended { how }, None) => vec![Event::Ended { how: as_asked(how), idle: sent.is_none() }],
        }
    }

    /// A loss that the session has not told of goes at the top of the result.
    fn finish(&self, call: u64, mut result: CellResult) -> Event {
        let told_through = self.call.as_ref().map_or(0, |call| call.losses_told_through);
        if let Some(loss) = self.loss_after(told_through) {
            result.text = format!("[Before this cell: {}]\n{}", loss.text, result.text);
        }
        Event::CellFinished { call, result }
    }

    fn loss_seq(&self) -> u64 {
        self.loss.as_ref().map_or(0, |loss| loss.seq)
    }

    fn change_process(&mut self, change: impl FnOnce(&mut Process)) {
        self.process.as_mut().map(change);
    }

    fn change_call(&mut self, change: impl FnOnce(&mut Call)) {
        self.call.as_mut().map(change);
    }
}
