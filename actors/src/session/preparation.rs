//! The I/O before a turn begins: the settings, the instructions, and the servers' catalogues.

use std::time::Duration;

use futures::future::OptionFuture;

use super::agents::Ceiling;
use super::runner::SessionRunner;
use super::servers::{self, Choice, Chosen, Member, Offering};
use super::terms::{Findings, Terms};
use super::{Command, Input, Open, Session, Turn, prompt, tools};
use crate::guidance::Guidance;
use crate::model::Context;
use crate::runtime::{Reporter, Stamp, blocking, descriptors};
use crate::sandbox::SessionBox;
use crate::{Effort, Error, ErrorKind, Sandbox, Settings, kernel};

#[derive(Clone)]
pub struct Preparation {
    turn: u64,
    needs_no_model: bool,
    /// 0 for a schedule's, which no client is there to see fail.
    accepted_ms: u64,
    created: Stamp,
    workspace: String,
    model: Option<String>,
    effort: Option<Effort>,
    depth: u32,
    parent: Option<(String, Ceiling)>,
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
            accepted_ms: if matches!(turn.first.input, Input::Tick { .. }) {
                0
            } else {
                turn.first.accepted_ms
            },
            created: open.created,
            workspace: open.workspace.clone(),
            model: open.choices.model.clone(),
            effort: open.choices.effort,
            depth: open.depth(),
            parent: open.agents.lineage().map(|own| own.parent.clone()).zip(open.agents.ceiling().cloned()),
            sandbox: open.sandbox(),
            losses_told_through: open.losses_told_through,
            is_without_servers: !open.has_servers(),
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
        let command = match descriptors::retrying(|| self.command_for(preparation.clone())).await {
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
        if let Some((parent, known)) = &preparation.parent
            && let Some(ceiling) =
                self.ceiling_of(parent).await.map_err(Obstacle::Fails)?.filter(|ceiling| ceiling != known)
        {
            return Ok(Command::Bind(ceiling));
        }
        let mut defined = self.services.servers_of(&settings, workspace.as_ref());
        defined.retain(|_, server| server.is_toolbox || !preparation.is_without_servers);
        let terms = preparation.sandbox.unwrap_or(settings.sandbox).with(&settings.sandbox_access, workspace);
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
            false => {
                let (context, findings) = self.context_for(&settings, &preparation, sandbox).await?;
                let (context, offering) = self.with_servers(context, preparation).await;
                Some((context, offering, findings))
            }
        };
        let loss = self.kernels.until(&self.id, move |kernel| {
            (!kernel.is_being_replaced()).then(|| kernel.loss_after(losses_told_through).cloned())
        });
        // A kernel that cannot be asked says why in the result of the first cell.
        Ok(Command::Prepared {
            turn,
            terms: Terms::of(&settings),
            context,
            loss: loss.await.ok().and_then(|(loss, _)| loss),
        })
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

    async fn context_for(
        &self,
        settings: &Settings,
        preparation: &Preparation,
        sandbox: Option<SessionBox<'_>>,
    ) -> Result<(Context, Findings), Obstacle> {
        let resolved =
            self.services.resolve(settings, &self.id, preparation.model.as_deref()).map_err(|error| {
                // The key may have been in a client's environment, which a restart forgets.
                match preparation.accepted_ms < self.services.downtime.started_ms {
                    true => Obstacle::Pauses(error),
                    false => Obstacle::Fails(error),
                }
            })?;
        let session = blake3::hash(format!("{} {}", self.id, preparation.created.time_ms).as_bytes());
        let mut context = Context {
            model: resolved.model,
            instructions: prompt::own_instructions(&preparation.workspace),
            tools: tools::catalogue(&self.services.tools),
            cache_key: session.to_hex()[..32].to_owned(),
            effort: preparation.effort.or(settings.effort),
        };
        context.instructions.extend(sandbox.as_ref().map(SessionBox::description));
        context.instructions += &super::agents::instructions(preparation.depth, settings.subagent_depth);
        let guidance = Guidance::of(
            &self.services,
            &self.id,
            preparation.workspace.as_ref(),
            preparation.choice.sandbox.as_ref(),
        );
        let read = blocking(move || {
            prompt::add_guidance(&mut context, &guidance).map(|findings| (context, findings))
        });
        read.await.flatten().map_err(Obstacle::Fails)
    }
}
