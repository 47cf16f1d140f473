//! The tree's calls about MCP servers.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::root::Generation;
use super::{Tree, summary};
use crate::mcp::{self, GUEST, Server, rpc};
use crate::runtime::blocking;
use crate::session::servers::{self, Choice, Chosen};
use crate::session::terms::Terms;
use crate::session::{self, Command};
use crate::{Answer, BoxInfo, CommandInfo, Error, ErrorKind, Page, ServerInfo, ToolInfo};

const PAGE_SERVERS: usize = 100;

/// What a session can use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Catalog {
    /// Its own tools, and those of its servers that are enabled.
    pub tools: Vec<ToolInfo>,
    /// Its MCP servers.
    pub servers: Vec<ServerInfo>,
    /// Its slash commands.
    pub commands: Vec<CommandInfo>,
    /// The skills and commands that are broken, and why.
    pub warnings: Vec<String>,
}

impl Tree {
    /// Reads the settings again for a session, and has its servers listed again in the background. One whose
    /// definition has changed is restarted once no call is with it.
    ///
    /// Returns what is skipped, and why. Fails if the settings are broken, in which case nothing changes, or
    /// if a server lacks a variable, in which case the other servers are loaded.
    pub async fn reload(&self, id: &str) -> Result<Vec<String>, Error> {
        self.tell(id, Command::SetTerms(Terms::of(&*self.0.services.settings()?))).await?;
        let (choice, problems) = self.choose_servers(id, true).await?;
        let skipped =
            choice.unusable.iter().map(|(name, why)| format!("the MCP server {name} is skipped: {why}"));
        match problems.is_empty() {
            true => Ok(skipped.collect()),
            false => Err(Error::new(ErrorKind::Configuration, problems.join("; "))),
        }
    }

    /// A session's tools and servers. It waits for servers that were never seen as a turn would, but no longer
    /// than `patience`. It starts none.
    pub async fn catalog(&self, id: &str, patience: Duration) -> Result<Catalog, Error> {
        let Choice { servers: chosen, unusable, .. } = self.read(id, |open| open.servers.choice()).await?;
        let guidance = self.guidance(id).await?;
        let (commands, skills) = blocking(move || (guidance.commands(), guidance.skills().offer())).await?;
        let (generation, _permit) = self.generation()?;
        let patience = |chosen: &Chosen| patience.min(Duration::from_millis(chosen.startup_timeout_ms));
        let own = session::catalogue(&self.0.services.tools)
            .into_iter()
            .chain(skills.map(|(_, tool)| tool))
            .map(|tool| ToolInfo {
                name: tool.name,
                server: None,
                tool: None,
                description: tool.description,
                schema: rpc::value(&tool.schema),
                annotations: Default::default(),
            });
        let mut catalog = Catalog {
            tools: own.collect(),
            servers: Vec::new(),
            commands: commands.list().collect(),
            warnings: commands.problems().collect(),
        };
        for (chosen, standing) in
            servers::gather(&generation.servers, &self.0.services, chosen, patience).await
        {
            if chosen.identity.is_toolbox {
                let offered =
                    standing.iter().flat_map(|known| &known.tools).filter(|tool| chosen.allows(&tool.name));
                catalog.tools.extend(offered.map(|tool| tool.info(&chosen.identity)));
                continue;
            }
            let mut info = ServerInfo {
                name: chosen.identity.name.clone(),
                ..self.server(&generation, &chosen.id).await?
            };
            let named = chosen
                .enabled_tools
                .iter()
                .flatten()
                .chain(&chosen.disabled_tools)
                .filter(|_| standing.is_ok());
            let unknown = named.filter(|name| info.tools.iter().all(|tool| tool.tool.as_ref() != Some(name)));
            let warnings: Vec<_> = unknown
                .map(|name| format!("the settings name a tool {name} that it does not have"))
                .collect();
            info.warnings.extend(warnings);
            info.tools.retain(|tool| tool.tool.as_deref().is_some_and(|tool| chosen.allows(tool)));
            catalog.tools.extend(standing.iter().flat_map(|_| info.tools.clone()));
            catalog
                .commands
                .extend(info.prompts.iter().map(|prompt| CommandInfo::of_prompt(&info.name, prompt)));
            catalog.servers.push(info);
        }
        catalog.servers.extend(unusable.iter().map(|(name, why)| ServerInfo::unstarted(name, Some(why))));
        Ok(catalog)
    }

    /// The servers that some session has, after the cursor of an earlier page. The first page also has those
    /// that the settings define and no session has. With `workspace`, only that folder's.
    pub async fn servers(
        &self,
        workspace: Option<&Path>,
        after: Option<&str>,
    ) -> Result<Page<ServerInfo>, Error> {
        let (generation, _permit) = self.generation()?;
        let mut listed = listed_servers(&generation).await?;
        listed.retain(|(_, _, folder)| workspace.is_none_or(|workspace| workspace == folder));
        let mut items = Vec::new();
        if after.is_none() {
            let services = &self.0.services;
            let settings = services.settings().unwrap_or_else(|_| services.settings_or_default());
            let mut defined = workspace.map_or_else(
                || settings.mcp_servers.clone(),
                |folder| services.servers_of(&settings, folder),
            );
            defined
                .values_mut()
                .filter(|_| workspace.is_none())
                .for_each(|server| server.settle_box(&settings));
            let unstarted = defined
                .iter()
                .filter(|(name, server)| !server.is_toolbox && listed.iter().all(|(_, own, _)| own != *name));
            items.extend(unstarted.map(|(name, server)| ServerInfo {
                sandbox: server.sandbox.as_ref().map(|own| BoxInfo::of(&own.terms())),
                ..ServerInfo::unstarted(name, server.why_unusable())
            }));
        }
        listed.retain(|(id, _, _)| Some(id.as_str()) > after);
        for (id, _, _) in listed.iter().take(PAGE_SERVERS) {
            items.push(self.server(&generation, id).await?);
        }
        Ok(Page { items, next: listed.get(PAGE_SERVERS).map(|_| listed[PAGE_SERVERS - 1].0.clone()) })
    }

    /// Gives each server of this name a new connection, once no call is with it. If the settings no longer have
    /// it or its revision, its sessions drop it. Returns how many there are.
    pub async fn restart_servers(&self, name: &str) -> Result<usize, Error> {
        let ((generation, _permit), services) = (self.generation()?, &self.0.services);
        let (settings, mut listed) = (services.settings()?, listed_servers(&generation).await?);
        listed.retain(|(_, own, _)| own == name);
        for (id, _, workspace) in &listed {
            let defined = services.servers_of(&settings, workspace.as_ref());
            let is_current = defined.get(name).is_some_and(|server| {
                server.why_unusable().is_none()
                    && (server.per_session || *id == servers::id_of(name, server, workspace, ("", 0)))
            });
            if is_current {
                generation
                    .journal
                    .sync(generation.servers.tell(id, mcp::Command::Restart).await?.position)
                    .await?;
                continue;
            }
            for session in generation.servers.until(id, |server| Some(server.callers())).await?.0 {
                if session == GUEST {
                    generation.servers.tell(id, mcp::Command::Leave { caller: session, since: 0 }).await?;
                    continue;
                }
                match self.choose_servers(&session, false).await {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
        }
        listed.iter().for_each(|(id, _, _)| services.forget_answers_of(id));
        Ok(listed.len())
    }

    /// Answers one of a session's [`questions`](crate::SessionInfo::questions). Returns false if it had that
    /// same answer already.
    pub async fn answer(&self, session: &str, question: &str, answer: Answer) -> Result<bool, Error> {
        super::check_id(question)?;
        self.tell(session, Command::Answer { question: question.to_owned(), answer }).await
    }

    /// Gives a session the servers that the settings now define. Returns them, and why any of them cannot start.
    pub(super) async fn choose_servers(
        &self,
        id: &str,
        relists: bool,
    ) -> Result<(Choice, Vec<String>), Error> {
        let ((generation, _permit), services) = (self.enter(id)?, &self.0.services);
        let summary = summary(&generation.journal, id).await?;
        let workspace = Path::new(&summary.workspace);
        let mut defined = services.servers_of(&*services.settings()?, workspace);
        defined.retain(|_, server| summary.has_servers || server.is_toolbox);
        let sandbox = self
            .until(id, |session| Some(session.open().and_then(|open| open.servers.sandbox.clone())))
            .await?
            .0;
        let choice =
            servers::choose(services, &defined, &summary.workspace, (id, summary.created.seq), sandbox);
        self.tell(id, Command::ChooseServers { choice: choice.clone(), relists, for_turn: None }).await?;
        let enabled =
            async || self.until(id, |session| Some(session.open().map(|open| open.servers.enabled()))).await;
        let members = enabled().await?.0.unwrap_or_default();
        let position = servers::join(&generation.servers, id, &members, false).await;
        // The session may have left meanwhile, and its word have come first.
        let still = enabled().await?.0.unwrap_or_default();
        for member in
            members.iter().filter(|member| still.iter().all(|kept| kept.chosen.id != member.chosen.id))
        {
            let mcp::Claim { caller, since, .. } = member.claim(id);
            generation.servers.tell(&member.chosen.id, mcp::Command::Leave { caller, since }).await?;
        }
        generation.journal.sync(position).await?;
        members
            .iter()
            .filter(|member| !member.chosen.identity.is_toolbox)
            .for_each(|member| services.forget_answers_of(&member.chosen.id));

        let environments = services.environments_of(&[id.to_owned()]);
        let usable = defined.iter().filter(|(_, server)| server.why_unusable().is_none());
        let problems = usable.filter_map(|(name, server)| {
            server.resolve(workspace, &environments).err().map(|why| format!("the MCP server {name} {why}"))
        });
        Ok((choice, problems.collect()))
    }

    pub(super) async fn server(&self, generation: &Generation, id: &str) -> Result<ServerInfo, Error> {
        let (services, own_id) = (self.0.services.clone(), id.to_owned());
        let (info, position) =
            generation.servers.until(id, move |server| Some(server.info(&own_id, &services.home))).await?;
        generation.journal.sync(position).await?;
        Ok(info)
    }
}

/// The id, name and workspace of each.
pub(super) async fn listed_servers(generation: &Generation) -> Result<Vec<(String, String, String)>, Error> {
    let entries = generation.journal.index_entries(Server::LISTING, "", usize::MAX).await?;
    let listed = entries.into_iter().map(|(key, value)| {
        let (name, workspace) = relume_journal::decode(&value)?;
        Ok((key[Server::LISTING.len()..].to_owned(), name, workspace))
    });
    listed.collect()
}
