//! The diff of an edit, which a person reads before they allow it and the model gets afterwards.

use std::time::Duration;

const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// The hunks of a unified diff, with nothing left out. Returns `None` if only line ends differ.
pub fn hunks(content: &str, changed: &str) -> Option<String> {
    let (old, new) = (content.replace("\r\n", "\n"), changed.replace("\r\n", "\n"));
    // A lone CR must not begin a line of the diff, so the lines are split here.
    let (old, new) = (Vec::from_iter(old.split_inclusive('\n')), Vec::from_iter(new.split_inclusive('\n')));
    let changes =
        similar::TextDiff::configure().timeout(DIFF_TIMEOUT).newline_terminated(true).diff_slices(&old, &new);
    Some(changes.unified_diff().to_string()).filter(|hunks| !hunks.is_empty())
}
