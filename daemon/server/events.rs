//! Routes that tell what happened in a session, and what is happening.

use std::convert::Infallible;
use std::future::ready;

use axum::Json;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures::stream::{self, PollNext};
use futures::{Stream, StreamExt};
use relume_actors::clients::News;
use relume_actors::{Diff, HistoryItem, Page, Update};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::IntoParams;

use super::members::deltas_of_others;
use super::{ApiResult, App, JsonResult, Path, Problem, Query, Routes, extract, routes};

const DEFAULT_PAGE_ITEMS: usize = 1000;

pub fn routes() -> Routes {
    routes![history, events, feed, diff]
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct HistoryQuery {
    /// The `seq` of the last item that the client has.
    after: Option<u64>,
    /// In place of `after`: the last items before this `seq`, or `end`. Then `next` is the next `before`.
    before: Option<String>,
    /// At most, and by default, 1,000.
    limit: Option<usize>,
}

/// The session's history, the oldest first.
#[utoipa::path(
    get, path = "/sessions/{id}/history", params(("id" = String, Path), HistoryQuery),
    responses((status = 200, body = Page<HistoryItem>), Problem),
)]
async fn history(
    app: App,
    Path(id): Path<String>,
    Query(query): Query<HistoryQuery>,
) -> JsonResult<Page<HistoryItem>> {
    let limit = query.limit.unwrap_or(DEFAULT_PAGE_ITEMS);
    Ok(Json(match extract::before_of(query.after, query.before)? {
        Some(before) => app.tree.history_before(&id, before, limit).await?,
        None => app.tree.history(&id, query.after.unwrap_or(0), limit).await?,
    }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DiffQuery {
    /// One of the turn's history items. By default it is the last turn.
    seq: Option<u64>,
}

/// What a turn did to the workspace's files, whichever tool did it.
#[utoipa::path(get, path = "/sessions/{id}/diff", params(("id" = String, Path), DiffQuery), responses((status = 200, body = Diff), Problem))]
async fn diff(app: App, Path(id): Path<String>, Query(query): Query<DiffQuery>) -> JsonResult<Diff> {
    Ok(Json(app.tree.diff(&id, query.seq).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct EventsQuery {
    /// As `Last-Event-ID`, which wins.
    after: Option<u64>,
    /// Also send the session as `GET /sessions/{id}` has it: at once, and after each change.
    #[serde(default)]
    state: bool,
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
    app: App,
    Path(id): Path<String>,
    Query(query): Query<EventsQuery>,
    headers: HeaderMap,
) -> ApiResult<impl IntoResponse> {
    let after = last_event_id(&headers)?.or(query.after).unwrap_or(0);
    let updates = app.tree.subscribe(&id, after).await?;
    let states = if query.state { Some(app.tree.states(&id).await?) } else { None };
    let states =
        stream::iter(states).flatten().filter(|news| ready(matches!(news, News::Changed(_)))).map(news_event);
    // Items go first, so that a state is seldom ahead of them.
    Ok(event_stream(with_others(updates.map(|update| update_event(update, None)), states)))
}

/// Mixes `others` into `main`, which has precedence. The result ends when `main` does.
fn with_others(
    main: impl Stream<Item = Event>,
    others: impl Stream<Item = Event>,
) -> impl Stream<Item = Event> {
    let main = main.map(Some).chain(stream::iter([None]));
    let both = stream::select_with_strategy(main, others.map(Some), |(): &mut ()| PollNext::Left);
    both.scan((), |(), event| ready(event))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct FeedQuery {
    /// As `Last-Event-ID`, which wins. By default, from now on.
    after: Option<u64>,
}

/// All that happens in every session, as server-sent events on one connection.
///
/// It has the events of a session's own stream, each with `session`, and also `ready`, `session`, `removed`, `position` and `layout`.
#[utoipa::path(
    get, path = "/events", params(("Last-Event-ID" = Option<u64>, Header), FeedQuery),
    responses((status = 200, content_type = "text/event-stream", body = String), Problem),
)]
async fn feed(app: App, Query(query): Query<FeedQuery>, headers: HeaderMap) -> ApiResult<impl IntoResponse> {
    app.tree.inspector()?.caught_up().await?;
    let of_others = app.peers.clone().map_or(stream::empty().boxed(), deltas_of_others);
    let news = app.tree.feed(last_event_id(&headers)?.or(query.after), of_others)?.map(news_event);
    let layouts = stream::unfold(app.layout.subscribe(), |mut changes| async move {
        changes.changed().await.ok().map(|()| (named("layout", json!({})), changes))
    });
    Ok(event_stream(with_others(news, layouts)))
}

fn last_event_id(headers: &HeaderMap) -> ApiResult<Option<u64>> {
    let Some(given) = headers.get("last-event-id").filter(|value| !value.is_empty()) else { return Ok(None) };
    let id = given.to_str().ok().and_then(|text| text.parse().ok());
    id.map(Some).ok_or_else(|| Problem::invalid("Last-Event-ID is the id of an event of this stream"))
}

fn event_stream(events: impl Stream<Item = Event> + Send + 'static) -> impl IntoResponse {
    Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default())
}

fn news_event(news: News) -> Event {
    match news {
        News::Ready { is_fresh } => named("ready", json!({"is_fresh": is_fresh})),
        News::Through(position) => named("position", json!({"position": position})).id(position.to_string()),
        News::Changed(info) => named("session", json!(info)),
        News::Removed(session) => named("removed", json!({"session": session})),
        News::Lagged => named("discard", json!({})),
        News::Update(session, update) => update_event(update, Some(session)),
    }
}

/// In the feed an update names its `session`. Only in a session's own stream does an item have an id.
fn update_event(update: Update, session: Option<String>) -> Event {
    let (name, mut data) = match &update {
        Update::Item(item) => ("item", json!(item)),
        Update::Text(text) => ("text", json!({"text": text})),
        Update::Reasoning(text) => ("reasoning", json!({"text": text})),
        Update::Output { call, text } => ("output", json!({"call": call, "text": text})),
        _ => ("discard", json!({})),
    };
    if let Some(session) = session {
        data["session"] = session.into();
    } else if let Update::Item(item) = update {
        return named(name, data).id(item.seq.to_string());
    }
    named(name, data)
}

fn named(name: &str, data: Value) -> Event {
    Event::default().event(name).data(data.to_string())
}
