//! The I/O of checkpoints, forks and rewinds. Each task may be done again from its start.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use relume_journal::BlobId;

use super::{Inheritance, Scope, Target, Timeline};
use crate::Error;
use crate::checkpoints::{Checkpoints, FileAction, PlannedFile, Restored};
use crate::home::Owner;
use crate::kernel::{self, Kernel};
use crate::runtime::{Reporter, Task, blocking, unless_passing};
use crate::sandbox::Confinement;
use crate::session::checkpoints::Due;
use crate::session::runner::SessionRunner;
use crate::session::{Command, Open, Session};

const MOST_PATHS_NAMED: usize = 20;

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
        (turn, to, scope): (u64, u64, Scope),
        saved: Option<BlobId>,
        reporter: Reporter<Session>,
    ) -> Task {
        let timeline = open.timeline(&reporter.journal, &self.id);
        let owner = Owner::new(&self.id, &open.workspace, open.servers.sandbox.is_some());
        let output = self.services.home.output_folder(owner);
        let files = Files::of(self, open);
        Box::pin(async move {
            reporter.durable().await?;
            let refusal = |reason| Command::CannotPrepare {
                turn,
                reason: format!("nothing is rewound, since {reason}"),
            };
            let command = match restore(&files, &timeline, (to, scope), saved).await? {
                Ok(Restoring::Saved(files)) => Command::FilesSaved { turn, files },
                Ok(Restoring::Done(files)) => {
                    let recall = move || {
                        crate::seen::forget_after(&output, timeline.time_ms_at(to)?);
                        timeline.recall(to)
                    };
                    Command::Rewound { turn, recalled: blocking(recall).await??.0, files }
                }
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

/// Saves the present files, or if that is journaled, takes them back. The plan is made both times from the same
/// checkpoints, so a conflict is found before anything is journaled, and a restart finishes the same restore.
async fn restore(
    files: &Files,
    timeline: &Timeline,
    (to, scope): (u64, Scope),
    saved: Option<BlobId>,
) -> Result<Result<Restoring, String>, Error> {
    if scope == Scope::Conversation {
        return Ok(Ok(Restoring::Done(None)));
    }
    let (timeline, services) = (timeline.clone(), files.runner.services.clone());
    let work = move |checkpoints: Checkpoints| {
        let present = match saved.map_or_else(|| checkpoints.take(), Ok) {
            Ok(present) => present,
            Err(why) => return Ok(Err(format!("the present files cannot be saved: {why}"))),
        };
        let target = Target::find(&timeline, &services.home, (to, scope), present)?;
        Ok(target.and_then(|target| restore_from(&checkpoints, &target, scope, (present, saved.is_some()))))
    };
    files.with(work).await?
}

fn restore_from(
    checkpoints: &Checkpoints,
    target: &Target,
    scope: Scope,
    (present, is_saved): (BlobId, bool),
) -> Result<Restoring, String> {
    let unable = |why| format!("the files cannot be restored: {why}");
    let wanted = target.files(checkpoints, present).map_err(unable)?;
    let plan = checkpoints.plan(present, &wanted).map_err(unable)?;
    let paths_where = |is_meant: fn(FileAction) -> bool| -> Vec<String> {
        plan.iter()
            .filter(|file| is_meant(file.action))
            .map(|PlannedFile { path, .. }| path.clone())
            .collect()
    };
    let conflicts = paths_where(|action| action == FileAction::Conflict);
    if !conflicts.is_empty() && scope == (Scope::OwnFiles { force: false }) {
        return Err(format!(
            "these files have later changes where the session changed them: {}. A forced rewind loses those changes",
            named(&conflicts)
        ));
    }
    if !is_saved {
        return Ok(Restoring::Saved(present));
    }
    let Restored { files, mut left } = checkpoints.restore(present, wanted.files).map_err(unable)?;
    left.extend(
        wanted
            .skipped
            .iter()
            .map(|path| format!("{} (it is ignored or too large, now or then)", path.display())),
    );
    let mut said = format!("The workspace's files are restored ({files} changed)");
    let mut changed = paths_where(|action| action != FileAction::Skip);
    changed.retain(|path| !left.iter().any(|left| left.starts_with(&format!("{path} ("))));
    if !changed.is_empty() {
        said += &format!(": {}", named(&changed));
    }
    if !left.is_empty() {
        said += &format!(". Not restored ({}): {}", left.len(), named(&left));
    }
    Ok(Restoring::Done(Some((wanted.files, said + "."))))
}

fn named(paths: &[String]) -> String {
    let list = match paths.split_at_checked(MOST_PATHS_NAMED) {
        Some((first, rest @ [_, ..])) => format!("{}; and {} more", first.join("; "), rest.len()),
        _ => paths.join("; "),
    };
    // A file's name must not pass for a line of the notice.
    list.replace('\n', "\\n").replace('\r', "\\r")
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
