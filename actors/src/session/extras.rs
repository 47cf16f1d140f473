//! Reads what a message refers to: its command's text, and the files that it mentions.

use relume_journal::Journal;

use super::event::Extras;
use crate::Error;
use crate::guidance::{Guidance, command_in};
use crate::mcp::result::{MOST_IMAGES, image_type};
use crate::model::Image;
use crate::runtime::blocking;

impl Extras {
    /// For a schedule's prompt. A command that has gone or broken since it was set is sent as it was typed.
    pub async fn of_prompt(prompt: String, guidance: Guidance, journal: &Journal) -> Result<Self, Error> {
        let (expansion, prompt, guidance) = blocking(move || {
            let text =
                command_in(&prompt).and_then(|(id, arguments)| guidance.commands().expand(id, arguments));
            (text.and_then(Result::ok), prompt, guidance)
        })
        .await?;
        let mut extras = Self { expansion, ..Self::default() };
        extras.add_mentions(&prompt, guidance, journal).await.map(|()| extras)
    }

    pub async fn add_mentions(
        &mut self,
        text: &str,
        guidance: Guidance,
        journal: &Journal,
    ) -> Result<(), Error> {
        let (said, room) = (text.to_owned(), MOST_IMAGES - self.images.len());
        let mentioned = blocking(move || guidance.mentioned(&said, room)).await?;
        if !mentioned.text.is_empty() {
            self.expansion.get_or_insert_with(|| text.to_owned()).push_str(&mentioned.text);
        }
        self.mentioned_images = stored(mentioned.images, journal).await?;
        Ok(())
    }
}

pub async fn stored(images: Vec<Vec<u8>>, journal: &Journal) -> Result<Vec<Image>, Error> {
    let mut all = Vec::new();
    for bytes in images {
        all.push(Image {
            media_type: image_type(&bytes).unwrap_or_default().into(),
            blob: journal.append_blob(bytes).await?,
        });
    }
    Ok(all)
}
