//! Compaction. The older part of the transcript becomes a summary that the model writes; the history stays whole.

use serde::{Deserialize, Serialize};

use super::{Event, FailureCode, Input, Open, Step, Turn};
use crate::mcp::rpc::clipped;
use crate::model::{Image, Item, Reply, Usage};

const PROMPT: &str = include_str!("compaction.md");
const SUMMARY_START: &str = "<notice>\nThe earlier conversation is replaced by this summary. All of it is still in the history: in Python, \
    `await history.search(regex)` finds items, and `await history.read(seq, count)` gives them whole.\n</notice>\n\n";
const MESSAGE_IS_CUT: &str = "The user's last message is too long to keep whole, so its middle is left out. The history has all of it.";
/// Code and JSON take more tokens than prose.
const BYTES_PER_TOKEN: u64 = 3;
/// No text has fewer tokens than this would give. Some servers cut a long prompt, and count only what is left.
const MOST_BYTES_PER_TOKEN: u64 = 10;
const IMAGE_BYTES: u64 = 1500 * BYTES_PER_TOKEN;
const ITEM_BYTES: u64 = 16;
// Each in percent of the window.
const DUE_AT: u64 = 80;
const WORTHWHILE_AT: u64 = 30;
const KEPT: u64 = 15;
const FOR_SUMMARY: u64 = 15;
const LEAST_ROOM_BYTES: u64 = 2 << 10;
const LEAST_ITEM_BYTES: usize = 200;
/// With no reply between them. After that, the instructions and the tools alone are too much.
const MOST_IN_A_ROW: u32 = 2;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    /// The provider's count of the transcript's first so many items, with the instructions and tools.
    measured: Option<(usize, u64)>,
    /// A size that this model has refused, where the settings claim more.
    refused_tokens: Option<u64>,
    in_a_row: u32,
    pub under_way: Option<Cut>,
}

/// It is stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    /// How many items are summarised. The next is never a result, so calls stay with theirs.
    items: usize,
    /// With this they are sent as one text of at most so many bytes. Else as they are, which the cache has.
    room_bytes: Option<u64>,
}

impl Compaction {
    pub fn is_needed_again(&self) -> bool {
        self.in_a_row > 0
    }

    pub fn measure(&mut self, items: usize, usage: Usage) {
        self.measured = (usage.input > 0).then_some((items, usage.input.saturating_add(usage.output)));
        self.in_a_row = 0;
    }

    pub fn forget_count(&mut self) {
        self.measured = None;
    }

    pub fn end_turn(&mut self) {
        (self.under_way, self.in_a_row) = (None, 0);
    }
}

impl Open {
    /// The size of the next request.
    pub(super) fn context_tokens(&self) -> u64 {
        match self.compaction.measured {
            Some((items, tokens)) => {
                let counted = tokens.saturating_add(
                    bytes_of(self.transcript.get(items..).unwrap_or_default()) / BYTES_PER_TOKEN,
                );
                counted.max(self.request.len() as u64 / MOST_BYTES_PER_TOKEN)
            }
            None => {
                let tools = self
                    .context
                    .iter()
                    .flat_map(|context| &context.tools)
                    .map(|tool| tool.description.len() + tool.schema.len());
                let fixed = tools.sum::<usize>()
                    + self.context.as_ref().map_or(0, |context| context.instructions.len());
                (fixed as u64 + bytes_of(&self.transcript)) / BYTES_PER_TOKEN
            }
        }
    }

    pub(super) fn window_tokens(&self) -> u64 {
        let claimed = self.context.as_ref().map_or(u64::MAX, |context| context.model.window_tokens);
        claimed.min(self.compaction.refused_tokens.unwrap_or(u64::MAX))
    }

    pub(super) fn compact_if_due(&self) -> Option<Event> {
        let (tokens, window) = (self.context_tokens(), self.window_tokens());
        let may = self.compaction.under_way.is_none()
            && !self.compaction.is_needed_again()
            && tokens >= share(window, DUE_AT);
        let is_worthwhile = || {
            let fixed = self.request.len().saturating_sub(bytes_of(&self.transcript) as usize) as u64
                / BYTES_PER_TOKEN;
            self.transcript.len() > 1 && tokens.saturating_sub(fixed) >= share(window, WORTHWHILE_AT)
        };
        (may && is_worthwhile()).then(|| Event::CompactionBegan {
            cut: self.cut(window, KEPT, false),
            refused_tokens: None,
            error: None,
        })
    }

    pub(super) fn compact_on_request(&self, turn: &Turn) -> Event {
        match self.transcript.is_empty() {
            true => turn.end(super::Outcome::Completed, Some("There is nothing to summarise.".into())),
            false => Event::CompactionBegan {
                cut: self.cut(self.window_tokens(), 0, false),
                refused_tokens: None,
                error: None,
            },
        }
    }

    pub(super) fn after_overflow(&self, turn: &Turn, error: String) -> Vec<Event> {
        let (tokens, window) = (self.context_tokens(), self.window_tokens());
        let (cut, refused_tokens) = match self.compaction.under_way {
            Some(Cut { room_bytes: Some(..=LEAST_ROOM_BYTES), .. }) => (None, None),
            Some(Cut { items, room_bytes }) => {
                let sent = room_bytes
                    .unwrap_or(u64::MAX)
                    .min(bytes_of(&self.transcript[..items.min(self.transcript.len())]));
                (Some(Cut { items, room_bytes: Some((sent / 2).max(LEAST_ROOM_BYTES)) }), None)
            }
            None if self.compaction.in_a_row >= MOST_IN_A_ROW => (None, None),
            None => {
                let kept = if self.compaction.is_needed_again() { 0 } else { KEPT };
                let estimated = tokens.max(self.request.len() as u64 / BYTES_PER_TOKEN);
                (Some(self.cut(window.min(estimated), kept, true)), Some(estimated))
            }
        };
        match cut {
            Some(cut) => vec![Event::CompactionBegan { cut, refused_tokens, error: Some(error) }],
            None => turn.fail(
                FailureCode::Provider,
                format!("{error} (a summary does not help; use a model with a larger window, or fewer tools and instructions)"),
            ),
        }
    }

    /// A model that calls a tool all the same is asked again, with no conversation to carry on.
    pub(super) fn after_summary(
        &self,
        turn: &Turn,
        cut: Cut,
        Reply { text, calls, usage, .. }: Reply,
    ) -> Vec<Event> {
        let window_bytes = self.window_tokens().saturating_mul(BYTES_PER_TOKEN);
        match cut.room_bytes {
            None if text.trim().is_empty() || !calls.is_empty() => {
                let cut = Cut { room_bytes: Some(window_bytes / 2), ..cut };
                vec![Event::CompactionBegan {
                    cut,
                    refused_tokens: None,
                    error: Some("the model gave no summary".into()),
                }]
            }
            Some(_) if text.trim().is_empty() => {
                turn.fail(FailureCode::Provider, "the model gave no summary of the conversation".into())
            }
            None | Some(_) => {
                let most = share(window_bytes, FOR_SUMMARY).max(LEAST_ROOM_BYTES) as usize;
                let said = self.last_words_in(cut.items).map(|(text, _)| text);
                let said = said.filter(|_| !matches!(turn.first.input, Input::Compact { .. }));
                let notice = said
                    .filter(|text| text.len() > most)
                    .map(|_| Event::Noticed { text: MESSAGE_IS_CUT.into(), for_model: true });
                let (summary, said) = (clipped(text.trim(), most), said.map(|text| middle_cut(text, most)));
                [Event::Compacted { summary, items: cut.items, said, usage }]
                    .into_iter()
                    .chain(notice)
                    .collect()
            }
        }
    }

    /// What the model is sent, while a compaction is under way.
    pub(super) fn request_for_summary(&self) -> Option<Vec<Item>> {
        let Cut { items, room_bytes } = self.compaction.under_way?;
        let older = &self.transcript[..items.min(self.transcript.len())];
        let mut request =
            room_bytes.map_or_else(|| older.to_vec(), |room| vec![Item::user(as_text(older, room as usize))]);
        request.push(Item::user(match &self.turn.as_ref()?.first.input {
            Input::Compact { focus: Some(focus) } => {
                format!("{PROMPT}\nThe user asks this of the summary: {focus}")
            }
            _ => PROMPT.to_owned(),
        }));
        Some(request)
    }

    pub(super) fn apply_compaction(&mut self, event: Event) {
        self.requested_items = None;
        match event {
            Event::CompactionBegan { cut, refused_tokens, error: _ } => {
                self.compaction.under_way = Some(cut);
                self.compaction.refused_tokens = refused_tokens.or(self.compaction.refused_tokens);
                self.go_to(Step::Thinking);
            }
            Event::Compacted { summary, items, said, usage } => {
                let plan = self
                    .plan
                    .as_ref()
                    .map(|plan| format!("\n\nYour plan, as `workflow` last gave it:\n{plan}"))
                    .unwrap_or_default();
                // They go too, if one summary did not make room.
                let images = self.last_words_in(items).filter(|_| !self.compaction.is_needed_again());
                let images = images.map(|(_, images)| images.to_vec()).unwrap_or_default();
                let start = [Item::user(format!("{SUMMARY_START}{summary}{plan}"))]
                    .into_iter()
                    .chain(said.map(|text| Item::User { text, images }));
                self.transcript.splice(..items.min(self.transcript.len()), start);
                self.begin_afresh();
                (self.compaction.under_way, self.compaction.in_a_row) = (None, self.compaction.in_a_row + 1);
                self.change_turn(|turn| {
                    turn.usage.add(usage);
                    turn.spent.tokens =
                        turn.spent.tokens.saturating_add(usage.input).saturating_add(usage.output);
                    turn.step = match turn.first.input {
                        Input::Compact { .. } => Step::Answered { output: summary, error: None },
                        _ => Step::Thinking,
                    };
                });
            }
            _ => {}
        }
    }

    /// The transcript is another, so what was counted of it or told in it no longer holds.
    pub(super) fn begin_afresh(&mut self) {
        (self.requested_items, self.trailing_notices, self.compaction.measured) = (None, 0, None);
        self.approvals.is_plan_mode_told = false;
        self.told_nested.clear();
    }

    /// Keeps the newest items that fit in `kept` percent of `window`.
    fn cut(&self, window: u64, kept: u64, was_refused: bool) -> Cut {
        let (mut items, mut bytes, room) =
            (self.transcript.len(), 0, share(window, kept).saturating_mul(BYTES_PER_TOKEN));
        for (index, item) in self.transcript.iter().enumerate().skip(1).rev() {
            bytes += bytes_of(std::slice::from_ref(item));
            if bytes > room {
                break;
            }
            items = if matches!(item, Item::ToolResult { .. }) { items } else { index };
        }
        let sent =
            self.context_tokens().saturating_sub(bytes_of(&self.transcript[items..]) / BYTES_PER_TOKEN);
        let room_bytes = (window.saturating_mul(BYTES_PER_TOKEN) / 2).max(LEAST_ROOM_BYTES);
        Cut { items, room_bytes: (was_refused || sent > share(window, 90)).then_some(room_bytes) }
    }

    /// The user's last message, if it would go. It is what the model is working on.
    fn last_words_in(&self, items: usize) -> Option<(&str, &[Image])> {
        let mut said = self.transcript.iter().enumerate().rev().filter_map(|(index, item)| match item {
            Item::User { text, images } if !text.starts_with("<notice>") => {
                Some((index, (text.as_str(), &images[..])))
            }
            Item::User { .. } | Item::Assistant { .. } | Item::ToolResult { .. } => None,
        });
        said.next().filter(|(index, _)| *index < items).map(|(_, words)| words)
    }
}

fn share(whole: u64, percent: u64) -> u64 {
    whole / 100 * percent + whole % 100 * percent / 100
}

fn bytes_of(items: &[Item]) -> u64 {
    let own = |item: &Item| match item {
        Item::User { text, .. } | Item::ToolResult { text, .. } => text.len(),
        Item::Assistant { text, calls, .. } => {
            text.len() + calls.iter().map(|call| call.name.len() + call.arguments.len()).sum::<usize>()
        }
    };
    items.iter().map(|item| own(item) as u64 + ITEM_BYTES + item.images().len() as u64 * IMAGE_BYTES).sum()
}

/// Long items lose their middles first, and then the whole does.
fn as_text(items: &[Item], room: usize) -> String {
    let lines = items.iter().map(|item| match item {
        Item::User { text, .. } => format!("[user] {text}"),
        Item::Assistant { text, calls, .. } => calls.iter().fold(format!("[you] {text}"), |whole, call| {
            format!("{whole}\n[you called {}] {}", call.name, call.arguments)
        }),
        Item::ToolResult { text, .. } => format!("[result] {text}"),
    });
    let (lines, mut most): (Vec<_>, _) = (lines.collect(), room);
    while most > LEAST_ITEM_BYTES && lines.iter().map(|line| line.len().min(most)).sum::<usize>() > room {
        most = most * 3 / 4;
    }
    let whole = lines.iter().map(|line| middle_cut(line, most)).collect::<Vec<_>>().join("\n");
    format!("This is the conversation so far, shortened.\n\n{}", middle_cut(&whole, room))
}

fn middle_cut(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.to_owned();
    }
    let boundary =
        |from: usize| (from..text.len()).find(|&index| text.is_char_boundary(index)).unwrap_or(text.len());
    format!("{}[…]{}", &text[..boundary(most / 2)], &text[boundary(text.len() - most / 2)..])
}
