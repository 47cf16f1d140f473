//! A server at a URL. To the entity it is a pipe of lines, as a program is: sessions, their expiry, broken
//! streams and the older transport are all dealt with here.

mod exchange;
mod headers;
mod legacy;
mod remote;
mod streams;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

pub use headers::mirrored_parameters;

use self::remote::Remote;
use super::definition::Endpoint;
use super::rpc::{self, Incoming};
use super::runner::{self, Heard, Worker};
use super::secrets::Secrets;
use super::{Catalogue, Cause, Report};
use crate::Error;

/// Never sends a line twice. The queue is bounded by the entity's outbox.
#[derive(Clone)]
pub struct Outlet {
    queue: mpsc::UnboundedSender<Outgoing>,
    sent_through: Arc<Mutex<u64>>,
}

struct Outgoing {
    line: Arc<str>,
    message: Value,
    catalogue: Option<Arc<Catalogue>>,
}

enum Arrival {
    /// With the request on whose stream it came.
    Said(Incoming, Option<u64>),
    Ended(String),
}

impl Outlet {
    pub fn send(&self, lines: &[(u64, Arc<str>)], catalogue: Option<&Arc<Catalogue>>) {
        let mut sent_through = self.sent_through.lock().unwrap_or_else(PoisonError::into_inner);
        for (id, line) in lines {
            if *id > *sent_through {
                *sent_through = *id;
                let _ =
                    self.queue.send(Outgoing { catalogue: catalogue.cloned(), ..Outgoing::of(line.clone()) });
            }
        }
    }
}

impl Outgoing {
    fn of(line: Arc<str>) -> Self {
        Self { message: rpc::value(&line), line, catalogue: None }
    }

    fn method(&self) -> &str {
        self.message["method"].as_str().unwrap_or_default()
    }

    fn request_id(&self) -> Option<u64> {
        self.message["id"].as_u64().filter(|_| !self.method().is_empty())
    }

    /// As against a request of relume's own.
    fn is_call(&self) -> bool {
        !self.message["params"]["_meta"]["progressToken"].is_null()
    }

    fn stateless_version(&self) -> Option<&str> {
        self.message["params"]["_meta"][rpc::VERSION_KEY].as_str()
    }
}

pub async fn link(worker: &Worker, endpoint: Endpoint, name: &str, secrets: &Secrets) -> Result<(), Error> {
    let ((queue, queued), (arrive, mut arrivals)) = (mpsc::unbounded_channel(), mpsc::channel(16));
    let remote = Arc::new(Remote::new(worker.services().clone(), name, endpoint, arrive));
    worker.report(Report::Linked { pid: None }).await?;
    worker.set_outlet(Some(runner::Outlet::Remote(Outlet { queue, sent_through: Arc::default() })));
    let report = async {
        let mut count = 0;
        while let Some(arrival) = arrivals.recv().await {
            count += 1;
            match arrival {
                Arrival::Ended(why) => return worker.ended(secrets.scrub(&why), Cause::Failed).await,
                Arrival::Said(incoming, within) => {
                    if let Heard::Reply(line) = worker.hear(incoming, (count, within), secrets).await? {
                        remote.notify(&Outgoing::of(line.into())).await;
                    }
                }
            }
        }
        Ok(())
    };
    tokio::select! {
        reported = report => reported,
        () = dispatch(&remote, queued) => Ok(()),
    }
}

/// Requests run side by side. Anything else is posted before what follows it, since order may matter.
async fn dispatch(remote: &Arc<Remote>, mut queued: mpsc::UnboundedReceiver<Outgoing>) {
    let (mut tasks, mut open) = (JoinSet::new(), HashMap::<u64, AbortHandle>::new());
    tasks.spawn(remote.clone().follow_sessions());
    while let Some(outgoing) = queued.recv().await {
        while tasks.try_join_next().is_some() {}
        open.retain(|_, task| !task.is_finished());
        if let Some(id) = outgoing.request_id() {
            open.insert(id, tasks.spawn(remote.clone().exchange(id, outgoing)));
        } else if outgoing.method() == rpc::CANCELLED {
            // For a stateless server, the end of the request's stream is the cancellation.
            let cancelled = outgoing.message["params"]["requestId"].as_u64();
            cancelled.and_then(|id| open.remove(&id)).inspect(|task| task.abort());
            if remote.has_shaken_hands() {
                let remote = remote.clone();
                tasks.spawn(async move { remote.notify(&outgoing).await });
            }
        } else {
            remote.notify(&outgoing).await;
        }
    }
    std::future::pending().await
}
