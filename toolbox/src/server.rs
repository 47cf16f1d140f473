//! The toolbox's side of MCP.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, CustomNotification, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Map, Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::shell::{Shell, Watcher};
use crate::tools::{Outcome, Reply, arguments, definitions};
use crate::{Options, code, editor, images, screen, workflow};

/// What the toolbox and relume's daemon add to the protocol.
const JOBS_NOTIFICATION: &str = "notifications/relume/jobs";
const CALL_NUMBER_KEY: &str = "relume/call";

struct Toolbox {
    options: Arc<Options>,
    shell: Arc<Shell>,
    /// Held by the tools that change files, so that two calls at once lose neither change.
    changing: Arc<Mutex<()>>,
}

/// Serves until stdin ends or the process is told to end, and then ends the commands that still run.
pub async fn serve(options: Options) -> io::Result<()> {
    let (options, (tell, mut news)) = (Arc::new(options), mpsc::unbounded_channel());
    let shell = Arc::new(Shell::new(options.clone(), tell));
    let toolbox = Toolbox { options: options.clone(), shell: shell.clone(), changing: Arc::default() };
    let serving = async {
        let service = match rmcp::serve_server(toolbox, rmcp::transport::io::stdio_pipes()).await {
            Ok(service) => service,
            Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => return Ok(()),
            Err(error) => return Err(io::Error::other(error)),
        };
        let peer = service.peer().clone();
        tokio::spawn(async move {
            while let Some(news) = news.recv().await {
                if options.is_supervised {
                    let notification = CustomNotification::new(JOBS_NOTIFICATION, Some(json!(news)));
                    let _ = peer.send_notification(notification.into()).await;
                }
            }
        });
        service.waiting().await.map(drop).map_err(io::Error::other)
    };
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    let served = tokio::select! {
        _ = hang_up.recv() => Ok(()),
        served = serving => served,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    shell.end_all().await;
    served
}

impl ServerHandler for Toolbox {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("relume-toolbox", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = serde_json::from_value(definitions().into()).map_err(internal)?;
        Ok(ListToolsResult::with_all_items(tools).with_ttl_ms(0).with_cache_scope(CacheScope::Public))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let given = request.arguments.unwrap_or_default();
        let outcome = match &*request.name {
            "shell" => self.run_shell(given, &context).await,
            "text_editor" => {
                self.off_thread(true, move |options| editor::run(options, arguments(given)?)).await
            }
            "code_analysis" => {
                self.off_thread(true, move |options| code::run(options, arguments(given)?)).await
            }
            "workflow" => {
                self.off_thread(true, move |options| workflow::run(options, arguments(given)?)).await
            }
            "image_processor" => {
                self.off_thread(false, move |options| images::run(options, arguments(given)?)).await
            }
            "list_windows" => self.off_thread(false, move |_| screen::list(arguments(given)?)).await,
            "screen_capture" => self.off_thread(false, move |_| screen::capture(arguments(given)?)).await,
            name => return Err(ErrorData::invalid_params(format!("there is no tool {name:.80?}"), None)),
        };
        result_of(outcome).map(CallToolResponse::Complete)
    }
}

impl Toolbox {
    async fn run_shell(&self, given: Map<String, Value>, context: &RequestContext<RoleServer>) -> Outcome {
        let (live, mut lines) = mpsc::channel::<String>(1);
        let number =
            context.meta.get(CALL_NUMBER_KEY).and_then(Value::as_u64).filter(|_| self.options.is_supervised);
        let watcher = Watcher {
            live,
            output_file: number.map(|number| self.options.state.join(format!("{number}.log"))),
        };
        // Apart from the command, so that a client that does not read holds up only its own view.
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
        tokio::select! {
            outcome = self.shell.run(arguments(given)?, watcher, context.ct.cancelled()) => outcome,
            never = report => never,
        }
    }

    async fn off_thread(
        &self,
        changes_files: bool,
        job: impl FnOnce(&Options) -> Outcome + Send + 'static,
    ) -> Outcome {
        let (options, changing) = (self.options.clone(), self.changing.clone());
        let done = tokio::task::spawn_blocking(move || {
            let _changing = changes_files.then(|| changing.lock().unwrap_or_else(PoisonError::into_inner));
            job(&options)
        });
        done.await.map_err(|panic| format!("the tool hit a bug: {panic}"))?
    }
}

/// With no structured content, since some clients show that in place of the text.
fn result_of(outcome: Outcome) -> Result<CallToolResult, ErrorData> {
    let reply =
        outcome.unwrap_or_else(|problem| Reply { text: problem, has_failed: true, ..Reply::default() });
    let image = reply.image.map(
        |(kind, bytes)| json!({"type": "image", "mimeType": kind, "data": BASE64_STANDARD.encode(bytes)}),
    );
    let content: Vec<_> = [json!({"type": "text", "text": reply.text})].into_iter().chain(image).collect();
    let mut result = json!({"resultType": "complete", "content": content, "isError": reply.has_failed});
    if let Some(ending) = reply.ending {
        result["_meta"] = json!({"relume/exitCode": ending.exit_code(), "relume/ending": ending.to_string()});
    }
    serde_json::from_value(result).map_err(internal)
}

fn internal(error: serde_json::Error) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}
