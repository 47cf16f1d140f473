//! The gateway: calls to tools that programs make with no session. One entity holds them all, since they share
//! a limit. To a server it is one more caller, [`GUEST`].

mod runner;
pub mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

use relume_journal::BlobId;
use serde::{Deserialize, Serialize};

pub use runner::GatewayRunner;

use crate::mcp::{self, Claim, GUEST, Identity, Outcome, Request, rpc};
use crate::runtime::{Entity, Ledger, Stamp, index};
use crate::{Error, ErrorKind};

/// Of the one gateway.
pub const ID: &str = "tasks";
const MOST_OPEN: usize = 1024;
const MAX_OPEN_BYTES: usize = 64 << 20;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gateway {
    pub ledger: Ledger,
    /// By the number of the event that accepted each, which is also its call's.
    open: BTreeMap<u64, Open>,
    /// How many of those that queue may run at once.
    limit: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Open {
    id: String,
    arguments: Arc<str>,
    route: Route,
    queues: bool,
    is_started: bool,
    is_cancelled: bool,
}

/// What `gateway/tasks` holds. These types are stored: add variants at the end, and change nothing else.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::enum_variant_names, reason = "the dump shows these names among those of other streams")]
#[allow(clippy::large_enum_variant, reason = "each is applied and dropped at once")]
pub enum Event {
    /// With no `limit` it starts at once.
    TaskAccepted {
        id: String,
        order: Order,
        route: Route,
        limit: Option<u32>,
    },
    TaskStarted {
        task: u64,
    },
    TaskCancelled {
        task: u64,
    },
    /// `output` is what a command with no result had printed.
    TaskFinished {
        task: u64,
        id: String,
        outcome: Outcome,
        output: String,
        was_cancelled: bool,
    },
}

/// A call as the program gave it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub client: Option<String>,
    pub tool: String,
    /// A JSON object.
    pub arguments: Arc<str>,
    pub workspace: Option<String>,
}

/// Where it goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// Its id.
    pub server: String,
    pub identity: Identity,
    pub tool: String,
    pub timeout_ms: u64,
}

#[derive(Clone, Debug)]
pub enum Command {
    /// Refused as stale if the ledger has forgotten ids since `forgot_at`. With none, the id is known to be new.
    Submit {
        id: String,
        order: Order,
        route: Box<Route>,
        limit: Option<u32>,
        forgot_at: Option<u64>,
    },
    Cancel {
        id: String,
    },
    Finished {
        task: u64,
        outcome: Outcome,
        output: String,
    },
    /// Ends all tasks as `outcome unknown`. For a journal that was imported or salvaged.
    Abandon {
        why: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Work {
    task: u64,
    cancel: bool,
}

impl Entity for Gateway {
    const KIND: &'static str = "gateway";
    type Command = Command;
    type Event = Event;
    type Work = Work;

    fn decide(&self, command: Command, _now_ms: u64) -> Result<Vec<Event>, Error> {
        let event = match command {
            Command::Submit { id, order, route, limit, forgot_at } => match self.ledger.get(&id) {
                Some(accepted) => accepted.check_is_repeat("task", &id, order.digest()).map(|()| None)?,
                None if forgot_at.is_some_and(|seen| seen != self.ledger.forgot_at) => {
                    return Err(Error::new(ErrorKind::Stale, "the task may be in the archive"));
                }
                None => self
                    .check_room(&order, limit.is_some())
                    .map(|()| Some(Event::TaskAccepted { id, order, route: *route, limit }))?,
            },
            Command::Cancel { id } => {
                let found = self.open.iter().find(|(_, open)| open.id == id && !open.is_cancelled);
                found.map(|(&task, _)| Event::TaskCancelled { task })
            }
            Command::Finished { task, outcome, output } => {
                self.open.get(&task).map(|open| open.finished(task, outcome, output))
            }
            Command::Abandon { why } => {
                let abandoned = |(&task, open): (_, &Open)| {
                    open.finished(task, Outcome::Unknown(why.clone()), String::new())
                };
                return Ok(self.open.iter().map(abandoned).collect());
            }
        };
        Ok(event.into_iter().collect())
    }

    fn follow_on(&self, _now_ms: u64) -> Vec<Event> {
        let has_room =
            self.open.values().filter(|open| open.queues && open.is_started).count() < self.limit as usize;
        let next = self.open.iter().filter(|(_, open)| !open.is_started).find_map(|(&task, open)| match open
            .is_cancelled
        {
            true => Some(open.finished(task, Outcome::NotRun("it was cancelled".into()), String::new())),
            false => (has_room || !open.queues).then_some(Event::TaskStarted { task }),
        });
        next.into_iter().collect()
    }

    fn apply(&mut self, event: Event, Stamp { seq, .. }: Stamp) {
        match event {
            Event::TaskAccepted { id, order, route, limit } => {
                self.ledger.accept(id.clone(), order.digest(), seq);
                self.limit = limit.unwrap_or(self.limit);
                let (arguments, queues) = (order.arguments, limit.is_some());
                self.open.insert(
                    seq,
                    Open { id, arguments, route, queues, is_started: false, is_cancelled: false },
                );
            }
            Event::TaskStarted { task } => {
                self.open.get_mut(&task).into_iter().for_each(|open| open.is_started = true)
            }
            Event::TaskCancelled { task } => {
                self.open.get_mut(&task).into_iter().for_each(|open| open.is_cancelled = true)
            }
            Event::TaskFinished { task, id, .. } => {
                self.open.remove(&task);
                self.ledger.end(&id, seq);
            }
        }
    }

    fn pending(&self) -> Vec<Work> {
        let started = self.open.iter().filter(|(_, open)| open.is_started);
        started.map(|(&task, open)| Work { task, cancel: open.is_cancelled }).collect()
    }

    fn index(&self, _id: &str) -> Result<index::Entries, Error> {
        Ok(index::Entries::new())
    }

    fn archive(&self, event: &Event, seq: u64) -> Result<index::Entries, Error> {
        match event {
            Event::TaskFinished { id, .. } => self.ledger.archive(std::slice::from_ref(id), seq, 0),
            Event::TaskAccepted { .. } | Event::TaskStarted { .. } | Event::TaskCancelled { .. } => {
                Ok(index::Entries::new())
            }
        }
    }
}

impl Gateway {
    pub fn is_running(&self, task: u64) -> bool {
        self.open.get(&task).is_some_and(|open| open.is_started)
    }

    /// The server's id, and what it is told in order to make or cancel the call.
    fn server_command(&self, &Work { task, cancel }: &Work) -> Option<(String, mcp::Command)> {
        let Open { arguments, route, .. } = self.open.get(&task)?;
        let (&floor, _) = self.open.iter().find(|(_, open)| open.route.server == route.server)?;
        let params = format!(r#"{{"name":{},"arguments":{arguments}}}"#, serde_json::json!(route.tool));
        let request = Request { method: rpc::CALL_TOOL.into(), params: params.into() };
        let (claim, timeout_ms) = (claim_on(route.identity.clone()), route.timeout_ms);
        Some((
            route.server.clone(),
            mcp::Command::Call { claim, number: task, floor, request, timeout_ms, cancel },
        ))
    }

    /// Apart for those that queue, so that a full queue keeps no direct call out.
    fn check_room(&self, order: &Order, queues: bool) -> Result<(), Error> {
        let alike = || self.open.values().filter(|open| open.queues == queues);
        let bytes = order.arguments.len() + alike().map(|open| open.arguments.len()).sum::<usize>();
        let problem = format!(
            "{MOST_OPEN} tasks, or {MAX_OPEN_BYTES} bytes of arguments, are open, which is the limit"
        );
        if alike().count() < MOST_OPEN && bytes <= MAX_OPEN_BYTES {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::Busy, problem))
        }
    }
}

impl Open {
    /// One that got its result before the cancellation could stop it counts as done.
    fn finished(&self, task: u64, outcome: Outcome, output: String) -> Event {
        let was_cancelled = self.is_cancelled && matches!(outcome, Outcome::NotRun(_) | Outcome::Unknown(_));
        Event::TaskFinished { task, id: self.id.clone(), outcome, output, was_cancelled }
    }
}

impl Order {
    pub fn digest(&self) -> BlobId {
        let mut arguments = rpc::value(&self.arguments);
        arguments.sort_all_objects();
        BlobId::of(serde_json::json!([self.tool, self.workspace, arguments]).to_string().as_bytes())
    }
}

pub fn claim_on(identity: Identity) -> Claim {
    Claim { identity, caller: GUEST.into(), since: 1 }
}
