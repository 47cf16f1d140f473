//! The model's instructions: relume's own, then the workspace's.

use std::fs::{self, File};
use std::io::{ErrorKind as IoKind, Read};
use std::path::Path;

use crate::sandbox::SessionBox;
use crate::{Error, ErrorKind};

const OWN: &str = include_str!("prompt.md");
/// The first that exists is used.
const WORKSPACE_FILES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
const MAX_FILE_BYTES: u64 = 64 << 10;

pub fn instructions(workspace: &Path, sandbox: Option<&SessionBox<'_>>) -> Result<String, Error> {
    let mut text = format!("{OWN}\nWorkspace: {}\nSystem: {}\n", workspace.display(), std::env::consts::OS);
    text.extend(sandbox.map(SessionBox::description));
    let open = |path: &Path| match sandbox {
        Some(sandbox) => sandbox.open(path),
        // Only a regular file, since reading a pipe of that name would never end.
        None => path.is_file().then(|| File::open(path)).transpose(),
    };
    let found =
        WORKSPACE_FILES.into_iter().find_map(|name| Some((name, open(&workspace.join(name)).transpose()?)));
    let Some((name, file)) = found else { return Ok(text) };
    let mut bytes = Vec::new();
    file.and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)).map_err(|error| {
        Error::new(
            ErrorKind::Configuration,
            format!("{} cannot be read: {error}", workspace.join(name).display()),
        )
    })?;
    let (content, _, _) = encoding_rs::UTF_8.decode(&bytes);
    text += &format!("\nThe workspace's {name} follows.\n\n{}\n", content.replace("\r\n", "\n").trim());
    if bytes.len() as u64 == MAX_FILE_BYTES {
        text += &format!("[{name} is cut here, at {MAX_FILE_BYTES} bytes. Read the rest from the file.]\n");
    }
    Ok(text)
}

pub fn check_workspace(workspace: &Path) -> Result<(), Error> {
    let problem = match fs::metadata(workspace) {
        Ok(metadata) if metadata.is_dir() => return Ok(()),
        Ok(_) => "is not a folder".to_owned(),
        Err(error) if error.kind() == IoKind::NotFound => {
            "does not exist; create it, or use another".to_owned()
        }
        Err(error) => format!("cannot be opened: {error}"),
    };
    Err(Error::new(ErrorKind::Invalid, format!("the workspace {} {problem}", workspace.display())))
}
