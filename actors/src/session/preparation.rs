//! The I/O before a turn begins: the settings, the instructions, and the servers' catalogues.

use std::path::Path;
use std::time::Duration;

use futures::future::OptionFuture;

use super::runner::SessionRunner;
use super::servers::{self, Choice, Chosen, Member, Offering};
use super::{Command, Open, Session, Turn, prompt, tools};
use crate::model::Context;
use crate::runtime::{Reporter, Stamp};
use crate::sandbox::SessionBox;
use crate::{Error, ErrorKind, Sandbox, Settings, kernel};

pub struct Preparation {
    turn: u64,
    needs_no_model: bool,
    accepted_ms: u64,
    created: Stamp,
    workspace: String,
    model: Option<String>,
    sandbox: Option<Sandbox>,
    losses_told_through: u64,
    is_without_servers: bool,
    choice: Choice,
    members: Vec<Member>,
    /// The user has been told that these are skipped, so no turn waits for them again.
    skipped: Vec<String>,
}

impl Preparation {
    pub(super) fn of(open: &Open, turn: &Turn) -> Self {
        Self {
            turn: turn.seq,
            needs_no_model: turn.needs_no_model(),
            accepted_ms: turn.first.accepted_ms,
            created: open.created,
            workspace: open.workspace.clone(),
            model: open.model.clone(),
            sandbox: open.sandbox,
            losses_told_through: open.losses_told_through,
            is_without_servers: open.is_without_servers,
            choice: open.servers.choice(),
            members: open.servers.enabled(),
            skipped: open.servers.skipped(),
        }
    }
}

/// Why a turn cannot begin, and what that does to it.
enum Obstacle {
    Fails(Error),
    Pauses(Error),
}

impl SessionRunner {
    pub(super) async fn prepare(
        self,
        preparation: Preparation,
        reporter: Reporter<Session>,
    ) -> Result<(), Error> {
        let turn = preparation.turn;
        let command = match self.command_for(preparation).await {
            Ok(command) => command,
            Err(Obstacle::Fails(error)) => Command::CannotPrepare { turn, reason: error.to_string() },
            Err(Obstacle::Pauses(error)) => Command::Pause { turn, reason: error.to_string() },
        };
        reporter.report(command).await.map(drop)
    }

    async fn command_for(&self, preparation: Preparation) -> Result<Command, Obstacle> {
        let Preparation { turn, losses_told_through, ref workspace, .. } = preparation;
        let settings = self.services.settings().map_err(Obstacle::Fails)?;
        prompt::check_workspace(workspace.as_ref()).map_err(Obstacle::Fails)?;
        let mut defined = self.services.servers_of(&settings, workspace.as_ref());
        defined.retain(|_, server| server.is_toolbox || !preparation.is_without_servers);
        let terms = preparation.sandbox.unwrap_or(settings.sandbox).with(&settings.sandbox_access);
        let choice = servers::choose(
            &self.services,
            &defined,
            workspace,
            (&self.id, preparation.created.seq),
            terms.clone(),
        );
        if choice != preparation.choice {
            return Ok(Command::ChooseServers { choice, relists: false, for_turn: Some(turn) });
        }
        // Each cell names its sandbox too, so a failure here leaves none unconfined.
        let _ = self.kernels.tell(&self.id, kernel::Command::Confine(terms.clone())).await;
        let sandbox = OptionFuture::from(
            terms.as_ref().map(|terms| SessionBox::new(&self.services, terms, &self.id, workspace.as_ref())),
        );
        let sandbox = sandbox
            .await
            .transpose()
            .map_err(|why| Obstacle::Fails(Error::new(ErrorKind::Configuration, why)))?;
        servers::join(&self.servers, &self.id, &preparation.members, !preparation.needs_no_model).await;
        let context = match preparation.needs_no_model {
            true => None,
            false => Some(
                self.with_servers(self.context_for(&settings, &preparation, sandbox)?, preparation).await,
            ),
        };
        let loss = self.kernels.until(&self.id, move |kernel| {
            (!kernel.is_being_replaced()).then(|| kernel.loss_after(losses_told_through).cloned())
        });
        // A kernel that cannot be asked says why in the result of the first cell.
        Ok(Command::Prepared { turn, context, loss: loss.await.ok().and_then(|(loss, _)| loss) })
    }

    async fn with_servers(&self, mut context: Context, preparation: Preparation) -> (Context, Offering) {
        let Preparation { choice, skipped, .. } = preparation;
        let patience = |chosen: &Chosen| match skipped.contains(&chosen.identity.name) {
            true => Duration::ZERO,
            false => Duration::from_millis(chosen.startup_timeout_ms),
        };
        let standings = servers::gather(&self.servers, &self.services, choice.servers, patience).await;
        let offering = Offering::make(&mut context, &standings, &choice.unusable);
        (context, offering)
    }

    fn context_for(
        &self,
        settings: &Settings,
        preparation: &Preparation,
        sandbox: Option<SessionBox<'_>>,
    ) -> Result<Context, Obstacle> {
        let resolved =
            self.services.resolve(settings, &self.id, preparation.model.as_deref()).map_err(|error| {
                // The key may have been in a client's environment, which a restart forgets.
                match preparation.accepted_ms < self.services.downtime.started_ms {
                    true => Obstacle::Pauses(error),
                    false => Obstacle::Fails(error),
                }
            })?;
        let session = blake3::hash(format!("{} {}", self.id, preparation.created.time_ms).as_bytes());
        Ok(Context {
            model: resolved.model,
            instructions: prompt::instructions(Path::new(&preparation.workspace), sandbox.as_ref())
                .map_err(Obstacle::Fails)?,
            tools: tools::catalogue(&self.services.tools),
            cache_key: session.to_hex()[..32].to_owned(),
        })
    }
}
