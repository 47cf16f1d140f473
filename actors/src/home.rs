//! Where a tree keeps what, under its folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::keeper::RunFolder;
use crate::mcp::Identity;
use crate::model::sound_name;
use crate::sandbox::remove_tree;

/// The folders that hold one folder for each session.
const PER_SESSION: [&str; 3] = ["output", "variables", "temp"];
const BOXED: &str = "boxed.";

pub struct Home(pub PathBuf);

/// Whose files are meant. What a box can write is kept apart, so that nothing unboxed ever loads it.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub session: &'a str,
    /// The workspace, if they are a box's. The gateway has many.
    pub boxed_in: Option<&'a Path>,
}

impl Home {
    pub fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    pub fn run_folder(&self, instance: &str) -> RunFolder {
        RunFolder::new(self.0.join("run").join(instance))
    }

    pub fn run_folders(&self) -> Vec<RunFolder> {
        names_in(&self.0.join("run")).map(|instance| self.run_folder(&instance)).collect()
    }

    pub fn output_file(&self, owner: Owner<'_>, call: u64) -> PathBuf {
        self.output_folder(owner).join(format!("{call}.log"))
    }

    /// The toolbox keeps its undo history and the plan here too.
    pub fn output_folder(&self, owner: Owner<'_>) -> PathBuf {
        self.folder_of("output", owner)
    }

    /// Every such folder there is, each with its session.
    pub fn output_folders(&self) -> Vec<(String, PathBuf)> {
        let (all, mut folders) = (self.0.join("output"), Vec::new());
        for session in names_in(&all) {
            let own = all.join(&session);
            let boxed = names_in(&own).filter(|name| name.starts_with(BOXED)).map(|name| own.join(name));
            folders.extend(boxed.chain([own.clone()]).map(|folder| (session.clone(), folder)));
        }
        folders
    }

    /// A boxed session's /tmp.
    pub fn temp_folder(&self, owner: Owner<'_>) -> PathBuf {
        self.folder_of("temp", owner)
    }

    /// What a boxed server keeps between its starts. A session's own goes with the session.
    pub fn box_folder(&self, Identity { name, workspace, session, .. }: &Identity) -> PathBuf {
        let own = format!(
            "{:.40}-{:.12}",
            sound_name(name),
            blake3::hash(format!("{name}\0{workspace}").as_bytes()).to_hex()
        );
        session
            .as_ref()
            .map_or_else(|| self.0.join("boxes"), |session| self.0.join("temp").join(session))
            .join(own)
    }

    /// For calls to the gateway that name none. If it cannot be made, its first use says so.
    pub fn default_workspace(&self) -> PathBuf {
        let folder = self.0.join("workspace");
        let _ = fs::create_dir(&folder);
        folder
    }

    pub fn variables_folder(&self, owner: Owner<'_>) -> PathBuf {
        self.folder_of("variables", owner)
    }

    pub fn variables_file(&self, owner: Owner<'_>) -> PathBuf {
        self.variables_folder(owner).join("saved")
    }

    /// The sessions of a workspace share it.
    pub fn checkpoints_folder(&self, workspace: &Path) -> PathBuf {
        self.all_checkpoints().join(&blake3::hash(workspace.as_os_str().as_encoded_bytes()).to_hex()[..16])
    }

    pub fn all_checkpoints(&self) -> PathBuf {
        self.0.join("checkpoints")
    }

    pub fn server_log(&self, server: &str) -> PathBuf {
        self.0.join("logs/mcp").join(format!("{server}.log"))
    }

    pub fn salt_file(&self) -> PathBuf {
        self.0.join("salt")
    }

    pub fn sessions_with_files(&self) -> std::collections::BTreeSet<String> {
        PER_SESSION.iter().flat_map(|folder| names_in(&self.0.join(folder))).collect()
    }

    pub fn remove_files_of(&self, session: &str) -> io::Result<()> {
        PER_SESSION.iter().try_for_each(|folder| remove_tree(&self.0.join(folder).join(session)))
    }

    fn folder_of(&self, kind: &str, Owner { session, boxed_in }: Owner<'_>) -> PathBuf {
        let mut folder = self.0.join(kind).join(session);
        folder.extend(boxed_in.map(|workspace| {
            format!("{BOXED}{:.8}", blake3::hash(workspace.as_os_str().as_encoded_bytes()).to_hex())
        }));
        folder
    }
}

impl<'a> Owner<'a> {
    pub fn new(session: &'a str, workspace: &'a str, is_boxed: bool) -> Self {
        Self { session, boxed_in: is_boxed.then(|| workspace.as_ref()) }
    }
}

pub fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
}
