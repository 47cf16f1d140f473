//! The tools that the model sees, and what its calls to them mean.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::servers::{BROWSE, ServerCall, Servers, Wish};
use crate::guidance::SKILL;
use crate::model::{Tool, ToolCall, arguments_object};
use crate::tool::HostTool;

pub const PYTHON: &str = "python";
const DEFAULT_TIMEOUT_MS: u64 = 600_000;
pub const MAX_TIMEOUT_MS: u64 = 7 * 24 * 3_600_000;
const QUOTED_CHARACTERS: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Code {
    pub source: String,
    pub timeout_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Python(Code),
    /// `arguments` is a JSON object.
    Host {
        name: String,
        arguments: String,
        started: bool,
    },
    Server(ServerCall),
    Skill {
        name: String,
    },
}

pub fn catalogue(hosts: &[HostTool]) -> Vec<Tool> {
    let hosts = hosts.iter().map(|tool| tool.definition.clone());
    let hosts = hosts.map(|tool| Tool {
        name: tool.name,
        description: tool.description,
        schema: tool.schema.to_string(),
    });
    std::iter::once(python_tool()).chain(hosts).collect()
}

fn python_tool() -> Tool {
    let description = "Run Python in a persistent kernel. Returns what it prints and the value of its last expression. \
        Variables last between calls, top-level await works, and show(path_or_figure) lets you see an image.";
    let schema = json!({
        "type": "object",
        "properties": {
            "code": {"type": "string", "description": "Python source"},
            "timeout_ms": {"type": "integer", "description": format!("Default {DEFAULT_TIMEOUT_MS}")},
        },
        "required": ["code"],
    });
    Tool { name: PYTHON.into(), description: description.into(), schema: schema.to_string() }
}

/// A user's cell, in the form that a model's call has.
pub fn python_call(id: String, code: &str, timeout_ms: Option<u64>) -> ToolCall {
    let mut arguments = json!({"code": code});
    if let Some(timeout_ms) = timeout_ms {
        arguments["timeout_ms"] = timeout_ms.into();
    }
    ToolCall { id, name: PYTHON.into(), arguments: arguments.to_string() }
}

/// What a person would want to see of a call.
pub fn gist_of(call: &ToolCall) -> String {
    let arguments = Value::Object(arguments_object(&call.arguments).unwrap_or_default());
    let text = |key: &str| arguments[key].as_str();
    let gist = match call.name.as_str() {
        PYTHON => text("code").map(str::to_owned),
        SKILL => text("name").map(str::to_owned),
        "shell" => text("command").map(str::to_owned),
        "text_editor" => text("command").zip(text("path")).map(|(command, path)| format!("{command} {path}")),
        _ => None,
    };
    gist.unwrap_or_else(|| call.arguments.clone())
}

/// What a call asks for, or its mistake in words that let the model mend it.
pub fn action_of(call: &ToolCall, offered: &[Tool], servers: &Servers) -> Result<Action, String> {
    let quoted = |text: &str| text.chars().take(QUOTED_CHARACTERS).collect::<String>();
    if call.name != PYTHON && !offered.iter().any(|tool| tool.name == call.name) {
        let names: Vec<_> = offered.iter().map(|tool| tool.name.as_str()).collect();
        return Err(format!(
            "there is no tool {:?}; the tools are: {}",
            quoted(&call.name),
            names.join(", ")
        ));
    }
    let mut arguments = arguments_object(&call.arguments)
        .map_err(|mistake| format!("{mistake}. They began: {}", quoted(&call.arguments)))?;
    if let Some((server, tool)) = servers.meaning_of(&call.name) {
        return servers.call_for(Wish::tool(Some(server), tool, arguments)).map(Action::Server);
    }
    if call.name == SKILL {
        let name =
            arguments.get("name").and_then(Value::as_str).ok_or("the argument \"name\" is required")?;
        return Ok(Action::Skill { name: name.into() });
    }
    if call.name == BROWSE {
        return servers.call_for(Wish::of_model(arguments)?).map(Action::Server);
    }
    if call.name != PYTHON {
        return Ok(Action::Host {
            name: call.name.clone(),
            arguments: Value::Object(arguments).to_string(),
            started: false,
        });
    }
    let Some(Value::String(source)) = arguments.remove("code") else {
        return Err("the argument \"code\" is required, and is a string of Python source".into());
    };
    let timeout_ms = match arguments.remove("timeout_ms") {
        None | Some(Value::Null) => Some(DEFAULT_TIMEOUT_MS as f64),
        Some(Value::String(digits)) => digits.parse().ok(),
        Some(other) => other.as_f64(),
    };
    match timeout_ms.filter(|ms| (1.0..=MAX_TIMEOUT_MS as f64).contains(ms)) {
        Some(ms) => Ok(Action::Python(Code { source, timeout_ms: Some(ms as u64) })),
        None => Err(format!("the argument \"timeout_ms\" is a number from 1 to {MAX_TIMEOUT_MS}")),
    }
}
