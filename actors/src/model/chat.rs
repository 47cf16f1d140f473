//! OpenAI's Chat Completions, as its many imitators speak it.

use serde_json::{Map, Value, json};

use super::body::Body;
use super::decoder::{CallIds, Chunk, Dialect, MAX_CALLS, MAX_PARTS, Step, check_count};
use super::json::{append_at, count_at, sound_arguments, sound_name, text_at};
use super::{Context, Failure, Item, Native, Reply, ToolCall, Usage};

pub fn encode(context: &Context, transcript: &[Item]) -> String {
    let model = &context.model;
    let mut body = Body::default();
    body.raw(r#"{"model":"#)
        .string(&model.name)
        .raw(r#","stream":true,"stream_options":{"include_usage":true}"#);
    if let Some(tokens) = model.max_output_tokens {
        body.raw(&format!(r#","max_tokens":{tokens}"#));
    }
    if let Some(effort) = context.effort {
        body.raw(r#","reasoning_effort":"#).raw(&effort.json());
    }
    // Other models cache unasked, and strict servers refuse fields that they do not know.
    if model.provider == "openrouter" && model.name.starts_with("anthropic/") {
        body.raw(r#","cache_control":{"type":"ephemeral"}"#);
    }
    body.raw(r#","tools":["#);
    for tool in &context.tools {
        body.element(r#"{"type":"function","function":{"#).tool(tool, "parameters").raw("}}");
    }
    body.raw(r#"],"messages":[{"role":"system","content":"#).string(&context.instructions).raw("}");
    let same_role =
        |first: &Item, second: &Item| std::mem::discriminant(first) == std::mem::discriminant(second);
    for run in transcript.chunk_by(same_role) {
        encode_run(&mut body, context, run);
    }
    body.finish("]}")
}

/// Many chat templates refuse two user messages in a row, and a tool message cannot hold an image. So a
/// run of items ends in at most one user message, with all of its text or all of its images.
fn encode_run(body: &mut Body, context: &Context, run: &[Item]) {
    let (mut said, mut shown) = (Vec::new(), Vec::new());
    for item in run {
        match item {
            Item::User { text, images } => {
                said.push(text.as_str());
                shown.extend(images);
            }
            Item::Assistant { text, calls, native } => match Native::json_for(native, &context.model) {
                Some(message) => _ = body.element(message),
                None => encode_assistant(body, text, calls),
            },
            Item::ToolResult { call_id, text, images, is_error: _ } => {
                body.element(r#"{"role":"tool","tool_call_id":"#).string(call_id);
                body.raw(r#","content":"#).string(text).raw("}");
                shown.extend(images);
            }
        }
    }
    if !said.is_empty() && shown.is_empty() {
        body.element(r#"{"role":"user","content":"#).string(&said.join("\n\n")).raw("}");
    }
    if !shown.is_empty() {
        let text =
            if said.is_empty() { "The images of the tool results above:".into() } else { said.join("\n\n") };
        body.element(r#"{"role":"user","content":[{"type":"text","text":"#).string(&text).raw("}");
        for image in shown {
            body.element(r#"{"type":"image_url","image_url":{"url":"#).data_url(image).raw("}}");
        }
        body.raw("]}");
    }
}

fn encode_assistant(body: &mut Body, text: &str, calls: &[ToolCall]) {
    body.element(r#"{"role":"assistant","content":"#);
    if text.is_empty() && !calls.is_empty() {
        body.raw("null")
    } else {
        body.string(text)
    };
    if !calls.is_empty() {
        body.raw(r#","tool_calls":["#);
        for call in calls {
            body.element(r#"{"id":"#).string(&call.id).raw(r#","type":"function","function":{"name":"#);
            body.string(&call.name).raw(r#","arguments":"#).string(&call.arguments).raw("}}");
        }
        body.raw("]");
    }
    body.raw("}");
}

#[derive(Default)]
pub struct Decoder {
    text: String,
    reasoning: String,
    /// The message's fields beyond content and calls, which must go back as they came.
    opaque: Map<String, Value>,
    details: Vec<Map<String, Value>>,
    calls: Vec<OpenCall>,
    usage: Usage,
    finish_reason: Option<String>,
}

#[derive(Default)]
struct OpenCall {
    index: Option<u64>,
    call: ToolCall,
    opaque: Map<String, Value>,
}

impl Dialect for Decoder {
    fn event(&mut self, event: Value, chunks: &mut Vec<Chunk>) -> Result<Step, Failure> {
        if let usage @ Value::Object(_) = &event["usage"] {
            self.usage = Usage {
                input: count_at(usage, "/prompt_tokens"),
                output: count_at(usage, "/completion_tokens"),
                cache_read: count_at(usage, "/prompt_tokens_details/cached_tokens"),
                cache_write: count_at(usage, "/prompt_tokens_details/cache_write_tokens"),
            };
        }
        let choice = &event["choices"][0];
        match text_at(choice, "finish_reason") {
            "" => {}
            "error" => return Err(Failure::of_event(&choice["error"])),
            reason => self.finish_reason = Some(reason.to_owned()),
        }
        let mut step = Step::Idle;
        let mut reasoned = false;
        for (key, value) in choice["delta"].as_object().into_iter().flatten() {
            match (key.as_str(), value) {
                ("content" | "refusal", Value::String(text)) if !text.is_empty() => {
                    self.text.push_str(text);
                    chunks.push(Chunk::Text(text.clone()));
                }
                ("reasoning_content" | "reasoning", Value::String(text)) if !text.is_empty() => {
                    append_at(&mut self.opaque, key, text);
                    // Some servers send the same words under both names.
                    if !std::mem::replace(&mut reasoned, true) {
                        self.reasoning.push_str(text);
                        chunks.push(Chunk::Reasoning(text.clone()));
                    }
                }
                ("reasoning_details", Value::Array(pieces)) if !pieces.is_empty() => {
                    pieces
                        .iter()
                        .filter_map(Value::as_object)
                        .try_for_each(|piece| self.add_detail(piece))?;
                }
                ("tool_calls", Value::Array(pieces)) if !pieces.is_empty() => {
                    pieces.iter().try_for_each(|piece| self.add_to_call(piece))?;
                }
                ("extra_content" | "reasoning_opaque", value) if !value.is_null() => {
                    self.opaque.insert(key.clone(), value.clone());
                }
                _ => continue,
            }
            step = Step::Progress;
        }
        Ok(step)
    }

    fn is_complete(&self) -> bool {
        self.finish_reason.is_some()
    }

    /// The calls are taken from the content, since some servers end them with `finish_reason: stop`.
    fn finish(mut self: Box<Self>, ids: &mut CallIds) -> Reply {
        self.calls.iter_mut().for_each(|open| open.call.id = ids.unique(&open.call.id));
        if !self.details.is_empty() {
            self.opaque.insert("reasoning_details".into(), json!(self.details));
        }
        let has_opaque = !self.opaque.is_empty() || self.calls.iter().any(|open| !open.opaque.is_empty());
        Reply {
            native: has_opaque.then(|| self.message().to_string()),
            cut_short: self.finish_reason.filter(|reason| reason == "length" || reason == "content_filter"),
            calls: self.calls.into_iter().map(|open| open.call).collect(),
            text: self.text,
            reasoning: self.reasoning,
            usage: self.usage,
        }
    }
}

impl Decoder {
    /// A piece belongs to the call with its index, else with its id, else to the last. A new id at a
    /// known index starts a new call if it comes with a name, as some servers number every call 0.
    fn add_to_call(&mut self, piece: &Value) -> Result<(), Failure> {
        let (index, id, function) = (piece["index"].as_u64(), text_at(piece, "id"), &piece["function"]);
        let name = text_at(function, "name");
        let is_it = |open: &OpenCall| match index {
            Some(_) => open.index == index && (id.is_empty() || name.is_empty() || open.call.id == id),
            None => id.is_empty() || open.call.id == id,
        };
        let is_closed =
            |open: &OpenCall| serde_json::from_str::<Map<String, Value>>(&open.call.arguments).is_ok();
        let begins_another = |open: &OpenCall| {
            !name.is_empty() && text_at(function, "arguments").starts_with('{') && is_closed(open)
        };
        let found = self.calls.iter().rposition(is_it).filter(|&found| !begins_another(&self.calls[found]));
        let position = found.unwrap_or_else(|| {
            self.calls.push(OpenCall { index, ..OpenCall::default() });
            self.calls.len() - 1
        });
        check_count(self.calls.len(), MAX_CALLS)?;

        let open = &mut self.calls[position];
        for (field, value) in [(&mut open.call.id, id), (&mut open.call.name, name)] {
            if field.is_empty() {
                field.push_str(value);
            }
        }
        match &function["arguments"] {
            Value::String(more) => open.call.arguments.push_str(more),
            whole @ Value::Object(_) => open.call.arguments = whole.to_string(),
            _ => {}
        }
        let fields = piece.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let unknown = fields.filter(|(key, _)| !["index", "id", "type", "function"].contains(&key.as_str()));
        open.opaque.extend(unknown.map(|(key, value)| (key.clone(), value.clone())));
        Ok(())
    }

    /// OpenRouter streams each reasoning block in pieces, which must go back as the one block.
    fn add_detail(&mut self, piece: &Map<String, Value>) -> Result<(), Failure> {
        let continues = |last: &&mut Map<String, Value>| {
            ["type", "index"].iter().all(|&key| last.get(key) == piece.get(key))
                && !piece.contains_key("data")
        };
        let Some(last) = self.details.last_mut().filter(continues) else {
            self.details.push(piece.clone());
            return check_count(self.details.len(), MAX_PARTS);
        };
        for (key, value) in piece {
            match (key.as_str(), value) {
                ("text" | "summary", Value::String(more)) => append_at(last, key, more),
                (_, Value::Null) => {}
                (_, Value::String(text)) if text.is_empty() => {}
                _ => _ = last.insert(key.clone(), value.clone()),
            }
        }
        Ok(())
    }

    fn message(&self) -> Value {
        let content =
            if self.text.is_empty() && !self.calls.is_empty() { Value::Null } else { json!(self.text) };
        let mut message = json!({"role": "assistant", "content": content});
        self.opaque.iter().for_each(|(key, value)| message[key] = value.clone());
        if !self.calls.is_empty() {
            let calls = self.calls.iter().map(|OpenCall { call, opaque, .. }| {
                let function =
                    json!({"name": sound_name(&call.name), "arguments": sound_arguments(&call.arguments)});
                let mut whole = json!({"id": call.id, "type": "function", "function": function});
                opaque.iter().for_each(|(key, value)| whole[key] = value.clone());
                whole
            });
            message["tool_calls"] = calls.collect();
        }
        message
    }
}
