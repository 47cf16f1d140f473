//! One kind of actor, which runs any [`Entity`].
//!
//! The actor appends the events that a command causes, applies them, and makes the running tasks match
//! [`Entity::pending`]. Start-up is a fold followed by that same step, so there is no recovery path.

mod actor;
pub mod descriptors;
pub mod index;
mod ledger;
mod machine;
pub mod snapshot;
mod supervisor;
#[cfg(test)]
mod tests;

use std::time::{SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use futures::future::BoxFuture;
use relume_journal::Journal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use actor::{Reporter, Told};
pub use ledger::{Accepted, Ledger};
pub use machine::Machine;
pub use supervisor::Entities;

use crate::{Error, ErrorKind};

/// State that is a fold of its stream. Every method is pure: no I/O, clock, randomness or hash order.
///
/// A change to the state's type needs a new `index::VERSION`, since snapshots hold it.
pub trait Entity: Default + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Its streams are named `KIND/id`.
    const KIND: &'static str;

    /// Senders repeat commands, so deciding on one twice must do no harm.
    type Command: Clone + Send + Sync;
    /// Stored: variants may be added at the end, and nothing else may change.
    type Event: Serialize + DeserializeOwned + Send;
    /// A task is left alone for as long as an equal value stays pending, and aborted after that.
    type Work: Clone + Ord + Send + Sync;

    fn decide(&self, command: Self::Command, now_ms: u64) -> Result<Vec<Self::Event>, Error>;

    /// What the state leads to with no command. Asked after every change, until it gives nothing.
    fn follow_on(&self, now_ms: u64) -> Vec<Self::Event>;

    fn apply(&mut self, event: Self::Event, stamp: Stamp);

    /// Fills in what a stored event refers to and does not copy, from earlier events alone. Returns how many bytes
    /// of them it read. A new event is whole already.
    fn recall(&self, _event: &mut Self::Event, _journal: &Journal, _id: &str) -> Result<usize, Error> {
        Ok(0)
    }

    /// Drops what the rest of the state gives again, so that a snapshot does not hold it twice.
    fn drop_derived(&mut self) {}

    /// Undoes that. False if this build cannot, and so cannot use the snapshot.
    fn restore_derived(&mut self) -> bool {
        true
    }

    /// What should be in progress now.
    fn pending(&self) -> Vec<Self::Work>;

    /// What readers may learn without loading the actor. Written in the same commit as the events.
    fn index(&self, id: &str) -> Result<index::Entries, Error>;

    /// Index entries that `event` adds for good, so that the state can forget them. Asked before it is applied.
    fn archive(&self, _event: &Self::Event, _seq: u64) -> Result<index::Entries, Error> {
        Ok(index::Entries::new())
    }
}

/// Does the I/O of one entity.
pub trait Runner: Send + 'static {
    type Entity: Entity;
    type Shared: Clone + Send + Sync;

    fn new(shared: &Self::Shared, id: &str) -> Self;

    /// The task for `work`. It reports back through commands; an error restarts the actor.
    fn start(
        &self,
        work: <Self::Entity as Entity>::Work,
        state: &Self::Entity,
        reporter: Reporter<Self::Entity>,
    ) -> Task;

    /// A command to decide on as the actor loads, before any work starts.
    fn on_load(&self, _last_event_ms: u64) -> Option<<Self::Entity as Entity>::Command> {
        None
    }

    /// The stream has grown to `seq`, which is durable once the journal reaches `position`.
    fn appended(&self, _seq: u64, _position: u64) {}
}

pub type Task = BoxFuture<'static, Result<(), Error>>;

/// An event's place in its stream, and its time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub seq: u64,
    pub time_ms: u64,
}

pub fn stream_of<E: Entity>(id: &str) -> String {
    format!("{}/{id}", E::KIND)
}

/// The id in `stream`, if it is one of `E`'s.
pub fn id_in<E: Entity>(stream: &str) -> Option<&str> {
    stream.strip_prefix(E::KIND)?.strip_prefix('/')
}

pub fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as u64)
}

/// Runs disk-bound code off the async threads.
pub async fn blocking<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(job).await.map_err(|error| match error.is_panic() {
        true => Error::new(ErrorKind::Internal, error.to_string()),
        false => Error::unavailable(),
    })
}

/// Awaits `future`, and turns a panic in it into words.
pub async fn unless_it_panics<T>(future: impl Future<Output = T>) -> Result<T, String> {
    std::panic::AssertUnwindSafe(future).catch_unwind().await.map_err(|panic| {
        let said =
            panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
        format!("it panicked: {}", said.unwrap_or("no message"))
    })
}

/// An error that a reload of the tree mends is passed up. Any other is the caller's to put into words.
pub fn unless_passing<T>(answer: Result<T, Error>) -> Result<Result<T, Error>, Error> {
    match answer {
        Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Storage) => Err(error),
        answer => Ok(answer),
    }
}

/// Aborts its task when dropped.
pub struct TaskGuard(tokio::task::AbortHandle);

impl TaskGuard {
    pub fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(task).abort_handle())
    }
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        self.0.abort();
    }
}
