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
/// One with this spawns a subagent, waits for it, mails it, and waits again.
pub const SPAWNS: char = '&';
const WITH_SUBAGENT: [&str; 4] = ["spawn", "wait", "send", "wait"];

#[derive(Serialize, Deserialize)]
pub enum ToPython {
    Run { call: u64, code: String },
    Interrupt { call: u64 },
    Answer { number: u64, answer: String },
    Release,
    Save { seq: u64 },
}

#[derive(Serialize, Deserialize)]
enum FromPython {
    Ready,
    Result { call: u64, text: String, was_cut: bool },
    Ask { number: u64, code: String },
    Cancel { number: u64 },
    Took { number: u64 },
    Released,
    Saved { seq: u64 },
}

#[derive(Default)]
pub struct Python {
    is_ready: bool,
    running: Option<(u64, String, bool)>,
    /// The code of each of its asks, until that is answered.
    asked: Vec<Option<String>>,
    is_waiting: bool,
    /// What the cell is still to ask, the next last.
    to_ask: Vec<String>,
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

    fn ask_next(&mut self) -> Option<serde_json::Value> {
        let next = self.to_ask.pop();
        self.is_waiting = next.is_some();
        self.asked.push(Some(next.clone()?));
        Some(json!(FromPython::Ask { number: self.asked.len() as u64, code: next? }))
    }

    pub fn obey(&mut self, request: ToPython) -> Result<Deed, String> {
        let last = self.asked.len() as u64;
        Ok(match request {
            ToPython::Run { call, code } => {
                (self.running, self.is_releasing) = (Some((call, code.clone(), false)), false);
                self.to_ask = match code.chars().last() {
                    Some(ASKS) => vec![code.replace(ASKS, " from a cell")],
                    Some(SPAWNS) => WITH_SUBAGENT.iter().rev().map(|&action| action.into()).collect(),
                    _ => Vec::new(),
                };
                Deed { says: self.ask_next().into_iter().collect(), began: Some(code), exits: false }
            }
            ToPython::Save { seq } => Deed::saying(FromPython::Saved { seq }),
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
                if answer.contains("value")
                    && code == "wait"
                    && !answer.contains(if self.asked.contains(&Some("sent".into())) {
                        "1 mails"
                    } else {
                        "0 mails"
                    })
                {
                    return Err(format!("a wait got an answer to something else: {answer}"));
                }
                self.asked[number as usize - 1] =
                    (code == "send" && answer.contains("value")).then(|| "sent".into());
                let next = (self.is_waiting && number == last).then(|| self.ask_next()).flatten();
                Deed {
                    says: [json!(FromPython::Took { number })].into_iter().chain(next).collect(),
                    ..Deed::default()
                }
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
            Job::Release { .. } | Job::Save { .. } | Job::Stop(_) | Job::Answer { .. } => {
                is_ready && is_durable
            }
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
            Job::Save { seq } => deliveries.push((seq, 0, ToPython::Save { seq })),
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
                let request = match WITH_SUBAGENT.contains(&code.as_str()) {
                    true => {
                        json!({"action": code, "agent": super::family::CHILD, "task": "work", "text": "more"})
                    }
                    false => {
                        json!({"action": "call_tool", "name": "server/tool", "arguments": {"code": code}})
                    }
                };
                Report::Asking(Word::Ask(number, request.to_string().into()))
            }
            FromPython::Saved { seq } => Report::Saved { seq, outcome: Ok(String::new()) },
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
