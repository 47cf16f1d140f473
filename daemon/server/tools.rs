//! Routes that call tools with no session: at once, as tasks, or by MCP.

use std::path::PathBuf;
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};
use relume_actors::{Page, Task, ToolInfo};
use relume_clients::config::Role;
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use super::mcp::{Endpoint, Requester};
use super::{
    ApiResult, App, Body, Caller, JsonResult, Path, Problem, Query, Routes, WaitQuery, routes, wait_of,
};

const PAGE_TOOLS: usize = 1000;

pub fn routes() -> Routes {
    routes![list_tools, invoke, serve_mcp, submit_task, get_task, cancel_task]
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct WorkspaceQuery {
    /// An absolute path. By default, `workspace` in relume's home.
    #[param(value_type = Option<String>)]
    workspace: Option<PathBuf>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ToolsQuery {
    /// An absolute path. By default, `workspace` in relume's home.
    #[param(value_type = Option<String>)]
    workspace: Option<PathBuf>,
    /// The `next` of the page before.
    after: Option<usize>,
}

/// The tools of the toolbox, the plugins and the MCP servers. For an observer, no server is started to learn its tools.
#[utoipa::path(get, path = "/tools", params(ToolsQuery), responses((status = 200, body = Page<ToolInfo>), Problem))]
async fn list_tools(
    app: App,
    Extension(caller): Extension<Caller>,
    Query(query): Query<ToolsQuery>,
) -> JsonResult<Page<ToolInfo>> {
    let tools = app.tree.tools(query.workspace.as_deref(), caller.role > Role::Observer).await?;
    let start = query.after.unwrap_or(0).min(tools.len());
    let end = tools.len().min(start + PAGE_TOOLS);
    Ok(Json(Page { items: tools[start..end].to_vec(), next: (end < tools.len()).then(|| end.to_string()) }))
}

/// Calls a tool, and answers with its MCP result. Closing the connection cancels the call.
#[utoipa::path(
    post, path = "/tools/{name}/invoke", params(("name" = String, Path), WorkspaceQuery), request_body = Object,
    responses((status = 200, body = Object), Problem),
)]
async fn invoke(
    app: App,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(query): Query<WorkspaceQuery>,
    Body(arguments): Body<Map<String, Value>>,
) -> JsonResult<Option<Value>> {
    let requester = Requester { client: caller.name, workspace: query.workspace };
    Ok(Json(app.tree.invoke(requester.invocation(name, arguments), drop).await?.result))
}

/// The tools of /tools, by MCP's streamable HTTP.
#[utoipa::path(method(post, get, delete), path = "/mcp", params(WorkspaceQuery), responses((status = 200, description = "As MCP has it"), Problem))]
async fn serve_mcp(
    app: App,
    Extension(caller): Extension<Caller>,
    Query(query): Query<WorkspaceQuery>,
    request: Request,
) -> ApiResult<Response> {
    let endpoint = app.mcp.get_or_init(|| Endpoint::new(app.tree.clone()));
    endpoint.handle(request, Requester { client: caller.name, workspace: query.workspace }).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TaskBody {
    tool: String,
    #[serde(default)]
    #[schema(value_type = Object)]
    arguments: Map<String, Value>,
    /// An absolute path. By default, `workspace` in relume's home.
    #[schema(value_type = Option<String>)]
    workspace: Option<PathBuf>,
}

/// Queues a call. It is durable when this answers, and runs once.
#[utoipa::path(
    put, path = "/tasks/{id}", params(("id" = String, Path), WaitQuery), request_body = TaskBody,
    responses((status = 202, body = Task), (status = 200, description = "It was there already", body = Task), Problem),
)]
async fn submit_task(
    app: App,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Query(query): Query<WaitQuery>,
    Body(body): Body<TaskBody>,
) -> ApiResult<(StatusCode, Json<Task>)> {
    let wait = wait_of(query.wait)?;
    let requester = Requester { client: caller.name, workspace: body.workspace };
    let is_new = app.tree.submit_task(&id, requester.invocation(body.tool, body.arguments)).await?;
    Ok((if is_new { StatusCode::ACCEPTED } else { StatusCode::OK }, task_after(&app, &id, wait).await?))
}

/// What has become of a task.
#[utoipa::path(get, path = "/tasks/{id}", params(("id" = String, Path), WaitQuery), responses((status = 200, body = Task), Problem))]
async fn get_task(app: App, Path(id): Path<String>, Query(query): Query<WaitQuery>) -> JsonResult<Task> {
    task_after(&app, &id, wait_of(query.wait)?).await
}

/// Cancels a task, unless it has ended. It can still be read.
#[utoipa::path(delete, path = "/tasks/{id}", params(("id" = String, Path)), responses((status = 200, body = Task), Problem))]
async fn cancel_task(app: App, Path(id): Path<String>) -> JsonResult<Task> {
    Ok(Json(app.tree.cancel_task(&id).await?))
}

async fn task_after(app: &App, id: &str, wait: Duration) -> JsonResult<Task> {
    match tokio::time::timeout(wait, app.tree.wait_for_task(id)).await {
        Ok(task) => Ok(Json(task?)),
        Err(_) => Ok(Json(app.tree.task(id).await?)),
    }
}
