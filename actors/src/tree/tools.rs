//! The tools that the gateway has in a workspace, and which of them a name means.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::root::Generation;
use super::servers::listed_servers;
use super::{Tree, real_workspace};
use crate::gateway::{Route, claim_on};
use crate::mcp::{self, GUEST, Server, TOOLBOX};
use crate::runtime::now_ms;
use crate::session::servers::{self, Choice, Chosen};
use crate::{Error, ErrorKind, Invocation, ServerInfo, ToolInfo};

impl Tree {
    /// The tools that can be invoked in `workspace`: all the toolbox's, and those of the MCP servers. A server
    /// that is unavailable is left out. With `may_start`, one that was never seen is started and waited for.
    pub async fn tools(&self, workspace: Option<&Path>, may_start: bool) -> Result<Arc<[ToolInfo]>, Error> {
        let (generation, _permit) = self.generation()?;
        self.tools_of(&generation, self.guest_choice(workspace)?.servers, may_start).await
    }

    /// Starts a server in the default workspace, and waits until it is ready or has failed, or for its start-up timeout.
    pub async fn start_server(&self, name: &str) -> Result<ServerInfo, Error> {
        let ((generation, _permit), choice) = (self.generation()?, self.guest_choice(None)?);
        let Some(chosen) = choice.servers.iter().find(|chosen| chosen.identity.name == name) else {
            let unusable = choice.unusable.iter().find(|(own, _)| own == name);
            let unknown = || Error::new(ErrorKind::NotFound, format!("there is no MCP server {name:.80?}"));
            return unusable.map(|(_, why)| ServerInfo::unstarted(name, Some(why))).ok_or_else(unknown);
        };
        join(&generation, chosen, true).await?;
        let patience = patience_for(&generation, chosen).await?;
        let settled =
            generation.servers.until(&chosen.id, |server: &Server| (!server.is_starting()).then_some(()));
        let _ = tokio::time::timeout(patience, settled).await;
        self.server(&generation, &chosen.id).await
    }

    pub(super) async fn route(
        &self,
        Invocation { tool: name, workspace, .. }: &Invocation,
    ) -> Result<Route, Error> {
        let ((generation, _permit), choice) = (self.generation()?, self.guest_choice(workspace.as_deref())?);
        let (server, tool) = match self.plain_meaning(name, &choice)? {
            Some(meant) => meant,
            None => meaning_of(name, &self.tools_of(&generation, choice.servers.clone(), true).await?)?,
        };
        let chosen =
            choice.servers.into_iter().find(|chosen| chosen.identity.name == server && chosen.allows(&tool));
        let chosen = chosen.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("the settings disable the tool {name:.80?}"))
        })?;
        join(&generation, &chosen, false).await?;
        Ok(Route { server: chosen.id, identity: chosen.identity, tool, timeout_ms: chosen.call_timeout_ms })
    }

    /// The server and its name for the tool, where no server need be asked. The longest server's name that fits is meant.
    fn plain_meaning(&self, name: &str, choice: &Choice) -> Result<Option<(String, String)>, Error> {
        let rest_after = |server: &str| name.strip_prefix(server)?.strip_prefix('/');
        let servers = choice.servers.iter().map(|chosen| &chosen.identity.name);
        let named = servers
            .filter_map(|server| Some((server.clone(), rest_after(server)?.to_owned())))
            .max_by_key(|(server, _)| server.len());
        if let (None, Some((server, why))) =
            (&named, choice.unusable.iter().find(|(server, _)| rest_after(server).is_some()))
        {
            return Err(Error::new(
                ErrorKind::Configuration,
                format!("the MCP server {server} may not run: {why}"),
            ));
        }
        let is_toolboxs =
            self.0.services.toolbox.iter().any(|toolbox| toolbox.catalogue.tool(name).is_some());
        Ok(named.or_else(|| is_toolboxs.then(|| (TOOLBOX.into(), name.into()))))
    }

    async fn tools_of(
        &self,
        generation: &Generation,
        chosen: Vec<Chosen>,
        may_start: bool,
    ) -> Result<Arc<[ToolInfo]>, Error> {
        let services = &self.0.services;
        let key = format!("{chosen:?}");
        let ticket = match services.tool_lists.get(&key, Instant::now()) {
            Ok(tools) => return Ok(tools),
            Err(ticket) => ticket,
        };
        let mut patiences = HashMap::new();
        for chosen in &chosen {
            if may_start && !chosen.identity.is_toolbox {
                join(generation, chosen, true).await?;
                patiences.insert(chosen.id.clone(), patience_for(generation, chosen).await?);
            }
        }
        let patience = |chosen: &Chosen| patiences.get(&chosen.id).copied().unwrap_or_default();
        let standings = servers::gather(&generation.servers, services, chosen, patience).await;
        generation.journal.sync_all().await?;
        let listed = standings.iter().flat_map(|(chosen, standing)| {
            standing
                .iter()
                .flat_map(|known| &known.tools)
                .filter(|tool| chosen.allows(&tool.name))
                .map(move |tool| (chosen, tool))
        });
        let bytes = listed.clone().map(|(_, tool)| tool.definition.len()).sum();
        let tools: Arc<[_]> = listed.map(|(chosen, tool)| tool.info(&chosen.identity)).collect();
        if may_start && standings.iter().all(|(_, standing)| standing.is_ok()) {
            let ttl = services.settings_or_default().cache_ttl;
            services.tool_lists.put(ticket, key, (tools.clone(), bytes), ttl, Instant::now());
        }
        Ok(tools)
    }

    fn guest_choice(&self, workspace: Option<&Path>) -> Result<Choice, Error> {
        let services = &self.0.services;
        let workspace =
            workspace.map_or_else(|| real_workspace(&services.home.default_workspace()), real_workspace)?;
        let settings = services.settings()?;
        let mut defined = services.servers_of(&settings, workspace.as_ref());
        // Which of its tools the model is offered is nothing to a program.
        defined.get_mut(TOOLBOX).into_iter().for_each(|toolbox| toolbox.enabled_tools = None);
        Ok(servers::choose(
            services,
            &defined,
            &workspace,
            (GUEST, 0),
            settings.sandbox.with(&settings.sandbox_access, &workspace),
        ))
    }
}

/// Also has a server whose definition has changed restarted, and leaves its earlier revisions.
async fn join(
    generation: &Generation,
    Chosen { id, identity, .. }: &Chosen,
    wakes: bool,
) -> Result<(), Error> {
    let join = mcp::Command::Join { claim: claim_on(identity.clone()), begins_turn: wakes };
    if generation.servers.tell(id, join).await?.changed && (identity.session.is_none() || identity.is_toolbox)
    {
        for (other, name, workspace) in listed_servers(generation).await? {
            if other != *id && (&name, &workspace) == (&identity.name, &identity.workspace) {
                generation
                    .servers
                    .tell(&other, mcp::Command::Leave { caller: GUEST.into(), since: 0 })
                    .await?;
            }
        }
    }
    Ok(())
}

/// So that one that hangs as it starts holds up only the first calls.
async fn patience_for(generation: &Generation, chosen: &Chosen) -> Result<Duration, Error> {
    let whole = Duration::from_millis(chosen.startup_timeout_ms);
    Ok(generation
        .servers
        .until(&chosen.id, move |server| Some(server.patience_left(whole, now_ms())))
        .await?
        .0)
}

/// The server and its name for the tool.
fn meaning_of(name: &str, tools: &[ToolInfo]) -> Result<(String, String), Error> {
    let fitting = tools.iter().filter(|tool| tool.name == name || tool.tool.as_deref() == Some(name));
    let mut meanings: Vec<_> =
        fitting.filter_map(|tool| tool.server.clone().zip(tool.tool.clone())).collect();
    match meanings.len() {
        1 => Ok(meanings.remove(0)),
        0 => Err(Error::new(
            ErrorKind::NotFound,
            format!("there is no tool {name:.80?}, or its server is unavailable"),
        )),
        _ => {
            let whole: Vec<_> = meanings.iter().map(|(server, tool)| format!("{server}/{tool}")).collect();
            Err(Error::new(
                ErrorKind::Invalid,
                format!("several servers have that tool; name one of {}", whole.join(", ")),
            ))
        }
    }
}
