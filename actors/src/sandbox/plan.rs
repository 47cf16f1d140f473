//! What the daemon tells a warden. The two are one build, so this has no version.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::backend::Backend;
use super::host_path::HostPath;
use super::layout::Layout;
use super::{BoxTerms, WARDEN_FLAG};
use crate::Environment;
use crate::keeper::Launch;
use crate::services::Services;

const PLAN_VARIABLE: &str = "RELUME_BOX";
/// Before each of the child's variables, so that none of them acts on the keeper, the warden or the backend.
const PREFIX: &str = "RELUME_BOXED_";

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub backend: Backend,
    pub purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
pub enum Purpose {
    Session {
        layout: Layout,
        workspace: PathBuf,
        network: bool,
        toolbox: Option<PathBuf>,
        sockets: Option<SocketPolicy>,
    },
    Server(ServerPlan),
}

/// Which Unix sockets a session's box may reach, beside those in folders that it can write.
#[derive(Serialize, Deserialize)]
pub struct SocketPolicy {
    /// Paths that the user has named.
    pub named: Vec<PathBuf>,
    /// Abstract sockets belong to a network namespace, so with one of its own they are all the box's.
    pub allows_abstract: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ServerPlan {
    pub terms: BoxTerms,
    /// Holds the staged copy, the venv, the home and the temporary folder.
    pub state: PathBuf,
    pub host_path: Option<HostPath>,
    /// The host's folder in which it would start unboxed, if one was named.
    pub directory: Option<PathBuf>,
    pub homes: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
}

/// A command, as it is to run in a box.
#[derive(Clone)]
pub struct Errand {
    pub words: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

impl Plan {
    /// `inner`, behind a warden.
    pub fn around(&self, inner: Launch, services: &Services, outer: &Environment) -> Result<Launch, String> {
        let plan = serde_json::to_string(self).map_err(|error| error.to_string())?;
        let wrapped =
            |(name, value): (OsString, OsString)| (format!("{PREFIX}{}", name.display()).into(), value);
        let mut environment = self.backend.variables(outer);
        environment
            .extend(inner.environment.into_iter().map(wrapped).chain([(PLAN_VARIABLE.into(), plan.into())]));
        let arguments =
            [WARDEN_FLAG.into(), "run".into(), inner.program.into()].into_iter().chain(inner.arguments);
        Ok(Launch {
            program: services.keeper_executable.clone(),
            arguments: arguments.collect(),
            directory: "/".into(),
            environment,
            log: inner.log,
        })
    }

    /// In the warden, with the words that follow `run`.
    pub fn received(words: Vec<String>) -> Result<(Self, Errand), String> {
        let environment = Environment::current();
        let plan = serde_json::from_str(environment.get(PLAN_VARIABLE).unwrap_or_default());
        let own = environment
            .iter()
            .filter_map(|(name, value)| Some((name.strip_prefix(PREFIX)?.into(), value.into())));
        Ok((
            plan.map_err(|error| format!("the plan is not sound: {error}"))?,
            Errand { words, variables: own.collect() },
        ))
    }
}

pub fn is_of_plan(variable: &str) -> bool {
    variable.starts_with(PLAN_VARIABLE)
}
