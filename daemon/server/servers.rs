//! Routes about MCP servers, and what a session has of them.

use std::path::PathBuf;
use std::time::Duration;

use axum::Json;
use relume_actors::{Answer, Catalog, ErrorKind, Page, ServerInfo};
use relume_clients::wire::{ReloadState, Reloaded};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{App, Body, Effect, JsonResult, Path, Problem, Query, Routes, blocking, routes, wait_of};

pub fn routes() -> Routes {
    routes![list_servers, restart_servers, get_catalog, reload, answer_question]
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ServersQuery {
    /// Only this folder's servers, with those of its .mcp.json.
    #[param(value_type = Option<String>)]
    workspace: Option<PathBuf>,
    /// The `next` of the page before.
    after: Option<String>,
}

/// The MCP servers that sessions have, and those that are defined and that none has. Starts none.
#[utoipa::path(get, path = "/servers", params(ServersQuery), responses((status = 200, body = Page<ServerInfo>), Problem))]
async fn list_servers(app: App, Query(query): Query<ServersQuery>) -> JsonResult<Page<ServerInfo>> {
    let workspace = match query.workspace {
        Some(folder) if relume_base::location::is_remote(&folder) => {
            Some(app.tree.project_folder(&folder).await?.path.into())
        }
        Some(folder) => Some(blocking(move || folder.canonicalize().unwrap_or(folder)).await?),
        None => None,
    };
    Ok(Json(app.tree.servers(workspace.as_deref(), query.after.as_deref()).await?))
}

/// Restarts each server of this name once no call is with it, or drops it if the settings no longer have it.
#[utoipa::path(post, path = "/servers/{name}/restart", params(("name" = String, Path)), responses((status = 200, body = Effect), Problem))]
async fn restart_servers(app: App, Path(name): Path<String>) -> JsonResult<Effect> {
    Ok(Json(Effect { changed: app.tree.restart_servers(&name).await? > 0 }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct CatalogQuery {
    /// The most seconds to wait for a server that was never seen. By default, its `startupTimeoutMs`.
    wait: Option<f64>,
}

/// The session's tools, commands and servers.
#[utoipa::path(
    get, path = "/sessions/{id}/catalog", params(("id" = String, Path), CatalogQuery),
    responses((status = 200, body = Catalog), Problem),
)]
async fn get_catalog(
    app: App,
    Path(id): Path<String>,
    Query(query): Query<CatalogQuery>,
) -> JsonResult<Catalog> {
    let timeout = if query.wait.is_some() { wait_of(query.wait)? } else { Duration::MAX };
    Ok(Json(app.tree.catalog(&id, timeout).await?))
}

/// Reads the files again, and has the session's servers list their tools again.
#[utoipa::path(post, path = "/sessions/{id}/reload", params(("id" = String, Path)), responses((status = 200, body = Reloaded), Problem))]
async fn reload(app: App, Path(id): Path<String>) -> JsonResult<Reloaded> {
    Ok(Json(match app.tree.reload(&id).await {
        Ok(skipped) => Reloaded { state: ReloadState::Applied, detail: skipped.join("; ") },
        Err(error) if error.kind() == ErrorKind::Configuration => {
            Reloaded { state: ReloadState::Failed, detail: error.to_string() }
        }
        Err(error) => return Err(error.into()),
    }))
}

/// Answers one of the session's `questions`.
#[utoipa::path(
    put, path = "/sessions/{id}/questions/{question}", request_body = Answer,
    params(("id" = String, Path), ("question" = String, Path)), responses((status = 200, body = Effect), Problem),
)]
async fn answer_question(
    app: App,
    Path((id, question)): Path<(String, String)>,
    Body(answer): Body<Answer>,
) -> JsonResult<Effect> {
    Ok(Json(Effect { changed: app.tree.answer(&id, &question, answer).await? }))
}
