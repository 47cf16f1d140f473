//! Going elsewhere: to another session, a fork, an earlier point, or earlier history.

use jiff::Timestamp;
use relume_actors::{HistoryItem, ItemKind, Page, SessionInfo, SessionState, Update};
use reqwest::Method;
use serde_json::json;

use super::dialog::Dialog;
use super::menu::Choice;
use super::screen;
use super::state::{Leaving, Ui};
use super::text::Look;
use super::transcript::Transcript;
use super::view::{duration, name_of};
use crate::home::random_hex;
use crate::server::InputBody;

const MOST_LISTED: usize = 200;
const EARLIER_ITEMS: usize = 200;
const ITEMS_SEARCHED: usize = 1000;

impl Ui<'_> {
    /// This folder's conversations come first.
    pub async fn pick_session(&self) -> anyhow::Result<()> {
        let (folder, path) = (self.info.borrow().workspace.clone(), format!("/sessions?limit={MOST_LISTED}"));
        let own = self
            .client
            .json::<Page<SessionInfo>>(Method::GET, &path, |request| request.query(&[("workspace", &folder)]))
            .await;
        let mut sessions = own.map(|page| page.items).unwrap_or_default();
        let mut others = self.client.get::<Page<SessionInfo>>(&path).await?.items;
        others.retain(|other| sessions.iter().all(|own| own.id != other.id));
        others.sort_by_key(|other| std::cmp::Reverse(other.updated));
        sessions.extend(others);
        sessions.retain(|other| other.id != self.id());
        if sessions.is_empty() {
            self.say(Look::FAINT, "There is no other session.");
            return Ok(());
        }
        let choice = |session: &SessionInfo| {
            let age = duration(Timestamp::now().duration_since(session.updated).as_secs().max(0) as u64);
            let state = if session.state == SessionState::Idle {
                format!("{age} ago")
            } else {
                name_of(session.state)
            };
            let place = if session.workspace == folder {
                String::new()
            } else {
                format!(" · {}", session.workspace.display())
            };
            Choice::new(
                session.title.as_deref().unwrap_or("(no message)"),
                format!("{} · {state}{place}", session.id),
            )
        };
        if let Some(index) =
            self.choose(Dialog::search("Sessions", sessions.iter().map(choice).collect())).await
        {
            self.change(|state| state.leaving = Some(Leaving::Switch(Some(sessions.swap_remove(index).id))));
        }
        Ok(())
    }

    pub async fn fork(&self) -> anyhow::Result<()> {
        let (id, body) = (random_hex(4)?, json!({"fork": {"session": self.id()}}));
        self.client.send::<SessionInfo>(Method::PUT, &format!("/sessions/{id}"), &body).await?;
        self.change(|state| state.leaving = Some(Leaving::Switch(Some(id))));
        Ok(())
    }

    /// The message that is taken back comes into the composer.
    pub async fn rewind(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.info.borrow().state == SessionState::Idle,
            "A turn is under way. Let it end, or press esc."
        );
        let path = format!("{}/history?before=end&limit={ITEMS_SEARCHED}", self.path);
        let (Page::<HistoryItem> { items, next }, mut messages) = (self.client.get(&path).await?, Vec::new());
        let mut previous = next.is_none().then_some(0);
        for item in items {
            messages.retain(|(point, _)| item.rewound_to.is_none_or(|to| *point < to));
            let point = previous.replace(item.seq);
            messages.extend(point.filter(|_| item.kind == ItemKind::User).map(|point| (point, item.text)));
        }
        anyhow::ensure!(!messages.is_empty(), "There is no message to take back.");
        messages.reverse();
        let choices = messages.iter().map(|(_, text)| Choice::new(text, "")).collect();
        let Some(index) = self.choose(Dialog::search("Go back to before which message?", choices)).await
        else {
            return Ok(());
        };
        let choices = vec![
            Choice::on('c', "The conversation alone"),
            Choice::on('f', "The files too, after saving the present ones"),
        ];
        let Some(scope) = self.choose(Dialog::choose("What is to go back?", choices)).await else {
            return Ok(());
        };
        let (point, text) = &messages[index];
        self.change(|state| state.composer.restore(text));
        self.send("/rewind", InputBody::Rewind { seq: Some(*point), files: scope == 1 })
    }

    /// A scrollback only grows at its end, so they go there, between two rules.
    pub async fn show_earlier(&self) -> anyhow::Result<()> {
        let before = self
            .state
            .borrow()
            .earlier
            .clone()
            .ok_or_else(|| anyhow::anyhow!("All of the history has been shown."))?;
        let Page::<HistoryItem> { items, next } =
            self.client.get(&format!("{}/history?before={before}&limit={EARLIER_ITEMS}", self.path)).await?;
        let (mut transcript, width) = (Transcript::default(), screen::size().width);
        self.say(Look::FAINT, &format!("── the {} items before #{before} ──", items.len()));
        self.change(|state| {
            state.finished.extend(
                items.into_iter().flat_map(|item| transcript.take(Update::Item(Box::new(item)), width)),
            );
            state.finished.extend(transcript.abandon_calls(u64::MAX, width));
            state.earlier = next;
        });
        self.say(Look::FAINT, "── back to the present ──");
        Ok(())
    }
}
