//! Routes that make, read, configure and delete sessions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use axum::http::header::{ETAG, IF_MATCH};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::{Extension, Json};
use relume_actors::{Approval, Configuration, Cost, Effort, ErrorKind, Page, Sandbox, SessionInfo};
use relume_clients::config::load;
use serde::{Deserialize, Deserializer};
use utoipa::{IntoParams, ToSchema};

use super::extract::{Body, Path, Query, RequiredBody, environment_of};
use super::{ApiResult, App, Caller, JsonResult, Problem, Routes, blocking, routes, single_page};

const DEFAULT_PAGE_ITEMS: usize = 100;

pub fn routes() -> Routes {
    routes![
        list_sessions,
        create_session,
        get_session,
        delete_session,
        list_subagents,
        rename,
        set_environment,
        get_configuration,
        change_configuration
    ]
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ListQuery {
    /// The `next` of the page before.
    after: Option<String>,
    /// At most 1,000. By default 100.
    limit: Option<usize>,
    /// Only this folder's sessions that have had a message and are no subagents, the last used first.
    #[param(value_type = Option<String>)]
    workspace: Option<PathBuf>,
    /// Only those whose ids start so, in order of id, and in one page.
    prefix: Option<String>,
}

/// Sessions, the newest first.
#[utoipa::path(get, path = "/sessions", params(ListQuery), responses((status = 200, body = Page<SessionInfo>), Problem))]
async fn list_sessions(app: App, Query(query): Query<ListQuery>) -> JsonResult<Page<SessionInfo>> {
    let after = query.after.as_deref();
    let limit = query.limit.unwrap_or(DEFAULT_PAGE_ITEMS);
    if let Some(prefix) = &query.prefix {
        return Ok(single_page(app.tree.sessions_like(prefix, limit).await?));
    }
    Ok(Json(match &query.workspace {
        Some(workspace) => app.tree.conversations(workspace, after, limit).await?,
        None => app.tree.sessions(after, limit).await?,
    }))
}

/// The sessions that this one has spawned, the oldest first.
#[utoipa::path(get, path = "/sessions/{id}/subagents", params(("id" = String, Path)), responses((status = 200, body = Page<SessionInfo>), Problem))]
async fn list_subagents(app: App, Path(id): Path<String>) -> JsonResult<Page<SessionInfo>> {
    Ok(single_page(app.tree.subagents(&id).await?))
}

/// It has `workspace` or `fork`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewSession {
    /// An absolute path to a folder.
    #[schema(value_type = Option<String>)]
    workspace: Option<PathBuf>,
    /// With `workspace`: the session gets a git worktree of that folder, and a branch, to itself.
    #[serde(default)]
    worktree: bool,
    /// With `workspace`: if config.json names no approval mode, the session's is `sandboxed`.
    #[serde(default)]
    interactive: bool,
    fork: Option<ForkFrom>,
    /// As for `PUT /sessions/{id}/environment`, but in time for the MCP servers that now start.
    environment: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ForkFrom {
    session: String,
    /// The last history item to keep, or 0 for none. By default its last.
    seq: Option<u64>,
}

/// Makes a session.
#[utoipa::path(put, path = "/sessions/{id}", params(("id" = String, Path)), request_body = NewSession, responses(
    (status = 201, body = SessionInfo), (status = 200, description = "It was there already", body = SessionInfo), Problem,
))]
async fn create_session(
    app: App,
    Path(id): Path<String>,
    Extension(caller): Extension<Caller>,
    Body(body): Body<NewSession>,
) -> ApiResult<(StatusCode, Json<SessionInfo>)> {
    let environment = body.environment.map(environment_of).transpose()?;
    let is_interactive = body.interactive && body.workspace.is_some();
    let tree = app.tree.for_client(caller.name.clone());
    let is_new = match (body.workspace, body.fork) {
        (Some(workspace), None) => match environment.or(app.link_environment(&caller)) {
            environment if body.worktree => {
                tree.create_session_in_worktree(&id, &workspace, environment).await?
            }
            Some(environment) => tree.create_session_with(&id, &workspace, environment).await?,
            None => tree.create_session(&id, &workspace).await?,
        },
        (None, Some(_)) if body.worktree => {
            return Err(Problem::invalid("a fork works where its source does, so it takes no `worktree`"));
        }
        (None, Some(from)) => {
            let is_new = tree.fork(&id, &from.session, from.seq).await?;
            if let Some(environment) = environment {
                tree.set_environment(&id, environment).await?;
            }
            is_new
        }
        _ => return Err(Problem::invalid("give either `workspace` or `fork`")),
    };
    if is_interactive {
        let (home, mut configuration) = (app.home.clone(), app.tree.configuration(&id).await?);
        // A repeat after a crash finishes this too.
        if configuration.approval.is_none()
            && blocking(move || load(&home).is_ok_and(|config| !config.names_mode)).await?
        {
            configuration.approval = Some(Approval::Sandboxed);
            app.tree.configure(&id, configuration).await?;
        }
    }
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(app.tree.session(&id).await?)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Renaming {
    title: String,
}

/// Gives a session another title.
#[utoipa::path(post, path = "/sessions/{id}/rename", params(("id" = String, Path)), request_body = Renaming, responses((status = 200, body = SessionInfo), Problem))]
async fn rename(
    app: App,
    Path(id): Path<String>,
    Body(Renaming { title }): Body<Renaming>,
) -> JsonResult<SessionInfo> {
    app.tree.rename(&id, &title).await?;
    get_session(app, Path(id)).await
}

/// One session. Starts no kernel.
#[utoipa::path(get, path = "/sessions/{id}", params(("id" = String, Path)), responses((status = 200, body = SessionInfo), Problem))]
async fn get_session(app: App, Path(id): Path<String>) -> JsonResult<SessionInfo> {
    Ok(Json(app.tree.session(&id).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DeleteQuery {
    /// Without this, a worktree with unmerged work gives 409.
    #[serde(default)]
    force: bool,
}

/// Deletes a session. Answers once its kernel and its worktree are gone.
#[utoipa::path(delete, path = "/sessions/{id}", params(("id" = String, Path), DeleteQuery), responses((status = 204), Problem))]
async fn delete_session(
    app: App,
    Path(id): Path<String>,
    Query(query): Query<DeleteQuery>,
) -> ApiResult<StatusCode> {
    if query.force {
        app.tree.discard_session(&id).await?;
    } else {
        app.tree.delete_session(&id).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Gives the session a client's environment variables. They are kept in memory alone.
#[utoipa::path(
    put, path = "/sessions/{id}/environment", params(("id" = String, Path)),
    request_body = BTreeMap<String, String>, responses((status = 204), Problem),
)]
async fn set_environment(
    app: App,
    Path(id): Path<String>,
    RequiredBody(variables): RequiredBody<BTreeMap<String, String>>,
) -> ApiResult<StatusCode> {
    app.tree.set_environment(&id, environment_of(variables)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

type Tagged = ([(HeaderName, String); 1], Json<Configuration>);

/// What the session has chosen in place of config.json, with an `ETag`.
#[utoipa::path(
    get, path = "/sessions/{id}/configuration", params(("id" = String, Path)),
    responses((status = 200, body = Configuration), Problem),
)]
async fn get_configuration(app: App, Path(id): Path<String>) -> ApiResult<Tagged> {
    let configuration = app.tree.configuration(&id).await?;
    Ok(([(ETAG, format!("\"{}\"", configuration.version))], Json(configuration)))
}

/// A key that is left out stays as it is, and null goes back to config.json.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Change {
    #[serde(default, deserialize_with = "present")]
    model: Option<Option<String>>,
    #[serde(default, deserialize_with = "present")]
    approval: Option<Option<Approval>>,
    #[serde(default, deserialize_with = "present")]
    effort: Option<Option<Effort>>,
    #[serde(default, deserialize_with = "present")]
    max_steps: Option<Option<u64>>,
    #[serde(default, deserialize_with = "present")]
    max_tokens: Option<Option<u64>>,
    /// In dollars.
    #[serde(default, deserialize_with = "present")]
    max_cost: Option<Option<Cost>>,
    /// A change replaces its kernel and its toolbox.
    #[serde(default, deserialize_with = "present")]
    sandbox: Option<Option<Sandbox>>,
    /// False takes its MCP servers from it at once.
    #[serde(default, deserialize_with = "present")]
    mcp: Option<Option<bool>>,
}

impl Change {
    fn applied_to(&self, mut configuration: Configuration) -> Configuration {
        configuration.model = self.model.clone().unwrap_or(configuration.model);
        configuration.approval = self.approval.unwrap_or(configuration.approval);
        configuration.effort = self.effort.unwrap_or(configuration.effort);
        configuration.max_steps = self.max_steps.unwrap_or(configuration.max_steps);
        configuration.max_tokens = self.max_tokens.unwrap_or(configuration.max_tokens);
        configuration.max_cost = self.max_cost.unwrap_or(configuration.max_cost);
        configuration.sandbox = self.sandbox.unwrap_or(configuration.sandbox);
        configuration.mcp = self.mcp.map_or(configuration.mcp, |mcp| mcp.unwrap_or(true));
        configuration
    }
}

/// Tells a key that is null from one that is left out.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// Changes the session's configuration. Approval and limits count at once, and the rest from its next turn on.
#[utoipa::path(
    patch, path = "/sessions/{id}/configuration", request_body = Change,
    params(("id" = String, Path), ("If-Match" = String, Header, description = "The `ETag` that was read")),
    responses((status = 200, body = Configuration), Problem),
)]
async fn change_configuration(
    app: App,
    Path(id): Path<String>,
    headers: HeaderMap,
    Body(change): Body<Change>,
) -> ApiResult<Tagged> {
    let mut configuration = app.tree.configuration(&id).await?;
    let Some(tag) = headers.get(IF_MATCH) else {
        let detail = "send If-Match, with the ETag of the configuration that you read";
        return Err(Problem::new(StatusCode::PRECONDITION_REQUIRED, "precondition_required", detail));
    };
    if tag != "*" {
        configuration.version =
            tag.to_str().ok().and_then(|tag| tag.trim_matches('"').parse().ok()).unwrap_or(0);
    }
    while let Err(error) = app.tree.configure(&id, change.applied_to(configuration)).await {
        // With `*`, a change that came in between is no reason to refuse.
        if tag != "*" || error.kind() != ErrorKind::Stale {
            return Err(error.into());
        }
        configuration = app.tree.configuration(&id).await?;
    }
    get_configuration(app, Path(id)).await
}
