//! Model providers. Each protocol is a pure encoder and a pure stream decoder; only [`client`] does I/O.

mod body;
mod chat;
mod client;
mod decoder;
mod delta;
mod failure;
mod host;
mod json;
mod messages;
mod responses;
#[cfg(test)]
mod tests;
mod transcript;

pub use body::with_images;
pub use client::{Client, Endpoint, Route};
pub use decoder::Chunk;
pub use delta::Delta;
pub use failure::{Failure, FailureKind};
pub use host::{HostProvider, Message, ModelError, ModelProvider, ModelReply, ModelRequest};
pub use json::{arguments_object, sound_arguments, sound_name};
pub use transcript::{Context, Image, Item, Model, Native, Protocol, Reply, Tool, ToolCall, Usage};

/// Recorded with each request. Raise it with any change to the bytes that an encoder makes.
pub const ENCODER_VERSION: u32 = 1;

/// The request's body, with a reference in place of each image. See [`body`].
pub fn encode(context: &Context, transcript: &[Item]) -> String {
    match context.model.protocol {
        Some(Protocol::ChatCompletions) => chat::encode(context, transcript),
        Some(Protocol::Responses) => responses::encode(context, transcript),
        Some(Protocol::Messages) => messages::encode(context, transcript),
        None => host::encode(context, transcript),
    }
}
