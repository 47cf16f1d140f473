//! Lasting rules, by tool and by the start of a command.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::deed::Deed;
use super::script::Part;
use crate::model::text_at;
use crate::{Error, ErrorKind};

const MAX_BYTES: usize = 1000;
const EDITOR_COMMANDS: [&str; 5] = ["view", "write", "str_replace", "insert", "undo_edit"];
const WITH_COMMANDS: [&str; 2] = ["shell", "text_editor"];

/// Names calls: `python`, `server/tool`, `server/*`, `shell(cargo test)` or `text_editor(view)`. Make one with `parse`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    tool: String,
    /// The first words of a command. With none, every call to the tool.
    words: Vec<String>,
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid =
            |problem: &str| Error::new(ErrorKind::Invalid, format!("the rule {text:.80?} {problem}"));
        if text.len() > MAX_BYTES {
            return Err(invalid(&format!("is over {MAX_BYTES} bytes")));
        }
        let (tool, start) = match text.trim().split_once('(') {
            Some((tool, rest)) => {
                (tool.trim(), rest.strip_suffix(')').ok_or_else(|| invalid("has no closing bracket"))?.trim())
            }
            None => (text.trim(), ""),
        };
        // Other agents end a prefix so.
        let start = start
            .strip_suffix(":*")
            .or(start.strip_suffix(" *"))
            .or((start == "*").then_some(""))
            .unwrap_or(start);
        let mut words = shlex::split(start).ok_or_else(|| invalid("has a quote that is not closed"))?;
        if tool == "text_editor" && words == ["create"] {
            words = vec!["write".into()];
        }
        if tool.is_empty() || tool.trim_end_matches('*').contains('*') {
            Err(invalid("must begin with a tool's name, in which only the end may be *"))
        } else if !start.is_empty() && !WITH_COMMANDS.contains(&tool) {
            Err(invalid("has a command, which only shell(...) and text_editor(...) may"))
        } else if words.iter().any(|word| ["&&", "||", "|", ";", "&"].contains(&word.as_str()))
            || (words.is_empty() && !start.is_empty())
        {
            Err(invalid("must name the start of one command; give each part a rule of its own"))
        } else if start.ends_with('*') {
            Err(invalid("ends in a * within a word; a rule names whole words, as in shell(git push)"))
        } else if tool == "text_editor"
            && !words.is_empty()
            && !EDITOR_COMMANDS.contains(&words.join(" ").as_str())
        {
            Err(invalid(&format!("must name one of the editor's commands: {}", EDITOR_COMMANDS.join(", "))))
        } else {
            Ok(Self { tool: tool.into(), words })
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match shlex::try_join(self.words.iter().map(String::as_str)) {
            Ok(start) if start.is_empty() => out.write_str(&self.tool),
            start => write!(out, "{}({})", self.tool, start.unwrap_or_default()),
        }
    }
}

impl Rule {
    /// The tool that it names, or the start of tools' names and a `*`.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    fn is_about(&self, deed: &Deed) -> bool {
        let fits = |name: &String| {
            self.tool.strip_suffix('*').map_or(*name == self.tool, |start| name.starts_with(start))
        };
        fits(&deed.name) || fits(&deed.alias)
    }

    fn covers(&self, deed: &Deed) -> bool {
        let command = match text_at(&deed.arguments, "command") {
            "create" => "write",
            command => command,
        };
        self.is_about(deed)
            && (self.words.is_empty() || (deed.name == "text_editor" && self.words == [command]))
    }
}

/// A compound command passes only if each part does.
pub fn allow(rules: &[Rule], deed: &Deed) -> bool {
    let passes = |part: &Part| rules.iter().any(|rule| rule.is_about(deed) && part.starts_with(&rule.words));
    rules.iter().any(|rule| rule.covers(deed))
        || deed.script.as_ref().is_some_and(|script| script.is_plain && script.parts.iter().all(passes))
}

pub fn denying(rules: &[Rule], deed: &Deed) -> Option<String> {
    let is_in_script = |rule: &Rule| {
        rule.is_about(deed) && deed.script.as_ref().is_some_and(|script| script.may_run(&rule.words))
    };
    rules.iter().find(|rule| rule.covers(deed) || is_in_script(rule)).map(Rule::to_string)
}

/// A program and its subcommand, or else the whole command. None for one that runs whatever follows it.
pub fn suggested_for(deed: &Deed) -> Vec<String> {
    let Some(script) = &deed.script else {
        return if deed.name.contains('/') { vec![deed.name.clone()] } else { Vec::new() };
    };
    let start_of = |part: &Part| {
        let is_subcommand = |word: &str| {
            word.starts_with(char::is_alphabetic)
                && word.chars().all(|one| one.is_ascii_lowercase() || one == '-')
        };
        let words: Vec<_> = match part.0.as_slice() {
            _ if part.is_wrapper() || part.is_bare_interpreter() => return None,
            [Some(program), Some(second), ..] if is_subcommand(second) => {
                vec![program.clone(), second.clone()]
            }
            all => all.iter().cloned().collect::<Option<_>>()?,
        };
        let rule = Rule { tool: deed.name.clone(), words }.to_string();
        rule.parse::<Rule>()
            .is_ok_and(|read| part.starts_with(&read.words) && read.to_string() == rule)
            .then_some(rule)
    };
    let mut rules = script
        .parts
        .iter()
        .map(start_of)
        .collect::<Option<Vec<_>>>()
        .filter(|_| script.is_plain)
        .unwrap_or_default();
    rules.dedup();
    rules
}
