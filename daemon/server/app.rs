//! The state that all routes share.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use relume_actors::{Environment, Tree};
use relume_clients::config::BROWSER;
use relume_clients::home::Home;
use tokio::sync::{Mutex, Notify, Semaphore, watch};

use super::browser::Browsers;
use super::mcp::Endpoint;
use super::metrics::Metrics;
use super::peers::Peers;
use super::tokens::{Caller, Tokens};

#[derive(Clone)]
pub struct App {
    pub tree: Tree,
    pub home: Home,
    /// The origin at which other machines reach the daemon, if they can.
    pub public_origin: Option<Arc<str>>,
    /// Where several daemons share the journal.
    pub peers: Option<Arc<Peers>>,
    pub stop: Arc<Notify>,
    pub tokens: Arc<Tokens>,
    pub browsers: Arc<Browsers>,
    /// Tells the open pages that the layout has changed.
    pub layout: watch::Sender<()>,
    pub sockets: Arc<Semaphore>,
    pub renderers: Arc<Semaphore>,
    /// The MCP endpoint and the metrics are made on first use.
    pub mcp: Arc<OnceLock<Endpoint>>,
    pub metrics: Arc<Mutex<Option<Metrics>>>,
    /// The journal's position when this daemon started.
    pub first_position: u64,
}

impl App {
    /// A browser has no environment of its own, so it has that of the last `relume web`.
    pub fn link_environment(&self, caller: &Caller) -> Option<Environment> {
        self.browsers.environment().filter(|_| caller.name == BROWSER)
    }
}

/// Lets a handler take the state as a plain argument.
impl FromRequestParts<App> for App {
    type Rejection = Infallible;

    async fn from_request_parts(_: &mut Parts, app: &App) -> Result<Self, Infallible> {
        Ok(app.clone())
    }
}
