//! A box that is a container of Podman's or Docker's.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::super::backend::{Backend, FOR_DOWNLOADS, Kind};
use super::super::layout::{Cover, Mount};
use super::super::plan::is_of_plan;
use super::super::terms::Limits;
use super::{Run, answer_of, name_of, outside, own_role};

/// In the run folder: the containers to remove.
const NOTE: &str = "containers.json";
const REMOVAL_DEADLINE: Duration = Duration::from_secs(8);
/// Variables that would steer the engine's own client, by the starts of their names. They go on its command line.
/// The rest go in its environment, which other users cannot read.
const STEERING: [&str; 11] = [
    "HOME",
    "PATH",
    "TMPDIR",
    "LD_",
    "DYLD_",
    "XDG_",
    "DOCKER_",
    "CONTAINER",
    "PODMAN_",
    "DBUS_",
    "SSL_CERT_",
];

pub struct Engine<'a> {
    backend: &'a Backend,
    limits: Limits,
    user: String,
    containers: Containers,
    /// Its end, however it comes, has the containers removed.
    _lifeline: io::PipeWriter,
    pub image_id: String,
    pub image_path: String,
}

/// An installation's and the server's.
#[derive(Serialize, Deserialize)]
pub struct Containers {
    program: PathBuf,
    variables: BTreeMap<String, String>,
    names: [String; 2],
}

impl<'a> Engine<'a> {
    /// `lock` stays held until the containers are gone.
    pub fn start(
        backend: &'a Backend,
        image: &str,
        limits: Limits,
        (run_folder, lock): (&Path, &File),
        progress: impl Fn(&str),
    ) -> Result<Self, String> {
        let user = examine(backend, limits)?;
        let inspect = || answer_of(outside(&backend.program).args(["image", "inspect", "--", image]));
        let described = inspect().or_else(|_| {
            progress(&format!("pulling {image}"));
            match outside(&backend.program).args(["pull", "--", image]).status() {
                Ok(status) if status.success() => inspect(),
                _ => Err(format!("{} does not have the image {image}, and cannot pull it", backend.name())),
            }
        })?;
        let described: Value = super::parsed(&described)?;
        let variables =
            described[0]["Config"]["Env"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let image_path = variables.filter_map(|entry| entry.strip_prefix("PATH=")).next_back();
        let containers = Containers::of(backend, run_folder);
        Ok(Self {
            _lifeline: containers.arrange_removal(run_folder, lock).map_err(|error| error.to_string())?,
            image_id: described[0]["Id"].as_str().ok_or("the image has no id")?.to_owned(),
            image_path: image_path
                .unwrap_or("/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
                .to_owned(),
            backend,
            limits,
            user,
            containers,
        })
    }

    pub fn run(&self, run: &Run<'_>) -> Result<ExitStatus, String> {
        let mut command = outside(&self.backend.program);
        command.args([
            "run",
            "--rm",
            "--pull=never",
            "--log-driver=none",
            "--stop-timeout=0",
            "--cap-drop=ALL",
        ]);
        // Else SELinux would need the user's own folder to be labelled anew.
        command.args(["--security-opt=no-new-privileges", "--security-opt=label=disable"]);
        command.args(["--name", &self.containers.names[usize::from(run.has_stdio)], "--user", &self.user]);
        command.args((self.backend.kind == Kind::Podman).then_some("--http-proxy=false"));
        command
            .args((!run.network).then_some("--network=none"))
            .args(run.is_root_read_only.then_some("--read-only"));
        let Limits { millicpus, memory_mb, pids } = self.limits;
        command.args(millicpus.map(|millicpus| format!("--cpus={}", millicpus as f64 / 1e3)));
        command.args(
            memory_mb
                .iter()
                .flat_map(|limit| [format!("--memory={limit}m"), format!("--memory-swap={limit}m")]),
        );
        command.args(pids.map(|limit| format!("--pids-limit={limit}")));
        for (at, mount) in &run.layout.0 {
            command.args(option_for(at, mount, self.backend.kind)?);
        }
        for (name, value) in &run.errand.variables {
            match STEERING.iter().any(|start| name.starts_with(start)) {
                true => command.arg(format!("--env={name}={value}")),
                false => command.arg(format!("--env={name}")).env(name, value),
            };
        }
        if run.has_stdio {
            command.arg("--interactive").stdin(Stdio::inherit()).stdout(Stdio::inherit());
        }
        command.arg("--workdir").arg(run.directory).arg("--entrypoint").args(run.errand.words.first());
        command.arg(&self.image_id).args(run.errand.words.iter().skip(1));
        command.status().map_err(|error| format!("{} cannot be run: {error}", self.backend.name()))
    }
}

/// Checks that the engine answers and would enforce `limits`, since it only warns of those that it would not.
/// Returns the user in a container who is this one outside it.
pub fn examine(backend: &Backend, limits: Limits) -> Result<String, String> {
    let (name, is_podman) = (backend.name(), backend.kind == Kind::Podman);
    let away = |why| format!("{name} does not answer ({why}); start it, or mend its set-up");
    let info = answer_of(outside(&backend.program).args(["info", "--format", "{{json .}}"])).map_err(away)?;
    let info: Value = super::parsed(&info)?;
    if let Some(error) = info["ServerErrors"][0].as_str() {
        return Err(away(error.into()));
    }
    let host = &info["host"];
    let is_rootless =
        host["security"]["rootless"] == true || info["SecurityOptions"].to_string().contains("rootless");
    for limit in limits.asked() {
        let is_enforced = match limit.controller {
            _ if is_podman && is_rootless && host["cgroupVersion"] != "v2" => false,
            own if is_podman => {
                host["cgroupControllers"].as_array().is_some_and(|all| all.iter().any(|one| one == own))
            }
            "cpu" => info["CpuCfsQuota"] == true,
            "memory" => info["MemoryLimit"] == true,
            _ => info["PidsLimit"] == true,
        };
        if !is_enforced {
            return Err(format!(
                "\"{}\" cannot be enforced here, since {name} needs root for that, or cgroup v2 with the {} controller \
                 delegated to you; remove it",
                limit.key, limit.controller
            ));
        }
    }
    let own = format!("{}:{}", rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    Ok(if is_rootless { "0:0".into() } else { own })
}

fn option_for(at: &Path, mount: &Mount, engine: Kind) -> Result<Option<String>, String> {
    let (from, mode) = match mount {
        Mount::Covered(cover, from) if *cover == Cover::Forbid || !from.exists() => return Ok(None),
        Mount::Covered(Cover::Hide, from) if from.is_dir() => {
            // Podman would fill the tmpfs with a copy of what it covers.
            let empty = if engine == Kind::Podman { ",notmpcopyup" } else { "" };
            if at.to_string_lossy().contains([',', '"']) {
                return Err(format!(
                    "a container cannot hide {}, whose name holds a comma or a quote",
                    at.display()
                ));
            }
            return Ok(Some(format!("--mount=type=tmpfs,destination={},tmpfs-mode=0{empty}", at.display())));
        }
        Mount::Covered(Cover::Hide, _) => ("/dev/null".as_ref(), "ro"),
        Mount::ReadOnly(from) | Mount::Covered(_, from) => (&**from, "ro"),
        Mount::Writable(from) => (&**from, "rw"),
        Mount::Scratch | Mount::Frame | Mount::Link(_) | Mount::Processes | Mount::Devices => {
            return Ok(None);
        }
    };
    match [from, at].iter().find(|path| path.to_string_lossy().contains(':')) {
        Some(path) => Err(format!("a container cannot have {}, whose name holds a colon", path.display())),
        None => Ok(Some(format!("--volume={}:{}:{mode}", from.display(), at.display()))),
    }
}

impl Containers {
    fn of(backend: &Backend, run_folder: &Path) -> Self {
        // This is written to a file, and a proxy's URL may hold a password.
        let is_needed =
            |name: &str| !is_of_plan(name) && !FOR_DOWNLOADS.contains(&&*name.to_ascii_uppercase());
        let (variables, name) =
            (std::env::vars().filter(|(name, _)| is_needed(name)).collect(), name_of(run_folder));
        Self { program: backend.program.clone(), variables, names: [format!("{name}-install"), name] }
    }

    /// A container is no descendant of the keeper's. So a process in a Unix session of its own removes it when the
    /// warden ends. After a reboot the daemon does, from the note.
    fn arrange_removal(&self, run_folder: &Path, lock: &File) -> io::Result<io::PipeWriter> {
        fs::write(run_folder.join(NOTE), serde_json::to_vec(self)?)?;
        let (ended, lifeline) = io::pipe()?;
        let mut sweeper = own_role("sweep", self);
        sweeper.stdin(ended).stdout(lock.try_clone()?).stderr(Stdio::null());
        // SAFETY: the closure only makes a system call, which is allowed between fork and exec.
        #[allow(unsafe_code)]
        unsafe {
            sweeper.pre_exec(|| Ok(rustix::process::setsid().map(drop)?));
        }
        sweeper.spawn().map(|_| lifeline)
    }

    /// One at a time, since an engine stops at the first that it does not have.
    fn remove(&self) {
        for name in self.names.iter().rev() {
            let mut command = Command::new(&self.program);
            command.env_clear().envs(&self.variables).current_dir("/").args([
                "rm",
                "--force",
                "--volumes",
                name,
            ]);
            let Ok(mut removal) =
                command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
            else {
                return;
            };
            let deadline = Instant::now() + REMOVAL_DEADLINE;
            while matches!(removal.try_wait(), Ok(None)) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(10));
            }
            let _ = (removal.kill(), removal.wait());
        }
    }
}

pub fn remove_once_alone(containers: Containers) {
    let _ = io::stdin().read(&mut [0]);
    containers.remove();
}

pub fn remove_noted(run_folder: &Path) {
    let noted = fs::read(run_folder.join(NOTE))
        .ok()
        .and_then(|note| serde_json::from_slice::<Containers>(&note).ok());
    noted.inspect(Containers::remove);
}
