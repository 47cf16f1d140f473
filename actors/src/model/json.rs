//! Reading JSON that models and providers write.

use serde_json::{Map, Value};

/// Parses `text`, with each half of a surrogate pair that stands alone replaced by U+FFFD.
pub fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text)
        .or_else(|error| serde_json::from_str(&without_lone_surrogates(text)).map_err(|_| error))
}

/// A call's arguments as an object. No text at all means no arguments.
pub fn arguments_object(arguments: &str) -> Result<Map<String, Value>, String> {
    if arguments.trim().is_empty() {
        return Ok(Map::new());
    }
    match parse(arguments) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => Err("the arguments are not a JSON object".into()),
        Err(error) => Err(format!("the arguments are not valid JSON ({error})")),
    }
}

/// Arguments that any provider will take back: as written if they are sound, else as understood, else none.
pub fn sound_arguments(arguments: &str) -> String {
    if serde_json::from_str::<Map<String, Value>>(arguments).is_ok() {
        return arguments.to_owned();
    }
    Value::Object(arguments_object(arguments).unwrap_or_default()).to_string()
}

/// A name that the model made up must not get every later request refused.
pub fn sound_name(name: &str) -> String {
    let allowed =
        |character: char| if character.is_ascii_alphanumeric() || character == '-' { character } else { '_' };
    if name.is_empty() { "unnamed".into() } else { name.chars().take(64).map(allowed).collect() }
}

/// The string at `key`, or nothing.
pub fn text_at<'a>(value: &'a Value, key: &str) -> &'a str {
    value[key].as_str().unwrap_or_default()
}

pub fn count_at(value: &Value, pointer: &str) -> u64 {
    value.pointer(pointer).and_then(Value::as_u64).unwrap_or_default()
}

/// Adds `more` to the string at `key`, starting one if need be.
pub fn append_at(object: &mut Map<String, Value>, key: &str, more: &str) {
    match object.get_mut(key) {
        Some(Value::String(text)) => text.push_str(more),
        _ => _ = object.insert(key.to_owned(), more.into()),
    }
}

pub fn comma_separated(values: impl IntoIterator<Item = Value>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}

fn without_lone_surrogates(text: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut mended = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find('\\') {
        mended.push_str(&rest[..start]);
        rest = &rest[start..];
        let (length, replacement) = match unit(rest) {
            Some(0xD800..0xDC00) if matches!(unit(&rest[6..]), Some(0xDC00..0xE000)) => (12, None),
            Some(0xD800..0xE000) => (6, Some("\\ufffd")),
            _ => (if rest.starts_with("\\\\") { 2 } else { 1 }, None),
        };
        mended.push_str(replacement.unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    mended + rest
}
