//! A server that is a program under a keeper.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::runner::{self, Heard, Worker};
use super::secrets::Secrets;
use super::{Cause, Report, rpc};
use crate::keeper::{Acknowledger, Exit, FromKeeper, Launch, Link, Outbox, RunFolder, ToKeeper};
use crate::{Error, ErrorKind};

#[derive(Clone)]
pub struct Outlet {
    outbox: Outbox,
    /// Only saves work: the keeper would drop the repeats.
    sent_through: Arc<AtomicU64>,
}

impl Outlet {
    /// No request has the id 0, so the answer changes nothing.
    pub async fn ping(&self) {
        self.outbox
            .send(ToKeeper::Write { line: r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#.into() })
            .await;
    }

    pub async fn send(&self, lines: &[(u64, Arc<str>)]) {
        for (id, line) in lines.iter().filter(|(id, _)| *id > self.sent_through.load(Ordering::Relaxed)) {
            self.outbox.send(ToKeeper::Deliver { id: *id, floor: lines[0].0, line: line.to_string() }).await;
            self.sent_through.fetch_max(*id, Ordering::Relaxed);
        }
    }
}

pub async fn link(worker: &Worker, launch: Option<Launch>, mut secrets: Secrets) -> Result<(), Error> {
    let services = worker.services();
    let folder = services.home.run_folder(&worker.instance);
    if let Some(launch) = launch
        && let Err(error) =
            folder.spawn(&services.keeper_executable, Launch { log: worker.open_log(), ..launch }).await
    {
        return worker.ended(format!("could not be started: {error}"), Cause::Failed).await;
    }
    loop {
        // After an error the process may be alive and well, so it is not given up.
        let no_link = |error| Error::new(ErrorKind::Internal, format!("no link to an MCP server: {error}"));
        let Some(link) = folder.attach().await.map_err(no_link)? else {
            let why = "was lost (the machine restarted, or its keeper was killed)";
            return worker.ended(why.into(), Cause::Failed).await;
        };
        let after_ms = services.settings_or_default().kernel_orphan_timeout.as_millis() as u64;
        link.outbox().send(ToKeeper::Farewell { after_ms, line: None }).await;
        link.outbox().send(ToKeeper::Secrets { values: secrets.0.clone() }).await;
        relay(worker, &folder, link, &mut secrets).await?;
        worker.set_outlet(None);
    }
}

/// Reports the keeper's frames until the connection breaks.
async fn relay(
    worker: &Worker,
    folder: &RunFolder,
    mut link: Link,
    secrets: &mut Secrets,
) -> Result<(), Error> {
    worker.report(Report::Linked { pid: folder.child_pid() }).await?;
    let acknowledger = Acknowledger::new(&link, &worker.reporter.journal);
    while let Some(message) = link.receive().await {
        match message {
            FromKeeper::Hello { .. } | FromKeeper::Transient { .. } => {}
            FromKeeper::Secrets { values } => values.iter().for_each(|value| secrets.add(value)),
            FromKeeper::CaughtUp => {
                let outlet = Outlet { outbox: link.outbox().clone(), sent_through: Arc::default() };
                worker.set_outlet(Some(runner::Outlet::Keeper(outlet)));
            }
            FromKeeper::Frame { number, line } => {
                let mut position = 0;
                for (incoming, index) in rpc::parse(&line).into_iter().zip(0..) {
                    match worker.hear(incoming, (place(number, index), None), secrets).await? {
                        Heard::Nothing => {}
                        Heard::At(reported) => position = reported,
                        Heard::Reply(line) => link.outbox().send(ToKeeper::Write { line }).await,
                    }
                }
                acknowledger.once_synced(number, position);
            }
            FromKeeper::Exit { exit: Exit { how, stderr_tail }, .. } => {
                let why = if stderr_tail.is_empty() { how } else { format!("{how}: {stderr_tail}") };
                return worker.ended(secrets.scrub(&why), Cause::Failed).await;
            }
        }
    }
    Ok(())
}

/// Orders the messages of all frames, a batch's among them.
pub fn place(frame: u64, index: u64) -> u64 {
    frame << 16 | index.min(0xFFFF)
}
