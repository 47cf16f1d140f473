//! Changes to text. What is not changed keeps its bytes, and new lines end as their neighbours do.

use super::text::Splice;
use super::view::numbered;

const MOST_CANDIDATES: usize = 8;
const MOST_COUNTED: usize = 1000;
const COMPARED_CHARACTERS: usize = 200;
const LEAST_LIKENESS: f32 = 0.6;

/// Text with a CR in it means its line ends.
pub fn rewrite(old: &str, new: &str) -> String {
    if old.contains('\n') && !new.contains('\r') { with_ends(new, usual_end(old)) } else { new.to_owned() }
}

pub fn replace(content: &str, old_str: &str, new_str: &str) -> Result<Splice, String> {
    if old_str.is_empty() {
        return Err("the argument \"old_str\" is empty; use `write` or `insert`".into());
    }
    let (plain, wanted) = (with_ends(content, "\n"), with_ends(old_str, "\n"));
    // Matches may overlap, as "aa" does in "aaa".
    let after = |&last: &usize| {
        let from = last + plain[last..].chars().next()?.len_utf8();
        Some(from + plain[from..].find(&wanted)?)
    };
    let starts: Vec<_> = std::iter::successors(plain.find(&wanted), after).take(MOST_COUNTED).collect();
    let [start] = starts[..] else { return Err(mismatch(&plain, &wanted, &starts)) };
    let (start, end) = (own_offset(content, start), own_offset(content, start + wanted.len()));
    let line_end = content[start..]
        .find('\n')
        .map_or_else(|| usual_end(content), |next| end_of(&content[..=start + next]));
    Ok(Splice { range: start..end, text: with_ends(new_str, line_end) })
}

pub fn insert(content: &str, after_line: usize, text: &str) -> Result<Splice, String> {
    let lines: Vec<_> = content.split_inclusive('\n').collect();
    let Some((before, after)) = lines.split_at_checked(after_line) else {
        return Err(format!(
            "the argument \"insert_line\" is from 0 to {}, the file's last line",
            lines.len()
        ));
    };
    let neighbour = before.last().or(after.first()).filter(|line| line.ends_with('\n'));
    let line_end = neighbour.map_or_else(|| usual_end(content), |line| end_of(line));
    let (before, text) = (before.concat(), with_ends(text, line_end));
    let text = text.strip_suffix(line_end).unwrap_or(&text);
    // A file that ends with no line end stays so.
    let text = if before.is_empty() || before.ends_with('\n') { [text, line_end] } else { [line_end, text] };
    Ok(Splice { range: before.len()..before.len(), text: text.concat() })
}

fn mismatch(plain: &str, wanted: &str, starts: &[usize]) -> String {
    let lines: Vec<_> = plain.lines().collect();
    let around = |line: usize, length: usize| {
        let shown = line.saturating_sub(1)..(line + length.min(6) + 1).min(lines.len());
        shown.map(|index| numbered(index + 1, lines[index])).collect::<String>()
    };
    let length = wanted.lines().count();
    if starts.is_empty() {
        let like = likest(&lines, wanted)
            .into_iter()
            .map(|line| around(line, length))
            .collect::<Vec<_>>()
            .join("--\n");
        let advice =
            if like.is_empty() { "View the file again." } else { "It must match exactly. The nearest:\n" };
        return format!("\"old_str\" is not in the file. {advice}{like}");
    }
    let places = starts
        .iter()
        .take(MOST_CANDIDATES)
        .map(|&start| around(plain[..start].matches('\n').count(), length));
    let count = if starts.len() == MOST_COUNTED { "very many".to_owned() } else { starts.len().to_string() };
    format!(
        "\"old_str\" is in the file {count} times. Add text around it until it is there once:\n{}",
        places.collect::<Vec<_>>().join("--\n")
    )
}

/// Where `wanted` would start, going by the lines that are most like its longest.
fn likest(lines: &[&str], wanted: &str) -> Vec<usize> {
    let key = |line: &str| line.trim().chars().take(COMPARED_CHARACTERS).collect::<String>();
    let Some((offset, longest)) = wanted.lines().map(key).enumerate().max_by_key(|(_, line)| line.len())
    else {
        return Vec::new();
    };
    let words: Vec<_> = longest
        .split(|character: char| !character.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let likeness =
        |line: &str| words.iter().filter(|word| line.contains(**word)).count() as f32 / words.len() as f32;
    let mut ranked: Vec<_> = lines
        .iter()
        .map(|line| likeness(line))
        .zip(0_usize..)
        .filter(|(like, _)| *like >= LEAST_LIKENESS)
        .collect();
    ranked.sort_by(|one, other| other.0.total_cmp(&one.0));
    ranked.into_iter().take(3).map(|(_, line)| line.saturating_sub(offset)).collect()
}

/// The offset in `content` of what is at `plain_offset` once each CRLF is an LF.
fn own_offset(content: &str, plain_offset: usize) -> usize {
    content.match_indices("\r\n").fold(plain_offset, |offset, (at, _)| offset + usize::from(at < offset))
}

fn with_ends(text: &str, line_end: &str) -> String {
    text.replace("\r\n", "\n").replace('\n', line_end)
}

fn usual_end(content: &str) -> &'static str {
    if content.matches("\r\n").count() * 2 > content.matches('\n').count() { "\r\n" } else { "\n" }
}

fn end_of(line: &str) -> &'static str {
    if line.ends_with("\r\n") { "\r\n" } else { "\n" }
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn a_replacement_changes_no_byte_outside_its_match(before in "(a|é|\n|\r\n){0,12}", after in "(a|é|\n|\r\n){0,12}", inner in "\n|\r\n") {
        let content = format!("{before}X{inner}Y{after}");
        let replaced = replace(&content, "X\nY", "P\nQ").map(|splice| splice.applied_to(&content));
        proptest::prop_assert_eq!(replaced, Ok(format!("{before}P{inner}Q{after}")));
    }
}
