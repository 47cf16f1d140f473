//! A keeper's real relay, with a stand-in for Python or for an MCP server behind it.

use serde_json::Value;

use super::python::Python;
use super::server::McpServer;
use crate::keeper::{Exit, Relay};

pub struct Keeper {
    pub relay: Relay,
    pub program: Program,
    pub has_exited: bool,
}

pub enum Program {
    Python(Python),
    Server(McpServer),
}

/// What a program did in one step.
#[derive(Default)]
pub struct Deed {
    pub says: Vec<Value>,
    /// The code of a cell or a call that it began.
    pub began: Option<String>,
    pub exits: bool,
}

impl Deed {
    pub fn saying(frame: impl serde::Serialize) -> Self {
        Self { says: vec![serde_json::json!(frame)], ..Self::default() }
    }
}

impl Keeper {
    pub fn of(program: Program) -> Self {
        Self { relay: Relay::default(), program, has_exited: false }
    }

    pub fn can_step(&self) -> bool {
        let has_work = match &self.program {
            Program::Python(python) => python.has_work(),
            Program::Server(server) => server.has_work(),
        };
        !self.has_exited && (has_work || !self.relay.to_child.is_empty() || self.relay.stop_asked)
    }

    /// Reads one line if `reads` and there is one, else gets on with its work. Returns code that it began.
    pub fn step(&mut self, reads: bool) -> Result<Option<String>, String> {
        let line_end = self.relay.to_child.iter().position(|&byte| byte == b'\n').filter(|_| reads);
        let line: Option<Vec<u8>> = line_end.map(|end| self.relay.to_child.drain(..=end).collect());
        let deed = match (&mut self.program, line) {
            (Program::Python(python), Some(line)) => python.obey(serde_json::from_slice(&line).unwrap())?,
            (Program::Server(server), Some(line)) => server.obey(&serde_json::from_slice(&line).unwrap())?,
            (Program::Python(python), None) if python.has_work() => python.work(),
            (Program::Server(server), None) if server.has_work() => server.work(),
            (_, None) => Deed { exits: self.relay.stop_asked, ..Deed::default() },
        };
        deed.says
            .iter()
            .for_each(|frame| self.relay.read_from_child(format!("{frame}\n").as_bytes()).unwrap());
        if deed.exits {
            self.exit();
        }
        Ok(deed.began)
    }

    pub fn exit(&mut self) {
        if !std::mem::replace(&mut self.has_exited, true) {
            self.relay.child_exited(Exit { how: "exited".into(), stderr_tail: String::new() }).unwrap();
        }
    }
}
