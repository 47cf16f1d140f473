//! What the three stream decoders have in common.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Failure, FailureKind, Protocol, Reply, chat, json, messages, responses};

pub const MAX_CALLS: usize = 128;
/// Calls, and text and reasoning around each.
pub const MAX_PARTS: usize = 4 * MAX_CALLS;

/// A piece of a reply, for clients to show while it forms.
#[derive(Clone, Debug, PartialEq)]
pub enum Chunk {
    Text(String),
    Reasoning(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A ping, or an event with nothing in it. It does not hold off the idle timeout.
    Idle,
    Progress,
    Done,
}

pub trait Dialect: Send {
    fn event(&mut self, event: Value, chunks: &mut Vec<Chunk>) -> Result<Step, Failure>;

    /// Whether the reply is whole even if the stream ends here.
    fn is_complete(&self) -> bool;

    fn finish(self: Box<Self>, ids: &mut CallIds) -> Reply;
}

pub struct Decoder {
    dialect: Box<dyn Dialect>,
    ids: CallIds,
    done: bool,
}

impl Decoder {
    /// `request` makes the ids of calls that come without one unique in the session.
    pub fn new(protocol: Protocol, request: u64) -> Self {
        let dialect: Box<dyn Dialect> = match protocol {
            Protocol::ChatCompletions => Box::<chat::Decoder>::default(),
            Protocol::Responses => Box::<responses::Decoder>::default(),
            Protocol::Messages => Box::<messages::Decoder>::default(),
        };
        Self { dialect, ids: CallIds::new(request), done: false }
    }

    /// Takes the data of one server-sent event.
    pub fn feed(&mut self, data: &str, chunks: &mut Vec<Chunk>) -> Result<Step, Failure> {
        let step = match data.trim() {
            "" => Step::Idle,
            "[DONE]" => Step::Done,
            data => match json::parse(data) {
                Err(error) => {
                    return Err(Failure::transient(format!(
                        "the stream held an event that is not JSON: {error}"
                    )));
                }
                Ok(event) if !event["error"].is_null() => return Err(Failure::of_event(&event["error"])),
                Ok(event) => self.dialect.event(event, chunks)?,
            },
        };
        self.done |= step == Step::Done;
        Ok(step)
    }

    pub fn finish(mut self) -> Result<Reply, Failure> {
        if !self.done && !self.dialect.is_complete() {
            return Err(Failure::transient("the stream ended in the middle of the reply"));
        }
        let reply = self.dialect.finish(&mut self.ids);
        check_count(reply.calls.len(), MAX_CALLS)?;
        Ok(reply)
    }
}

pub fn check_count(count: usize, limit: usize) -> Result<(), Failure> {
    if count > limit {
        return Err(Failure::new(
            FailureKind::Permanent,
            format!("the reply has over {MAX_CALLS} tool calls"),
        ));
    }
    Ok(())
}

/// A result is matched to its call by id, so each call of a reply needs one of its own.
pub struct CallIds {
    request: u64,
    seen: BTreeSet<String>,
}

impl CallIds {
    pub fn new(request: u64) -> Self {
        Self { request, seen: BTreeSet::new() }
    }

    pub fn unique(&mut self, given: &str) -> String {
        let id = match given.is_empty() || self.seen.contains(given) {
            true => format!("call_{}_{}", self.request, self.seen.len()),
            false => given.to_owned(),
        };
        self.seen.insert(id.clone());
        id
    }
}
