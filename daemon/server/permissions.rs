//! Routes about what may run unasked: rules, grants, a project's hooks, a plan's acceptance, and a sandbox's ports.

use std::path::PathBuf;

use axum::{Extension, Json};
use relume_actors::clients::RulePreview;
use relume_actors::{Approval, Page};
use relume_clients::config::projects::{Project, ProjectHooks};
use relume_clients::config::rules::{self, RuleChange, Rules};
use relume_clients::config::{load, parse_rules};
use relume_clients::wire::{OpenedPort, PlanAccepted};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{
    ApiResult, App, Body, Caller, Effect, JsonResult, Path, Problem, Query, Routes, blocking, routes,
    single_page,
};

pub fn routes() -> Routes {
    routes![
        get_rules,
        change_rules,
        preview_rules,
        list_grants,
        revoke,
        list_hooks,
        trust_hooks,
        accept_plan,
        list_ports,
        open_port
    ]
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct InProject {
    /// An absolute path to a folder of the project.
    #[param(value_type = Option<String>)]
    workspace: Option<PathBuf>,
}

/// The rules in config.json, or with `workspace` those of that project.
#[utoipa::path(get, path = "/rules", params(InProject), responses((status = 200, body = Rules), Problem))]
async fn get_rules(app: App, Query(InProject { workspace }): Query<InProject>) -> JsonResult<Rules> {
    let rules = match workspace {
        Some(workspace) => in_project(app, workspace, |project| project.rules()).await?,
        None => blocking(move || Rules::of(&app.home)).await??,
    };
    Ok(Json(rules))
}

/// Adds and removes rules. A session has them from its next turn, decision or reload.
#[utoipa::path(patch, path = "/rules", params(InProject), request_body = RuleChange, responses((status = 200, body = Rules), Problem))]
async fn change_rules(
    app: App,
    Query(InProject { workspace }): Query<InProject>,
    Body(change): Body<RuleChange>,
) -> JsonResult<Rules> {
    let rules = match workspace {
        Some(workspace) => in_project(app, workspace, move |project| project.change_rules(&change)).await?,
        None => blocking(move || rules::change(&app.home, &change)).await??,
    };
    Ok(Json(rules))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Trial {
    #[schema(value_type = String)]
    workspace: PathBuf,
    allow: Vec<String>,
}

/// Which of a folder's past calls these rules would have allowed. It changes nothing.
#[utoipa::path(post, path = "/rules/preview", request_body = Trial, responses((status = 200, body = RulePreview), Problem))]
async fn preview_rules(app: App, Body(Trial { workspace, allow }): Body<Trial>) -> JsonResult<RulePreview> {
    let rules = blocking(move || parse_rules(&allow)).await?.map_err(Problem::invalid)?;
    Ok(Json(app.tree.preview_rules(&workspace, &rules).await?))
}

/// The tools and the hosts that are allowed for this session alone.
#[utoipa::path(get, path = "/sessions/{id}/grants", params(("id" = String, Path)), responses((status = 200, body = Page<String>), Problem))]
async fn list_grants(app: App, Path(id): Path<String>) -> JsonResult<Page<String>> {
    Ok(single_page(app.tree.grants(&id).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Revoked {
    grant: String,
}

/// Takes one of those back.
#[utoipa::path(post, path = "/sessions/{id}/grants/revoke", params(("id" = String, Path)), request_body = Revoked, responses((status = 200, body = Page<String>), Problem))]
async fn revoke(
    app: App,
    Path(id): Path<String>,
    Body(Revoked { grant }): Body<Revoked>,
) -> JsonResult<Page<String>> {
    app.tree.revoke(&id, &grant).await?;
    list_grants(app, Path(id)).await
}

/// The hooks in a workspace's files.
#[utoipa::path(get, path = "/hooks", params(InProject), responses((status = 200, body = ProjectHooks), Problem))]
async fn list_hooks(app: App, Query(InProject { workspace }): Query<InProject>) -> JsonResult<ProjectHooks> {
    Ok(Json(
        in_project(app, workspace.unwrap_or_default(), |project| {
            project.hooks().map_err(relume_clients::exit::usage)
        })
        .await?,
    ))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Trusted {
    #[schema(value_type = String)]
    workspace: PathBuf,
    hashes: Vec<String>,
}

/// Trusts just these of a workspace's hooks.
#[utoipa::path(post, path = "/hooks/trust", request_body = Trusted, responses((status = 200, body = ProjectHooks), Problem))]
async fn trust_hooks(
    app: App,
    Body(Trusted { workspace, hashes }): Body<Trusted>,
) -> JsonResult<ProjectHooks> {
    in_project(app.clone(), workspace.clone(), move |project| project.trust(&hashes)).await?;
    list_hooks(app, Query(InProject { workspace: Some(workspace) })).await
}

/// Accepts the plan with which a turn in plan mode has ended. That changes the mode, and begins a turn.
#[utoipa::path(post, path = "/sessions/{id}/accept", params(("id" = String, Path)), request_body = PlanAccepted, responses((status = 200, body = Effect), Problem))]
async fn accept_plan(
    app: App,
    Extension(caller): Extension<Caller>,
    Path(session): Path<String>,
    Body(PlanAccepted { id, approval }): Body<PlanAccepted>,
) -> JsonResult<Effect> {
    let home = app.home.clone();
    let usual = blocking(move || load(&home).ok().map(|config| config.settings.approval)).await?;
    let approval = approval.or(usual.filter(|mode| *mode != Approval::Plan)).unwrap_or(Approval::Ask);
    Ok(Json(Effect { changed: app.tree.accept_plan(&session, &id, approval, Some(caller.name)).await? }))
}

/// The ports on which something listens in the session's sandbox, or with none on its host.
#[utoipa::path(get, path = "/sessions/{id}/ports", params(("id" = String, Path)), responses((status = 200, body = Page<u16>), Problem))]
async fn list_ports(app: App, Path(id): Path<String>) -> JsonResult<Page<u16>> {
    Ok(single_page(app.tree.ports(&id).await?))
}

/// Makes one of those reachable on this machine's loopback, for as long as the sandbox lasts.
#[utoipa::path(post, path = "/sessions/{id}/ports/{port}", params(("id" = String, Path), ("port" = u16, Path)), responses((status = 200, body = OpenedPort), Problem))]
async fn open_port(app: App, Path((id, port)): Path<(String, u16)>) -> JsonResult<OpenedPort> {
    // A browser sends the canvas's cookie to every port of 127.0.0.1, and not to this name.
    Ok(Json(OpenedPort { url: format!("http://localhost:{}/", app.tree.open_port(&id, port).await?) }))
}

async fn in_project<T: Send + 'static>(
    app: App,
    workspace: PathBuf,
    job: impl FnOnce(Project<'_>) -> anyhow::Result<T> + Send + 'static,
) -> ApiResult<T> {
    if !workspace.is_absolute() && !relume_base::location::is_remote(&workspace) {
        return Err(Problem::invalid("`workspace` must be the absolute path of a folder, or HOST:PATH"));
    }
    let folder = app.tree.project_folder(&workspace).await?;
    let done =
        blocking(move || job(Project::at(&app.home, &folder, &[]).map_err(relume_clients::exit::usage)?));
    Ok(done.await??)
}
