//! `/mcp`: the gateway's tools as one MCP server on streamable HTTP.

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use relume_actors::{ErrorKind, Tree};
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, Implementation, ListPromptsResult,
    ListResourceTemplatesResult, ListResourcesResult, ListToolsResult, PaginatedRequestParams,
    ProgressNotificationParam, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{MAX_BODY_BYTES, Query};
use super::tools::WorkspaceQuery;
use super::{App, Caller, Problem};

const MOST_SESSIONS: usize = 1024;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(serve_mcp))
}

pub struct Endpoint {
    service: StreamableHttpService<Handler, LocalSessionManager>,
    sessions: Arc<LocalSessionManager>,
}

struct Handler(Tree);

/// Goes with each request to the handler.
#[derive(Clone)]
struct Workspace(Option<PathBuf>);

impl Endpoint {
    fn new(tree: Tree) -> Self {
        let sessions = Arc::<LocalSessionManager>::default();
        let config = StreamableHttpServerConfig::default().with_max_request_body_bytes(MAX_BODY_BYTES);
        Self {
            service: StreamableHttpService::new(move || Ok(Handler(tree.clone())), sessions.clone(), config),
            sessions,
        }
    }
}

/// The tools of /tools, by MCP's streamable HTTP.
#[utoipa::path(method(post, get, delete), path = "/mcp", params(WorkspaceQuery), responses((status = 200, description = "As MCP has it"), Problem))]
async fn serve_mcp(
    State(app): State<App>,
    Query(query): Query<WorkspaceQuery>,
    mut request: Request,
) -> Result<Response, Problem> {
    let Endpoint { service, sessions } = app.mcp.get_or_init(|| Endpoint::new(app.tree.clone()));
    if !request.headers().contains_key("mcp-session-id")
        && sessions.sessions.read().await.len() >= MOST_SESSIONS
    {
        let detail = format!("{MOST_SESSIONS} MCP sessions are open, which is the limit");
        return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, "busy", detail));
    }
    request.extensions_mut().insert(Workspace(query.workspace));
    let is_goodbye = request.method() == axum::http::Method::DELETE;
    let mut response = service.handle(request).await.into_response();
    // The official Python client takes a 202 for a failure.
    if is_goodbye && response.status() == StatusCode::ACCEPTED {
        *response.status_mut() = StatusCode::OK;
    }
    Ok(response)
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("relume", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.0.tools(asker(&context)?.1.as_deref(), true).await.map_err(refusal)?;
        let listed = tools.iter().filter_map(|tool| {
            // One server's lapse would make a strict client refuse the whole list.
            let mut schema = Some(tool.schema.clone()).filter(Value::is_object).unwrap_or(json!({}));
            schema["type"] = "object".into();
            let mut listed: rmcp::model::Tool = serde_json::from_value(
                json!({"name": tool.name, "description": tool.description, "inputSchema": schema}),
            )
            .ok()?;
            listed.annotations = serde_json::from_value(tool.annotations.clone()).ok();
            Some(listed)
        });
        Ok(ListToolsResult::with_all_items(listed.collect())
            .with_ttl_ms(0)
            .with_cache_scope(CacheScope::Private))
    }

    // The gateway has only tools. Some clients ask for the other lists anyway, and take an error for a broken server.
    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        Ok(ListPromptsResult::with_all_items(Vec::new()).with_ttl_ms(0).with_cache_scope(CacheScope::Private))
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        Ok(ListResourcesResult::with_all_items(Vec::new())
            .with_ttl_ms(0)
            .with_cache_scope(CacheScope::Private))
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        Ok(ListResourceTemplatesResult::with_all_items(Vec::new())
            .with_ttl_ms(0)
            .with_cache_scope(CacheScope::Private))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (caller, workspace) = asker(&context)?;
        let invocation =
            caller.invocation(request.name.into(), request.arguments.unwrap_or_default(), workspace);
        let (live, mut lines) = tokio::sync::mpsc::channel::<String>(16);
        let report = async {
            let mut count = 0.0;
            while let Some((text, token)) = lines.recv().await.zip(context.meta.get_progress_token()) {
                count += 1.0;
                let _ = context
                    .peer
                    .notify_progress(ProgressNotificationParam::new(token, count).with_message(text))
                    .await;
            }
            std::future::pending().await
        };
        let task = tokio::select! {
            task = self.0.invoke(invocation, |text| _ = live.try_send(text)) => task.map_err(refusal)?,
            () = context.ct.cancelled() => return Err(ErrorData::internal_error("the call was cancelled", None)),
            never = report => never,
        };
        let mut result = task.result.unwrap_or_default();
        result["resultType"] = "complete".into();
        if let Some(Value::Object(meta)) = result.get_mut("_meta") {
            meta.retain(|key, _| !key.starts_with("io.modelcontextprotocol/"));
        }
        let malformed = |error| {
            ErrorData::internal_error(format!("the tool ran, and its result is malformed: {error}"), None)
        };
        serde_json::from_value(result).map(CallToolResponse::Complete).map_err(malformed)
    }
}

fn asker(context: &RequestContext<RoleServer>) -> Result<(&Caller, Option<PathBuf>), ErrorData> {
    let extensions = context.extensions.get::<Parts>().map(|parts| &parts.extensions);
    let found = extensions.and_then(|all| Some((all.get::<Caller>()?, all.get::<Workspace>()?.0.clone())));
    found.ok_or_else(|| ErrorData::internal_error("the request has no caller", None))
}

fn refusal(error: relume_actors::Error) -> ErrorData {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::Invalid | ErrorKind::TooLarge => {
            ErrorData::invalid_params(error.to_string(), None)
        }
        _ => ErrorData::internal_error(error.to_string(), None),
    }
}
