//! Worlds for the tests of boxes, and a server that says what it can reach.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Protocol, Value, World, json, python, script};

const NOBODY: u32 = 65534;

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The test's own user, and for root also one who has no rights.
pub fn users() -> impl Iterator<Item = Option<u32>> {
    [None].into_iter().chain(is_root().then_some(Some(NOBODY)))
}

impl World {
    pub async fn of(user: Option<u32>) -> Self {
        let mut world = Self::new(Protocol::Chat).await;
        world.configure(|config| config["mcpRetryMs"] = json!(10));
        if user.is_some() {
            // The build and its Python may be where only root can go.
            let copy = world.at("relume");
            fs::copy(&world.binary, &copy).unwrap();
            (world.binary, world.user) = (copy, user);
            world.variables.push(("PATH".into(), "/usr/bin:/bin".into()));
            world.configure(|config| config["python"] = json!("/usr/bin/python3"));
        }
        world
    }

    pub(super) fn hand_over(&self, user: u32) {
        let owner = format!("{user}:{user}");
        std::process::Command::new("chown").args(["-fhR", &owner]).arg(self.at("")).status().unwrap();
    }

    /// Adds the probing server, with its source in the folder `name`.
    pub fn add_probe(&mut self, name: &str, sandbox: Value) {
        let source =
            self.write(&format!("{name}/server.py"), &fs::read_to_string(script("probe.py")).unwrap());
        self.add_server(name, json!({"command": "python3", "args": [source], "box": sandbox}));
    }

    /// What Python gives in that server's box.
    pub async fn inside(&self, server: &str, code: &str) -> String {
        self.call(&format!("{server}/run"), json!({"code": code})).await.trim_end().to_owned()
    }

    pub async fn shell(&self, command: &str) -> String {
        self.call("shell", json!({"command": command})).await
    }

    pub async fn restart_server(&self, name: &str) {
        self.ok(&["mcp", "restart", name]).await;
    }

    /// Leaves only these programs on the `PATH`, in the folder that it returns.
    pub fn keep_only(&mut self, programs: &[&str]) -> PathBuf {
        let folder = self.at("only");
        fs::create_dir_all(&folder).unwrap();
        std::os::unix::fs::symlink(python(), folder.join("python3")).unwrap();
        programs.iter().for_each(|name| link_program(name, &folder));
        self.variables.push(("PATH".into(), folder.to_str().unwrap().into()));
        folder
    }

    /// The way to the package registries.
    pub fn pass_on_certificates(&mut self) -> Value {
        let names = ["SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "HTTPS_PROXY", "https_proxy"];
        let known: Vec<_> =
            names.into_iter().filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?))).collect();
        self.variables.extend(known.clone());
        known.into_iter().collect()
    }
}

pub fn link_program(name: &str, folder: &Path) {
    let path = std::env::var_os("PATH").unwrap();
    let found = std::env::split_paths(&path).map(|folder| folder.join(name)).find(|path| path.is_file());
    std::os::unix::fs::symlink(found.unwrap_or_else(|| panic!("this test needs {name}")), folder.join(name))
        .unwrap();
}
