//! The one path by which sessions, their cells and the gateway call a server. It needs no sync, since the
//! server's events follow the caller's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{CallId, Command, GUEST, Outcome, Server, rpc};
use crate::cache::Ticket;
use crate::runtime::{Entities, Told, unless_passing};
use crate::services::Services;
use crate::{Error, kernel};

/// The caller's next call says as much, and telling it at once would cost each step a third sync.
const TELL_RECORDED_AFTER: Duration = Duration::from_secs(30);

/// One call, which may be made again until it is recorded.
pub struct Calling {
    servers: Entities<Server>,
    services: Arc<Services>,
    server: String,
    call: CallId,
    pub is_toolbox: bool,
    /// A [`Command::Call`].
    command: Command,
}

impl Calling {
    pub fn new(
        servers: &Entities<Server>,
        services: &Arc<Services>,
        (server, command): (String, Command),
    ) -> Option<Self> {
        let Command::Call { claim, number, .. } = &command else { return None };
        let (call, is_toolbox) =
            (CallId { caller: claim.caller.clone(), number: *number }, claim.identity.is_toolbox);
        Some(Self { servers: servers.clone(), services: services.clone(), server, call, is_toolbox, command })
    }

    pub async fn outcome(&self) -> Result<Outcome, Error> {
        let (cache, prefix) = (&self.services.resources, resources_of(&self.server));
        match &self.command {
            Command::Call { request, cancel: false, .. } if request.method == rpc::READ_RESOURCE => {
                let key = prefix + &request.params;
                match cache.get(&key, Instant::now()) {
                    Ok(result) => Ok(Outcome::Result(result)),
                    Err(ticket) => self.ask().await.inspect(|outcome| self.keep(ticket, key, outcome)),
                }
            }
            // A tool may change any resource of its server's.
            Command::Call { request, .. } if request.method == rpc::CALL_TOOL && !self.is_toolbox => {
                cache.invalidate(&prefix);
                self.ask().await.inspect(|_| cache.invalidate(&prefix))
            }
            _ => self.ask().await,
        }
    }

    /// What a command had printed, if it has no result.
    pub fn partial_output(&self, outcome: &Outcome) -> String {
        let (Command::Call { claim, .. }, true, Outcome::Unknown(_)) =
            (&self.command, self.is_toolbox, outcome)
        else {
            return String::new();
        };
        let text =
            kernel::recovered(&self.services.home.output_file(claim.identity.owner(), self.call.number));
        if text.is_empty() || text.ends_with('\n') { text } else { text + "\n" }
    }

    /// Lets the server forget the outcome once `report` has recorded it. That ends the caller's task, so another does this.
    pub async fn record(
        self,
        report: impl Future<Output = Result<Told, Error>> + Send + 'static,
    ) -> Result<(), Error> {
        let recorded = tokio::spawn(async move {
            report.await?;
            let Self { servers, server, call, .. } = self;
            // The gateway cannot leave a server until this is told.
            let delay = if call.caller == GUEST { Duration::ZERO } else { TELL_RECORDED_AFTER };
            tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                let _ = servers.tell(&server, Command::Recorded { call }).await;
            });
            Ok(())
        });
        recorded.await.unwrap_or_else(|_| Err(Error::unavailable()))
    }

    async fn ask(&self) -> Result<Outcome, Error> {
        let call = self.call.clone();
        let finished = async {
            self.servers.tell(&self.server, self.command.clone()).await?;
            self.servers.until(&self.server, move |server| server.outcome_of(&call).cloned()).await
        };
        Ok(unless_passing(finished.await)?
            .map_or_else(|error| Outcome::Unknown(error.to_string()), |(outcome, _)| outcome))
    }

    fn keep(&self, ticket: Ticket, key: String, outcome: &Outcome) {
        if let Outcome::Result(result) = outcome {
            let longest = self.services.settings_or_default().cache_ttl;
            let ttl =
                rpc::value(result)["ttlMs"].as_u64().map_or(longest, Duration::from_millis).min(longest);
            self.services.resources.put(ticket, key, (result.clone(), result.len()), ttl, Instant::now());
        }
    }
}

/// The prefix of a server's keys in the cache of resources.
pub fn resources_of(server: &str) -> String {
    format!("{server}/")
}
