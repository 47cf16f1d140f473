//! Submits an input: reads and stores what it refers to, and gives it to its session exactly once.

use relume_model::{Image, MOST_IMAGES, image_type};

use super::state::{Extras, Guidance, Input, Session};
use super::{Command, Summary, absent};
use crate::runtime::{
    Accepted, CommandReceipt, Entities, Error, ErrorKind, EventStore, read_indexed, stream_of,
};
use crate::workspace::{Expansion, Workspace};

/// A repeat changes nothing, however long ago its id was first used.
pub async fn submit(
    sessions: &Entities<Session>,
    journal: &EventStore,
    session: &str,
    id: &str,
    input: Input,
    client: Option<String>,
) -> Result<CommandReceipt, Error> {
    let mut forgot_at = 0;
    loop {
        let command =
            Command::Submit { id: id.into(), input: input.clone(), client: client.clone(), forgot_at };
        match sessions.tell(session, command).await {
            Err(error) if error.kind() == ErrorKind::Stale => {}
            decided => return decided,
        }
        let (seen, position) =
            sessions.read(session, |session| session.open().map(|open| open.inbox.keys().forgot_at)).await?;
        forgot_at = seen.unwrap_or_default();
        journal.sync(position).await?;
        if let Some(accepted) = archived_input(journal, session, id).await? {
            accepted.check_is_repeat("input", id, input.digest())?;
            return Ok(CommandReceipt { position, changed: false });
        }
    }
}

pub async fn archived_input(journal: &EventStore, id: &str, input: &str) -> Result<Option<Accepted>, Error> {
    let (summary_key, stream, input) = (Summary::key(id), stream_of::<Session>(id), input.to_owned());
    journal.sync_index(&summary_key).await?;
    journal.sync_index(&Accepted::prefix(&stream)).await?;
    journal
        .read(move |reader| {
            let summary: Summary = read_indexed(&**reader, &summary_key)?.ok_or_else(absent)?;
            read_indexed(&**reader, &Accepted::key(&stream, summary.created.seq, &input))
        })
        .await
}

impl Extras {
    /// `id` is the command's.
    pub fn take_expansion(
        &mut self,
        id: &str,
        Expansion { text, shell_commands, skill, remarks }: Expansion,
    ) {
        self.skill = skill.map(|text| Guidance::of_skill(id, &text));
        (self.expansion, self.shell_commands, self.remarks) = (Some(text), shell_commands, remarks);
    }

    /// A command's own text may mention files too.
    pub async fn add_mentions(
        &mut self,
        text: &str,
        workspace: &dyn Workspace,
        denied: Vec<String>,

        journal: &EventStore,
    ) -> Result<(), Error> {
        let mentioned = workspace
            .mentioned(
                self.expansion.as_deref().unwrap_or(text).to_owned(),
                MOST_IMAGES - self.images.len(),
                denied,
            )
            .await?;
        if !mentioned.text.is_empty() {
            self.expansion.get_or_insert_with(|| text.to_owned()).push_str(&mentioned.text);
        }
        self.mentioned_images = store_images(mentioned.images, journal).await?;
        Ok(())
    }
}

pub async fn store_images(images: Vec<Vec<u8>>, journal: &EventStore) -> Result<Vec<Image>, Error> {
    let mut stored = Vec::new();
    for bytes in images {
        let media_type = image_type(&bytes).unwrap_or_default().into();
        stored.push(Image { media_type, blob: journal.append_blob(bytes).await? });
    }
    Ok(stored)
}
