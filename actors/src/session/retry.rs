//! What a turn does about a failed request.

use super::{Event, FailureCode, Open, Turn};
use crate::model::{Failure, FailureKind, Item};

const FIRST_DELAY_MS: u64 = 500;
const LONGEST_DELAY_MS: u64 = 30_000;
const LONGEST_RETRY_AFTER_MS: u64 = 3_600_000;
/// A server that is away before the turn has heard from it is most likely not running, and the user is watching.
const RETRIES_BEFORE_FIRST_CONTACT: u32 = 2;

pub fn after_failure(
    open: &Open,
    turn: &Turn,
    failures: u32,
    failure: Failure,
    max_retries: u32,
    now_ms: u64,
) -> Vec<Event> {
    let provider = open.context.as_ref().map_or("the provider", |context| &context.model.provider);
    let error = format!("{provider}: {}", failure.message);
    let retry = |error: String, limit: u32, delay_ms: u64| match failures < limit {
        true => vec![Event::RetryScheduled { error, delay_ms }],
        false if failures == 0 => turn.fail(FailureCode::Provider, error),
        false => turn.fail(FailureCode::Provider, format!("{error} (tried {} times)", failures + 1)),
    };
    let any_item = |test: fn(&Item) -> bool| open.transcript.iter().any(test);
    match failure.kind {
        FailureKind::Transient { retry_after_ms: Some(delay_ms) } if delay_ms > LONGEST_RETRY_AFTER_MS => {
            turn.fail(
                FailureCode::Provider,
                format!("{error} (it asks for a wait of {} minutes)", delay_ms / 60_000),
            )
        }
        FailureKind::Transient { retry_after_ms } => {
            retry(error, max_retries, retry_after_ms.unwrap_or_else(|| backoff_ms(failures, now_ms)))
        }
        FailureKind::Unreachable => {
            let has_heard = matches!(open.transcript.last(), Some(Item::ToolResult { .. }));
            let limit = if has_heard { max_retries } else { max_retries.min(RETRIES_BEFORE_FIRST_CONTACT) };
            retry(
                format!("{error}; check that the server runs and that baseUrl is right"),
                limit,
                backoff_ms(failures, now_ms),
            )
        }
        FailureKind::Overflow => open.after_overflow(turn, error),
        FailureKind::KeyRefused => turn.fail(
            FailureCode::Provider,
            format!(
                "{provider} refused the API key ({}); set a valid one with `relume login {provider}`",
                failure.message
            ),
        ),
        FailureKind::ReasoningRefused
            if any_item(|item| matches!(item, Item::Assistant { native: Some(_), .. })) =>
        {
            vec![Event::ReasoningDropped { error }]
        }
        FailureKind::ImagesRefused if any_item(|item| !item.images().is_empty()) => {
            vec![Event::ImagesDropped { error }]
        }
        FailureKind::ReasoningRefused | FailureKind::ImagesRefused | FailureKind::Permanent => {
            turn.fail(FailureCode::Provider, error)
        }
    }
}

/// The clock's last digits are the jitter that keeps sessions from retrying in step.
fn backoff_ms(failures: u32, now_ms: u64) -> u64 {
    let delay_ms = (FIRST_DELAY_MS << failures.min(16)).min(LONGEST_DELAY_MS);
    delay_ms + delay_ms * (now_ms % 25) / 100
}
