//! A keeper's real relay, with a stand-in for Python behind it.

use serde::{Deserialize, Serialize};

use crate::keeper::{Exit, Relay};

#[derive(Serialize, Deserialize)]
pub enum ToChild {
    Run { call: u64, code: String },
    Interrupt { call: u64 },
    Release,
}

#[derive(Serialize, Deserialize)]
pub enum FromChild {
    Ready,
    Result { call: u64, text: String, was_cut: bool },
    Released,
}

#[derive(Default)]
pub struct Keeper {
    pub relay: Relay,
    is_ready: bool,
    running: Option<(u64, String, bool)>,
    is_releasing: bool,
    pub has_exited: bool,
}

impl Keeper {
    pub fn can_step(&self) -> bool {
        !self.has_exited
            && (!self.is_ready
                || !self.relay.to_child.is_empty()
                || self.running.is_some()
                || self.is_releasing
                || self.relay.stop_asked)
    }

    /// Reads one request if `reads` and there is one, else gets on with its work. Returns a cell that it began.
    pub fn step(&mut self, reads: bool) -> Option<String> {
        let line_end = self.relay.to_child.iter().position(|&byte| byte == b'\n');
        if !std::mem::replace(&mut self.is_ready, true) {
            self.say(FromChild::Ready);
        } else if let Some(end) = line_end.filter(|_| reads) {
            let line: Vec<u8> = self.relay.to_child.drain(..=end).collect();
            return self.obey(serde_json::from_slice(&line).unwrap());
        } else if let Some((call, code, was_cut)) = self.running.take() {
            self.say(FromChild::Result { call, text: format!("ran {code}"), was_cut });
        } else if self.is_releasing {
            self.say(FromChild::Released);
            self.exit();
        } else if self.relay.stop_asked {
            self.exit();
        }
        None
    }

    pub fn exit(&mut self) {
        if !std::mem::replace(&mut self.has_exited, true) {
            self.relay.child_exited(Exit { how: "exited".into(), stderr_tail: String::new() }).unwrap();
        }
    }

    fn obey(&mut self, request: ToChild) -> Option<String> {
        match request {
            ToChild::Run { call, code } => {
                (self.running, self.is_releasing) = (Some((call, code.clone(), false)), false);
                return Some(code);
            }
            ToChild::Interrupt { call } => {
                self.running.iter_mut().for_each(|running| running.2 |= running.0 == call)
            }
            ToChild::Release => self.is_releasing = true,
        }
        None
    }

    fn say(&mut self, frame: FromChild) {
        self.relay.read_from_child(format!("{}\n", serde_json::json!(frame)).as_bytes()).unwrap();
    }
}
