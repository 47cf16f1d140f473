//! What the index holds for a session, so that listing loads none.

use serde::{Deserialize, Serialize};

use super::Open;
use super::branches::{Part, Timeline};
use super::view::{
    Configuration, ContextUse, ForkPoint, KernelInfo, KernelState, SessionInfo, SessionState, timestamp,
};
use crate::model::Usage;
use crate::runtime::{Stamp, index};
use crate::{Error, kernel};

/// It changes between turns, and not at each step.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub(crate) workspace: String,
    state: SessionState,
    paused_because: Option<String>,
    /// Both are JSON.
    questions: String,
    approvals: String,
    context: Option<ContextUse>,
    parent: Option<String>,
    source: Option<String>,
    ancestry: Vec<Part>,
    pub(crate) has_servers: bool,
    plan: Option<String>,
    title: Option<String>,
    model: Option<String>,
    queued: usize,
    usage: Usage,
    pub(crate) created: Stamp,
    updated: Stamp,
    pub(crate) configuration: Configuration,
}

impl Summary {
    /// Under this prefix, each session's id is kept by a key that sorts the newest first.
    pub(crate) const LISTING: &str = "newest/";

    /// The same for a workspace's conversations, by their last use.
    pub(crate) fn listing_in(workspace: &str) -> String {
        format!("recent/{:.16}/", blake3::hash(workspace.as_bytes()).to_hex())
    }

    pub(crate) fn timeline(&self, journal: &relume_journal::Journal, id: &str) -> Timeline {
        Timeline::of(journal, id, self.created.seq, &self.ancestry)
    }

    pub(crate) fn key(id: &str) -> String {
        format!("session/{id}")
    }

    pub(crate) fn of(open: &Open) -> Self {
        let paused_because = open.turn.as_ref().and_then(|turn| Some(turn.paused.as_ref()?.reason.clone()));
        let (questions, approvals) = (open.unanswered_questions(), open.pending_approvals());
        Self {
            workspace: open.workspace.clone(),
            state: match (&open.turn, &paused_because) {
                (_, None) if !questions.is_empty() || !approvals.is_empty() => SessionState::AwaitingApproval,
                (None, _) => SessionState::Idle,
                (Some(_), None) => SessionState::Running,
                (Some(_), Some(_)) => SessionState::Paused,
            },
            paused_because,
            questions: serde_json::json!(questions).to_string(),
            approvals: serde_json::json!(approvals).to_string(),
            context: open.context_use,
            parent: open.agents.lineage().map(|own| own.parent.clone()),
            source: open.source.clone(),
            ancestry: open.ancestry.clone(),
            has_servers: open.has_servers(),
            plan: open.plan.clone(),
            title: open.title.clone(),
            model: open.context.as_ref().map(|context| context.model.full_name()),
            queued: open.queue.len(),
            usage: open.usage,
            created: open.created,
            updated: open.updated,
            configuration: Configuration::of(open.choices.clone(), open.configured_seq),
        }
    }

    pub(crate) fn entries(&self, id: &str) -> Result<index::Entries, Error> {
        let listed = format!("{}{:016x}-{id}", Self::LISTING, !self.created.time_ms);
        let is_conversation = self.title.is_some() && self.parent.is_none();
        let recent = is_conversation
            .then(|| format!("{}{:016x}-{id}", Self::listing_in(&self.workspace), !self.updated.time_ms));
        let listings = [listed].into_iter().chain(recent).map(|key| (key, id.into()));
        Ok(listings.chain([(Self::key(id), relume_journal::encode(self)?)]).collect())
    }

    pub(crate) fn into_info(self, id: String, kernel: kernel::Summary) -> SessionInfo {
        let kernel_state = match (&kernel.instance, kernel.pid) {
            (Some(_), Some(_)) => KernelState::Attached,
            (Some(_), None) => KernelState::Starting,
            (None, _) => match kernel.departure {
                Some(kernel::Departure::Released) => KernelState::Released,
                Some(kernel::Departure::Lost) => KernelState::Lost,
                None => KernelState::None,
            },
        };
        let offset = Part::offset_after(&self.ancestry);
        SessionInfo {
            id,
            approvals: serde_json::from_str(&self.approvals).unwrap_or_default(),
            context: self.context,
            parent: self.parent,
            fork: self.source.map(|session| ForkPoint { session, seq: offset }),
            workspace: self.workspace.into(),
            state: self.state,
            paused_because: self.paused_because,
            questions: serde_json::from_str(&self.questions).unwrap_or_default(),
            plan: self.plan,
            title: self.title,
            model: self.model,
            kernel: KernelInfo { state: kernel_state, instance_id: kernel.instance, pid: kernel.pid },
            queued: self.queued,
            usage: self.usage.into(),
            created: timestamp(self.created.time_ms),
            updated: timestamp(self.updated.time_ms),
            seq: self.updated.seq + offset,
        }
    }
}
