//! Does an errand, and gives the kernel the answer.

use serde_json::{Value, json};

use super::{Task as Errand, search};
use crate::Error;
use crate::kernel;
use crate::mcp::Outcome;
use crate::runtime::{Reporter, Task, blocking, unless_passing};
use crate::session::runner::SessionRunner;
use crate::session::servers::GONE;
use crate::session::{Command, Open, Session};

type Answering<'a> = futures::future::BoxFuture<'a, Result<Result<Value, String>, Error>>;

impl SessionRunner {
    pub(in crate::session) fn run_errand(
        self,
        open: &Open,
        errand: u64,
        cancel: bool,
        reporter: Reporter<Session>,
    ) -> Task {
        let Some(accepted) = open.errands.get(errand).cloned() else { return Box::pin(async { Ok(()) }) };
        if let Some(calling) = self.calling(open, errand, cancel) {
            return Box::pin(async move {
                let outcome = calling.outcome().await?;
                self.answer(accepted.ask, outcome.for_python()).await?;
                calling
                    .record(async move {
                        reporter.report(Command::ErrandEnded { errand, error: outcome.error() }).await
                    })
                    .await
            });
        }
        let (servers, birth) = (open.servers.choice().servers, open.birth(&self.id, errand));
        let children = matches!(accepted.task, Ok(Errand::ListAgents)).then(|| {
            open.agents
                .children()
                .map(|(id, is_working)| json!({"id": id, "is_working": is_working}))
                .collect()
        });
        let timeline = open.timeline(&reporter.journal, &self.id);
        let asker = open.turn.as_ref().and_then(|turn| turn.call()).map_or(errand, |call| call.seq)
            + timeline.offset();
        Box::pin(async move {
            let given = |answer: Result<Value, String>| -> Answering<'_> { Box::pin(async { Ok(answer) }) };
            let not_run = |why: String| given(Err(Outcome::NotRun(why).result().err().unwrap_or_default()));
            let answer: Answering<'_> = match (accepted.task, birth) {
                // These may have been done before a restart, and are finished whatever the cell now wants.
                (_, Some(birth)) => Box::pin(self.spawn(errand, birth, &reporter)),
                (Ok(Errand::Send { to, text }), _) => Box::pin(self.send_mail(errand, to, text, &reporter)),
                (Err(mistake), _) => not_run(mistake),
                (Ok(_), _) if cancel => not_run("it was cancelled".into()),
                (Ok(Errand::Call(_) | Errand::Spawn { .. }), _) => not_run(GONE.into()),
                (Ok(Errand::ListTools), _) => given(Ok(self.list_tools(servers).await)),
                (Ok(Errand::Wait { child }), _) => Box::pin(self.answer_of(child)),
                (Ok(Errand::Cancel { .. } | Errand::ListAgents), _) => {
                    given(Ok(children.unwrap_or_default()))
                }
                (Ok(Errand::SearchHistory { pattern, limit }), _) => {
                    Box::pin(read(&reporter, move || search::search(&timeline, &pattern, limit, asker)))
                }
                (Ok(Errand::ReadHistory { seq, count }), _) => {
                    Box::pin(read(&reporter, move || search::read(&timeline, seq, count)))
                }
            };
            let answer = answer.await?;
            let told =
                answer.as_ref().map_or_else(|why| json!({"error": why}), |result| json!({"result": result}));
            self.answer(accepted.ask, told.to_string()).await?;
            reporter.report(Command::ErrandEnded { errand, error: answer.err() }).await.map(drop)
        })
    }

    async fn answer(&self, ask: u64, answer: String) -> Result<(), Error> {
        unless_passing(
            self.kernels.tell(&self.id, kernel::Command::Answer { ask, answer: answer.into() }).await,
        )
        .map(drop)
    }
}

async fn read(
    reporter: &Reporter<Session>,
    job: impl FnOnce() -> Result<Value, Error> + Send + 'static,
) -> Result<Result<Value, String>, Error> {
    reporter.durable().await?;
    Ok(unless_passing(blocking(job).await?)?.map_err(|error| error.to_string()))
}
