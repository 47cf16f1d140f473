//! Routes that tell what happened in a session, and what is happening.

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures::StreamExt;
use relume_actors::{Diff, HistoryItem, Page, Update};
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Path, Query};
use super::{App, Problem};

const DEFAULT_PAGE_ITEMS: usize = 1000;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(history)).routes(routes!(events)).routes(routes!(diff))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct HistoryQuery {
    /// The `seq` of the last item that the client has.
    after: Option<u64>,
    /// At most, and by default, 1,000.
    limit: Option<usize>,
}

/// The session's history, the oldest first.
#[utoipa::path(
    get, path = "/sessions/{id}/history", params(("id" = String, Path), HistoryQuery),
    responses((status = 200, body = Page<HistoryItem>), Problem),
)]
async fn history(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(query): Query<HistoryQuery>,
) -> Result<Json<Page<HistoryItem>>, Problem> {
    Ok(Json(
        app.tree.history(&id, query.after.unwrap_or(0), query.limit.unwrap_or(DEFAULT_PAGE_ITEMS)).await?,
    ))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DiffQuery {
    /// One of the turn's history items. By default it is the last turn.
    seq: Option<u64>,
}

/// What a turn did to the workspace's files, whichever tool did it.
#[utoipa::path(get, path = "/sessions/{id}/diff", params(("id" = String, Path), DiffQuery), responses((status = 200, body = Diff), Problem))]
async fn diff(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(query): Query<DiffQuery>,
) -> Result<Json<Diff>, Problem> {
    Ok(Json(app.tree.diff(&id, query.seq).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct EventsQuery {
    /// As `Last-Event-ID`, which wins.
    after: Option<u64>,
}

/// The history and then all that happens, as server-sent events.
///
/// An `item` has its `seq` as its id. `text`, `reasoning`, `discard` and `output` have no id and are never sent again.
#[utoipa::path(
    get, path = "/sessions/{id}/events",
    params(("id" = String, Path), ("Last-Event-ID" = Option<u64>, Header), EventsQuery),
    responses((status = 200, content_type = "text/event-stream", body = String), Problem),
)]
async fn events(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(query): Query<EventsQuery>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let after = match headers.get("last-event-id").filter(|value| !value.is_empty()) {
        Some(value) => value.to_str().ok().and_then(|value| value.parse().ok()),
        None => query.after.or(Some(0)),
    };
    let after = after.ok_or_else(|| Problem::invalid("Last-Event-ID is the seq of a history item"))?;
    let events = app.tree.subscribe(&id, after).await?.map(event_of);
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

fn event_of(update: Update) -> Result<Event, axum::Error> {
    let named = |name| Event::default().event(name);
    match update {
        Update::Item(item) => named("item").id(item.seq.to_string()).json_data(item),
        Update::Text(text) => named("text").json_data(json!({"text": text})),
        Update::Reasoning(text) => named("reasoning").json_data(json!({"text": text})),
        Update::Discard => named("discard").json_data(json!({})),
        Update::Output { call, text } => named("output").json_data(json!({"call": call, "text": text})),
        _ => Ok(Event::default().comment("")),
    }
}
