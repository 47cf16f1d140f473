//! One module to a command, or to a family of them.

pub mod daemon;
pub mod demo;
pub mod doctor;
pub mod dump;
pub mod journal;
pub mod login;
mod progress;
pub mod sessions;
pub mod turn;
