//! What users write for the model in files: instructions, skills and commands. Everything here blocks on the disk.

mod commands;
mod front_matter;
mod instructions;
mod mentions;
mod paths;
mod skills;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use commands::{CommandInfo, CommandSource, command_in, words_of};
pub use instructions::Nested;
pub use skills::SKILL;

use crate::home::Owner;
use crate::sandbox::{Confinement, Sandbox, Sight, hidden_paths};
use crate::services::Services;

/// Each may hold `skills/` and `commands/`. A later one wins.
const IN_WORKSPACE: [&str; 3] = [".claude", ".agents", ".relume"];

/// Where a session's files are, and which of them may be read.
pub struct Guidance {
    home: PathBuf,
    workspace: PathBuf,
    /// The session's output folder.
    output: PathBuf,
    hidden: Vec<PathBuf>,
    /// A boxed session's. The daemon reads no more for it than the box could.
    sight: Option<Sight>,
}

/// The start of a file.
struct Text {
    content: String,
    is_cut: bool,
}

impl Guidance {
    pub fn of(services: &Services, session: &str, workspace: &Path, sandbox: Option<&Confinement>) -> Self {
        Self {
            home: services.home.0.clone(),
            workspace: workspace.into(),
            output: services.home.output_folder(Owner::new(
                session,
                &workspace.to_string_lossy(),
                sandbox.is_some(),
            )),
            hidden: hidden_paths(services, sandbox, session, workspace),
            sight: sandbox.map(|terms| Sight::of(services, terms, session, workspace)),
        }
    }

    /// With the sandbox that the session has chosen, if any, and the one that is in force.
    pub fn for_next_turn(
        services: &Services,
        session: &str,
        workspace: &str,
        (chosen, in_force): (Option<Sandbox>, Option<Confinement>),
    ) -> Self {
        let settings = services.settings().unwrap_or_else(|_| services.settings_or_default());
        let sandbox = chosen.unwrap_or(settings.sandbox).with(&settings.sandbox_access, workspace);
        Self::of(services, session, workspace.as_ref(), sandbox.or(in_force).as_ref())
    }

    fn folders(&self, kind: &str) -> Vec<PathBuf> {
        let own = IN_WORKSPACE
            .iter()
            .map(|folder| self.workspace.join(folder))
            .filter(|folder| *folder != self.home);
        std::iter::once(self.home.clone()).chain(own).map(|folder| folder.join(kind)).collect()
    }

    /// Only a regular file, since reading a pipe would never end.
    fn open(&self, path: &Path) -> io::Result<Option<File>> {
        let is_homes = path.starts_with(&self.home)
            && (!path.starts_with(&self.workspace) || self.home.starts_with(&self.workspace));
        match self.sight.as_ref().filter(|_| !is_homes) {
            Some(sight) => sight.open(path),
            None => path.is_file().then(|| File::open(path)).transpose(),
        }
    }

    fn read(&self, path: &Path, most_bytes: u64) -> Result<Option<Text>, String> {
        let text = self.open(path).and_then(|file| file.map(|file| Text::read(file, most_bytes)).transpose());
        text.map_err(|error| format!("{} cannot be read: {error}", path.display()))
    }
}

impl Text {
    fn read(file: File, most_bytes: u64) -> io::Result<Self> {
        let mut bytes = Vec::new();
        file.take(most_bytes + 1).read_to_end(&mut bytes)?;
        Ok(Self::of(&bytes, most_bytes))
    }

    fn of(bytes: &[u8], most_bytes: u64) -> Self {
        let (content, _, _) = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(most_bytes as usize)]);
        Self {
            content: content.replace("\r\n", "\n").replace('\r', "\n"),
            is_cut: bytes.len() as u64 > most_bytes,
        }
    }

    /// With a word on where the rest is.
    fn shown(&self, path: &Path) -> String {
        let rest =
            self.is_cut.then(|| format!("[{} is cut here. Read the rest from the file.]\n", path.display()));
        format!("{}\n{}", self.content.trim_end().trim_start_matches('\n'), rest.unwrap_or_default())
    }
}

/// In order, and no more than `most`.
fn sorted_names(folder: &Path, most: usize) -> Vec<String> {
    let mut names: Vec<_> =
        crate::home::names_in(folder).filter(|name| !name.starts_with('.')).take(most).collect();
    names.sort();
    names
}
