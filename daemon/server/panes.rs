//! Routes for what an interactive client shows beside a conversation.

use std::io::{Read, Seek, SeekFrom};

use axum::Json;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;
use relume_actors::Page;
use relume_actors::clients::{Past, Process, Status};
use relume_clients::{markup, terminal};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{ApiResult, App, Body, JsonResult, Path, Problem, Query, Routes, blocking, routes, single_page};

const LOG_BYTES: u64 = 64 << 10;
const MAX_TYPED_BYTES: usize = 1024;
const MOST_TEXTS: usize = 1000;
/// Parsing can take 150 times a text's size in memory. So a longer text is shown unparsed, and few are parsed at once.
const MAX_RENDERED_BYTES: usize = 128 << 10;
pub const MOST_RENDERERS: usize = 2;

pub fn routes() -> Routes {
    routes![
        get_status,
        list_models,
        list_paths,
        get_past,
        get_image,
        list_processes,
        get_log,
        render_markdown
    ]
}

/// The model, approval mode and sandbox that the session's next turn would have.
#[utoipa::path(get, path = "/sessions/{id}/status", params(("id" = String, Path)), responses((status = 200, body = Status), Problem))]
async fn get_status(app: App, Path(id): Path<String>) -> JsonResult<Status> {
    Ok(Json(app.tree.status(&id).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ModelsQuery {
    provider: String,
}

/// Asks one provider for its models, with the session's key.
#[utoipa::path(get, path = "/sessions/{id}/models", params(("id" = String, Path), ModelsQuery), responses((status = 200, body = Page<String>), Problem))]
async fn list_models(
    app: App,
    Path(id): Path<String>,
    Query(query): Query<ModelsQuery>,
) -> JsonResult<Page<String>> {
    Ok(single_page(app.tree.models(&id, &query.provider).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct PathsQuery {
    /// What the user has typed after an `@`.
    #[serde(default)]
    like: String,
}

/// Up to 30 paths of the workspace, the best fit first.
#[utoipa::path(get, path = "/sessions/{id}/paths", params(("id" = String, Path), PathsQuery), responses((status = 200, body = Page<String>), Problem))]
async fn list_paths(
    app: App,
    Path(id): Path<String>,
    Query(query): Query<PathsQuery>,
) -> JsonResult<Page<String>> {
    if query.like.len() > MAX_TYPED_BYTES {
        return Err(Problem::too_large(format!("like may have {MAX_TYPED_BYTES} bytes")));
    }
    Ok(single_page(app.tree.paths(&id, &query.like).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct PastQuery {
    /// The point is the last item at or before this. By default, the last of all.
    seq: Option<u64>,
}

/// The session as it was at one of its history items.
#[utoipa::path(get, path = "/sessions/{id}/past", params(("id" = String, Path), PastQuery), responses((status = 200, body = Past), Problem))]
async fn get_past(app: App, Path(id): Path<String>, Query(query): Query<PastQuery>) -> JsonResult<Past> {
    Ok(Json(app.tree.past(&id, query.seq.unwrap_or(u64::MAX)).await?))
}

/// One of a history item's `images`.
#[utoipa::path(get, path = "/images/{id}", params(("id" = String, Path)), responses((status = 200, content_type = "image/*"), Problem))]
async fn get_image(app: App, Path(id): Path<String>) -> ApiResult<impl IntoResponse> {
    let (bytes, media_type) = app.tree.image(&id).await?;
    Ok(([(CONTENT_TYPE, media_type), (CACHE_CONTROL, "private, max-age=86400, immutable")], bytes))
}

/// Kernels and servers, with their memory.
#[utoipa::path(get, path = "/processes", responses((status = 200, body = Page<Process>), Problem))]
async fn list_processes(app: App) -> JsonResult<Page<Process>> {
    Ok(single_page(app.tree.processes().await?))
}

#[derive(Serialize, ToSchema)]
struct Log {
    text: String,
}

/// The last 64 KiB of what the server of the stream `mcp/ID` has logged, less control sequences.
#[utoipa::path(get, path = "/logs/mcp/{id}", params(("id" = String, Path)), responses((status = 200, body = Log), Problem))]
async fn get_log(app: App, Path(id): Path<String>) -> JsonResult<Log> {
    let path = app.tree.server_log(&id)?;
    Ok(Json(Log { text: blocking(move || read_log_tail(&path)).await?? }))
}

fn read_log_tail(path: &std::path::Path) -> anyhow::Result<String> {
    // A server that has logged nothing has no file.
    let Ok(mut file) = std::fs::File::open(path) else { return Ok(String::new()) };
    // The seek fails in a shorter file, which is then read from its start.
    let _ = file.seek(SeekFrom::End(-(LOG_BYTES as i64)));
    let mut bytes = Vec::new();
    file.take(LOG_BYTES).read_to_end(&mut bytes)?;
    Ok(terminal::plain(&String::from_utf8_lossy(&bytes)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Sources {
    /// At most 1,000.
    texts: Vec<Source>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Source {
    text: String,
    /// With this it is code in that language, and not Markdown.
    language: Option<String>,
}

/// Turns Markdown or code into HTML that runs nothing and loads nothing. A text over 128 KiB comes back as plain code.
#[utoipa::path(post, path = "/markdown", request_body = Sources, responses((status = 200, body = Page<String>), Problem))]
async fn render_markdown(app: App, Body(Sources { texts }): Body<Sources>) -> JsonResult<Page<String>> {
    if texts.len() > MOST_TEXTS {
        return Err(Problem::too_large(format!("at most {MOST_TEXTS} texts are rendered at once")));
    }
    let permit = app.renderers.acquire_owned().await;
    let render = move || {
        let _permit = permit;
        texts.into_iter().map(html_of).collect::<Vec<_>>()
    };
    Ok(single_page(blocking(render).await?))
}

fn html_of(Source { text, language }: Source) -> String {
    match language {
        _ if text.len() > MAX_RENDERED_BYTES => markup::html::of_code(&text, ""),
        Some(language) => markup::html::of_code(&text, &language),
        None => markup::html::of_markdown(&text),
    }
}
