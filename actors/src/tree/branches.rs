//! The tree's calls that look back along a session: forks and diffs.

use super::{Tree, no_session, summary};
use crate::runtime::blocking;
use crate::session::branches::{Fork, Marks};
use crate::session::{Command, Session};
use crate::{Diff, Error, ErrorKind};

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
        }
        self.until(id, |session| session.open().is_none_or(|open| !open.is_inheriting()).then_some(()))
            .await?;
        self.offer_servers(id).await.map(|()| is_new)
    }

    /// What the turn with the history item `seq` did to the workspace's files, or with none what the last turn did.
    /// For one that is running, what it has done so far.
    pub async fn diff(&self, id: &str, seq: Option<u64>) -> Result<Diff, Error> {
        let settled = |session: &Session| match session.open() {
            Some(open) => (!open.has_checkpoint_due())
                .then(|| Some((open.workspace().to_owned(), open.servers.sandbox.clone()))),
            None => Some(None),
        };
        let (place, journal) = self.until(id, settled).await?;
        let ((workspace, sandbox), timeline) =
            (place.ok_or_else(|| no_session(id))?, summary(&journal, id).await?.timeline(&journal, id));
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
                let before = turn.before.unwrap_or_else(none)?;
                checkpoints.diff(
                    before,
                    turn.after.unwrap_or_else(|| if turn.is_latest { checkpoints.take() } else { none() })?,
                )
            },
        );
        compared
            .await?
            .map_err(|why| Error::new(ErrorKind::NotFound, format!("that turn has no diff: {why}")))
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
