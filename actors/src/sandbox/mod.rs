//! Boxes: a prefix on a child's command, with the keeper outside.
//!
//! The daemon turns a session's or a server's [`terms`] into a [`plan`], and has the keeper start a [`warden`]
//! with it. The warden prepares the box and runs the real child in it. So a slow installation survives the
//! daemon as any child does, and no path leads from a failure to an unboxed start.

mod backend;
mod credentials;
mod host_path;
mod layout;
mod plan;
mod server;
mod session;
mod sight;
mod survey;
mod terms;
mod view;
mod warden;

pub use backend::Probed;
pub use server::{ServerBox, server_launch};
pub use session::SessionBox;
pub use sight::{Sight, hidden_paths};
pub use survey::{Ability, survey_sandboxes};
pub use terms::{BoxTerms, Confinement, McpBox, Sandbox, SandboxAccess};
pub use view::BoxInfo;
pub use warden::{WARDEN_FLAG, clean_up, remove_tree, run_warden};

/// Inside a server's box.
const WORKSPACE: &str = "/workspace";
const VENV: &str = "/venv";
const HOME: &str = "/home/box";
/// Inside every box of bubblewrap's.
const TEMP: &str = "/tmp";
const OWN_FOLDER: &str = "/run/relume";
