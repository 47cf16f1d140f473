//! `code_analysis`.

mod outline;
mod rename;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Deserialize;
use tree_sitter::{ParseOptions, Parser, Tree};

use crate::Options;
use crate::editor::{Opened, allowed, cut, shown};
use crate::tools::{Outcome, required};

const MAX_OUTLINE_BYTES: usize = 48 << 10;
const PARSE_PATIENCE: Duration = Duration::from_secs(10);
/// Of the syntax tree, which is walked by recursion.
const MAX_DEPTH: usize = 300;

/// List a source file's imports and signatures, with line numbers: Python, Rust, JavaScript, TypeScript or Go. Or
/// rename a top-level Python function within its file, heeding scopes. `text_editor` can undo that.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    /// Absolute, or from the workspace
    path: String,
    /// The default is `outline`, which gives both imports and signatures
    #[serde(default)]
    action: Action,
    /// For `rename`
    old_name: Option<String>,
    /// For `rename`
    new_name: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    #[default]
    Outline,
    Imports,
    Signatures,
    Rename,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Language {
    Python,
    Rust,
    /// With JSX. Its grammar reads JavaScript too.
    Tsx,
    TypeScript,
    Go,
}

pub fn run(options: &Options, Arguments { path, action, old_name, new_name }: Arguments) -> Outcome {
    let path = allowed(options, &path)?;
    let language = Language::of(&path)?;
    let file = Opened::at(options, path)?;
    let text = file.text()?;
    if action != Action::Rename {
        let outline = outline::of(&text.content, language, action)?;
        return Ok(cut(outline, MAX_OUTLINE_BYTES, "the rest of the outline").into());
    }
    if language != Language::Python {
        return Err(shown(&file.path, "`rename` is for Python alone"));
    }
    let old_name = required(old_name, "old_name")?;
    let renamed = rename::function(&text.content, &old_name, &required(new_name, "new_name")?)?;
    let leftovers = rename::leftovers(&renamed, &old_name);
    Ok((leftovers + &file.change(&text, &text.replaced_whole(renamed))?).into())
}

impl Language {
    fn of(path: &Path) -> Result<Self, String> {
        Ok(match path.extension().and_then(|extension| extension.to_str()).unwrap_or_default() {
            "py" | "pyi" | "pyw" => Self::Python,
            "rs" => Self::Rust,
            "js" | "jsx" | "mjs" | "cjs" | "tsx" => Self::Tsx,
            "ts" | "mts" | "cts" => Self::TypeScript,
            "go" => Self::Go,
            _ => {
                return Err(shown(
                    path,
                    "the argument \"path\" names a file of Python, Rust, JavaScript, TypeScript or Go",
                ));
            }
        })
    }

    fn parse(self, source: &str) -> Result<Tree, String> {
        let grammar = match self {
            Self::Python => tree_sitter_python::LANGUAGE,
            Self::Rust => tree_sitter_rust::LANGUAGE,
            Self::Tsx => tree_sitter_typescript::LANGUAGE_TSX,
            Self::TypeScript => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
            Self::Go => tree_sitter_go::LANGUAGE,
        };
        let (mut parser, began) = (Parser::new(), Instant::now());
        parser.set_language(&grammar.into()).map_err(|error| error.to_string())?;
        let mut go_on = |_: &_| {
            if began.elapsed() < PARSE_PATIENCE { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let mut read = |offset: usize, _| source.as_bytes().get(offset..).unwrap_or_default();
        let tree = parser.parse_with_options(
            &mut read,
            None,
            Some(ParseOptions::new().progress_callback(&mut go_on)),
        );
        tree.ok_or_else(|| format!("the file was not parsed within {PARSE_PATIENCE:?}"))
    }
}

fn children(node: tree_sitter::Node<'_>) -> Vec<tree_sitter::Node<'_>> {
    node.named_children(&mut node.walk()).collect()
}
