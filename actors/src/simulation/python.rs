//! A stand-in for Python, and for the kernel's runner.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::child::{Deed, Keeper, Program};
use super::daemon::Link;
use super::world::{Bug, World};
use crate::keeper::ToKeeper;
use crate::kernel::{self, CellResult, Job, Occupancy, Report, Word};
use crate::session;

/// A cell whose code has this calls the MCP server, and waits for the answer.
pub const ASKS: char = '!';

#[derive(Serialize, Deserialize)]
pub enum ToPython {
    Run { call: u64, code: String },
    Interrupt { call: u64 },
    Answer { number: u64, answer: String },
    Release,
}

#[derive(Serialize, Deserialize)]
enum FromPython {
    Ready,
    Result { call: u64, text: String, was_cut: bool },
    Ask { number: u64, code: String },
    Cancel { number: u64 },
    Took { number: u64 },
    Released,
}

#[derive(Default)]
pub struct Python {
    is_ready: bool,
    running: Option<(u64, String, bool)>,
    /// The code of each of its asks, until that is answered.
    asked: Vec<Option<String>>,
    is_waiting: bool,
    is_releasing: bool,
}

impl Python {
    pub fn has_work(&self) -> bool {
        !self.is_ready || (!self.is_waiting && (self.running.is_some() || self.is_releasing))
    }

    pub fn work(&mut self) -> Deed {
        if !std::mem::replace(&mut self.is_ready, true) {
            return Deed::saying(FromPython::Ready);
        }
        match self.running.take() {
            Some((call, code, was_cut)) => {
                Deed::saying(FromPython::Result { call, text: format!("ran {code}"), was_cut })
            }
            None => Deed { exits: true, ..Deed::saying(FromPython::Released) },
        }
    }

    pub fn obey(&mut self, request: ToPython) -> Result<Deed, String> {
        let last = self.asked.len() as u64;
        Ok(match request {
            ToPython::Run { call, code } => {
                (self.running, self.is_releasing) = (Some((call, code.clone(), false)), false);
                self.is_waiting = code.contains(ASKS);
                let own = self.is_waiting.then(|| code.replace(ASKS, " from a cell"));
                self.asked.extend(own.clone().map(Some));
                let says = own.map(|code| json!(FromPython::Ask { number: last + 1, code }));
                Deed { says: says.into_iter().collect(), began: Some(code), exits: false }
            }
            ToPython::Interrupt { call } => {
                let Some(running) = self.running.as_mut().filter(|running| running.0 == call) else {
                    return Ok(Deed::default());
                };
                running.2 = true;
                match std::mem::take(&mut self.is_waiting) {
                    true => Deed::saying(FromPython::Cancel { number: last }),
                    false => Deed::default(),
                }
            }
            ToPython::Answer { number, answer } => {
                let code = self.asked.get_mut(number as usize - 1).and_then(Option::take);
                let code = code.ok_or(format!("ask {number} got an answer that it was not owed"))?;
                if answer.contains("result") && !answer.contains(&format!("ran {code}")) {
                    return Err(format!("{code} got another's answer: {answer}"));
                }
                self.is_waiting &= number != last;
                Deed::saying(FromPython::Took { number })
            }
            ToPython::Release => {
                // As a forced release does, it cuts a wait short.
                (self.is_releasing, self.is_waiting) = (true, false);
                Deed::default()
            }
        })
    }
}

impl World {
    pub fn kernel_can(&self, kernel::Work { instance, job }: &kernel::Work) -> bool {
        let is_durable = self.daemon.is_durable(&self.daemon.kernel);
        let link = self.live_link(instance);
        let is_ready = link.is_some_and(|link| link.is_caught_up && !link.sent.contains(&format!("{job:?}")));
        match job {
            Job::Link => link.is_none() && is_durable,
            Job::Offer { .. } => is_ready,
            Job::Send { .. } => is_ready && (is_durable || self.has(Bug::SendsBeforeSync)),
            Job::Release { .. } | Job::Stop(_) | Job::Answer { .. } => is_ready && is_durable,
            Job::Occupy { occupancy, .. } => is_ready && matches!(occupancy, Occupancy::Idle { .. }),
            Job::Reap => is_durable,
            Job::Forward { .. } => self.daemon.session.would_change(self.asks()),
        }
    }

    pub fn do_kernel_work(&mut self, kernel::Work { instance, job }: kernel::Work) {
        let kernel = self.daemon.kernel.state();
        let mut deliveries = Vec::new();
        match job {
            Job::Link => {
                if kernel.may_spawn() {
                    let python = || Keeper::of(Program::Python(Python::default()));
                    self.keepers.entry(instance.clone()).or_insert_with(python);
                }
                if !self.attach(&instance, Link::default()) {
                    self.report_to_kernel(&instance, Report::Ended { how: "was lost".into() });
                }
                return;
            }
            Job::Reap => {
                self.keepers.remove(&instance);
                self.report_to_kernel(&instance, Report::Reaped { output: String::new() });
                return;
            }
            Job::Offer { call } => {
                self.report_to_kernel(&instance, Report::ReadyToSend { call });
                return;
            }
            Job::Forward { .. } => {
                self.tell_session(self.asks());
                return;
            }
            Job::Occupy { .. } => {
                if self.below(2) == 0 {
                    self.report_to_kernel(&instance, Report::DueForRelease { reason: "idle".into() });
                }
            }
            Job::Send { call, sent_seq, interrupt_seq } => {
                let (code, floor) = (kernel.code_of_call().unwrap().to_owned(), kernel.floor_for(sent_seq));
                deliveries.push((self.frame_id(sent_seq), floor, ToPython::Run { call, code }));
                deliveries.extend(interrupt_seq.map(|id| (id, floor, ToPython::Interrupt { call })));
            }
            Job::Answer { seq } => {
                let (number, answer) = kernel.asks().answer_at(seq).unwrap();
                deliveries.push((seq, 0, ToPython::Answer { number: *number, answer: answer.to_string() }));
            }
            Job::Release { seq } | Job::Stop(kernel::Stop { seq, save: true }) => {
                deliveries.push((seq, 0, ToPython::Release))
            }
            Job::Stop(_) => self.send(&instance, ToKeeper::Stop),
        }
        for (id, floor, request) in deliveries {
            self.send(&instance, ToKeeper::Deliver { id, floor, line: json!(request).to_string() });
        }
        self.link(&instance).sent.insert(format!("{job:?}"));
    }

    /// Returns the position that must be durable before the frame is acknowledged.
    pub fn hear_python(&mut self, instance: &str, line: &str) -> u64 {
        let report = match serde_json::from_str(line).unwrap() {
            FromPython::Ready => Report::Ready { pid: 1, python: String::new() },
            FromPython::Released => Report::Released { unsaved: String::new() },
            FromPython::Result { call, text, was_cut } => Report::Result {
                call,
                result: CellResult { text, ..CellResult::default() },
                was_cut,
                ended: None,
            },
            FromPython::Ask { number, code } => {
                let request =
                    json!({"action": "call_tool", "name": "server/tool", "arguments": {"code": code}});
                Report::Asking(Word::Ask(number, request.to_string().into()))
            }
            FromPython::Cancel { number } => Report::Asking(Word::Cancel(number)),
            FromPython::Took { number } => Report::Asking(Word::Took(number)),
        };
        self.report_to_kernel(instance, report)
    }

    pub fn report_to_kernel(&mut self, instance: &str, report: Report) -> u64 {
        self.tell_kernel(kernel::Command::Report { instance: instance.to_owned(), report })
    }

    fn asks(&self) -> session::Command {
        session::Command::Asks(self.daemon.kernel.state().asks().open())
    }
}
