//! Routes about the daemon itself and its journal.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use relume_actors::{Entry, Page};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Query, wait_of};
use super::{App, Problem};

const MAX_PAGE_ENTRIES: usize = 1000;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(health)).routes(routes!(shutdown)).routes(routes!(journal))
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

/// Stops the daemon, as SIGTERM does. Kernels run on.
#[utoipa::path(post, path = "/shutdown", responses((status = 202), Problem))]
async fn shutdown(State(app): State<App>) -> StatusCode {
    app.stop.notify_one();
    StatusCode::ACCEPTED
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct JournalQuery {
    /// The position of the last event that the client has.
    after: Option<u64>,
    /// At most, and by default, 1,000.
    limit: Option<usize>,
    /// Holds the answer for up to this many seconds while there is no later event.
    wait: Option<f64>,
}

/// The events of all streams, in the order that they were recorded.
#[utoipa::path(get, path = "/journal", params(JournalQuery), responses((status = 200, body = Page<Entry>), Problem))]
async fn journal(
    State(app): State<App>,
    Query(query): Query<JournalQuery>,
) -> Result<Json<Page<Entry>>, Problem> {
    let (inspector, after) = (app.tree.inspector()?, query.after.unwrap_or(0));
    tokio::time::timeout(wait_of(query.wait)?, inspector.wait_beyond(after)).await.unwrap_or(Ok(()))?;
    let limit = query.limit.unwrap_or(MAX_PAGE_ENTRIES).clamp(1, MAX_PAGE_ENTRIES);
    let items = tokio::task::block_in_place(|| inspector.entries(after, limit))?;
    let next = items.last().map(|last| last.position).filter(|&last| last < inspector.position());
    Ok(Json(Page { items, next: next.map(|position| position.to_string()) }))
}
