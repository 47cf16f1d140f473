//! An MCP server: at most one connection, the calls of its callers, and its catalogue.
//!
//! The whole JSON-RPC conversation is this entity's state, whatever the transport. A connection goes from
//! `Dialing` through `Linked` and the [`handshake`] to `Connected`, and then takes [`calls`] and [`listing`]s.
//! Only [`runner`] and the transports below it do I/O.

mod apply;
mod caller;
mod calls;
pub mod catalogue;
mod decide;
mod definition;
mod event;
mod handshake;
mod http;
mod jobs;
mod listing;
mod oauth;
pub mod question;
mod redaction;
pub mod result;
pub mod rpc;
mod runner;
mod schema;
mod secrets;
mod stdio;
#[cfg(test)]
mod tests;
mod toolbox;
pub mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use caller::{Calling, resources_of};
pub use catalogue::Catalogue;
pub use definition::{McpOAuth, McpServer};
#[cfg(test)]
pub use event::List;
pub use event::{CallId, Cause, Event, Hint, Identity, Origin, Outcome, Peer, Purpose, Request};
pub use oauth::McpLogin;
pub use redaction::Redaction;
pub use runner::ServerRunner;
pub use secrets::Salt;
pub use toolbox::{TOOLBOX, Toolbox};

use self::handshake::Handshake;
use self::jobs::Notice;
use self::listing::Listing;
use self::rpc::Message;
use crate::Error;
use crate::runtime::{Entity, Stamp, index};

/// The gateway's name as a caller, which no session can have. It has no user to ask, and leaves when idle.
pub const GUEST: &str = "@gateway";
/// Attempts in a row that may fail before the next waits for a turn, a call or a reload.
const MOST_FAILURES: u32 = 6;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Server {
    identity: Identity,
    callers: BTreeMap<String, Caller>,
    /// The caller whose variables a new connection tries first.
    latest_caller: String,
    calls: BTreeMap<CallId, Call>,
    /// By the number of the event that asked each.
    questions: BTreeMap<u64, Question>,
    catalogue: Option<Arc<Catalogue>>,
    connection: Option<Connection>,
    /// Keepers that are yet to be reaped. They do not hold up the next attempt.
    closing: BTreeSet<String>,
    dials: u64,
    next: Next,
    /// Since the last good connection.
    failures: u32,
    error: Option<String>,
    /// It may have ended because of the probe.
    fears_probe: bool,
    last_used_ms: u64,
    /// Until its session has them, by the numbers of their events.
    notices: BTreeMap<u64, Notice>,
    is_guest_leaving: bool,
}

/// When there is no connection: whether one is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Next {
    #[default]
    OnDemand,
    AtNextTurn,
    AfterBackoff {
        since_ms: u64,
    },
    Now,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Caller {
    since: u64,
    floor: u64,
    /// An outcome is kept until the caller has recorded it, and its number until the floor has passed that.
    finished: BTreeMap<u64, Option<Outcome>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Call {
    request: Request,
    timeout_ms: u64,
    /// Its JSON-RPC id, while it is with the server.
    sent: Option<u64>,
    /// How often the server has asked for input, and what the next round takes to it.
    rounds: u32,
    state: Option<String>,
    inputs: BTreeMap<String, String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Question {
    calls: Vec<CallId>,
    origin: Origin,
    params: String,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Connection {
    instance: String,
    is_remote: bool,
    /// Until then nothing can have been sent, so the keeper may be spawned again.
    is_linked: bool,
    pid: Option<u32>,
    handshake: Handshake,
    peer: Option<Peer>,
    /// Lines that may not have reached the server, by the numbers of their events.
    outbox: BTreeMap<u64, Arc<str>>,
    /// The open requests that are not calls.
    requests: BTreeMap<u64, Purpose>,
    /// The last frame that asked a question or told of jobs. Any other frame can be heard twice with no harm.
    cursor: u64,
    listing: Listing,
    is_outdated: bool,
    /// An answer that names no request may then be a late one.
    has_cancelled: bool,
    jobs: u32,
}

/// A caller's claim on a server. Repeating it changes nothing.
#[derive(Clone, Debug)]
pub struct Claim {
    pub identity: Identity,
    pub caller: String,
    pub since: u64,
}

#[derive(Clone, Debug)]
pub enum Command {
    /// The claim is fresh from the settings, as a call's may not be. With `begins_turn`, a server that was given up gets another attempt.
    Join {
        claim: Claim,
        begins_turn: bool,
    },
    Leave {
        caller: String,
        since: u64,
    },
    Call {
        claim: Claim,
        number: u64,
        floor: u64,
        request: Request,
        timeout_ms: u64,
        cancel: bool,
    },
    Recorded {
        call: CallId,
    },
    Answer {
        question: u64,
        answer: String,
    },
    /// A server that was given up gets another attempt.
    Wake,
    Restart,
    Stop,
    /// The actor is loading, and so has no remote connection, whatever the journal says.
    Sever,
    Abandon,
    // The rest are the reports of tasks. Each names what it answers, so a late one changes nothing.
    Elapsed(Timer),
    Notified {
        notice: u64,
    },
    Reaped {
        instance: String,
    },
    Report {
        instance: String,
        report: Report,
    },
}

#[derive(Clone, Debug)]
pub enum Report {
    Linked {
        pid: Option<u32>,
    },
    /// The settings have changed since the dial was decided on.
    Redefined(Identity),
    ReadyToSend,
    /// `within` is the request on whose stream it came, where the transport can tell.
    Heard {
        frame: u64,
        message: Message,
        within: Option<u64>,
    },
    /// The transport knows that no answer will come. With no `request`, it cannot tell which is meant.
    Unanswered {
        request: Option<u64>,
        failure: Failure,
    },
    Ended {
        why: String,
        cause: Cause,
    },
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub why: String,
    pub may_have_run: bool,
    /// What it says of the connection as a whole, if anything.
    pub cause: Option<Cause>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// Spawn the keeper or dial the URL, stay attached, and report what the server says.
    Link {
        instance: String,
    },
    /// Wait for a link in this daemon's life, and then ask to journal the sending of the waiting calls.
    Offer {
        instance: String,
        last: CallId,
        round: u32,
    },
    /// Deliver the outbox up to this line.
    Send {
        instance: String,
        through: u64,
    },
    Reap {
        instance: String,
    },
    Wait(Timer),
    Notify {
        notice: u64,
    },
    /// Show that the tree is up, since a job may run for hours with no event.
    Beat,
}

/// A timer runs while it is pending, and is heeded only if it still is when it elapses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// The handshake goes on without an answer that it would have liked.
    Silence {
        since: u64,
    },
    Handshake {
        instance: String,
        /// A box's own.
        limit_ms: Option<u64>,
    },
    Page {
        request: u64,
    },
    Relist,
    /// Progress starts it again.
    Call {
        call: CallId,
        sent: Option<u64>,
        round: u32,
        timeout_ms: u64,
    },
    Backoff {
        failures: u32,
        since_ms: u64,
    },
    Idle {
        since_ms: u64,
    },
}

impl Entity for Server {
    const KIND: &'static str = "mcp";
    type Command = Command;
    type Event = Event;
    type Work = Work;

    fn decide(&self, command: Command, _now_ms: u64) -> Result<Vec<Event>, Error> {
        self.decide_on(command)
    }

    fn follow_on(&self, now_ms: u64) -> Vec<Event> {
        self.next_events(now_ms)
    }

    fn apply(&mut self, event: Event, stamp: Stamp) {
        self.fold(event, stamp);
    }

    fn pending(&self) -> Vec<Work> {
        let mut work: Vec<_> = self.timers().into_iter().map(Work::Wait).collect();
        work.extend(self.closing.iter().map(|instance| Work::Reap { instance: instance.clone() }));
        work.extend(self.notices.keys().next().map(|&notice| Work::Notify { notice }));
        work.extend(self.has_jobs().then_some(Work::Beat));
        if let Some(connection) = &self.connection {
            let instance = || connection.instance.clone();
            work.push(Work::Link { instance: instance() });
            work.extend(
                connection.outbox.keys().map(|&through| Work::Send { instance: instance(), through }),
            );
            work.extend(self.sendable_calls().last().map(|(id, call)| Work::Offer {
                instance: instance(),
                last: id.clone(),
                round: call.rounds,
            }));
        }
        work
    }

    fn index(&self, id: &str) -> Result<index::Entries, Error> {
        let is_listed = !self.callers.is_empty() || !self.has_no_process();
        let entry = relume_journal::encode(&(&self.identity.name, &self.identity.workspace))?;
        Ok(is_listed.then(|| (format!("{}{id}", Self::LISTING), entry)).into_iter().collect())
    }
}

impl Server {
    /// The index has under this prefix the name and workspace of each server that has a caller or a process.
    pub const LISTING: &str = "server/";

    fn timers(&self) -> Vec<Timer> {
        let mut timers: Vec<_> = self.call_timers().collect();
        match (&self.connection, self.next) {
            (Some(connection), _) => {
                let limit_ms = self.identity.boxed.as_ref().map(|terms| terms.startup_timeout_ms);
                timers.extend(connection.handshake_timers(limit_ms).chain(connection.listing_timer()));
                let is_idle = self.calls.is_empty()
                    && connection.jobs == 0
                    && connection.peer.is_some()
                    && !connection.listing.is_under_way();
                timers.extend(is_idle.then_some(Timer::Idle { since_ms: self.last_used_ms }));
            }
            (None, Next::AfterBackoff { since_ms }) => {
                timers.push(Timer::Backoff { failures: self.failures, since_ms })
            }
            (None, Next::OnDemand | Next::AtNextTurn | Next::Now) => {}
        }
        timers
    }

    pub fn has_no_process(&self) -> bool {
        self.connection.is_none() && self.closing.is_empty()
    }

    pub fn writes_among_its_sessions_files(&self) -> bool {
        self.identity.is_toolbox || (self.identity.session.is_some() && self.identity.boxed.is_some())
    }

    /// It is to be restarted, and takes no call until those that it has have ended.
    fn is_draining(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.is_outdated && connection.jobs == 0)
    }

    /// What is left of `patience`, counted from when it was asked to start.
    pub fn patience_left(&self, patience: Duration, now_ms: u64) -> Duration {
        patience.saturating_sub(Duration::from_millis(now_ms.saturating_sub(self.last_used_ms)))
    }

    pub fn is_starting(&self) -> bool {
        self.is_draining()
            || self.connection.as_ref().is_some_and(|connection| !connection.listing.has_listed)
    }

    pub fn callers(&self) -> Vec<String> {
        self.callers.keys().cloned().collect()
    }

    pub fn may_spawn(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| !connection.is_linked)
    }

    /// The lines to deliver, in order. The keeper may forget the ids below the first.
    pub fn outbox(&self, through: u64) -> Vec<(u64, Arc<str>)> {
        let lines = self.connection.iter().flat_map(|connection| connection.outbox.range(..=through));
        lines.map(|(&id, line)| (id, line.clone())).collect()
    }

    /// The catalogue to offer, or why there is none. `None` while that is worth waiting for.
    pub fn offer(&self) -> Option<Result<Arc<Catalogue>, String>> {
        match (&self.catalogue, &self.error) {
            (Some(catalogue), _) if self.failures < MOST_FAILURES => Some(Ok(catalogue.clone())),
            (_, Some(error)) if self.failures > 0 => Some(Err(error.clone())),
            _ if self.connection.is_none() => Some(Err("it was stopped".into())),
            _ => None,
        }
    }

    /// Whether the server has announced a change that the catalogue is about to show.
    pub fn is_changing(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.listing.is_catching_up())
    }
}
