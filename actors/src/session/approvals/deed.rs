//! A call, as far as an approval is concerned.

use std::rc::Rc;

use serde_json::{Value, json};

use super::script::Script;
use crate::mcp::catalogue::alias;
use crate::mcp::rpc;
use crate::model::text_at;
use crate::session::servers::{BROWSE, ServerCall, Servers};
use crate::session::tools::{Action, PYTHON};

pub struct Deed {
    /// `server/tool`, for a server's.
    pub name: String,
    /// The model's name for it.
    pub alias: String,
    pub arguments: Value,
    pub nature: Nature,
    /// It runs in the kernel or the toolbox, and so in the session's sandbox if there is one.
    pub is_sessions_own: bool,
    /// A shell's command.
    pub script: Option<Rc<Script>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Nature {
    /// It touches only the session's own state.
    Harmless,
    /// It reads the file at its `path`.
    Views,
    Edits,
    /// It changes nothing, but may read anything.
    Reads,
    Acts,
}

impl Deed {
    /// `None` for a call that will run nothing.
    pub fn of(action: &Action, servers: &Servers) -> Option<Self> {
        Some(match action {
            Action::Python(code) => Self {
                is_sessions_own: true,
                ..Self::named(PYTHON, json!({"code": code.source}), Nature::Acts)
            },
            Action::Host { name, arguments, .. } => Self::named(name, rpc::value(arguments), Nature::Acts),
            Action::Skill { name } => {
                Self::named(crate::guidance::SKILL, json!({"name": name}), Nature::Harmless)
            }
            Action::Server(ServerCall { server, request, .. }) => {
                let (identity, mut params) =
                    (&servers.member(server)?.chosen.identity, rpc::value(&request.params));
                if request.method != rpc::CALL_TOOL {
                    (params["server"], params["method"]) = (json!(identity.name), json!(request.method));
                    return Some(Self::named(BROWSE, params, Nature::Reads));
                }
                let (tool, arguments) = (text_at(&params, "name").to_owned(), params["arguments"].take());
                if identity.is_toolbox {
                    return Some(Self::of_toolbox(&tool, arguments));
                }
                let nature = if servers.says_it_only_reads(&identity.name, &tool) {
                    Nature::Reads
                } else {
                    Nature::Acts
                };
                Self {
                    alias: alias(&identity.name, &tool),
                    ..Self::named(&format!("{}/{tool}", identity.name), arguments, nature)
                }
            }
        })
    }

    pub fn only_reads(&self) -> bool {
        matches!(self.nature, Nature::Harmless | Nature::Views | Nature::Reads)
    }

    /// An argument of the toolbox's that a verdict depends on and that is no string. A tool could read it another way.
    pub fn unreadable_argument(&self) -> Option<&'static str> {
        let is_unreadable = |name: &&str| !matches!(self.arguments[name], Value::String(_) | Value::Null);
        ["action", "command", "path"].into_iter().find(is_unreadable).filter(|_| self.is_sessions_own)
    }

    pub fn path(&self) -> &str {
        text_at(&self.arguments, "path")
    }

    pub(super) fn of_toolbox(tool: &str, arguments: Value) -> Self {
        let (action, command) = (text_at(&arguments, "action"), text_at(&arguments, "command"));
        let script = (tool == "shell" && ["", "run"].contains(&action)).then(|| Script::cached(command));
        let nature = match tool {
            "workflow" => Nature::Harmless,
            "shell" if ["list", "read"].contains(&action) => Nature::Harmless,
            "shell" if script.as_ref().is_some_and(|script| script.only_reads()) => Nature::Reads,
            "text_editor" if command != "view" => Nature::Edits,
            "code_analysis" if action == "rename" => Nature::Edits,
            "text_editor" | "code_analysis" | "image_processor" => Nature::Views,
            "list_windows" | "screen_capture" => Nature::Reads,
            _ => Nature::Acts,
        };
        Self { is_sessions_own: true, script, ..Self::named(tool, arguments, nature) }
    }

    fn named(name: &str, arguments: Value, nature: Nature) -> Self {
        Self {
            name: name.into(),
            alias: name.into(),
            arguments,
            nature,
            is_sessions_own: false,
            script: None,
        }
    }
}
