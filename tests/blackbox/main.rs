//! Tests of the real binary, with real signals and real Python. One test binary, to keep builds quick.

#[path = "../support/mod.rs"]
mod support;

mod api;
mod cli;
mod config;
mod crash;
mod kernel;
mod local_model;
mod providers;
mod turns;
