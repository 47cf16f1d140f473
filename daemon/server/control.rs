//! Routes about the daemon itself.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Serialize;
use utoipa::ToSchema;

use super::metrics::Metrics;
use super::{ApiResult, App, Problem, Routes, blocking, routes};

pub fn routes() -> Routes {
    routes![health, scrape, shutdown]
}

#[derive(Serialize, ToSchema)]
struct Health {
    status: &'static str,
    version: &'static str,
}

/// Whether the daemon answers. Needs no token.
#[utoipa::path(get, path = "/health", security(()), responses((status = 200, body = Health)))]
async fn health() -> Json<Health> {
    Json(Health { status: "ok", version: env!("CARGO_PKG_VERSION") })
}

/// Turns, model requests, tokens and tool calls since the daemon started, in Prometheus's text format.
#[utoipa::path(get, path = "/metrics", responses((status = 200, content_type = "text/plain", body = String), Problem))]
async fn scrape(app: App) -> ApiResult<impl IntoResponse> {
    let inspector = app.tree.inspector()?.caught_up().await?;
    let first_position = app.first_position;
    let mut metrics = app.metrics.lock_owned().await;
    let render = move || -> anyhow::Result<String> {
        match &mut *metrics {
            Some(metrics) => metrics.render(&inspector),
            None => metrics.insert(Metrics::after(first_position)?).render(&inspector),
        }
    };
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], blocking(render).await??))
}

/// Stops the daemon, as SIGTERM does. Kernels run on.
#[utoipa::path(post, path = "/shutdown", responses((status = 202), Problem))]
async fn shutdown(app: App) -> StatusCode {
    app.stop.notify_one();
    StatusCode::ACCEPTED
}
