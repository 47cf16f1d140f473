//! Lasting rules, by tool and by the start of a command.

use serde::{Deserialize, Serialize};

use super::deed::Deed;
use super::script::Part;
use crate::model::text_at;

/// Before a rule's words, it says that they are the whole command and not only its start.
pub const EXACTLY: &str = "exactly:";
/// Commands that do the same kind of thing whatever follows, so that a rule for one may stand for them all.
const SAFE_STARTS: [(&str, &[&str]); 6] = [
    ("git", &["status", "log", "diff", "show", "blame", "add", "commit"]),
    ("cargo", &["build", "check", "clippy", "doc", "fmt", "test"]),
    ("go", &["build", "test", "vet"]),
    ("npm", &["test"]),
    ("pnpm", &["test"]),
    ("yarn", &["test"]),
];

/// Names calls: `python`, `server/tool`, `server/*`, `shell(cargo test)`, `shell(exactly: rm -rf build)` or
/// `text_editor(view)`. Make one with `parse`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub(super) tool: String,
    /// The first words of a command. With none, every call to the tool.
    pub(super) words: Vec<String>,
}

impl Rule {
    /// The tool that it names, or the start of tools' names and a `*`.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    fn whole_command(&self) -> Option<&[String]> {
        self.words.split_first().filter(|(first, _)| *first == EXACTLY).map(|(_, words)| words)
    }

    fn fits(&self, part: &Part) -> bool {
        self.whole_command().map_or_else(|| part.starts_with(&self.words), |words| part.is_exactly(words))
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
    let passes = |part: &Part| rules.iter().any(|rule| rule.is_about(deed) && rule.fits(part));
    rules.iter().any(|rule| rule.covers(deed))
        || deed.script.as_ref().is_some_and(|script| script.is_plain && script.parts.iter().all(passes))
}

pub fn denying(rules: &[Rule], deed: &Deed) -> Option<String> {
    let is_in_script = |rule: &Rule| {
        let Some(script) = deed.script.as_ref().filter(|_| rule.is_about(deed)) else { return false };
        match rule.whole_command() {
            Some(words) => script.may_run_exactly(words),
            None => script.may_run(&rule.words),
        }
    };
    rules.iter().find(|rule| rule.covers(deed) || is_in_script(rule)).map(Rule::to_string)
}

/// For each part, its start if that is safe and else exactly that command. None for one that runs what it is fed.
pub fn suggested_for(deed: &Deed) -> Vec<String> {
    let Some(script) = &deed.script else {
        return if deed.name.contains('/') { vec![deed.name.clone()] } else { Vec::new() };
    };
    let start_of = |part: &Part| {
        if part.is_wrapper() || part.is_bare_interpreter() {
            return None;
        }
        let is_safe = |program: &str, second: &str| {
            SAFE_STARTS.iter().any(|(own, seconds)| *own == program && seconds.contains(&second))
        };
        let words = match part.0.as_slice() {
            [Some(program), Some(second), ..] if is_safe(program, second) => {
                vec![program.clone(), second.clone()]
            }
            all => [Some(EXACTLY.to_owned())].iter().chain(all).cloned().collect::<Option<_>>()?,
        };
        let rule = Rule { tool: deed.name.clone(), words };
        let text = rule.to_string();
        (text.parse() == Ok(rule)).then_some(text)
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
