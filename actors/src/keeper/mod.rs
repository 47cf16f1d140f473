//! The keeper: a small process that owns a child's stdio, so that the child outlives the daemon.
//!
//! A frame is one line on the child's stdin or stdout. The keeper delivers each journaled frame once, and
//! holds the child's frames and its exit until the daemon acknowledges them. It knows nothing of Python.

mod entry;
mod folder;
mod held;
mod link;
mod log;
mod program;
mod relay;
mod sweep;
mod wire;

pub use entry::{executable, run_keeper_if_asked};
pub use folder::{Launch, RunFolder, ignore_missing, is_executable};
pub use link::{Acknowledger, Link, Outbox};
pub use log::{append_to_log, open_log};
pub use wire::{Exit, FromKeeper, ToKeeper};
#[cfg(test)]
pub use {
    relay::Relay,
    wire::{pack, unpack},
};

/// The first argument that makes an executable act as a keeper.
const KEEPER_FLAG: &str = "--as-keeper";
/// Set in the child's environment. It proves that a Unix session is the one that a dead keeper started.
pub const MARK_VARIABLE: &str = "RELUME_KEEPER";

/// How long a process of relume's own may leave an interrupt or a stop unanswered before it is killed.
pub const ANSWER_DEADLINE: std::time::Duration = std::time::Duration::from_secs(10);
