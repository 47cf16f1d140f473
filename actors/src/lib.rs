//! relume's actor tree: agent sessions, Python kernels and MCP servers whose state is rebuilt from a journal.
//!
//! Kill the process at any instant and open the [`Tree`] on the same folder again. Kernels are the same
//! processes, a cell in flight delivers its real result, and the turn goes on unasked.
//!
//! ```no_run
//! use relume_actors::{Approval, Input, Settings, Tree};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     relume_actors::run_keeper_if_asked();
//!     tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//!         let mut settings = Settings::default();
//!         settings.approval = Approval::Auto;
//!         let tree = Tree::builder("/var/lib/agents").settings(move || Ok(settings.clone())).open().await?;
//!         tree.create_session("report", "/srv/data".as_ref()).await?;
//!         tree.submit("report", "first", Input::message("Which file here is the largest?")).await?;
//!         println!("{:?}", tree.wait_for_turn("report", "first").await?.output);
//!         tree.shut_down().await;
//!         Ok(())
//!     })
//! }
//! ```
#![warn(missing_docs)]

#[doc(hidden)]
#[allow(missing_docs)]
pub mod activity;
mod any_event;
mod cache;
mod checkpoints;
mod downtime;
mod environment;
mod error;
mod folder;
mod gateway;
mod guidance;
mod home;
mod inspect;
mod keeper;
mod kernel;
mod live;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod maintenance;
mod mcp;
mod memory;
mod model;
mod net;
mod runtime;
mod sandbox;
#[cfg(test)]
mod schema_tests;
mod secret;
mod seen;
mod services;
mod session;
mod settings;
#[cfg(test)]
mod simulation;
mod tool;
mod tree;

pub use checkpoints::{Diff, FileAction, FileChange, FileStatus, PlannedFile};
pub use environment::Environment;
pub use error::{Error, ErrorKind};
pub use gateway::view::{Invocation, Task};
pub use guidance::{CommandInfo, CommandSource};
pub use inspect::{Entry, Inspector};
pub use keeper::run_keeper_if_asked;
pub use kernel::find_python;
pub use mcp::question::{Answer, Question};
pub use mcp::view::{ServerInfo, ServerState, ToolInfo};
pub use mcp::{McpLogin, McpOAuth, McpServer, TOOLBOX};
pub use model::{Effort, Message, ModelError, ModelProvider, ModelReply, ModelRequest, Protocol};
#[doc(hidden)]
pub use sandbox::{Ability, survey_sandboxes};
pub use sandbox::{BoxInfo, McpBox, Sandbox, SandboxAccess};
pub use secret::Secret;
pub use session::FailureCode;
pub use session::approvals::{Approval, Decision, PendingApproval, Rule};
pub use session::history::{HistoryItem, ImageInfo, ItemKind};
pub use session::input::{Input, Rewind};
pub use session::schedules::{Schedule, When};
pub use session::view::{
    Configuration, ContextUse, ForkPoint, KernelInfo, KernelState, Page, SessionInfo, SessionState,
    TokenUsage, Turn, TurnState,
};
pub use settings::{Provider, Settings};
pub use tool::{Tool, ToolCall, ToolDefinition};
pub use tree::{Catalog, RewindPlan, Tree, TreeBuilder, Update, check_id};

/// What relume's own clients need, and what may change with them.
#[doc(hidden)]
#[allow(missing_docs)]
pub mod clients {
    pub use crate::guidance::command_in;
    pub use crate::inspect::Filter;
    pub use crate::session::past::Past;
    pub use crate::tree::feed::News;
    pub use crate::tree::panes::{Process, ProviderInfo, Status};
}
