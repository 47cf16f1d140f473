//! Routes about plugins.

use std::collections::BTreeSet;

use axum::Extension;
use futures::future::try_join_all;
use relume_actors::{Page, ServerInfo, ServerState, ToolInfo};
use relume_clients::config::Role;
use relume_clients::plugins::{self, PREFIX};
use serde::Serialize;
use utoipa::ToSchema;

use super::{ApiResult, App, Caller, JsonResult, Problem, Routes, blocking, routes, single_page};

pub fn routes() -> Routes {
    routes![list_plugins, reload_plugins]
}

#[derive(Serialize, ToSchema)]
struct Plugin {
    name: String,
    file: String,
    /// Its name among the MCP servers.
    server: String,
    state: ServerState,
    /// Why it is broken, if it is.
    error: Option<String>,
    tools: Vec<ToolInfo>,
}

/// The plugins, each with its tools or its error. They are started to learn those, except for an observer.
#[utoipa::path(get, path = "/plugins", responses((status = 200, body = Page<Plugin>), Problem))]
async fn list_plugins(app: App, Extension(caller): Extension<Caller>) -> JsonResult<Page<Plugin>> {
    let home = app.home.clone();
    let files = blocking(move || plugins::files(&home)).await?;
    let known = if caller.role == Role::Observer { Some(all_servers(&app).await?) } else { None };
    let describe = async |(name, file): (String, std::path::PathBuf)| {
        let server = format!("{PREFIX}{name}");
        let ServerInfo { state, error, tools, .. } = match &known {
            Some(known) => known.iter().find(|info| info.name == server).cloned().unwrap_or_default(),
            None => app.tree.start_server(&server).await?,
        };
        let tools = if error.is_some() { Vec::new() } else { tools };
        Ok::<_, Problem>(Plugin { name, file: file.display().to_string(), server, state, error, tools })
    };
    Ok(single_page(try_join_all(files.into_iter().map(describe)).await?))
}

/// Gives each plugin a new process once no call is with it, drops those that are gone, and lists them.
#[utoipa::path(post, path = "/plugins/reload", responses((status = 200, body = Page<Plugin>), Problem))]
async fn reload_plugins(app: App, caller: Extension<Caller>) -> JsonResult<Page<Plugin>> {
    let names: BTreeSet<_> = all_servers(&app).await?.into_iter().map(|server| server.name).collect();
    for name in names.iter().filter(|name| name.starts_with(PREFIX)) {
        app.tree.restart_servers(name).await?;
    }
    list_plugins(app, caller).await
}

async fn all_servers(app: &App) -> ApiResult<Vec<ServerInfo>> {
    let mut all = app.tree.servers(None, None).await?;
    while let Some(after) = all.next {
        let page = app.tree.servers(None, Some(&after)).await?;
        all.items.extend(page.items);
        all.next = page.next;
    }
    Ok(all.items)
}
