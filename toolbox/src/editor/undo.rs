//! What a file held before its last changes, on disk so that it outlasts the toolbox.
//!
//! Each step is one file, named by its number, by whether there was a file before, and by the hash of what the
//! change wrote.

use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

const DEPTH: usize = 10;
const CREATED: &str = "created";

pub struct History(PathBuf);

pub struct Step(PathBuf);

impl History {
    pub fn of(folder: &Path, file: &Path) -> Self {
        Self(folder.join(hash(file.as_os_str().as_bytes())))
    }

    pub fn push(&self, before: Option<&[u8]>, after: &[u8]) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let steps = self.steps();
        let number = steps.last().and_then(|last| last.part(0).parse::<u64>().ok()).unwrap_or(0) + 1;
        let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
        draft.write_all(before.unwrap_or_default())?;
        draft.as_file().sync_data()?;
        let kind = if before.is_some() { "changed" } else { CREATED };
        draft.persist(self.0.join(format!("{number:012}-{kind}-{}", hash(after))))?;
        steps.into_iter().rev().skip(DEPTH - 1).for_each(Step::forget);
        Ok(())
    }

    /// What the file held before its last change, if it still holds what that change wrote.
    pub fn last(&self, now: Option<&[u8]>) -> Result<(Option<Vec<u8>>, Step), String> {
        if let Some(step) = self.steps().pop() {
            let before = (step.part(1) != CREATED)
                .then(|| fs::read(&step.0))
                .transpose()
                .map_err(|error| error.to_string())?;
            match now {
                Some(now) if hash(now) == step.part(2) => return Ok((before, step)),
                // That change never landed, or has been taken back already.
                _ if now == before.as_deref() => {
                    step.forget();
                    return Err("it has changed since: its last edit is taken back already. Undo again for the one before".into());
                }
                _ => {
                    return Err("it has changed since its last edit here, and undoing would lose that".into());
                }
            }
        }
        Err(format!("there is no edit to undo; the last {DEPTH} are kept"))
    }

    /// The oldest first.
    fn steps(&self) -> Vec<Step> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries
            .filter(|entry| !entry.file_name().as_bytes().starts_with(b"."))
            .map(|entry| entry.path())
            .collect();
        paths.sort();
        paths.into_iter().map(Step).collect()
    }
}

impl Step {
    /// One that stays is passed over the next time.
    pub fn forget(self) {
        let _ = fs::remove_file(self.0);
    }

    fn part(&self, index: usize) -> &str {
        self.0.file_name().and_then(|name| name.to_str()?.split('-').nth(index)).unwrap_or_default()
    }
}

fn hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..32].to_owned()
}
