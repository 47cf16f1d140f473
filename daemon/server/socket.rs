//! `/ws/events`: the journal's events on a WebSocket. A slow client holds nothing up, since it reads from the journal.

use std::time::Duration;

use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::Response;
use futures::stream::SplitSink;
use futures::{SinkExt, StreamExt};
use relume_actors::Inspector;
use relume_actors::clients::Filter;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{ApiResult, App, Caller, Problem, Query, Routes, blocking, routes};

const PAGE_ENTRIES: usize = 64;
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// A client sends only pings and a close frame.
const MAX_INCOMING_BYTES: usize = 4096;
pub const MOST_SOCKETS: usize = 256;

pub fn routes() -> Routes {
    routes![follow_events]
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SocketQuery {
    /// The position of the last event that the client has. By default, the journal's end.
    after: Option<u64>,
    /// Only this stream, or with a slash at its end all of this kind.
    stream: Option<String>,
}

/// A WebSocket with one text message for each event, as /journal has it. It is closed when its token lapses.
#[utoipa::path(get, path = "/ws/events", params(SocketQuery), responses((status = 101), Problem))]
async fn follow_events(
    app: App,
    axum::Extension(caller): axum::Extension<Caller>,
    Query(query): Query<SocketQuery>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> ApiResult<Response> {
    let upgrade = upgrade.map_err(|rejection| Problem::invalid(rejection.body_text()))?;
    let busy = |_| Problem::busy(format!("{MOST_SOCKETS} sockets are open, which is the limit"));
    let permit = app.sockets.clone().try_acquire_owned().map_err(busy)?;
    let inspector = app.tree.inspector()?.caught_up().await?;
    let after = query.after.unwrap_or_else(|| inspector.position());
    let upgrade = upgrade.max_message_size(MAX_INCOMING_BYTES).max_frame_size(MAX_INCOMING_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        let _permit = permit;
        let (mut outgoing, mut incoming) = socket.split();
        let (code, reason) = tokio::select! {
            _ = send_events(&mut outgoing, &inspector, after, query.stream) => {
                (close_code::RESTART, "connect again, after the last position")
            }
            () = app.tokens.until_invalid(caller) => (close_code::POLICY, "the token has expired or is revoked"),
            () = async { while let Some(Ok(_)) = incoming.next().await {} } => return,
        };
        let close = Message::Close(Some(CloseFrame { code, reason: reason.into() }));
        let _ = tokio::time::timeout(SEND_TIMEOUT, outgoing.send(close)).await;
    }))
}

async fn send_events(
    socket: &mut SplitSink<WebSocket, Message>,
    inspector: &Inspector,
    mut after: u64,
    stream: Option<String>,
) -> anyhow::Result<()> {
    let filter = Filter { streams: stream.into_iter().collect(), ..Filter::default() };
    loop {
        inspector.wait_beyond(after).await?;
        let reader = inspector.clone();
        let entries = blocking(move || reader.entries(after, PAGE_ENTRIES)).await??;
        for entry in entries {
            after = entry.position;
            if filter.has_stream(&entry.stream) {
                let text = serde_json::to_string(&entry)?;
                tokio::time::timeout(SEND_TIMEOUT, socket.send(text.into())).await??;
            }
        }
    }
}
