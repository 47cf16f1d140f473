//! A box of bubblewrap's.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use super::super::backend::Backend;
use super::super::layout::{Cover, Layout, Mount};
use super::super::{OWN_FOLDER, TEMP};
use super::{Run, outside};
use crate::keeper::MARK_VARIABLE;

/// Root would keep its capabilities without `--cap-drop`. The keeper's session has no terminal to protect.
pub const ISOLATION: [&str; 4] = ["--unshare-all", "--cap-drop", "ALL", "--die-with-parent"];

/// They go through a pipe, since other users can read a command line.
#[derive(Default)]
struct Options(Vec<u8>);

/// `toolbox` is a program to show in relume's own folder.
pub fn run(backend: &Backend, run: &Run<'_>, toolbox: Option<&Path>) -> Result<ExitStatus, String> {
    start_and_wait(backend, run, toolbox).map_err(|error| format!("bubblewrap cannot be run: {error}"))
}

fn start_and_wait(backend: &Backend, run: &Run<'_>, toolbox: Option<&Path>) -> io::Result<ExitStatus> {
    let layout = framed(run.layout.clone())?;
    #[cfg(target_os = "linux")]
    let guard = super::guard::Guard::watch(&layout);
    let (mut options, (options_out, mut options_in), (info_out, info_in)) =
        (Options::default(), io::pipe()?, io::pipe()?);
    options.add(ISOLATION.into_iter().chain(run.network.then_some("--share-net")));
    options.add(["--info-fd", &passed_down(&info_in)?]);
    options.mount(&layout);
    options.add(["--dir", OWN_FOLDER]);
    let program = toolbox.map(|program| options.show_program(program)).transpose()?;
    let is_frame = |mount: &Mount| match mount {
        Mount::Covered(Cover::Hide, from) => from.is_dir(),
        other => *other == Mount::Frame,
    };
    let frames = layout.0.iter().filter(|(_, mount)| is_frame(mount)).map(|(at, _)| &**at);
    for at in frames.chain(run.is_root_read_only.then_some("/".as_ref())) {
        options.add(["--remount-ro".as_ref(), at]);
    }
    options.add(["--chdir".as_ref(), run.directory]);
    options.add(["--clearenv"]);
    run.errand.variables.iter().for_each(|(name, value)| options.add(["--setenv", name, value]));

    let mut command = outside(&backend.program);
    // The box can read the variables of its first process.
    command
        .env_clear()
        .envs(["HOME", MARK_VARIABLE].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.args(["--args", &passed_down(&options_out)?, "--"]).args(&run.errand.words);
    if run.has_stdio {
        command.stdin(Stdio::inherit()).stdout(Stdio::inherit());
    }
    let mut child = command.spawn()?;
    drop((options_out, info_in, program));
    options_in.write_all(&options.0)?;
    drop(options_in);
    let info = serde_json::Deserializer::from_reader(&info_out).into_iter::<serde_json::Value>().next();
    #[cfg(target_os = "linux")]
    let _guarding = info
        .and_then(|info| info.ok()?["child-pid"].as_u64())
        .map(|first| guard.begin(first as u32))
        .transpose()?;
    child.wait()
}

/// The temporary folder outlasts a box, which may have put a link where bubblewrap is to make a mount point.
fn framed(mut layout: Layout) -> io::Result<Layout> {
    let Some(Mount::Writable(temp)) = layout.0.get(Path::new(TEMP)).cloned() else { return Ok(layout) };
    let tops = layout.0.keys().filter_map(|at| Some(at.strip_prefix(TEMP).ok()?.iter().next()?.to_owned()));
    for top in tops.collect::<std::collections::BTreeSet<_>>() {
        if temp.join(&top).is_symlink() {
            fs::remove_file(temp.join(&top))?;
        }
        layout.0.entry(Path::new(TEMP).join(top)).or_insert(Mount::Frame);
    }
    Ok(layout)
}

impl Options {
    fn add(&mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        words.into_iter().for_each(|word| self.0.extend(word.as_ref().as_bytes().iter().chain(&[0])));
    }

    fn mount(&mut self, layout: &Layout) {
        for (at, mount) in &layout.0 {
            let (option, from) = match mount {
                Mount::Covered(_, from) if !from.exists() => continue,
                Mount::Covered(Cover::Forbid, _) => continue,
                Mount::ReadOnly(from) | Mount::Covered(Cover::Lock, from) => ("--ro-bind", Some(&**from)),
                Mount::Writable(from) => ("--bind", Some(&**from)),
                Mount::Link(target) => ("--symlink", Some(&**target)),
                Mount::Covered(Cover::Hide, from) if !from.is_dir() => {
                    ("--dev-bind", Some("/dev/null".as_ref()))
                }
                Mount::Covered(Cover::Hide, _) | Mount::Scratch | Mount::Frame => ("--tmpfs", None),
                Mount::Processes => ("--proc", None),
                Mount::Devices => ("--dev", None),
            };
            self.add([option.as_ref()].into_iter().chain(from).chain([&**at]));
        }
    }

    /// Returns a file to keep open until bubblewrap has started.
    fn show_program(&mut self, program: &Path) -> io::Result<File> {
        let (file, at) = (File::open(program)?, Path::new(OWN_FOLDER).join("toolbox"));
        let inode = file.metadata()?.ino();
        match program
            .canonicalize()
            .ok()
            .filter(|real| real.metadata().is_ok_and(|found| found.ino() == inode))
        {
            Some(real) => self.add(["--ro-bind".as_ref(), &*real, &at]),
            // An upgrade has replaced the running program's file.
            None => {
                self.add(["--perms", "0555", "--ro-bind-data", &passed_down(&file)?, &at.to_string_lossy()])
            }
        }
        Ok(file)
    }
}

fn passed_down(descriptor: &impl AsFd) -> io::Result<String> {
    rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::empty())?;
    Ok(descriptor.as_fd().as_raw_fd().to_string())
}
