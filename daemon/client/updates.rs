use futures::{FutureExt, Stream, StreamExt};
use relume_actors::Update;
use reqwest::Method;
use serde::Deserialize;
use sse_stream::{Sse, SseByteStream};

use super::{CHECK_EVERY, Client, session_path};

impl Client {
    /// Subscribes to a session. The stream goes on across restarts, with a `Discard` at each, and never ends.
    pub async fn updates(
        &self,
        session: &str,
        after_seq: u64,
    ) -> anyhow::Result<impl Stream<Item = anyhow::Result<Update>> + use<'_>> {
        let path = format!("{}/events", session_path(session)?);
        let connect = async move |after_seq: u64| {
            let response = self
                .respond(Method::GET, &path, |request| request.header("last-event-id", after_seq))
                .await?;
            anyhow::Ok(Box::pin(SseByteStream::new(response.bytes_stream())))
        };
        let start = (Some(connect(after_seq).await?), after_seq, connect);
        Ok(futures::stream::try_unfold(start, async |(events, after_seq, connect)| {
            let mut events = match events {
                Some(events) => events,
                None => tokio::time::sleep(CHECK_EVERY).then(|()| connect(after_seq)).await?,
            };
            while let Some(Ok(event)) = events.next().await {
                if let Some(update) = update_of(&event) {
                    let after_seq = if let Update::Item(item) = &update { item.seq } else { after_seq };
                    return Ok(Some((update, (Some(events), after_seq, connect))));
                }
            }
            Ok(Some((Update::Discard, (None, after_seq, connect))))
        }))
    }
}

#[derive(Deserialize)]
struct Delta {
    text: String,
    #[serde(default)]
    call: u64,
}

/// Events that a newer daemon adds are skipped.
fn update_of(event: &Sse) -> Option<Update> {
    let data = event.data.as_deref()?;
    let delta = || serde_json::from_str::<Delta>(data).ok();
    match event.event.as_deref()? {
        "item" => serde_json::from_str(data).ok().map(Update::Item),
        "text" => delta().map(|delta| Update::Text(delta.text)),
        "reasoning" => delta().map(|delta| Update::Reasoning(delta.text)),
        "output" => delta().map(|Delta { call, text }| Update::Output { call, text }),
        "discard" => Some(Update::Discard),
        _ => None,
    }
}
