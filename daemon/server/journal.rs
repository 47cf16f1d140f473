//! Routes that read the journal.

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use relume_actors::clients::Filter;
use relume_actors::{Entry, Page};
use serde::Deserialize;
use utoipa::IntoParams;

use super::starts::{self, Start};
use super::{
    ApiResult, App, JsonResult, Problem, Query, Routes, blocking, extract, routes, single_page, wait_of,
};

const MAX_PAGE_ENTRIES: usize = 1000;

pub fn routes() -> Routes {
    routes![journal, recorded_request, list_starts]
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct JournalQuery {
    /// The position of the last event that the client has.
    after: Option<u64>,
    /// In place of `after`: the last events before this position, or `end`. Then `next` is the next `before`.
    before: Option<String>,
    /// Streams, between commas. One with a slash at its end stands for all of that kind.
    stream: Option<String>,
    /// Types, between commas.
    #[serde(rename = "type")]
    kind: Option<String>,
    /// Text in an event's type or data, in any case.
    text: Option<String>,
    /// The earliest time. It saves reading what came before.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<jiff::Timestamp>,
    /// At most, and by default, 1,000.
    limit: Option<usize>,
    /// Holds the answer for up to this many seconds while there is no later event.
    wait: Option<f64>,
}

/// The events of all streams, in the order that they were recorded. With a filter, a page may be empty and have a `next`.
#[utoipa::path(get, path = "/journal", params(JournalQuery), responses((status = 200, body = Page<Entry>), Problem))]
async fn journal(app: App, Query(query): Query<JournalQuery>) -> JsonResult<Page<Entry>> {
    let inspector = app.tree.inspector()?.caught_up().await?;
    let after = query.after.unwrap_or(0);
    let before = extract::before_of(query.after, query.before)?;
    tokio::time::timeout(wait_of(query.wait)?, inspector.wait_beyond(after)).await.unwrap_or(Ok(()))?;
    let filter = Filter {
        streams: split_commas(query.stream),
        kinds: split_commas(query.kind),
        text: query.text.unwrap_or_default(),
        since_ms: query.since.map_or(0, |since| since.as_millisecond().max(0) as u64),
    };
    let limit = query.limit.unwrap_or(MAX_PAGE_ENTRIES).clamp(1, MAX_PAGE_ENTRIES);
    let search = move || inspector.search(&filter, before.unwrap_or(after), before.is_some(), limit);
    Ok(Json(blocking(search).await??))
}

fn split_commas(names: Option<String>) -> Vec<String> {
    names.unwrap_or_default().split(',').filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct RequestQuery {
    /// `session/ID`.
    stream: String,
    /// An event of that stream.
    seq: u64,
}

/// The very bytes of the last request to the model at or before an event.
#[utoipa::path(get, path = "/journal/request", params(RequestQuery), responses((status = 200, body = Object), Problem))]
async fn recorded_request(app: App, Query(query): Query<RequestQuery>) -> ApiResult<impl IntoResponse> {
    let id = query.stream.strip_prefix("session/").ok_or_else(|| Problem::invalid("stream is session/ID"))?;
    relume_actors::check_id(id)?;
    let inspector = app.tree.inspector()?.caught_up().await?;
    let (_, body) = blocking(move || inspector.request(&query.stream, query.seq)).await??;
    Ok(([(CONTENT_TYPE, "application/json")], body))
}

/// The daemon's latest starts, the oldest first.
#[utoipa::path(get, path = "/journal/starts", responses((status = 200, body = Page<Start>), Problem))]
async fn list_starts(app: App) -> JsonResult<Page<Start>> {
    Ok(single_page(blocking(move || starts::read(&app.home)).await?))
}
