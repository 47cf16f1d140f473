//! A file that a tool works on: viewing it, changing it, and keeping track of both.

use std::path::PathBuf;

use encoding_rs::Encoding;

use super::file::{self, path_error, resolve};
use super::seen::Seen;
use super::text::{Splice, Text, spliced};
use super::undo::History;
use super::view::{self, truncate};
use super::{edits, ignored, preview, records};
use crate::tool::{Options, Reply};

const MAX_DIFF_BYTES: usize = 12 << 10;
const IS_BINARY: &str = "is a binary file. If it is an image, Python's show() displays it. If it is UTF-16 with no BOM, \
    give the argument \"encoding\"";

/// A file that may be worked on, and what it holds if it exists.
pub struct OpenFile<'a> {
    options: &'a Options,
    pub path: PathBuf,
    pub(super) bytes: Option<Vec<u8>>,
    encoding: Option<&'static Encoding>,
}

/// The real path of `given`, unless a .gitignore excludes it and the user has neither named nor attached it.
pub fn allowed_path(options: &Options, given: &str) -> Result<PathBuf, String> {
    let path = resolve(&options.workspace, given)?;
    // The toolbox's files of long output are always allowed, though they may be in a checkout of the user's home.
    if !options.respects_gitignore || path.parent() == Some(&options.state) {
        return Ok(path);
    }
    if options.permits.paths.iter().any(|named| named == given) {
        return Ok(path);
    }
    // If `given` is a link, a rule for the link counts too.
    let link = options.workspace.join(given);
    let link = link.parent().and_then(|folder| Some(folder.canonicalize().ok()?.join(link.file_name()?)));
    let rule_for = |path: &PathBuf| ignored::rule_for(path, &options.workspace);
    match rule_for(&path).or_else(|| rule_for(&link.filter(|link| *link != path)?)) {
        Some(rule) if !Seen::of(&options.state, &path).exists() => {
            Err(format!("{} is refused, because of {rule}", path.display()))
        }
        Some(_) | None => Ok(path),
    }
}

impl<'a> OpenFile<'a> {
    pub fn at(options: &'a Options, path: PathBuf) -> Result<Self, String> {
        Ok(Self { options, bytes: file::read(&path)?, path, encoding: None })
    }

    #[must_use]
    pub fn in_encoding(self, encoding: Option<&'static Encoding>) -> Self {
        Self { encoding, ..self }
    }

    pub fn text(&self) -> Result<Text<'_>, String> {
        self.decode(self.bytes.as_ref().ok_or_else(|| format!("there is no file {}", self.path.display()))?)
    }

    pub(super) fn decode<'b>(&self, bytes: &'b [u8]) -> Result<Text<'b>, String> {
        Text::decode(bytes, self.encoding).ok_or_else(|| format!("{} {IS_BINARY}", self.path.display()))
    }

    pub(super) fn content_of(&self, bytes: &[u8]) -> String {
        self.decode(bytes).map(|text| text.content).unwrap_or_default()
    }

    pub(super) fn view(&self, range: Option<&[i64]>) -> Result<String, String> {
        let seen = self.seen();
        let now = self.bytes.as_deref();
        if now.is_none() {
            seen.set(None);
        }
        let (lines, is_whole) = view::lines(&self.text()?, range)?;
        // Viewing a part of a changed file does not count as seeing the change, which may be elsewhere.
        if is_whole || seen.if_stale(now).is_none() || now.is_some_and(|now| seen.was_reported(now)) {
            seen.set(now);
        }
        Ok(lines)
    }

    pub(super) fn write(&self, file_text: &str) -> Result<Reply, String> {
        let old = self.decode(self.bytes.as_deref().unwrap_or_default())?;
        let splice = old.replaced_whole(edits::rewrite(&old.content, file_text));
        if splice.text != old.content {
            self.check_is_as_seen()?;
        }
        self.change(&old, &[splice])
    }

    /// Replacing or deleting a whole file must not lose a change that the caller has not seen.
    pub(super) fn check_is_as_seen(&self) -> Result<(), String> {
        let (seen, now) = (self.seen(), self.bytes.as_deref().unwrap_or_default());
        let Some(earlier) = seen.if_stale(self.bytes.as_deref()) else { return Ok(()) };
        seen.set_reported(now);
        let change = self.diff(&self.content_of(&earlier), Some(&self.content_of(now)));
        Err(format!(
            "{} has changed since you last viewed or wrote it, so nothing is written. View it again, and keep \
this change unless it is yours:\n{change}",
            self.path.display()
        ))
    }

    /// Makes the change in the encoding of `old`. The reply is the diff, and for a model one line.
    pub fn change(&self, old: &Text<'_>, splices: &[Splice]) -> Result<Reply, String> {
        let bytes = old.bytes_after(splices).map_err(|problem| path_error(&self.path, problem))?;
        let content = spliced(&old.content, splices);
        if self.bytes.as_ref() == Some(&bytes) {
            // A rewind expects a record of each edit that did not fail.
            self.record_change(Some(&bytes));
            let mut reply = String::from("The file has that content already.");
            if content.contains("\r\n") {
                reply += " Its line ends are CRLF, and are kept; the shell can change them.";
            }
            return Ok(reply.into());
        }
        self.prepare_for(Some(&bytes))?;
        file::write(&self.path, &bytes)?;
        self.record_change(Some(&bytes));
        let warning = self.decode(&bytes).map(|new| new.warning()).unwrap_or_default();
        let (name, count) = (self.name(), content.lines().count());
        let range = splices.first().map_or(0..0, |splice| splice.range.clone());
        let brief = if range == (0..old.content.len()) {
            format!("{warning}Wrote {name}: {count} lines.")
        } else {
            let first = old.content[..range.start].matches('\n').count() + 1;
            format!("{warning}Edited {name} at line {first}. It has {count} lines now.")
        };
        Ok(Reply::with_brief(warning + &self.diff(&old.content, Some(&content)), brief))
    }

    /// The history is written first, so that no crash leaves a change that cannot be undone.
    pub(super) fn prepare_for(&self, after: Option<&[u8]>) -> Result<(), String> {
        file::check_writable(&self.path, after.map_or(0, <[u8]>::len))?;
        let pushed = History::of(&self.options.state, &self.path).push(self.bytes.as_deref(), after);
        pushed.map_err(|error| format!("its undo history cannot be kept: {error}"))
    }

    /// Its path from the workspace, if it is in that.
    pub(super) fn name(&self) -> String {
        self.path.strip_prefix(&self.options.workspace).unwrap_or(&self.path).to_string_lossy().into_owned()
    }

    pub(super) fn undo(&self) -> Result<String, String> {
        let last = History::of(&self.options.state, &self.path).last(self.bytes.as_deref());
        let (before, step) = last.map_err(|problem| path_error(&self.path, problem))?;
        if let Some(bytes) = &before {
            file::check_writable(&self.path, 0)?;
            file::write(&self.path, bytes)?;
        } else {
            std::fs::remove_file(&self.path).map_err(|error| path_error(&self.path, error))?;
        }
        step.forget();
        self.record_change(before.as_deref());
        let restored = before.map(|bytes| self.content_of(&bytes));
        Ok(self.diff(&self.content_of(self.bytes.as_deref().unwrap_or_default()), restored.as_deref()))
    }

    pub(super) fn record_change(&self, after: Option<&[u8]>) {
        // Editing one place does not show the caller what someone else has changed in another.
        let seen = self.seen();
        if seen.if_stale(self.bytes.as_deref()).is_none() {
            seen.set(after);
        }
        // The edit has been made, so it must not be reported as failed.
        if self.options.is_supervised {
            let _ = records::record_edit(&self.options.state, &self.path, self.bytes.as_deref(), after);
        }
    }

    fn seen(&self) -> Seen {
        Seen::of(&self.options.state, &self.path)
    }

    pub(super) fn diff(&self, old: &str, new: Option<&str>) -> String {
        let name = self.name();
        let side = |exists: bool| if exists { &*name } else { "/dev/null" };
        let header = format!("--- {}\n+++ {}\n", side(self.bytes.is_some()), side(new.is_some()));
        let hunks = preview::hunks(old, new.unwrap_or_default()).unwrap_or_default();
        let diff: String = hunks.lines().map(view::clip_line).collect();
        truncate(header + &diff, MAX_DIFF_BYTES, "the rest of the diff")
    }
}
