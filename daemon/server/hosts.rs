//! Routes about workspaces on other machines.

use std::path::PathBuf;

use axum::Json;
use axum::http::StatusCode;
use relume_actors::clients::{HostStatus, ProjectFolder};
use relume_actors::{ErrorKind, Page};
use relume_base::location::host_of;
use relume_clients::wire::NamedWorkspace;
use serde::Deserialize;
use serde_json::Value;
use utoipa::IntoParams;

use super::{ApiResult, App, JsonResult, Path, Problem, Query, RequiredBody, Routes, routes, single_page};

pub fn routes() -> Routes {
    routes![list_hosts, forget_host, resolve_workspace, read_project, diagnose]
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OnHost {
    /// `[USER@]HOST:PATH`.
    #[param(value_type = String)]
    workspace: PathBuf,
}

/// The machines that sessions work on over SSH. It contacts none.
#[utoipa::path(get, path = "/hosts", responses((status = 200, body = Page<HostStatus>), Problem))]
async fn list_hosts(app: App) -> JsonResult<Page<HostStatus>> {
    Ok(single_page(app.tree.list_hosts().await?))
}

/// Has the deletions that wait for a host finish without it. Gives 409 while the host has sessions.
#[utoipa::path(delete, path = "/hosts/{host}", params(("host" = String, Path)), responses((status = 204), Problem))]
async fn forget_host(app: App, Path(host): Path<String>) -> ApiResult<StatusCode> {
    app.tree.forget_host(&host).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// A workspace as sessions name it. Its host is tried now. The code `ssh_sign_in` means that ssh needs the user.
#[utoipa::path(post, path = "/workspaces/resolve", request_body = NamedWorkspace, responses((status = 200, body = NamedWorkspace), Problem))]
async fn resolve_workspace(
    app: App,
    RequiredBody(named): RequiredBody<NamedWorkspace>,
) -> JsonResult<NamedWorkspace> {
    let environment = named.environment.map(|variables| variables.into_iter().collect());
    let needs_sign_in = || {
        named
            .workspace
            .to_str()
            .and_then(host_of)
            .is_some_and(|host| app.tree.host_status(host).needs_sign_in)
    };
    match app.tree.resolve_workspace(&named.workspace, environment.as_ref()).await {
        Err(error) if error.kind() == ErrorKind::OutOfReach && needs_sign_in() => {
            Err(Problem::new(StatusCode::BAD_GATEWAY, "ssh_sign_in", error.to_string()))
        }
        resolved => Ok(Json(NamedWorkspace { workspace: resolved?, environment: None })),
    }
}

/// The settings among a host's project files. It is for relume's own commands, and its form may change.
#[utoipa::path(get, path = "/workspaces/project", params(OnHost), responses((status = 200, body = ProjectFolder), Problem))]
async fn read_project(app: App, Query(OnHost { workspace }): Query<OnHost>) -> JsonResult<ProjectFolder> {
    Ok(Json(app.tree.project_folder(&workspace).await?))
}

/// What `relume doctor` finds on a host. Its form may change.
#[utoipa::path(get, path = "/workspaces/diagnosis", params(OnHost), responses((status = 200, body = Object), Problem))]
async fn diagnose(app: App, Query(OnHost { workspace }): Query<OnHost>) -> JsonResult<Value> {
    Ok(Json(relume_base::json::value(&app.tree.diagnose(&workspace).await?)))
}
