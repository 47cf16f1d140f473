//! History is a view of the stream, one item to an event. So an item never changes, and reading it loads no actor.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::view::timestamp;
use super::{Event, FailureCode, Outcome, tools};
use crate::Question;
use crate::runtime::Stamp;

/// One thing that happened in a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct HistoryItem {
    /// Rises from item to item, with gaps.
    pub seq: u64,
    /// When it was recorded.
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub time: Timestamp,
    /// What it is.
    pub kind: ItemKind,
    /// The message, the notice, a call's code, command or arguments, or its result.
    pub text: String,
    /// The input that a message or a user's cell came as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// What the model showed of its reasoning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
    /// On a call and on its result: the `seq` of the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<u64>,
    /// The tool called.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// A call's arguments as the model wrote them, which may not be valid JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<String>,
    /// On a result: one line, if the call failed. On a notice: why the turn failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// A result's images.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<ImageInfo>,
}

/// The kinds of [`HistoryItem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ItemKind {
    /// The user's message.
    User,
    /// The model's text.
    Assistant,
    /// A call by the model, or a cell that the user typed.
    ToolCall,
    /// What a call gave.
    ToolResult,
    /// Something that relume has to say.
    Notice,
}

/// An image in a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ImageInfo {
    /// The hash of its bytes.
    pub id: String,
    /// Such as `image/png`.
    pub media_type: String,
}

pub(crate) fn item_of(event: Event, stamp: Stamp) -> Option<HistoryItem> {
    let item = |kind, text| HistoryItem {
        seq: stamp.seq,
        time: timestamp(stamp.time_ms),
        kind,
        text,
        input: None,
        reasoning: None,
        call: None,
        tool: None,
        arguments: None,
        error: None,
        images: Vec::new(),
    };
    let notice = |text| item(ItemKind::Notice, text);
    Some(match event {
        Event::UserSaid { input, text } => HistoryItem { input: Some(input), ..item(ItemKind::User, text) },
        Event::Replied { text, .. } if text.trim().is_empty() => return None,
        Event::Replied { text, reasoning, .. } => HistoryItem {
            reasoning: Some(reasoning).filter(|text| !text.is_empty()),
            ..item(ItemKind::Assistant, text)
        },
        Event::ToolCalled { call, input, .. } => {
            let text = tools::gist_of(&call);
            let (tool, arguments) = (Some(call.name), Some(call.arguments));
            HistoryItem { input, call: Some(stamp.seq), tool, arguments, ..item(ItemKind::ToolCall, text) }
        }
        Event::ToolFinished { call, id: _, result } => {
            let images = result.images.into_iter();
            let images = images
                .map(|image| ImageInfo { id: image.blob.to_string(), media_type: image.media_type })
                .collect();
            HistoryItem {
                call: Some(call),
                error: result.error,
                images,
                ..item(ItemKind::ToolResult, result.text)
            }
        }
        Event::Noticed { text, .. }
        | Event::ToolboxSaid { text, .. }
        | Event::KernelLossTold { text, .. } => notice(text),
        Event::QuestionAsked { name, params, .. } => {
            notice(format!("The MCP server {name} asks: {}", Question::of(stamp.seq, &name, &params).message))
        }
        Event::QuestionAnswered { question: _, answer } => notice(format!("The answer: {answer}")),
        Event::RetryScheduled { error, delay_ms } => {
            notice(format!("Trying again in {:.1} s. {error}", delay_ms as f64 / 1e3))
        }
        Event::ReasoningDropped { error } => {
            notice(format!("Trying again without earlier reasoning. {error}"))
        }
        Event::ImagesDropped { error } => notice(format!("Trying again without images. {error}")),
        // A cell's failure is in its result.
        Event::TurnEnded { outcome: Outcome::Failed { code, error }, .. } if code != FailureCode::Cell => {
            HistoryItem { error: Some(error.clone()), ..notice(format!("The turn failed: {error}")) }
        }
        Event::Created { .. }
        | Event::Configured { .. }
        | Event::InputAccepted { .. }
        | Event::TurnStarted { .. }
        | Event::ContextChanged(_)
        | Event::RequestRecorded { .. }
        | Event::InterruptRequested { .. }
        | Event::Paused { .. }
        | Event::Resumed
        | Event::TurnEnded { .. }
        | Event::Deleted
        | Event::Held { .. }
        | Event::HostCallStarted { .. }
        | Event::Purged
        | Event::ServersChosen { .. }
        | Event::ServerLeft { .. }
        | Event::ServersOffered { .. }
        | Event::ErrandAccepted { .. }
        | Event::ErrandCancelled { .. }
        | Event::ErrandEnded { .. }
        | Event::ErrandsAbandoned
        | Event::QuestionClosed { .. }
        | Event::Disposed => return None,
    })
}
