//! A session's side of MCP: which servers it has, its calls to them, and the servers' questions.
//!
//! A server is journaled here before the session joins it, and stays until the session has left it.

mod choice;
mod offer;
mod questions;
mod runner;
mod wish;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use choice::{Choice, Chosen, choose, id_of};
pub use offer::{BROWSE, Offer, Offering, Standing};
pub use runner::{GONE, gather, join};
pub use wish::{ServerCall, Wish};

use self::questions::Questions;
use super::tools::Action;
use super::{Call, Event, Open, Step, Turn, Work};
use crate::mcp;
use crate::sandbox::Confinement;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Servers {
    /// By id.
    members: BTreeMap<String, Member>,
    /// Names, and why each may not run.
    unusable: Vec<(String, String)>,
    /// It changes only as a turn begins.
    pub sandbox: Option<Confinement>,
    pub chosen_seq: u64,
    /// What the model was last offered.
    offers: Vec<Offer>,
    offered_seq: u64,
    pub questions: Questions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub chosen: Chosen,
    since: u64,
    is_leaving: bool,
}

impl Member {
    pub fn claim(&self, session: &str) -> mcp::Claim {
        mcp::Claim { identity: self.chosen.identity.clone(), caller: session.to_owned(), since: self.since }
    }
}

impl Servers {
    /// In order of name.
    pub fn enabled(&self) -> Vec<Member> {
        let mut enabled: Vec<_> =
            self.members.values().filter(|member| !member.is_leaving).cloned().collect();
        enabled.sort_by(|one, other| one.chosen.identity.name.cmp(&other.chosen.identity.name));
        enabled
    }

    pub fn choice(&self) -> Choice {
        let servers = self.enabled().into_iter().map(|member| member.chosen).collect();
        Choice { servers, unusable: self.unusable.clone(), sandbox: self.sandbox.clone() }
    }

    pub fn member(&self, id: &str) -> Option<&Member> {
        self.members.get(id)
    }

    /// The id of each server that may count this session among its callers, and since when.
    pub fn memberships(&self) -> Vec<(String, u64)> {
        self.members.iter().map(|(id, member)| (id.clone(), member.since)).collect()
    }

    pub fn apply(&mut self, event: Event, seq: u64) {
        match event {
            Event::ServersChosen { choice, relists } => self.take_choice(choice, relists, seq),
            Event::ServerLeft { server } => _ = self.members.remove(&server),
            Event::ServersOffered { offers } => (self.offers, self.offered_seq) = (offers, seq),
            event => self.questions.apply(event, seq),
        }
    }

    pub fn take_choice(&mut self, Choice { servers, unusable, sandbox }: Choice, relists: bool, seq: u64) {
        let mut chosen: BTreeMap<_, _> =
            servers.into_iter().map(|chosen| (chosen.id.clone(), chosen)).collect();
        for (id, member) in &mut self.members {
            let is_kept = !relists && !member.is_leaving && chosen.get(id) == Some(&member.chosen);
            member.is_leaving = !is_kept;
            chosen.retain(|own, _| !is_kept || own != id);
        }
        let joined =
            chosen.into_iter().map(|(id, chosen)| (id, Member { chosen, since: seq, is_leaving: false }));
        self.members.extend(joined);
        (self.unusable, self.sandbox, self.chosen_seq) = (unusable, sandbox, seq);
    }
}

impl Open {
    pub(super) fn drop_servers_if_forbidden(&mut self, seq: u64) {
        if !self.has_servers() {
            self.servers.take_choice(self.servers.choice().only_toolbox(), false, seq);
        }
    }

    /// Each call to a server that has no outcome yet, by the number of its event.
    pub(super) fn server_calls(&self) -> impl Iterator<Item = (u64, &ServerCall)> {
        let calls = self.turn.iter().filter_map(|Turn { step, .. }| match step {
            Step::Calling(calls) => Some(calls),
            Step::Preparing | Step::Thinking | Step::Requesting { .. } | Step::Answered { .. } => None,
        });
        let models = calls.flatten().filter_map(|call| match call {
            Call { seq, action: Ok(Action::Server(call)), .. } => Some((*seq, call)),
            Call { .. } => None,
        });
        models.chain(self.errands.server_calls())
    }

    /// What a server is told in order to make, or cancel, the call of that number.
    pub fn server_command(&self, session: &str, number: u64, cancel: bool) -> Option<(String, mcp::Command)> {
        let (_, ServerCall { server, request, .. }) = self.server_calls().find(|(seq, _)| *seq == number)?;
        let member = self.servers.member(server)?;
        let floor = self.server_calls().map(|(seq, _)| seq).min()?;
        let (claim, request, timeout_ms) =
            (member.claim(session), request.clone(), member.chosen.call_timeout_ms);
        Some((server.clone(), mcp::Command::Call { claim, number, floor, request, timeout_ms, cancel }))
    }

    pub(super) fn server_work(&self) -> Vec<Work> {
        let called: BTreeSet<_> = self.server_calls().map(|(_, call)| call.server.as_str()).collect();
        let leaving = self
            .servers
            .members
            .iter()
            .filter(|(id, member)| member.is_leaving && !called.contains(id.as_str()));
        let mut work: Vec<_> =
            leaving.map(|(id, member)| Work::Leave { server: id.clone(), since: member.since }).collect();
        work.extend(self.servers.questions.work(called));
        work
    }
}
