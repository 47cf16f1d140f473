//! The I/O of checkpoints, forks and rewinds. Each task may be done again from its start.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use relume_journal::BlobId;

use super::{Inheritance, Marks, Timeline};
use crate::Error;
use crate::checkpoints::{Checkpoints, Restored};
use crate::home::Owner;
use crate::kernel::{self, Kernel};
use crate::runtime::{Reporter, Task, blocking, unless_passing};
use crate::sandbox::Confinement;
use crate::session::checkpoints::Due;
use crate::session::runner::SessionRunner;
use crate::session::{Command, Open, Session};

const MOST_PATHS_NAMED: usize = 10;

/// A session's workspace, as its tasks need it.
struct Files {
    runner: SessionRunner,
    workspace: PathBuf,
    sandbox: Option<Confinement>,
}

impl Files {
    fn of(runner: SessionRunner, open: &Open) -> Self {
        Self { runner, workspace: open.workspace.clone().into(), sandbox: open.servers.sandbox.clone() }
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(Checkpoints) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.runner
            .services
            .with_checkpoints((&self.runner.id, &self.workspace, self.sandbox.as_ref()), work)
            .await
    }
}

impl SessionRunner {
    pub(in crate::session) fn checkpoint(self, open: &Open, due: Due, reporter: Reporter<Session>) -> Task {
        let files = Files::of(self, open);
        Box::pin(async move {
            let files = files.with(|checkpoints| checkpoints.take()).await?;
            reporter.report(Command::Checkpointed { due, files }).await.map(drop)
        })
    }

    pub(in crate::session) fn rewind(
        self,
        open: &Open,
        (turn, to, restores): (u64, u64, bool),
        saved: Option<BlobId>,
        reporter: Reporter<Session>,
    ) -> Task {
        let timeline = open.timeline(&reporter.journal, &self.id);
        let files = Files::of(self, open);
        Box::pin(async move {
            reporter.durable().await?;
            let refusal = |reason| Command::CannotPrepare {
                turn,
                reason: format!("nothing is rewound, since {reason}"),
            };
            let command = match restore(&files, &timeline, restores.then_some(to), saved).await? {
                Ok(Restoring::Saved(files)) => Command::FilesSaved { turn, files },
                Ok(Restoring::Done(files)) => Command::Rewound {
                    turn,
                    recalled: blocking(move || timeline.recall(to)).await??.0,
                    files,
                },
                Err(reason) => refusal(reason),
            };
            reporter.report(command).await.map(drop)
        })
    }

    pub(in crate::session) fn inherit(self, open: &Open, reporter: Reporter<Session>) -> Task {
        let (inheritance, workspace, created) =
            (open.inheritance.clone(), open.workspace.clone(), open.created.seq);
        Box::pin(async move {
            let Some(inheritance) = inheritance else { return Ok(()) };
            reporter.durable().await?;
            let notice = match unless_passing(self.copy_variables(inheritance, &workspace, created).await)?.ok().flatten() {
                Some(unsaved) if unsaved.is_empty() => None,
                Some(unsaved) => Some(format!("This fork's Python kernel has a copy of the variables, except: {unsaved}")),
                None => Some("This fork's Python kernel starts empty: there is no copy of the variables for this point.".into()),
            };
            reporter.report(Command::Inherited { notice }).await.map(drop)
        })
    }

    /// Returns the variables that are not in the copy.
    async fn copy_variables(
        &self,
        Inheritance { session, before_call }: Inheritance,
        workspace: &str,
        created: u64,
    ) -> Result<Option<String>, Error> {
        if let (Some((own, _)), _) =
            self.kernels.until(&self.id, move |kernel| Some(kernel.saved_before(created + 1))).await?
        {
            return Ok(Some(own.unsaved));
        }
        let settled = async || {
            Ok::<_, Error>(
                self.kernels
                    .until(&session, move |kernel: &Kernel| {
                        (!kernel.is_saving()).then(|| kernel.saved_before(before_call))
                    })
                    .await?
                    .0,
            )
        };
        settled().await?;
        self.kernels.tell(&session, kernel::Command::SaveBefore { call: before_call }).await?;
        let Some((saved, sandbox)) = settled().await? else { return Ok(None) };
        let [from, to] = [&session, &self.id]
            .map(|owner| self.services.home.variables_file(Owner::new(owner, workspace, sandbox.is_some())));
        let is_copied = blocking(move || copy(&from, &to).is_ok()).await?;
        // A later save may have replaced the file meanwhile.
        if !is_copied || settled().await?.is_none() {
            return Ok(None);
        }
        self.kernels
            .tell(
                &self.id,
                kernel::Command::Inherit { call: created, sandbox, unsaved: saved.unsaved.clone() },
            )
            .await?;
        Ok(Some(saved.unsaved))
    }
}

enum Restoring {
    Saved(BlobId),
    Done(Option<(BlobId, String)>),
}

/// Saves the present files, or if that is journaled, restores those at `to`.
async fn restore(
    files: &Files,
    timeline: &Timeline,
    to: Option<u64>,
    saved: Option<BlobId>,
) -> Result<Result<Restoring, String>, Error> {
    let Some(to) = to else { return Ok(Ok(Restoring::Done(None))) };
    let timeline = timeline.clone();
    let wanted = blocking(move || Marks::of(&timeline)).await??.files_at(to);
    files
        .with(move |checkpoints| {
            let wanted =
                wanted.map_err(|why| format!("there is no checkpoint of the files at that point: {why}"))?;
            let Some(saved) = saved else {
                return checkpoints
                    .take()
                    .map(Restoring::Saved)
                    .map_err(|why| format!("the present files cannot be saved: {why}"));
            };
            let Restored { files, left } = checkpoints
                .restore(saved, wanted)
                .map_err(|why| format!("the files cannot be restored: {why}"))?;
            let but = (!left.is_empty()).then(|| {
                format!(", but for {}: {}", left.len(), left[..left.len().min(MOST_PATHS_NAMED)].join("; "))
            });
            Ok(Restoring::Done(Some((
                wanted,
                format!("The workspace's files are restored ({files} changed){}.", but.unwrap_or_default()),
            ))))
        })
        .await
}

/// A box may have put anything in the place of `from`.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let (mut source, folder) =
        (crate::folder::open_in(rustix::fs::CWD, from.as_os_str())?, to.with_file_name(""));
    if !source.metadata()?.is_file() {
        return Err(io::ErrorKind::InvalidData.into());
    }
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let mut copy = File::options().write(true).create(true).truncate(true).mode(0o600).open(to)?;
    io::copy(&mut source, &mut copy)?;
    copy.sync_all().and_then(|()| File::open(folder)?.sync_all())
}
