//! Routes about the daemons that share the journal, and the deltas that they send each other.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{Method, StatusCode};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use relume_actors::clients::cluster;
use relume_actors::{Member, Page};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::peers::Peers;
use super::{ApiResult, App, JsonResult, Problem, Routes, routes, single_page};

/// Only the other daemons' listener has it.
pub const DELTAS_ROUTE: &str = "/deltas";
const BACKLOG_LINES: usize = 256;
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub fn routes() -> Routes {
    routes![list_members, ready]
}

/// The daemons that share the journal. With a journal in the home, there are none.
#[utoipa::path(get, path = "/members", responses((status = 200, body = Page<Member>), Problem))]
async fn list_members(app: App) -> JsonResult<Page<Member>> {
    Ok(single_page(app.tree.members().await?))
}

/// For a load balancer: 503 while the daemon has lost its database, or is stopping. Needs no token.
#[utoipa::path(get, path = "/ready", security(()), responses((status = 204), Problem))]
async fn ready(app: App) -> ApiResult<StatusCode> {
    // Anyone may be asking, so the cause is left to /members.
    let unready = |_| Problem::unavailable("the daemon takes no work now");
    app.tree.cluster().map(|_| StatusCode::NO_CONTENT).map_err(unready)
}

pub async fn send_deltas(app: App) -> Body {
    Body::from_stream(app.tree.deltas().map(Ok::<_, Infallible>))
}

/// The lines of every other daemon's deltas, also of those that join later. An empty line says that some were lost.
pub fn deltas_of_others(peers: Arc<Peers>) -> BoxStream<'static, String> {
    let (sender, mut lines) = mpsc::channel(BACKLOG_LINES);
    let follow = async move {
        let (mut changes, mut followed, mut tasks) = (peers.changes(), Vec::new(), JoinSet::new());
        loop {
            let present = peers.present();
            for member in present.iter().filter(|member| !followed.contains(*member)) {
                tasks.spawn(follow(peers.clone(), member.clone(), sender.clone()));
            }
            followed = present;
            while tasks.try_join_next().is_some() {}
            if changes.changed().await.is_err() {
                return None;
            }
        }
    };
    stream::select(
        stream::poll_fn(move |context| lines.poll_recv(context)),
        stream::once(follow).filter_map(std::future::ready),
    )
    .boxed()
}

async fn follow(peers: Arc<Peers>, member: cluster::Member, sender: mpsc::Sender<String>) {
    let relay = async {
        loop {
            if let Ok(request) = peers.request(&member, Method::GET, DELTAS_ROUTE)
                && let Ok(response) = request.send().await
            {
                relay_lines(response.bytes_stream(), &sender).await;
                let _ = sender.send(String::new()).await;
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    };
    tokio::select! {
        () = relay => {}
        () = peers.until_change_of(member.name.clone(), Some(member.epoch)) => drop(sender.send(String::new()).await),
    }
}

async fn relay_lines(
    bytes: impl Stream<Item = reqwest::Result<axum::body::Bytes>>,
    sender: &mpsc::Sender<String>,
) {
    let (mut bytes, mut buffer) = (std::pin::pin!(bytes), Vec::new());
    while let Some(Ok(piece)) = bytes.next().await {
        buffer.extend(piece);
        while let Some(end) = buffer.iter().position(|&byte| byte == b'\n') {
            let _ = sender.send(String::from_utf8_lossy(buffer.drain(..=end).as_slice()).into_owned()).await;
        }
    }
}
