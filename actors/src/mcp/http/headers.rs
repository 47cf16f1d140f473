//! The headers in which a stateless request repeats parts of its body, for the sake of proxies.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::Outgoing;
use crate::mcp::rpc;

pub const VERSION: &str = "mcp-protocol-version";
const MARK: &str = "x-mcp-header";
const ENCODED: (&str, &str) = ("=?base64?", "?=");
const HOLDS_DATA: [&str; 4] = ["default", "const", "enum", "examples"];

/// By header name in lower case, the path to the argument that it repeats.
type Mirrored = BTreeMap<String, Vec<String>>;

pub(super) fn of(outgoing: &Outgoing) -> HeaderMap {
    let (method, params) = (outgoing.method(), &outgoing.message["params"]);
    let name = match method {
        rpc::CALL_TOOL | "prompts/get" => params["name"].as_str(),
        "resources/read" => params["uri"].as_str(),
        _ => None,
    };
    let mut headers = HeaderMap::new();
    let mut add = |name: &str, value: &str| {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(encoded(value))) {
            headers.insert(name, value);
        }
    };
    add(VERSION, outgoing.stateless_version().unwrap_or_default());
    add("mcp-method", method);
    name.inspect(|name| add("mcp-name", name));
    let tool =
        name.filter(|_| method == rpc::CALL_TOOL).and_then(|name| outgoing.catalogue.as_ref()?.tool(name));
    let mirrored =
        tool.and_then(|tool| mirrored_parameters(&rpc::value(&tool.definition)["inputSchema"]).ok());
    for (header, path) in mirrored.unwrap_or_default() {
        let value = path.iter().fold(&params["arguments"], |value, key| &value[key]);
        if !value.is_null() {
            add(&header, &rpc::text_or_json(value));
        }
    }
    headers
}

/// The arguments that a tool wants in headers too, or how it breaks the rules for that.
pub fn mirrored_parameters(schema: &Value) -> Result<Mirrored, String> {
    let mut found = Mirrored::new();
    search(schema, Some(Vec::new()), &mut found)?;
    Ok(found)
}

/// There is a `path` for as long as only `properties` led here.
fn search(schema: &Value, path: Option<Vec<String>>, found: &mut Mirrored) -> Result<(), String> {
    if let Some(mark) = schema.get(MARK) {
        let header = mark.as_str().filter(|name| HeaderName::try_from(*name).is_ok());
        let header =
            header.ok_or_else(|| format!("its {MARK} {:.80} cannot name a header", mark.to_string()))?;
        let is_primitive =
            |kind: &Value| ["string", "integer", "boolean"].iter().any(|allowed| kind == allowed);
        let is_plain = match &schema["type"] {
            Value::Array(kinds) => kinds.iter().all(|kind| is_primitive(kind) || kind == "null"),
            kind => is_primitive(kind),
        };
        let path = path.clone().filter(|path| is_plain && !path.is_empty());
        let path =
            path.ok_or_else(|| format!("its {MARK} {header} is not on a plain string, integer or boolean"))?;
        if found.insert(format!("mcp-param-{}", header.to_ascii_lowercase()), path).is_some() {
            return Err(format!("its {MARK} {header} is there twice"));
        }
    }
    for (keyword, inner) in schema.as_object().into_iter().flatten() {
        match inner {
            _ if HOLDS_DATA.contains(&keyword.as_str()) => {}
            Value::Object(properties) if keyword == "properties" => {
                for (name, property) in properties {
                    search(property, path.as_ref().map(|path| [path, &[name.clone()][..]].concat()), found)?;
                }
            }
            Value::Array(branches) => branches.iter().try_for_each(|branch| search(branch, None, found))?,
            _ => search(inner, None, found)?,
        }
    }
    Ok(())
}

fn encoded(value: &str) -> String {
    let (start, end) = ENCODED;
    let is_plain = value.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
        && value.trim() == value
        && !(value.starts_with(start) && value.ends_with(end));
    if is_plain { value.to_owned() } else { format!("{start}{}{end}", BASE64_STANDARD.encode(value)) }
}
