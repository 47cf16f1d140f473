//! The list of tools, and what they all have in common.

use std::sync::LazyLock;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::{code, editor, images, screen, shell, workflow};

/// A result, or in words why there is none.
pub type Outcome = Result<Reply, String>;

#[derive(Debug, Default)]
pub struct Reply {
    pub text: String,
    pub image: Option<(&'static str, Vec<u8>)>,
    pub ending: Option<shell::Ending>,
    pub has_failed: bool,
}

impl From<String> for Reply {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

/// Each tool as `tools/list` gives it.
pub fn definitions() -> &'static [Value] {
    static DEFINITIONS: LazyLock<Vec<Value>> = LazyLock::new(|| {
        vec![
            define::<shell::Arguments>("shell", false),
            define::<editor::Arguments>("text_editor", false),
            define::<images::Arguments>("image_processor", true),
            define::<screen::NoArguments>("list_windows", true),
            define::<screen::Arguments>("screen_capture", true),
            define::<workflow::Step>("workflow", false),
            define::<code::Arguments>("code_analysis", false),
        ]
    });
    &DEFINITIONS
}

/// The comments on a tool's arguments are its description.
fn define<T: JsonSchema>(name: &str, only_reads: bool) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    let description = schema.remove("description").and_then(|text| Some(text.as_str()?.replace('\n', " ")));
    let properties = schema.ensure_object().entry("properties").or_insert(json!({}));
    properties.as_object_mut().into_iter().flat_map(Map::values_mut).for_each(simplify);
    json!({"name": name, "description": description, "inputSchema": schema, "annotations": {"readOnlyHint": only_reads}})
}

/// Drops what only tells of Rust's types: that an optional argument may be null, and a number's width.
fn simplify(property: &mut Value) {
    let Some(fields) = property.as_object_mut() else { return };
    fields.retain(|keyword, _| keyword != "format" && keyword != "default");
    if let Some(first) = fields.get("type").and_then(|kinds| kinds.get(0)).cloned() {
        fields.insert("type".into(), first);
    }
    if let Some(Value::Array(choices)) = fields.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    fields.get_mut("items").map(simplify);
}

/// A null counts as left out, since some models fill in every argument.
pub fn arguments<T: DeserializeOwned>(mut given: Map<String, Value>) -> Result<T, String> {
    given.retain(|_, value| !value.is_null());
    // serde would take `{"write": null}` for the choice `write`, and no approval rule would see that.
    if let Some((name, _)) = given.iter().find(|(_, value)| value.is_object()) {
        return Err(format!("the argument \"{name:.80}\" is wrong: no argument is an object"));
    }
    serde_path_to_error::deserialize(Value::Object(given)).map_err(|error| match error.path().iter().next() {
        Some(_) => format!("the argument \"{}\" is wrong: {:.300}", error.path(), error.inner().to_string()),
        None => format!("the arguments are wrong: {}", error.inner()),
    })
}

pub fn required<T>(value: Option<T>, name: &str) -> Result<T, String> {
    value.ok_or_else(|| format!("the argument \"{name}\" is required"))
}
