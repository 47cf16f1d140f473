//! The canvas: its files, and its layout.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use relume_actors::Error;
use serde_json::{Map, Value};

use super::{ApiResult, App, JsonResult, Path, Problem, RequiredBody, Routes, blocking, routes};

const LAYOUT_FILE: &str = "layout.json";
const MAX_LAYOUT_BYTES: usize = 1 << 20;
const MEDIA_TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
];

#[derive(rust_embed::Embed)]
#[folder = "daemon/web"]
struct Files;

pub fn routes() -> Routes {
    routes![get_layout, keep_layout]
        .route("/", get(async || file("index.html".into()).await))
        .route("/web/{*name}", get(async |Path(name): Path<String>| file(name).await))
}

async fn file(name: String) -> ApiResult<Response> {
    let (_, media_type) =
        MEDIA_TYPES.into_iter().find(|(end, _)| name.ends_with(*end)).ok_or_else(Problem::no_route)?;
    // A debug build reads the files from the checkout.
    let read = move || Files::iter().find(|known| *known == name).and_then(|known| Files::get(&known));
    let found = blocking(read).await?.ok_or_else(Problem::no_route)?;
    let headers = [(CONTENT_TYPE, media_type), (CACHE_CONTROL, "no-cache")];
    Ok((headers, found.data).into_response())
}

/// Where the canvas has its panels. Only the page knows the shape of this.
#[utoipa::path(get, path = "/layout", responses((status = 200, body = Object), Problem))]
async fn get_layout(app: App) -> JsonResult<Map<String, Value>> {
    let cluster = app.peers.as_ref().map_or(Ok(None), |_| app.tree.cluster())?;
    let mut bytes = blocking(move || std::fs::read(app.home.file(LAYOUT_FILE))).await?.unwrap_or_default();
    if let Some(cluster) = cluster {
        bytes = cluster.shared(LAYOUT_FILE, bytes).await.map_err(Error::from)?;
    }
    Ok(Json(serde_json::from_slice(&bytes).unwrap_or_default()))
}

/// Replaces the layout.
#[utoipa::path(put, path = "/layout", request_body = Object, responses((status = 204), Problem))]
async fn keep_layout(
    app: App,
    RequiredBody(layout): RequiredBody<Map<String, Value>>,
) -> ApiResult<StatusCode> {
    let text = Value::Object(layout).to_string();
    if text.len() > MAX_LAYOUT_BYTES {
        return Err(Problem::too_large(format!("a layout may have {MAX_LAYOUT_BYTES} bytes")));
    }
    match app.peers.as_ref().map_or(Ok(None), |_| app.tree.cluster())? {
        Some(cluster) => cluster.replace_shared(LAYOUT_FILE, text.into()).await.map_err(Error::from)?,
        None => {
            blocking(move || {
                app.home.lock_files().and_then(|_lock| app.home.write_private(LAYOUT_FILE, &text))
            })
            .await??
        }
    }
    app.layout.send_replace(());
    Ok(StatusCode::NO_CONTENT)
}
