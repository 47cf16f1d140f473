//! One module to a command, or to a family of them.

pub mod daemon;
pub mod demo;
pub mod doctor;
pub mod dump;
mod fields;
pub mod journal;
pub mod login;
pub mod mcp;
mod progress;
pub mod questions;
pub mod sessions;
pub mod toolbox;
pub mod turn;
