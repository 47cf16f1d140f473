//! `text_editor`.

mod edits;
mod file;
mod ignored;
mod records;
mod seen;
mod text;
mod undo;
mod view;

use std::path::{Path, PathBuf};
use std::time::Duration;

use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::Deserialize;

pub use file::resolve;
pub use text::Text;

use self::seen::Seen;
use self::text::Splice;
use self::undo::History;
use crate::Options;
use crate::tools::{Outcome, Reply, required};

const DIFF_PATIENCE: Duration = Duration::from_secs(1);
const MAX_DIFF_BYTES: usize = 12 << 10;

/// View and edit text files. `view` shows a file with line numbers, or lists a folder. `write` creates or replaces a
/// file. `str_replace` replaces text that occurs exactly once. `insert` adds lines. `undo_edit` takes back the last
/// change to a file. Changes return a diff.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    command: Command,
    /// Absolute, or from the workspace
    path: String,
    /// For `view`: the first and last line, from 1. A last of -1 is the end
    view_range: Option<Vec<i64>>,
    /// For `write`
    file_text: Option<String>,
    /// For `str_replace`
    old_str: Option<String>,
    /// For `str_replace` and `insert`
    #[serde(alias = "insert_text")]
    new_str: Option<String>,
    /// For `insert`: the line after which to insert, or 0 for the start
    insert_line: Option<usize>,
    /// Only for a file that is not UTF-8, such as `gbk` or `windows-1252`
    encoding: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Command {
    View,
    #[serde(alias = "create")]
    Write,
    StrReplace,
    Insert,
    UndoEdit,
}

/// A file that may be worked on, and what it holds if it exists.
pub struct Opened<'a> {
    options: &'a Options,
    pub path: PathBuf,
    bytes: Option<Vec<u8>>,
    encoding: Option<&'static Encoding>,
}

pub fn run(options: &Options, arguments: Arguments) -> Outcome {
    let Arguments { command, path, view_range, file_text, old_str, new_str, insert_line, encoding } =
        arguments;
    let encoding =
        encoding.filter(|label| !label.is_empty()).as_deref().map(text::encoding_named).transpose()?;
    if path.ends_with('/') && !matches!(command, Command::View) {
        return Err("the argument \"path\" ends with a slash, and so names a folder".into());
    }
    let path = allowed(options, &path)?;
    if matches!(command, Command::View) && path.is_dir() {
        return Ok(view::folder(&path, options.respects_gitignore).into());
    }
    let file = Opened { encoding, ..Opened::at(options, path)? };
    let said = match command {
        Command::View => file.view(view_range.as_deref()),
        Command::Write => file.write(&required(file_text, "file_text")?),
        Command::StrReplace => {
            let (old, new_str) = (file.text()?, required(new_str, "new_str")?);
            file.change(&old, &edits::replace(&old.content, &required(old_str, "old_str")?, &new_str)?)
        }
        Command::Insert => {
            let (old, line) = (file.text()?, required(insert_line, "insert_line")?);
            file.change(&old, &edits::insert(&old.content, line, &required(new_str, "new_str")?)?)
        }
        Command::UndoEdit => file.undo(),
    };
    said.map(Reply::from)
}

/// The real path of `given`, unless a .gitignore excludes it.
pub fn allowed(options: &Options, given: &str) -> Result<PathBuf, String> {
    let path = resolve(&options.workspace, given)?;
    // The toolbox names files of long output, which may lie in a checkout of the user's home.
    let is_own = path.parent() == Some(&options.state);
    let link = options.workspace.join(given);
    let link = link
        .parent()
        .and_then(|folder| Some(folder.canonicalize().ok()?.join(link.file_name()?)))
        .filter(|link| *link != path);
    let rule = [Some(&path), link.as_ref()]
        .into_iter()
        .flatten()
        .find_map(|path| ignored::rule_for(path, &options.workspace));
    match rule.filter(|_| options.respects_gitignore && !is_own) {
        Some(rule) => Err(format!("{} is refused, because of {rule}", path.display())),
        None => Ok(path),
    }
}

impl<'a> Opened<'a> {
    pub fn at(options: &'a Options, path: PathBuf) -> Result<Self, String> {
        Ok(Self { options, bytes: file::read(&path)?, path, encoding: None })
    }

    pub fn text(&self) -> Result<Text<'_>, String> {
        self.decode(self.bytes.as_ref().ok_or_else(|| format!("there is no file {}", self.path.display()))?)
    }

    fn decode<'b>(&self, bytes: &'b [u8]) -> Result<Text<'b>, String> {
        Text::decode(bytes, self.encoding).ok_or_else(|| {
            format!(
                "{} is a binary file. If it is an image, Python's show() displays it. If it is UTF-16 with no BOM, \
                 give the argument \"encoding\"",
                self.path.display()
            )
        })
    }

    fn content_of(&self, bytes: &[u8]) -> String {
        self.decode(bytes).map(|text| text.content).unwrap_or_default()
    }

    fn view(&self, range: Option<&[i64]>) -> Result<String, String> {
        if self.bytes.is_none() {
            self.seen().set(None);
        }
        let ((shown, is_whole), seen, now) =
            (view::lines(&self.text()?, range)?, self.seen(), self.bytes.as_deref());
        // A part of the file may not be the part that has changed.
        if is_whole || seen.if_stale(now).is_none() || now.is_some_and(|now| seen.was_told(now)) {
            seen.set(now);
        }
        Ok(shown)
    }

    fn write(&self, file_text: &str) -> Result<String, String> {
        let now = self.bytes.as_deref().unwrap_or_default();
        let (old, seen) = (self.decode(now)?, self.seen());
        let splice = old.replaced_whole(edits::rewrite(&old.content, file_text));
        if let Some(earlier) = seen.if_stale(self.bytes.as_deref()).filter(|_| splice.text != old.content) {
            seen.set_told(now);
            let change = self.diff(&self.content_of(&earlier), Some(&old.content));
            return Err(format!(
                "{} has changed since you last viewed or wrote it, so nothing is written. View it again, and keep \
                 this change unless it is yours:\n{change}",
                self.path.display()
            ));
        }
        self.change(&old, &splice)
    }

    /// Makes the change in the encoding of `old`, and returns the diff.
    pub fn change(&self, old: &Text<'_>, splice: &Splice) -> Result<String, String> {
        let bytes = old.bytes_after(splice).map_err(|problem| shown(&self.path, problem))?;
        let content = splice.applied_to(&old.content);
        if self.bytes.as_ref() == Some(&bytes) {
            let ends = if content.contains("\r\n") {
                " Its line ends are CRLF, and are kept; the shell can change them."
            } else {
                ""
            };
            // A rewind expects a record of each edit that did not fail.
            self.note_change(Some(&bytes));
            return Ok(format!("The file has that content already.{ends}"));
        }
        file::check_writable(&self.path, bytes.len())?;
        // First, so that no crash leaves a change that cannot be undone.
        let history = self.history();
        history
            .push(self.bytes.as_deref(), &bytes)
            .map_err(|error| format!("its undo history cannot be kept: {error}"))?;
        file::write(&self.path, &bytes)?;
        self.note_change(Some(&bytes));
        let remark = self.decode(&bytes).map(|new| new.remark()).unwrap_or_default();
        Ok(remark + &self.diff(&old.content, Some(&content)))
    }

    fn undo(&self) -> Result<String, String> {
        let (before, step) =
            self.history().last(self.bytes.as_deref()).map_err(|problem| shown(&self.path, problem))?;
        match &before {
            Some(bytes) => {
                file::check_writable(&self.path, 0).and_then(|()| file::write(&self.path, bytes))?
            }
            None => std::fs::remove_file(&self.path).map_err(|error| shown(&self.path, error))?,
        }
        step.forget();
        self.note_change(before.as_deref());
        let restored = before.map(|bytes| self.content_of(&bytes));
        Ok(self.diff(&self.content_of(self.bytes.as_deref().unwrap_or_default()), restored.as_deref()))
    }

    fn note_change(&self, after: Option<&[u8]>) {
        // An edit of one place shows nothing of what another has changed elsewhere in the file.
        let seen = self.seen();
        if seen.if_stale(self.bytes.as_deref()).is_none() {
            seen.set(after);
        }
        // The edit has been made, so it must not be reported as failed.
        if self.options.is_supervised {
            let _ = records::note_edit(&self.options.state, &self.path, self.bytes.as_deref(), after);
        }
    }

    fn seen(&self) -> Seen {
        Seen::of(&self.options.state, &self.path)
    }

    fn history(&self) -> History {
        History::of(&self.options.state.join("undo"), &self.path)
    }

    fn diff(&self, old: &str, new: Option<&str>) -> String {
        let name = self.path.strip_prefix(&self.options.workspace).unwrap_or(&self.path).to_string_lossy();
        let side = |exists: bool| if exists { &*name } else { "/dev/null" };
        let (old, new_text) = (old.replace("\r\n", "\n"), new.unwrap_or_default().replace("\r\n", "\n"));
        let changes = similar::TextDiff::configure().timeout(DIFF_PATIENCE).diff_lines(&old, &new_text);
        let header = format!("--- {}\n+++ {}\n", side(self.bytes.is_some()), side(new.is_some()));
        let diff: String = changes.unified_diff().to_string().lines().map(view::clipped).collect();
        cut(header + &diff, MAX_DIFF_BYTES, "the rest of the diff")
    }
}

/// At most about `bytes` of `text`, in whole lines.
pub fn cut(text: String, bytes: usize, what: &str) -> String {
    if text.len() <= bytes {
        return text;
    }
    let end = text.as_bytes()[..bytes].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    format!("{}[... {what} is omitted: {} lines]", &text[..end], text[end..].lines().count())
}

pub fn shown(path: &Path, error: impl std::fmt::Display) -> String {
    format!("{}: {error}", path.display())
}
