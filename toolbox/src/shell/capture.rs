//! One command's output: all of it in a capped file, and its head and tail in memory.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::process::locked;

const HEAD_BYTES: usize = 8 << 10;
const TAIL_BYTES: usize = 16 << 10;
const FILE_BYTES: usize = 64 << 20;
pub const FILE_PREFIX: &str = "shell-";
const KEPT_FOR: Duration = Duration::from_secs(7 * 86_400);

pub struct Capture {
    pub path: PathBuf,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    head: Vec<u8>,
    /// The last bytes, which may be in the head too.
    tail: Vec<u8>,
    total: usize,
    /// How much of the total has been taken.
    taken: usize,
    unsaved: Vec<u8>,
    saved: usize,
    file: Option<File>,
    cannot_save: bool,
}

pub fn new_file_in(folder: &Path) -> PathBuf {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    folder.join(format!("{FILE_PREFIX}{}-{}.log", now.as_nanos(), std::process::id()))
}

pub fn remove_old_files_in(folder: &Path, prefix: &str) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_output =
            entry.file_name().to_str().is_some_and(|name| name.starts_with(prefix) && name.ends_with(".log"));
        if is_output
            && entry
                .metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|at| at + KEPT_FOR < SystemTime::now())
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

impl Capture {
    pub fn new(path: PathBuf) -> Self {
        Self { path, kept: Mutex::default() }
    }

    pub fn write(&self, bytes: &[u8]) {
        let kept = &mut *locked(&self.kept);
        let up_to = |limit: usize| &bytes[..bytes.len().min(limit.saturating_sub(kept.total))];
        kept.head.extend_from_slice(up_to(HEAD_BYTES));
        kept.unsaved.extend_from_slice(up_to(FILE_BYTES));
        kept.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        kept.tail.drain(..kept.tail.len().saturating_sub(TAIL_BYTES));
        kept.total += bytes.len();
        if kept.is_cut() {
            kept.save(&self.path);
        }
    }

    /// Not done at each write, so that a quick command with little output costs no file.
    pub fn save(&self) {
        locked(&self.kept).save(&self.path);
    }

    /// The whole lines that are new, or of a flood only the last.
    pub fn take_lines(&self) -> Option<String> {
        let mut kept = locked(&self.kept);
        let (skipped, new) = kept.untaken();
        let last = |end: u8| new.iter().rposition(|&byte| byte == end);
        // A progress bar ends no line.
        let end = last(b'\n').or_else(|| last(b'\r'))? + 1;
        let lines = String::from_utf8_lossy(&new[..end]).into_owned();
        kept.taken += skipped + end;
        Some(lines)
    }

    /// What is new, or the end of that and where the rest is. It ends a line.
    pub fn take_rest(&self) -> String {
        let mut kept = locked(&self.kept);
        kept.save(&self.path);
        let text = match kept.untaken() {
            (0, new) => String::from_utf8_lossy(new).into_owned(),
            (skipped, new) => format!("{}\n{}", kept.omission(skipped, &self.path), from_character(new)),
        };
        kept.taken = kept.total;
        ended(text)
    }

    /// All of it, or its head and tail and where the rest is. It ends a line.
    pub fn finish(self, keeps_file: bool) -> String {
        let kept = locked(&self.kept);
        if kept.is_cut() {
            let head = String::from_utf8_lossy(&kept.head);
            let omission = kept.omission(kept.total - HEAD_BYTES - TAIL_BYTES, &self.path);
            return ended(format!(
                "{}\n{omission}\n{}",
                head.trim_end_matches('\u{fffd}'),
                from_character(&kept.tail)
            ));
        }
        if kept.file.is_some() && !keeps_file {
            let _ = fs::remove_file(&self.path);
        }
        let after_head = &kept.tail[kept.tail.len() - (kept.total - kept.head.len())..];
        ended(String::from_utf8_lossy(&[&kept.head, after_head].concat()).into_owned())
    }
}

impl Kept {
    fn is_cut(&self) -> bool {
        self.total > HEAD_BYTES + TAIL_BYTES
    }

    /// How many of the new bytes are no longer in memory, and the rest.
    fn untaken(&self) -> (usize, &[u8]) {
        let new = self.total - self.taken;
        (new.saturating_sub(self.tail.len()), &self.tail[self.tail.len().saturating_sub(new)..])
    }

    /// A full disk ends the file early, and costs the command nothing else.
    fn save(&mut self, path: &Path) {
        let bytes = std::mem::take(&mut self.unsaved);
        if !bytes.is_empty() && !self.cannot_save {
            self.cannot_save = self.append(path, &bytes).is_err();
        }
    }

    fn append(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        if self.file.is_none() {
            path.parent()
                .map_or(Ok(()), |folder| fs::DirBuilder::new().recursive(true).mode(0o700).create(folder))?;
            self.file = Some(File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?);
        }
        self.file.iter_mut().try_for_each(|file| file.write_all(bytes))?;
        self.saved += bytes.len();
        Ok(())
    }

    fn omission(&self, bytes: usize, path: &Path) -> String {
        let rest = match self.saved {
            0 => "It could not be saved".to_owned(),
            saved if saved < self.total => format!("Its first {saved} bytes are in {}", path.display()),
            _ => format!("All of it is in {}", path.display()),
        };
        format!("[... {bytes} of the output's {} bytes omitted. {rest} ]", self.total)
    }
}

/// Without the part of a character that a cut went through.
fn from_character(bytes: &[u8]) -> String {
    let start = bytes.iter().take(3).take_while(|&&byte| byte & 0xC0 == 0x80).count();
    String::from_utf8_lossy(&bytes[start..]).into_owned()
}

fn ended(text: String) -> String {
    if text.is_empty() || text.ends_with('\n') { text } else { text + "\n" }
}
