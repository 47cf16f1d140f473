//! What a cell's request means.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Approval;
use crate::model::{arguments_object, text_at};
use crate::session::Open;
use crate::session::input::MAX_INPUT_BYTES;
use crate::session::servers::{ServerCall, Wish};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Task {
    Call(ServerCall),
    /// Answered from the catalogues.
    ListTools,
    Spawn {
        task: String,
        model: Option<String>,
        approval: Option<Approval>,
    },
    Send {
        to: String,
        text: String,
    },
    Wait {
        child: String,
    },
    Cancel {
        child: String,
    },
    ListAgents,
    SearchHistory {
        pattern: String,
        limit: usize,
    },
    ReadHistory {
        seq: u64,
        count: usize,
    },
}

impl Open {
    pub(super) fn task_of(&self, request: &str) -> Result<Task, String> {
        let request = Value::Object(arguments_object(request)?);
        let text = |key: &str| match request[key].as_str().filter(|text| !text.trim().is_empty()) {
            Some(text) if text.len() <= MAX_INPUT_BYTES => Ok(text.to_owned()),
            Some(_) | None => Err(format!("{key:?} is a string of 1 to {MAX_INPUT_BYTES} bytes")),
        };
        let number = |key: &str| request[key].as_u64().ok_or(format!("{key:?} is a whole number"));
        let agent = |may_be_parent| self.agents.find(&text("agent")?, may_be_parent);
        Ok(match text_at(&request, "action") {
            "list_tools" => Task::ListTools,
            "list_agents" => Task::ListAgents,
            "spawn" => {
                let approval = Option::<Approval>::deserialize(&request["approval"])
                    .map_err(|_| "\"approval\" is plan, ask, edits or auto")?;
                if approval.is_some_and(|asked| asked.stricter(self.approval()) != asked) {
                    return Err(
                        "a subagent may not have more rights than its parent; leave \"approval\" out".into(),
                    );
                }
                self.check_room_for_child()?;
                Task::Spawn {
                    task: text("task")?,
                    model: (!request["model"].is_null()).then(|| text("model")).transpose()?,
                    approval,
                }
            }
            "send" => {
                let to = agent(true)?;
                if self.agents.is_resting(&to) {
                    self.check_room_for_worker()?;
                }
                Task::Send { to, text: text("text")? }
            }
            "wait" => Task::Wait { child: agent(false)? },
            "cancel" => Task::Cancel { child: agent(false)? },
            "search_history" => {
                Task::SearchHistory { pattern: text("pattern")?, limit: number("limit")? as usize }
            }
            "read_history" => Task::ReadHistory { seq: number("seq")?, count: number("count")? as usize },
            _ => Task::Call(
                self.servers.call_for(Wish::deserialize(&request).map_err(|mistake| mistake.to_string())?)?,
            ),
        })
    }
}
