//! Which servers the settings give a session. These types are stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::McpServer;
use crate::mcp::Identity;
use crate::model::sound_name;
use crate::sandbox::Confinement;
use crate::services::Services;

const MOST_SERVERS: usize = 100;
const NAME_BYTES_IN_ID: usize = 40;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    /// In order of name.
    pub servers: Vec<Chosen>,
    /// Names, and why each may not run.
    pub unusable: Vec<(String, String)>,
    /// Of the toolbox, and of the kernel too.
    pub sandbox: Option<Confinement>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Chosen {
    pub id: String,
    pub identity: Identity,
    pub enabled_tools: Option<Vec<String>>,
    pub disabled_tools: Vec<String>,
    pub startup_timeout_ms: u64,
    pub call_timeout_ms: u64,
}

impl Choice {
    /// What a session keeps that has turned MCP off.
    pub fn only_toolbox(&self) -> Self {
        let servers = self.servers.iter().filter(|chosen| chosen.identity.is_toolbox).cloned().collect();
        Self { servers, unusable: Vec::new(), sandbox: self.sandbox.clone() }
    }
}

impl Chosen {
    pub fn allows(&self, tool: &str) -> bool {
        let is_in = |names: &Vec<String>| names.iter().any(|name| name == tool);
        self.enabled_tools.as_ref().is_none_or(is_in) && !is_in(&self.disabled_tools)
    }
}

/// `created_seq` keeps a later session of the same name from getting this one's own servers.
pub fn choose(
    services: &Services,
    defined: &BTreeMap<String, McpServer>,
    workspace: &str,
    (session, created_seq): (&str, u64),
    sandbox: Option<Confinement>,
) -> Choice {
    let mut choice = Choice { sandbox, ..Choice::default() };
    for (name, server) in defined {
        let too_many = (!server.is_toolbox
            && choice.servers.iter().filter(|chosen| !chosen.identity.is_toolbox).count() == MOST_SERVERS)
            .then(|| format!("a session may have {MOST_SERVERS} servers"));
        if let Some(why) = server.why_unusable().map(str::to_owned).or(too_many) {
            choice.unusable.push((name.clone(), why));
            continue;
        }
        let own = server.per_session.then_some((session, created_seq));
        let identity = Identity {
            name: name.clone(),
            workspace: workspace.to_owned(),
            session: own.map(|(session, _)| session.to_owned()),
            sandbox: choice.sandbox.clone().filter(|_| server.is_toolbox),
            ..Identity::default()
        };
        // Another sandbox is another toolbox, since the old one must not wait for its jobs.
        let revised = identity.sandbox.as_ref().map(|terms| server.clone().revised(json!(terms).to_string()));
        choice.servers.push(Chosen {
            id: id_of(name, revised.as_ref().unwrap_or(server), workspace, own.unwrap_or_default()),
            identity: server.identify(identity, services),
            enabled_tools: server.enabled_tools.clone(),
            disabled_tools: server.disabled_tools.clone(),
            startup_timeout_ms: server.startup_timeout.as_millis() as u64,
            call_timeout_ms: server.call_timeout.as_millis() as u64,
        });
    }
    choice
}

pub fn id_of(name: &str, server: &McpServer, workspace: &str, (owner, owner_seq): (&str, u64)) -> String {
    let hash =
        blake3::hash(format!("{name}\0{workspace}\0{owner}\0{owner_seq}\0{}", server.revision).as_bytes());
    format!("{:.NAME_BYTES_IN_ID$}-{:.12}", sound_name(name), hash.to_hex())
}
