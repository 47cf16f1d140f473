//! What the model, a cell or the user asks of a server, and the request that it comes to.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Member, Servers};
use crate::mcp::{Request, TOOLBOX, rpc};

#[derive(Debug, Deserialize)]
pub struct Wish {
    action: Verb,
    server: Option<String>,
    /// With no `server`, it is `server/name` or one of the toolbox's.
    name: Option<String>,
    uri: Option<String>,
    cursor: Option<String>,
    arguments: Option<Map<String, Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    CallTool,
    ListResources,
    ListTemplates,
    ReadResource,
    ListPrompts,
    GetPrompt,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServerCall {
    /// Its id.
    pub server: String,
    pub request: Request,
    /// Its result is the session's plan.
    pub is_planning: bool,
}

impl Wish {
    /// The arguments of the model's call to [`BROWSE`](super::BROWSE).
    pub fn of_model(arguments: Map<String, Value>) -> Result<Self, String> {
        let wish = Self::deserialize(Value::Object(arguments))
            .map_err(|mistake| format!("{:.300}", mistake.to_string()))?;
        match wish.action {
            Verb::CallTool => Err("this tool is for resources and prompts alone".into()),
            _ => Ok(wish),
        }
    }

    pub fn tool(server: Option<&str>, name: &str, arguments: Map<String, Value>) -> Self {
        let (server, name) = (server.map(str::to_owned), Some(name.to_owned()));
        Self { action: Verb::CallTool, server, name, uri: None, cursor: None, arguments: Some(arguments) }
    }
}

impl Servers {
    pub fn call_for(&self, wish: Wish) -> Result<ServerCall, String> {
        let (member, name) = self.find(wish.server.as_deref(), wish.name.as_deref())?;
        let needed = |value: Option<&str>, key| {
            value.map(Value::from).ok_or(format!("the argument {key:?} is required"))
        };
        let arguments = wish.arguments.unwrap_or_default();
        let page = wish
            .cursor
            .filter(|cursor| !cursor.is_empty())
            .map_or(json!({}), |cursor| json!({"cursor": cursor}));
        let (method, params) = match wish.action {
            Verb::CallTool if name.is_some_and(|tool| !member.chosen.allows(tool)) => {
                return Err(format!("the settings disable the tool {:.80}", name.unwrap_or_default()));
            }
            Verb::CallTool => {
                (rpc::CALL_TOOL, json!({"name": needed(name, "name")?, "arguments": arguments}))
            }
            Verb::GetPrompt => {
                ("prompts/get", json!({"name": needed(name, "name")?, "arguments": arguments}))
            }
            Verb::ReadResource => (rpc::READ_RESOURCE, json!({"uri": needed(wish.uri.as_deref(), "uri")?})),
            Verb::ListResources => ("resources/list", page),
            Verb::ListTemplates => ("resources/templates/list", page),
            Verb::ListPrompts => ("prompts/list", page),
        };
        let is_planning = member.chosen.identity.is_toolbox && name == Some("workflow");
        Ok(ServerCall {
            server: member.chosen.id.clone(),
            request: Request::new(method, &params),
            is_planning,
        })
    }

    /// A server's name may hold slashes too, so the longest that fits is meant.
    fn find<'a>(
        &self,
        server: Option<&str>,
        name: Option<&'a str>,
    ) -> Result<(&Member, Option<&'a str>), String> {
        let rest_after = |own: &str| match server {
            Some(server) => (server == own).then_some(name),
            None => name?.strip_prefix(own)?.strip_prefix('/').map(Some),
        };
        let enabled = || self.members.values().filter(|member| !member.is_leaving);
        let fitting =
            enabled().filter_map(|member| Some((member, rest_after(&member.chosen.identity.name)?)));
        let toolbox = || {
            enabled().find(|member| {
                server.is_none()
                    && member.chosen.identity.is_toolbox
                    && name.is_some_and(|tool| member.chosen.allows(tool))
            })
        };
        let found = fitting.max_by_key(|(member, _)| member.chosen.identity.name.len());
        found.or_else(|| Some((toolbox()?, name))).ok_or_else(|| {
            if let Some((own, why)) = self.unusable.iter().find(|(own, _)| rest_after(own).is_some()) {
                return format!("the MCP server {own} may not run: {why}");
            }
            let names: Vec<_> = enabled()
                .map(|member| member.chosen.identity.name.as_str())
                .filter(|name| *name != TOOLBOX)
                .collect();
            let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            match server {
                Some(server) => format!("the session has no MCP server {server:.80?}; it has {known}"),
                None => format!(
                    "{:.80?} is not server/name with a server of the session's; it has {known}",
                    name.unwrap_or_default()
                ),
            }
        })
    }
}
