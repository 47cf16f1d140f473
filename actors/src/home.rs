//! Where a tree keeps what, under its folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::keeper::{RunFolder, ignore_missing};

/// The folders that hold one folder for each session.
const PER_SESSION: [&str; 2] = ["output", "variables"];

pub struct Home(pub PathBuf);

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

    pub fn output_file(&self, session: &str, call: u64) -> PathBuf {
        self.output_folder(session).join(format!("{call}.log"))
    }

    /// The toolbox keeps its undo history and the plan here too.
    pub fn output_folder(&self, session: &str) -> PathBuf {
        self.0.join("output").join(session)
    }

    /// For calls to the gateway that name none. If it cannot be made, its first use says so.
    pub fn default_workspace(&self) -> PathBuf {
        let folder = self.0.join("workspace");
        let _ = fs::create_dir(&folder);
        folder
    }

    pub fn variables_file(&self, session: &str) -> PathBuf {
        self.0.join("variables").join(session).join("saved")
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
        PER_SESSION
            .iter()
            .try_for_each(|folder| ignore_missing(fs::remove_dir_all(self.0.join(folder).join(session))))
    }
}

pub fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
}
