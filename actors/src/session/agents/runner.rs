//! A session's dealings with its parent and its children. None needs a sync, since their events follow its own.

use serde_json::{Value, json};

use super::{Ceiling, Lineage};
use crate::Error;
use crate::runtime::{Reporter, Task, unless_passing};
use crate::session::runner::SessionRunner;
use crate::session::submission::submit;
use crate::session::{Command, Input, Open, Session};

/// What a cell is answered.
pub type Answered = Result<Result<Value, String>, Error>;

impl SessionRunner {
    pub(in crate::session) async fn spawn(
        &self,
        errand: u64,
        (child, bear): (String, Command),
        reporter: &Reporter<Session>,
    ) -> Answered {
        let spawned = async {
            if let Command::Bear { birth, .. } = &bear
                && let Some(model) = &birth.choices.model
            {
                self.services.settled_settings()?.check_model(model)?;
            }
            reporter.report(Command::Spawn { errand, child: child.clone() }).await?;
            self.sessions.get().await.tell(&child, bear).await
        };
        let spawned = unless_passing(spawned.await)?;
        if spawned.is_err() {
            reporter.report(Command::ChildGone { child: child.clone() }).await?;
        }
        Ok(spawned.map(|_| json!(child)).map_err(|error| error.to_string()))
    }

    /// The child's new standing is heard before the cell goes on, so that a wait is for the answer to this mail.
    pub(in crate::session) async fn send_mail(
        &self,
        errand: u64,
        to: String,
        text: String,
        reporter: &Reporter<Session>,
    ) -> Answered {
        let (sessions, input) =
            (self.sessions.get().await, Input::Mail { from: self.id.clone(), text, wakes: true });
        let sent =
            submit(sessions, &reporter.journal, &to, &format!("@mail/{}/{errand}", self.id), input, None)
                .await;
        if let Err(error) = unless_passing(sent)? {
            return Ok(Err(format!("the mail to {to} is not delivered: {error}")));
        }
        let standing =
            sessions.until(&to, |session| Some(session.open().and_then(|open| open.agents.standing())));
        if let Ok((Some((seq, standing)), _)) = unless_passing(standing.await)? {
            reporter.report(Command::HearChild { child: to, seq, standing }).await?;
        }
        Ok(Ok(Value::Null))
    }

    pub(in crate::session) async fn answer_of(&self, child: String) -> Answered {
        let ending = |session: &Session| match session.open().and_then(|open| open.agents.standing()) {
            Some((_, standing)) => standing.ending.map(|ending| ending.answer),
            None => Some(Err("was deleted".into())),
        };
        let answer = unless_passing(self.sessions.get().await.until(&child, ending).await)?;
        let answer =
            answer.map_or_else(|error| Err(format!("cannot be reached: {error}")), |(answer, _)| answer);
        Ok(answer.map(Value::from).map_err(|what| format!("the subagent {child} {what}")))
    }

    pub(in crate::session) fn tell_parent(self, open: &Open, reporter: Reporter<Session>) -> Task {
        let told = open.agents.lineage().cloned().zip(open.agents.standing());
        Box::pin(async move {
            let Some((Lineage { parent, .. }, (seq, standing))) = told else { return Ok(()) };
            self.sessions.clone().tell(parent, Command::HearChild { child: self.id, seq, standing }).await;
            reporter.report(Command::ParentTold { seq }).await.map(drop)
        })
    }

    pub(in crate::session) fn follow_parent(self, open: &Open, reporter: Reporter<Session>) -> Task {
        let known = open.agents.lineage().cloned().zip(open.agents.ceiling().cloned());
        Box::pin(async move {
            let Some((Lineage { parent, .. }, known)) = known else { return Ok(()) };
            let changed = move |session: &Session| {
                session.open().map(Open::ceiling_for_children).filter(|ceiling| *ceiling != known)
            };
            let Ok((ceiling, _)) = unless_passing(self.sessions.get().await.until(&parent, changed).await)?
            else {
                return Ok(());
            };
            reporter.report(Command::Bind(ceiling)).await.map(drop)
        })
    }

    pub(in crate::session) async fn ceiling_of(&self, parent: &str) -> Result<Option<Ceiling>, Error> {
        Ok(self
            .sessions
            .get()
            .await
            .until(parent, |session| Some(session.open().map(Open::ceiling_for_children)))
            .await?
            .0)
    }

    pub(in crate::session) async fn cancel_child(
        self,
        child: String,
        mark: u64,
        reporter: Reporter<Session>,
    ) -> Result<(), Error> {
        unless_passing(self.sessions.get().await.tell(&child, Command::Cancel { mark }).await)?.ok();
        reporter.report(Command::ChildCancelled { child, mark }).await.map(drop)
    }

    /// For a session that is deleted. Its children go with it.
    pub(in crate::session) async fn leave_family(
        &self,
        parent: Option<String>,
        children: Vec<String>,
    ) -> Result<(), Error> {
        let sessions = self.sessions.get().await;
        let delete = async |child: &String| {
            sessions.tell(child, Command::Delete).await?;
            sessions.until(child, |session| matches!(session, Session::Absent).then_some(())).await
        };
        for deleted in futures::future::join_all(children.iter().map(delete)).await {
            unless_passing(deleted)?.ok();
        }
        if let Some(parent) = parent {
            unless_passing(sessions.tell(&parent, Command::ChildGone { child: self.id.clone() }).await)?.ok();
        }
        Ok(())
    }
}
