//! Routes about models: which there are, what they have cost, and what fills a session's window.

use axum::http::StatusCode;
use axum::{Extension, Json};
use jiff::Timestamp;
use relume_actors::Page;
use relume_actors::clients::{ContextReport, Grouping, ModelInfo, UsageRow};
use relume_clients::config::catalogue;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{App, Caller, JsonResult, Path, Problem, Query, Routes, blocking, routes, single_page};

pub fn routes() -> Routes {
    routes![list_known_models, refresh_models, get_usage, get_context]
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ModelsQuery {
    /// Also those of providers for which the daemon has no key.
    #[serde(default)]
    all: bool,
}

/// The models of the catalogue, of config.json, and of the self-hosted servers that it names.
#[utoipa::path(get, path = "/models", params(ModelsQuery), responses((status = 200, body = Page<ModelInfo>), Problem))]
async fn list_known_models(
    app: App,
    Extension(caller): Extension<Caller>,
    Query(query): Query<ModelsQuery>,
) -> JsonResult<Page<ModelInfo>> {
    Ok(single_page(app.tree.known_models(query.all, app.link_environment(&caller).as_ref()).await?))
}

/// Fetches the catalogue, and then answers as `GET /models`.
#[utoipa::path(post, path = "/models/refresh", params(ModelsQuery), responses((status = 200, body = Page<ModelInfo>), Problem))]
async fn refresh_models(
    app: App,
    caller: Extension<Caller>,
    query: Query<ModelsQuery>,
) -> JsonResult<Page<ModelInfo>> {
    let (home, runtime) = (app.home.clone(), tokio::runtime::Handle::current());
    let refreshed = blocking(move || runtime.block_on(catalogue::refresh(&home))).await?;
    refreshed.map_err(|error| Problem::new(StatusCode::BAD_GATEWAY, "upstream", format!("{error:#}")))?;
    list_known_models(app, caller, query).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct UsageQuery {
    /// With its offset, as in `2030-01-31T09:00:00Z`.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    #[serde(default)]
    #[param(inline)]
    by: Grouping,
    /// Of the days. By default the daemon's.
    time_zone: Option<String>,
}

/// The tokens that all sessions have used, and what they cost.
#[utoipa::path(get, path = "/usage", params(UsageQuery), responses((status = 200, body = Page<UsageRow>), Problem))]
async fn get_usage(app: App, Query(query): Query<UsageQuery>) -> JsonResult<Page<UsageRow>> {
    Ok(single_page(app.tree.usage(query.since, query.by, query.time_zone).await?))
}

/// What fills the session's window, and what last broke its prompt cache.
#[utoipa::path(get, path = "/sessions/{id}/context", params(("id" = String, Path)), responses((status = 200, body = ContextReport), Problem))]
async fn get_context(app: App, Path(id): Path<String>) -> JsonResult<ContextReport> {
    Ok(Json(app.tree.context(&id).await?))
}
