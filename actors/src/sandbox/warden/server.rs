//! The start of a boxed server: its limits, its copy, its installation, and then the server itself.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use super::super::backend::Backend;
use super::super::host_path::{HostPath, split_option, venv_of};
use super::super::layout::{Cover, Layout, Mount};
use super::super::plan::{Errand, ServerPlan};
use super::super::{BoxInfo, HOME, TEMP, VENV, WORKSPACE};
use super::command::{Rewriting, is_python, runs_sources};
use super::engine::Engine;
use super::install::{Installation, manifests_of};
use super::toolchain::{Toolchain, interpreter_of, show_system};
use super::{Run, bubblewrap, code_of, limits, remove_tree, say, stage};

/// As a shell or an engine reports SIGKILL.
const KILLED: i32 = 137;

struct Server<'a> {
    backend: &'a Backend,
    plan: &'a ServerPlan,
    engine: Option<Engine<'a>>,
    run_folder: &'a Path,
}

/// The box's own Python.
struct Interpreter {
    program: String,
    identity: String,
}

pub fn serve(
    backend: &Backend,
    plan: &ServerPlan,
    errand: Errand,
    run_folder: &Path,
) -> Result<ExitStatus, String> {
    let (terms, mut server) = (&plan.terms, Server { backend, plan, engine: None, run_folder });
    if terms.image.is_none() {
        limits::enter(terms.limits, run_folder)?;
    }
    let lock = server.take_folder().map_err(|error| format!("{}: {error}", plan.state.display()))?;
    if let Some(image) = &terms.image {
        server.engine = Some(Engine::start(backend, image, terms.limits, (run_folder, &lock), |step| {
            server.announce(step)
        })?);
    }
    server.stage()?;
    let (mut layout, errand) = server.install(errand)?;
    if terms.is_root_read_only {
        let own = [VENV].into_iter().chain((!terms.is_host_path_writable).then_some(WORKSPACE));
        for at in own.map(Path::new) {
            if let Some(Mount::Writable(from)) = layout.0.remove(at) {
                layout.set(at, Mount::ReadOnly(from));
            }
        }
    }
    let named =
        plan.directory.as_ref().zip(plan.host_path.as_ref()).and_then(|(named, source)| source.inside(named));
    let directory = named.unwrap_or(WORKSPACE.into());
    server.note(None);
    server.run(&Run {
        layout: &layout,
        errand: &errand,
        directory: &directory,
        network: terms.network,
        is_root_read_only: terms.is_root_read_only,
        has_stdio: true,
    })
}

impl Server<'_> {
    /// Waits for the server's last box to be gone.
    fn take_folder(&self) -> io::Result<File> {
        let make =
            |name: &str| fs::DirBuilder::new().recursive(true).mode(0o700).create(self.plan.state.join(name));
        make("home")?;
        let lock = File::create(self.plan.state.join("lock"))?;
        self.note(Some("waiting for its last box to end"));
        lock.lock()?;
        self.note(Some("starting"));
        remove_tree(&self.plan.state.join("tmp"))?;
        ["tmp", "copy", "venv"].into_iter().try_for_each(make).map(|()| lock)
    }

    fn stage(&self) -> Result<(), String> {
        let copy = self.plan.state.join("copy");
        match &self.plan.host_path {
            Some(_) if self.plan.terms.is_host_path_writable => Ok(()),
            Some(source) => {
                self.note(Some("copying its source"));
                stage::refresh(source, &copy, &self.plan.hidden)
                    .map_err(|error| format!("{} cannot be copied: {error}", source.real.display()))
            }
            None => renew(&copy),
        }
    }

    /// Returns what the server is to see and to run.
    fn install(&self, given: Errand) -> Result<(Layout, Errand), String> {
        let (source, program) =
            (self.plan.host_path.as_ref(), PathBuf::from(given.words.first().ok_or("there is no command")?));
        let path = given.variables.get("PATH").map_or(&*self.backend.path, String::as_str);
        let is_hosts = |folder: &PathBuf| {
            folder.is_absolute() && source.is_none_or(|source| source.inside(folder).is_none())
        };
        let toolchain = Toolchain {
            path: std::env::split_paths(path).filter(is_hosts).collect(),
            homes: &self.plan.homes,
        };
        // An installed server's folder is its data, and a manifest there is not the server's.
        let is_installed = |source: &&HostPath| {
            self.engine.is_none()
                && source.inside(&program).is_none()
                && toolchain.find(&program).is_some()
                && !runs_sources(&program)
        };
        let manifests = source
            .filter(|source| !is_installed(source))
            .and_then(|source| manifests_of(&program, &source.real));
        // With no source, a module can only be one that is installed in that venv.
        let keeps_python = source.is_none()
            && self.engine.is_none()
            && venv_of(&program).is_some()
            && program.exists()
            && given.words.get(1).is_some_and(|word| word == "-m");
        let names_venv = given
            .words
            .iter()
            .map(|word| split_option(word).1)
            .any(|word| is_python(word) && venv_of(word).is_some());
        let needs_python = manifests.is_some() || names_venv || is_python(&program);
        let python = needs_python.then(|| self.interpreter(&toolchain, &program)).transpose()?;

        let rewriting = Rewriting {
            host_path: source,
            has_venv: manifests.is_some(),
            python: python.as_ref().map_or("python3", |own| &own.program),
        };
        let first = if keeps_python {
            given.words[0].clone()
        } else if is_python(&program) && manifests.is_none() {
            rewriting.python.to_owned()
        } else {
            rewriting.program(&given.words[0])
        };
        let words: Vec<_> =
            [first].into_iter().chain(given.words[1..].iter().map(|word| rewriting.word(word))).collect();
        let variables = given.variables.iter().map(|(name, value)| {
            (name.clone(), if value.starts_with('/') { rewriting.word(value) } else { value.clone() })
        });
        let mut errand = Errand { words, variables: variables.collect() };
        let path = self.engine.as_ref().map_or(path, |engine| &engine.image_path);
        let path = if manifests.is_some() { format!("{VENV}/bin:{path}") } else { path.to_owned() };
        errand.variables.extend(
            [("HOME", HOME.into()), ("TMPDIR", TEMP.into()), ("PATH", path)]
                .map(|(name, value)| (name.to_owned(), value)),
        );

        let programs = [&*errand.words[0]].into_iter().chain(python.as_ref().map(|own| &*own.program));
        let layout = self.layout(&toolchain, programs);
        self.point_out_unseen(&layout, &errand.words);
        let installation = match manifests.zip(python) {
            Some((manifests, python)) => {
                Some(Installation::venv(&python.program, &python.identity, &manifests))
            }
            None if self.plan.terms.network => None,
            None => Installation::package(
                &errand.words,
                self.engine.as_ref().map_or("", |engine| &engine.image_id),
            ),
        };
        if let Some(installation) = installation {
            self.carry_out(&installation, &layout, &errand)?;
            errand
                .variables
                .extend(installation.variables.iter().map(|&(name, value)| (name.into(), value.into())));
        }
        Ok((layout, errand))
    }

    fn interpreter(&self, toolchain: &Toolchain<'_>, program: &Path) -> Result<Interpreter, String> {
        let is_of_source =
            self.plan.host_path.as_ref().is_some_and(|source| source.inside(program).is_some());
        let name = if is_python(program) && venv_of(program).is_none() && !is_of_source {
            program
        } else {
            "python3".as_ref()
        };
        if let Some(engine) = &self.engine {
            // A path of the host's means nothing in an image.
            let program = if name.is_absolute() { "python3".into() } else { name.display().to_string() };
            return Ok(Interpreter { identity: format!("{} {program}", engine.image_id), program });
        }
        let found = self
            .python(toolchain, name)
            .or_else(|| self.python(toolchain, (name == Path::new("python")).then_some("python3")?.as_ref()));
        let found =
            found.ok_or_else(|| format!("there is no {} on the PATH, outside a venv", name.display()))?;
        let file = found.metadata().map_err(|error| format!("{}: {error}", found.display()))?;
        Ok(Interpreter {
            identity: format!("{found:?} {} {} {}", file.ino(), file.len(), file.mtime()),
            program: found.display().to_string(),
        })
    }

    /// A script is asked which interpreter it stands for. Another box may have written it, so it is asked in one.
    fn python(&self, toolchain: &Toolchain<'_>, name: &Path) -> Option<PathBuf> {
        let found = toolchain.python(name)?;
        if interpreter_of(&found).is_none() {
            return Some(found);
        }
        let (mut layout, temp) = (Layout::default(), self.plan.state.join("tmp"));
        show_system(&mut layout);
        toolchain.show(&mut layout, &found);
        // Where version managers keep the user's choice.
        let choices = [".tool-versions", ".python-version", ".asdfrc"].into_iter();
        choices
            .flat_map(|name| self.plan.homes.iter().map(move |home| home.join(name)))
            .for_each(|path| layout.show(&path));
        layout.set(TEMP, Mount::Writable(temp.clone()));
        self.plan.hidden.iter().for_each(|path| layout.cover(Cover::Hide, path));
        let code = format!("import sys; open('{TEMP}/python', 'w').write(sys.executable)");
        let variables = [("PATH", self.backend.path.clone())]
            .into_iter()
            .chain(self.plan.homes.first().map(|home| ("HOME", home.display().to_string())));
        let errand = Errand {
            words: [found.to_str()?, "-I", "-S", "-c", &code].map(str::to_owned).into(),
            variables: variables.map(|(name, value)| (name.into(), value)).collect(),
        };
        self.run(&Run {
            layout: &layout,
            errand: &errand,
            directory: "/".as_ref(),
            network: false,
            is_root_read_only: true,
            has_stdio: false,
        })
        .ok()?;
        let answer = crate::folder::read_in(rustix::fs::CWD, temp.join("python").as_os_str(), 4096);
        let _ = fs::remove_file(temp.join("python"));
        String::from_utf8(answer.ok()?).ok().map(PathBuf::from)
    }

    fn layout<'p>(&self, toolchain: &Toolchain<'_>, programs: impl Iterator<Item = &'p str>) -> Layout {
        let (mut layout, ServerPlan { state, terms, host_path, hidden, .. }) = (Layout::default(), self.plan);
        if self.engine.is_none() {
            show_system(&mut layout);
            for program in programs
                .map(Path::new)
                .filter(|program| ![WORKSPACE, VENV].iter().any(|own| program.starts_with(own)))
            {
                toolchain.show(&mut layout, program);
                if program.ends_with("uvx") {
                    let beside = toolchain.find(program).map(|uvx| uvx.with_file_name("uv"));
                    beside
                        .into_iter()
                        .chain(self.python(toolchain, "python3".as_ref()))
                        .for_each(|needed| toolchain.show(&mut layout, &needed));
                }
            }
        }
        for (at, name) in [(WORKSPACE, "copy"), (VENV, "venv"), (HOME, "home"), (TEMP, "tmp")] {
            layout.set(at, Mount::Writable(state.join(name)));
        }
        if let Some(source) = host_path.as_ref().filter(|_| terms.is_host_path_writable) {
            layout.set(WORKSPACE, Mount::Writable(source.real.clone()));
            layout.guard_git(&source.real);
        }
        hidden.iter().for_each(|path| layout.cover(Cover::Hide, path));
        layout
    }

    /// The server's own error would only say that a file is missing, which the user can see to be there.
    fn point_out_unseen(&self, layout: &Layout, words: &[String]) {
        let paths = words.iter().map(|word| split_option(word).1);
        let is_inside =
            |path: &Path| [WORKSPACE, VENV].iter().any(|own| path.starts_with(own)) || layout.shows(path);
        let unseen = paths.filter(|path| path.is_absolute() && path.exists() && !is_inside(path));
        unseen.for_each(|path| {
            say(&format!(
                "the box does not have the host's {path:?}; \"hostPath\" names the one folder that it has"
            ))
        });
        if self.plan.host_path.is_none() {
            say(&format!("the box has no \"hostPath\", so {WORKSPACE} is empty"));
        }
    }

    fn carry_out(&self, installation: &Installation, layout: &Layout, server: &Errand) -> Result<(), String> {
        let stamp_file = self.plan.state.join("installed");
        if installation.is_done(&stamp_file) {
            return Ok(());
        }
        self.announce(&installation.what);
        remove_tree(&stamp_file).map_err(|error| error.to_string())?;
        renew(&self.plan.state.join("venv"))?;
        let errand = installation.errand(&server.variables, self.engine.is_none());
        let status = self.run(&Run {
            layout,
            errand: &errand,
            directory: WORKSPACE.as_ref(),
            network: true,
            is_root_read_only: false,
            has_stdio: false,
        })?;
        if !status.success() {
            return Err(format!("{} failed, with status {}", installation.what, code_of(status)));
        }
        // Or after a power cut the stamp could vouch for files that never reached the disk.
        #[cfg(target_os = "linux")]
        let _ = File::open(&self.plan.state).map(rustix::fs::syncfs);
        fs::write(stamp_file, &installation.stamp).map_err(|error| error.to_string())
    }

    fn run(&self, run: &Run<'_>) -> Result<ExitStatus, String> {
        let status = match &self.engine {
            Some(engine) => engine.run(run)?,
            None => bubblewrap::run(self.backend, run, None)?,
        };
        match self.plan.terms.limits.memory_mb.filter(|_| !status.success()) {
            Some(limit) if self.engine.is_none() && limits::has_killed_for_memory() => {
                say(&format!("it needed more than its \"memoryMb\" of {limit}"))
            }
            Some(limit) if code_of(status) == KILLED => {
                say(&format!("it was killed, perhaps for needing more than its \"memoryMb\" of {limit}"))
            }
            Some(_) | None => {}
        }
        Ok(status)
    }

    fn announce(&self, step: &str) {
        say(step);
        self.note(Some(step));
    }

    fn note(&self, step: Option<&str>) {
        let info = BoxInfo {
            in_force: step.is_none(),
            progress: step.map(str::to_owned),
            backend: Some(self.backend.name().into()),
            host_path: self.plan.host_path.as_ref().map(|source| source.real.clone()),
            ..BoxInfo::of(&self.plan.terms)
        };
        info.note_in(self.run_folder);
    }
}

fn renew(folder: &Path) -> Result<(), String> {
    remove_tree(folder)
        .and_then(|()| fs::create_dir(folder))
        .map_err(|error| format!("{}: {error}", folder.display()))
}
