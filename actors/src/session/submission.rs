//! Gives a session an input exactly once, however long ago its id was first used.

use relume_journal::Journal;

use super::{Command, Input, Session, Summary, absent};
use crate::runtime::{Accepted, Entities, Told, index, stream_of};
use crate::{Error, ErrorKind};

pub async fn submit(
    sessions: &Entities<Session>,
    journal: &Journal,
    session: &str,
    id: &str,
    input: Input,
    client: Option<String>,
) -> Result<Told, Error> {
    let mut forgot_at = 0;
    loop {
        match sessions
            .tell(
                session,
                Command::Submit { id: id.into(), input: input.clone(), client: client.clone(), forgot_at },
            )
            .await
        {
            Err(error) if error.kind() == ErrorKind::Stale => {}
            decided => return decided,
        }
        let (seen, position) =
            sessions.until(session, |session| Some(session.open().map(|open| open.inputs.forgot_at))).await?;
        forgot_at = seen.unwrap_or_default();
        journal.sync(position).await?;
        if let Some(accepted) = archived_input(journal, session, id).await? {
            return accepted
                .check_is_repeat("input", id, input.digest())
                .map(|()| Told { position, changed: false });
        }
    }
}

pub async fn archived_input(
    journal: &Journal,
    session: &str,
    input: &str,
) -> Result<Option<Accepted>, Error> {
    let summary: Summary = index::get(journal, &Summary::key(session)).await?.ok_or_else(absent)?;
    index::get(
        journal,
        &index::archive_key(&stream_of::<Session>(session), &Accepted::key(summary.created.seq, input)),
    )
    .await
}
