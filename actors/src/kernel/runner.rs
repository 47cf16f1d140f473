//! The kernel's I/O: the keeper's link, and the frames on it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::FutureExt;
use tokio::sync::watch;

use super::budget::Occupancy;
use super::frames::{self, Finished, Frame, LiveOutput, StoppedBy};
use super::output::recovered;
use super::{CellResult, Command, Job, Kernel, Report, Stop, Work, interpreter};
use crate::home::Owner;
use crate::keeper::{ANSWER_DEADLINE, Acknowledger, Exit, FromKeeper, Link, Outbox, RunFolder, ToKeeper};
use crate::live::Signal;
use crate::model::Image;
use crate::runtime::{Reporter, Runner, Task, Told, descriptors, now_ms};
use crate::sandbox::{Confinement, SessionBox};
use crate::services::Services;
use crate::session::{self, Sessions};
use crate::{Error, ErrorKind};

/// What a stop may take beside the saving: the interrupting of a cell, and the kernel's own margins.
const STOP_MARGIN: Duration = Duration::from_secs(10);
const START_DEADLINE: Duration = Duration::from_secs(60);

pub struct KernelRunner {
    session: String,
    sessions: Sessions,
    services: Arc<Services>,
    attached: watch::Sender<Option<Attached>>,
}

/// A link whose held frames have all been reported, so that what is known of the process is current.
#[derive(Clone)]
struct Attached {
    instance: String,
    outbox: Outbox,
}

impl Runner for KernelRunner {
    type Entity = Kernel;
    type Shared = (Arc<Services>, Sessions);

    fn new((services, sessions): &Self::Shared, session: &str) -> Self {
        Self {
            session: session.to_owned(),
            sessions: sessions.clone(),
            services: services.clone(),
            attached: watch::Sender::new(None),
        }
    }

    fn start(&self, Work { instance, job }: Work, kernel: &Kernel, reporter: Reporter<Kernel>) -> Task {
        let (services, session) = (&self.services, &self.session);
        let process = kernel.process.as_ref();
        let worker = Worker {
            workspace: process.map(|process| process.workspace.clone()).unwrap_or_default(),
            sandbox: process.and_then(|process| process.sandbox.clone()),
            folder: services.home.run_folder(&instance),
            instance,
            session: session.clone(),
            services: services.clone(),
            attached: self.attached.clone(),
            reporter,
        };
        match job {
            Job::Link => {
                let unattached = kernel.process.as_ref().filter(|process| process.pid.is_none());
                Box::pin(worker.link(unattached.map(|process| FirstStart {
                    frame_id: process.started_seq,
                    may_spawn: kernel.may_spawn(),
                })))
            }
            Job::Offer { call } => Box::pin(worker.offer(call)),
            Job::Send { sent_seq, interrupt_seq, .. } => {
                let deliver = |id, line| ToKeeper::Deliver { id, floor: kernel.floor_for(sent_seq), line };
                let saved = kernel.saved.as_ref().map(|_| services.home.variables_file(worker.owner()));
                let messages = kernel.call.iter().flat_map(|call| {
                    let run = frames::run(
                        call.id,
                        &call.cell,
                        &services.home.output_file(worker.owner(), call.id),
                        saved.as_deref(),
                    );
                    let interrupt = interrupt_seq.map(|seq| deliver(seq, frames::interrupt(call.id)));
                    std::iter::once(deliver(sent_seq, run)).chain(interrupt)
                });
                let messages = messages.collect();
                match interrupt_seq {
                    Some(_) => Box::pin(worker.send_or_kill(messages, "an interrupt")),
                    None => Box::pin(async move { worker.send(messages).await }),
                }
            }
            Job::Occupy { pid, occupancy } => Box::pin(worker.occupy(pid, occupancy)),
            Job::Release { seq } => Box::pin(async move { worker.release(seq, false).await }),
            Job::Save { seq } => Box::pin(worker.save(seq)),
            Job::Forward { .. } => Box::pin(
                self.sessions
                    .clone()
                    .tell(session.clone(), session::Command::Asks(kernel.asks().open()))
                    .map(Ok),
            ),
            Job::Answer { seq } => {
                let line =
                    kernel.asks().answer_at(seq).map(|(number, answer)| frames::answer(*number, answer));
                let messages =
                    line.map(|line| ToKeeper::Deliver { id: seq, floor: 0, line }).into_iter().collect();
                Box::pin(async move { worker.send(messages).await })
            }
            Job::Stop(stop) => Box::pin(worker.stop(stop)),
            Job::Reap => Box::pin(worker.reap(kernel.call.as_ref().map(|call| call.id))),
        }
    }
}

struct Worker {
    instance: String,
    folder: RunFolder,
    session: String,
    workspace: String,
    sandbox: Option<Confinement>,
    services: Arc<Services>,
    attached: watch::Sender<Option<Attached>>,
    reporter: Reporter<Kernel>,
}

/// What is needed while no attach is journaled: until then, nothing can have run.
struct FirstStart {
    frame_id: u64,
    may_spawn: bool,
}

impl Worker {
    async fn link(self, first_start: Option<FirstStart>) -> Result<(), Error> {
        self.reporter.durable().await?;
        if first_start.as_ref().is_some_and(|start| start.may_spawn)
            && let Err(problem) = descriptors::retrying(|| self.spawn()).await
        {
            return self.ended(format!("could not be started, because {problem}")).await;
        }
        let mut ready_by = first_start.as_ref().map(|_| tokio::time::Instant::now() + START_DEADLINE);
        loop {
            let mut link = match self.folder.attach().await {
                Ok(Some(link)) => link,
                Ok(None) => {
                    return self.ended("was lost (the machine restarted, or its keeper was killed)").await;
                }
                // The process may be alive and well, so it is not given up.
                Err(error) => {
                    return Err(Error::new(ErrorKind::Internal, format!("no link to the kernel: {error}")));
                }
            };
            if let Some(start) = &first_start {
                let id = start.frame_id;
                link.outbox().send(ToKeeper::Deliver { id, floor: id, line: frames::modules() }).await;
            }
            let after_ms = self.services.settings_or_default().kernel_orphan_timeout.as_millis() as u64;
            link.outbox().send(ToKeeper::Farewell { after_ms, line: Some(self.release_frame(false)) }).await;
            self.relay(&mut link, &mut ready_by).await?;
            self.attached.send_replace(None);
        }
    }

    fn owner(&self) -> Owner<'_> {
        Owner::new(&self.session, &self.workspace, self.sandbox.is_some())
    }

    async fn spawn(&self) -> Result<(), String> {
        let settings = self.services.settled_settings().map_err(|error| error.to_string())?;
        let (environment, workspace) =
            (self.services.environment_of(&self.session), Path::new(&self.workspace));
        crate::session::check_workspace(workspace).map_err(|error| error.to_string())?;
        let launch = match &self.sandbox {
            Some(terms) => {
                let sandbox = SessionBox::new(&self.services, terms, &self.session, workspace).await?;
                sandbox.kernel(
                    settings.python.as_deref(),
                    interpreter::launch(&settings, None, workspace, &environment),
                )?
            }
            None => {
                let python = interpreter::find_python(&settings, workspace, &environment)
                    .map_err(|error| error.to_string())?;
                interpreter::launch(&settings, Some(python), workspace, &environment)
            }
        };
        tracing::info!(session = self.session, instance = self.instance, program = ?launch.program, "starting a kernel");
        let spawned = self.folder.spawn(&self.services.keeper_executable, launch).await;
        spawned.map_err(|error| format!("its keeper failed to start: {error}"))
    }

    /// Reports the keeper's frames until the connection breaks.
    async fn relay(&self, link: &mut Link, ready_by: &mut Option<tokio::time::Instant>) -> Result<(), Error> {
        let acknowledger = Acknowledger::new(link, &self.reporter.journal);
        loop {
            let message = match *ready_by {
                None => link.receive().await,
                Some(deadline) => match tokio::time::timeout_at(deadline, link.receive()).await {
                    Ok(message) => message,
                    Err(_) => return self.ended(format!("was not ready after {START_DEADLINE:?}")).await,
                },
            };
            match message {
                None => return Ok(()),
                Some(FromKeeper::Hello { .. } | FromKeeper::Secrets { .. }) => {}
                Some(FromKeeper::CaughtUp) => {
                    let outbox = link.outbox().clone();
                    self.attached.send_replace(Some(Attached { instance: self.instance.clone(), outbox }));
                }
                Some(FromKeeper::Transient { line }) => {
                    if let Ok(LiveOutput { call, text }) = serde_json::from_str(&line) {
                        self.services.live.publish(&self.session, Signal::Output { call, text });
                    }
                }
                Some(FromKeeper::Frame { number, line }) => {
                    // Whatever else a wrapper script prints before Python takes over is skipped.
                    let mut position = 0;
                    if let Ok(frame) = serde_json::from_str(&line) {
                        *ready_by = None;
                        position = self.report(self.report_for(frame).await?).await?.position;
                    }
                    acknowledger.once_synced(number, position);
                }
                Some(FromKeeper::Exit { exit: Exit { how, stderr_tail }, .. }) => {
                    return self
                        .ended(if stderr_tail.is_empty() { how } else { format!("{how}: {stderr_tail}") })
                        .await;
                }
            }
        }
    }

    async fn report_for(&self, frame: Frame) -> Result<Report, Error> {
        Ok(match frame {
            Frame::Ready { protocol: ..=frames::VERSION, pid, python } if self.sandbox.is_some() => {
                Report::Ready {
                    pid: self
                        .folder
                        .pid_outside_box(pid)
                        .await
                        .or(self.folder.child_pid())
                        .unwrap_or_default(),
                    python,
                }
            }
            Frame::Ready { protocol: ..=frames::VERSION, pid, python } => Report::Ready { pid, python },
            Frame::Ready { .. } => Report::Ended { how: "belongs to a newer build of relume".into() },
            Frame::Released { unsaved } => Report::Released { unsaved },
            Frame::Saved(seq, unsaved) => Report::Saved { seq, outcome: Ok(unsaved) },
            Frame::SaveFailed(seq, why) => Report::Saved { seq, outcome: Err(why) },
            Frame::ReleaseDeferred(why) => Report::ReleaseDeferred { why },
            Frame::Asking(word) => Report::Asking(word),
            Frame::EndedIdle(how) => Report::EndedIdle { how },
            Frame::Result(Finished { call, output, error, images, stopped_by, ended }) => {
                let text = output.into_text(&self.services.home.output_file(self.owner(), call));
                let mut result = CellResult { text, images: Vec::new(), error };
                for (media_type, data) in images {
                    let blob = self
                        .reporter
                        .journal
                        .append_blob(BASE64_STANDARD.decode(data).unwrap_or_default())
                        .await?;
                    result.images.push(Image { media_type, blob });
                }
                let result = match stopped_by {
                    Some(StoppedBy::Timeout) => {
                        result.failed("The cell timed out and was interrupted".into(), "")
                    }
                    Some(StoppedBy::Interrupt) => result.failed("The cell was interrupted".into(), ""),
                    None => result,
                };
                Report::Result { call, result, was_cut: stopped_by.is_some(), ended }
            }
        })
    }

    async fn offer(self, call: u64) -> Result<(), Error> {
        self.outbox(&mut self.attached.subscribe()).await?;
        self.report(Report::ReadyToSend { call }).await.map(drop)
    }

    /// Sends `messages` once attached, and again after each new attach. The keeper drops repeats.
    async fn send(&self, messages: Vec<ToKeeper>) -> Result<(), Error> {
        self.reporter.durable().await?;
        let mut attached = self.attached.subscribe();
        loop {
            let outbox = self.outbox(&mut attached).await?;
            for message in &messages {
                outbox.send(message.clone()).await;
            }
            attached.changed().await.map_err(|_| Error::unavailable())?;
        }
    }

    async fn outbox(&self, attached: &mut watch::Receiver<Option<Attached>>) -> Result<Outbox, Error> {
        let is_mine =
            |current: &Option<Attached>| current.as_ref().is_some_and(|link| link.instance == self.instance);
        let current = attached.wait_for(is_mine).await.ok().and_then(|current| current.clone());
        current.map(|link| link.outbox).ok_or_else(Error::unavailable)
    }

    async fn occupy(self, pid: u32, occupancy: Occupancy) -> Result<(), Error> {
        // Until then the pid may be another's, after a reboot.
        self.outbox(&mut self.attached.subscribe()).await?;
        let settings = self.services.settings_or_default();
        let lease = self.services.budget.lease(pid, occupancy, settings.kernel_budget_bytes);
        let Occupancy::Idle { since_ms } = occupancy else { return std::future::pending().await };
        let idle_for = Duration::from_millis(now_ms().saturating_sub(since_ms));
        let evicted = tokio::time::timeout(
            settings.kernel_idle_timeout.saturating_sub(idle_for),
            lease.evicted.notified(),
        );
        let reason = if evicted.await.is_ok() { "over the memory budget" } else { "idle" };
        self.report(Report::DueForRelease { reason: reason.into() }).await.map(drop)
    }

    async fn release(&self, seq: u64, force: bool) -> Result<(), Error> {
        self.send(vec![ToKeeper::Deliver { id: seq, floor: 0, line: self.release_frame(force) }]).await
    }

    async fn save(self, seq: u64) -> Result<(), Error> {
        let timeout = self.services.settings_or_default().kernel_save_timeout;
        let line = frames::save(seq, &self.services.home.variables_file(self.owner()), timeout);
        let sending = self.send(vec![ToKeeper::Deliver { id: seq, floor: 0, line }]);
        tokio::time::timeout(timeout + STOP_MARGIN, sending).await.unwrap_or(Ok(()))?;
        self.report(Report::Saved { seq, outcome: Err("the kernel did not answer".into()) }).await.map(drop)
    }

    fn release_frame(&self, force: bool) -> String {
        let timeout = self.services.settings_or_default().kernel_save_timeout;
        frames::release(&self.services.home.variables_file(self.owner()), timeout, force)
    }

    async fn stop(self, Stop { seq, save }: Stop) -> Result<(), Error> {
        if save {
            let deadline = self.services.settings_or_default().kernel_save_timeout + STOP_MARGIN;
            tokio::time::timeout(deadline, self.release(seq, true)).await.unwrap_or(Ok(()))?;
        }
        self.send_or_kill(vec![ToKeeper::Stop], "the request to stop").await
    }

    /// A kernel that heeds `messages` ends this task well before the deadline. Reaping one that does not kills it.
    async fn send_or_kill(self, messages: Vec<ToKeeper>, what: &str) -> Result<(), Error> {
        self.reporter.durable().await?;
        tokio::time::timeout(ANSWER_DEADLINE, self.send(messages)).await.unwrap_or(Ok(()))?;
        self.ended(format!("did not answer {what} within {ANSWER_DEADLINE:?}, and was killed")).await
    }

    async fn reap(self, call: Option<u64>) -> Result<(), Error> {
        self.reporter.durable().await?;
        let reaped = self.folder.reap().await;
        reaped.map_err(|error| {
            Error::new(ErrorKind::Internal, format!("{}: {error}", self.folder.path().display()))
        })?;
        let file = call.map(|call| self.services.home.output_file(self.owner(), call));
        let output = file.map(|file| recovered(&file));
        self.report(Report::Reaped { output: output.unwrap_or_default() }).await.map(drop)
    }

    /// Never returns well: the report makes this task's work cease to be pending.
    async fn ended(&self, how: impl Into<String>) -> Result<(), Error> {
        let how = how.into();
        tracing::info!(session = self.session, instance = self.instance, "a kernel ended");
        self.report(Report::Ended { how }).await?;
        std::future::pending().await
    }

    async fn report(&self, report: Report) -> Result<Told, Error> {
        self.reporter.report(Command::Report { instance: self.instance.clone(), report }).await
    }
}
