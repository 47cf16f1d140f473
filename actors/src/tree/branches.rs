//! The tree's calls that look back along a session: forks, diffs and what a rewind would do.

use serde::{Deserialize, Serialize};

use super::{Tree, no_session, summary};
use crate::checkpoints::Checkpoints;
use crate::home::Owner;
use crate::runtime::blocking;
use crate::sandbox::Confinement;
use crate::session::branches::{Fork, Marks, Scope, Target, Timeline};
use crate::session::{self, Command, Session, history};
use crate::{Diff, Error, ErrorKind, FileAction, PlannedFile, Rewind};

const MOST_PLANNED_FILES: usize = 5000;

/// What a rewind would do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RewindPlan {
    /// The last history item that it would keep, or 0 for none.
    pub to: u64,
    /// In order of path.
    pub items: Vec<PlannedFile>,
    /// Whether files are left out, for their number. Conflicts then come first.
    pub is_cut: bool,
}

impl Tree {
    /// Makes the session `id` as a fork of `source` at its history item `seq`, or at its last. No event is copied. It
    /// returns once the fork has the variables, where those can be had. Returns false if it was there already.
    pub async fn fork(&self, id: &str, source: &str, seq: Option<u64>) -> Result<bool, Error> {
        let existing = self.session(id).await.ok().and_then(|own| own.fork);
        let is_repeat =
            existing.is_some_and(|point| point.session == source && seq.is_none_or(|seq| seq == point.seq));
        let is_new = !is_repeat && self.tell(id, Command::Fork(self.fork_of(source, seq).await?)).await?;
        if is_new {
            self.0.services.set_environment(id, self.0.services.environment_of(source));
            self.copy_seen_files(source, id, seq).await?;
        }
        self.until(id, |session| session.open().is_none_or(|open| !open.is_inheriting()).then_some(()))
            .await?;
        self.offer_servers(id).await.map(|()| is_new)
    }

    /// What the turn with the history item `seq` did to the workspace's files, or with none what the last turn did.
    /// For one that is running, what it has done so far.
    pub async fn diff(&self, id: &str, seq: Option<u64>) -> Result<Diff, Error> {
        let (workspace, sandbox, timeline) = self.once_checkpointed(id).await?;
        let turn = blocking(move || {
            timeline
                .check_point(seq.unwrap_or(0))
                .and_then(|()| Ok(Marks::of(&timeline)?.turn_at(seq).cloned()))
        })
        .await??;
        let Some(turn) = turn.filter(|turn| turn.has_called()) else { return Ok(Diff::default()) };
        let compared = self.0.services.with_checkpoints(
            (id, workspace.as_ref(), sandbox.as_ref()),
            move |checkpoints| {
                let none = || Err("no checkpoint was taken".to_owned());
                let before = turn.before().unwrap_or_else(none)?;
                checkpoints.diff(
                    before,
                    turn.after()
                        .unwrap_or_else(|| if turn.is_latest { checkpoints.take() } else { none() })?,
                )
            },
        );
        compared
            .await?
            .map_err(|why| Error::new(ErrorKind::NotFound, format!("that turn has no diff: {why}")))
    }

    /// What `rewind` would do to the files if it ran now. It changes nothing.
    pub async fn rewind_plan(&self, id: &str, rewind: Rewind) -> Result<RewindPlan, Error> {
        rewind.check()?;
        let (workspace, sandbox, timeline) = self.once_checkpointed(id).await?;
        let (to, scope) =
            resolve(rewind, timeline.clone()).await?.rewind().unwrap_or((0, Scope::Conversation));
        let line = timeline.clone();
        let last_kept = blocking(move || history::page_before(&line, to + 1, 1)).await??.items.pop();
        let last_kept = last_kept.map_or(0, |item| item.seq);
        if scope == Scope::Conversation {
            return Ok(RewindPlan { to: last_kept, ..RewindPlan::default() });
        }
        let services = self.0.services.clone();
        let plan = move |checkpoints: Checkpoints| {
            let refusal =
                |why| Error::new(ErrorKind::NotFound, format!("the files cannot be rewound: {why}"));
            let present = checkpoints
                .take()
                .map_err(|why| refusal(format!("the present files cannot be saved: {why}")))?;
            let target = Target::find(&timeline, &services.home, (to, scope), present)?;
            let wanted = target.and_then(|target| target.files(&checkpoints, present));
            wanted.and_then(|wanted| checkpoints.plan(present, &wanted)).map_err(refusal)
        };
        let mut items =
            self.0.services.with_checkpoints((id, workspace.as_ref(), sandbox.as_ref()), plan).await??;
        let is_cut = items.len() > MOST_PLANNED_FILES;
        if is_cut {
            // No conflict may be among those that are left out.
            items.sort_by_key(|file| file.action != FileAction::Conflict);
            items.truncate(MOST_PLANNED_FILES);
        }
        Ok(RewindPlan { to: last_kept, items, is_cut })
    }

    /// The session's workspace, sandbox and timeline, once the checkpoints that are due have been taken.
    async fn once_checkpointed(&self, id: &str) -> Result<(String, Option<Confinement>, Timeline), Error> {
        let settled = |session: &Session| match session.open() {
            Some(open) => (!open.has_checkpoint_due())
                .then(|| Some((open.workspace().to_owned(), open.servers.sandbox.clone()))),
            None => Some(None),
        };
        let (place, journal) = self.until(id, settled).await?;
        let (workspace, sandbox) = place.ok_or_else(|| no_session(id))?;
        Ok((workspace, sandbox, summary(&journal, id).await?.timeline(&journal, id)))
    }

    async fn copy_seen_files(&self, source: &str, fork: &str, seq: Option<u64>) -> Result<(), Error> {
        let (workspace, is_boxed) =
            self.read(source, |open| (open.workspace().to_owned(), open.servers.sandbox.is_some())).await?;
        let [from, to] =
            [source, fork].map(|id| self.0.services.home.output_folder(Owner::new(id, &workspace, is_boxed)));
        let journal = self.enter(source)?.0.journal;
        let timeline = summary(&journal, source).await?.timeline(&journal, source);
        blocking(move || {
            crate::seen::copy(&from, &to);
            seq.map_or(Ok(()), |seq| {
                timeline.time_ms_at(seq).map(|time_ms| crate::seen::forget_after(&to, time_ms))
            })
        })
        .await?
    }

    async fn fork_of(&self, source: &str, seq: Option<u64>) -> Result<Fork, Error> {
        let (workspace, choices) =
            self.read(source, |open| (open.workspace().to_owned(), open.choices_for_fork())).await?;
        let ((generation, _permit), source) = (self.enter(source)?, source.to_owned());
        let timeline = summary(&generation.journal, &source).await?.timeline(&generation.journal, &source);
        blocking(move || {
            let seq =
                seq.map_or_else(|| timeline.last_item(), |seq| timeline.check_point(seq).map(|()| seq))?;
            Ok(Fork {
                workspace,
                ancestry: timeline.up_to(seq)?,
                source,
                choices,
                recalled: timeline.recall(seq)?.0,
            })
        })
        .await?
    }
}

/// Finds the point that `rewind` means.
pub(super) async fn resolve(rewind: Rewind, timeline: Timeline) -> Result<session::Input, Error> {
    let find = move || match rewind.seq {
        _ if rewind.undo => Marks::of(&timeline)?.before_last_rewind(),
        Some(seq) => timeline.check_point(seq).map(|()| (seq, rewind.files)),
        None => Ok((Marks::of(&timeline)?.before_last_turn()?, rewind.files)),
    };
    let (to, files) = blocking(find).await??;
    Ok(rewind.stored(to, files))
}
