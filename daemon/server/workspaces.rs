//! Routes about the folders that sessions work in: moving, merging, who wrote a line, and other agents' set-up.

use std::path::PathBuf;

use axum::Json;
use relume_actors::clients::BlamedLine;
use relume_actors::{Merge, Page, SessionInfo};
use relume_clients::import::{ImportReport, import};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{App, Body, JsonResult, Path, Problem, Query, Routes, blocking, routes, single_page};

pub fn routes() -> Routes {
    routes![move_session, merge, blame, import_set_up]
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Destination {
    /// An absolute path to a folder.
    #[schema(value_type = String)]
    workspace: PathBuf,
}

/// Has a session follow its folder to a new path. Gives 409 while the old one is still there.
#[utoipa::path(post, path = "/sessions/{id}/move", params(("id" = String, Path)), request_body = Destination, responses((status = 200, body = SessionInfo), Problem))]
async fn move_session(
    app: App,
    Path(id): Path<String>,
    Body(to): Body<Destination>,
) -> JsonResult<SessionInfo> {
    app.tree.move_session(&id, &to.workspace).await?;
    Ok(Json(app.tree.session(&id).await?))
}

/// Brings the work in a session's worktree to the folder that it came from. Conflicts give 409, which names them.
#[utoipa::path(post, path = "/sessions/{id}/merge", params(("id" = String, Path)), responses((status = 200, body = Merge), Problem))]
async fn merge(app: App, Path(id): Path<String>) -> JsonResult<Merge> {
    Ok(Json(app.tree.merge(&id).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct BlameQuery {
    /// An absolute path to a text file of at most 8 MiB.
    #[param(value_type = String)]
    path: PathBuf,
    /// Only this line, from 1.
    line: Option<usize>,
}

/// The session and the turn that wrote each line of a file.
#[utoipa::path(get, path = "/blame", params(BlameQuery), responses((status = 200, body = Page<BlamedLine>), Problem))]
async fn blame(app: App, Query(query): Query<BlameQuery>) -> JsonResult<Page<BlamedLine>> {
    Ok(single_page(app.tree.blame(&query.path, query.line).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Importing {
    /// The project whose rules come along.
    #[schema(value_type = String)]
    workspace: PathBuf,
    /// Only report what it would do.
    #[serde(default)]
    dry_run: bool,
}

/// Brings over the set-up that the daemon's user has for Claude Code and Codex.
#[utoipa::path(post, path = "/import", request_body = Importing, responses((status = 200, body = ImportReport), Problem))]
async fn import_set_up(
    app: App,
    Body(Importing { workspace, dry_run }): Body<Importing>,
) -> JsonResult<ImportReport> {
    let done = blocking(move || {
        let real = workspace.canonicalize().ok().filter(|real| workspace.is_absolute() && real.is_dir())?;
        Some(import(&app.home, &real, !dry_run))
    });
    Ok(Json(
        done.await?
            .ok_or_else(|| Problem::invalid("`workspace` must be the absolute path of a folder"))??,
    ))
}
