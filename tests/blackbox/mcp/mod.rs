mod calls;
mod catalogue;
mod commands;
mod crash;
mod lifecycle;
mod questions;
mod real;
mod remote;
