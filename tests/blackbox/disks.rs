//! Power cuts and a full disk, on real file systems. Mounting them needs root, so these are opt-in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

struct Mount(PathBuf);

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
}

impl Mount {
    fn over(world: &mut World, options: &[&str], source: &Path) -> Self {
        run(Command::new("mount").args(options).arg(source).arg(&world.home));
        let mount = Self(world.home.clone());
        world.configure(|_| {});
        mount
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new(env!("CARGO_BIN_EXE_relume"))
            .args(["daemon", "stop", "--all"])
            .env("RELUME_HOME", &self.0)
            .output();
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

/// The image of a mounted file system holds only what was synced, so a copy of it is what a power cut leaves.
#[tokio::test]
#[ignore = "needs root"]
async fn a_power_cut_loses_nothing_that_was_acknowledged() {
    let mut world = World::new(Protocol::Chat).await;
    let (image, cut) = (world.workspace.join("image"), world.workspace.join("cut"));
    fs::File::create(&image).unwrap().set_len(512 << 20).unwrap();
    run(Command::new("mkfs.ext4").args(["-q", "-E", "lazy_itable_init=0,lazy_journal_init=0"]).arg(&image));
    let _mount = Mount::over(&mut world, &["-o", "loop,commit=600"], &image);
    world.start().await;
    world.create("s").await;
    let cuts = if std::env::var_os("RELUME_TEST_LONG").is_some() { 40 } else { 5 };
    for round in 0..cuts {
        // Large and random, so that sled's leaves grow and its segments fill.
        for _ in 0..round % 5 {
            world.eval("import os; show(b'GIF8' + os.urandom(700_000)); os.urandom(9000).hex()").await;
        }
        if round % 3 == 2 {
            world.crash().await;
        }
        let history = world.history().await;
        run(Command::new("cp").arg("--sparse=always").arg(&image).arg(&cut));

        let mut after = World::new(Protocol::Chat).await;
        let _mount = Mount::over(&mut after, &["-o", "loop"], &cut);
        after.ok(&["journal", "verify"]).await;
        after.start().await;
        assert!(after.history().await == history, "round {round}");
        assert_eq!(after.eval("1").await.lines().last(), Some("1"));
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn on_a_full_disk_nothing_is_acknowledged_and_work_goes_on_once_there_is_room() {
    let (mut world, gate) = (World::new(Protocol::Chat).await, Gate::new().await);
    let _mount = Mount::over(&mut world, &["-t", "tmpfs", "-o", "size=64m"], "tmpfs".as_ref());
    let run = world.spawn(&["run", "--session", "s", "work"]);
    world
        .model
        .next()
        .await
        .call(&format!("import os\nopen('runs', 'a').write('x')\n{gate}\nos.urandom(9000).hex()"));
    let (at_gate, kernel, daemon) = (gate.reached().await, world.kernel().await, world.daemon());
    let filler = world.home.join("filler");
    assert!(fs::write(&filler, vec![1; 64 << 20]).is_err());

    // What fits in the tail, which has its blocks already, is stored. Then it must refuse.
    let mut acknowledged = Vec::new();
    let refusal = loop {
        let path = format!("/sessions/t{}", acknowledged.len());
        match world.put(&path, json!({"workspace": world.workspace})).await {
            (201, _) => acknowledged.push(path),
            refusal => break refusal,
        }
    };
    assert_eq!((refusal.0, &refusal.1["code"]), (507, &json!("storage")));
    drop(at_gate);
    until(async || answer(world.request(Method::GET, "/sessions/s/history")).await.0 == 200).await;
    assert_eq!(world.put("/sessions/u", json!({"workspace": world.workspace})).await.0, 507);
    assert!(is_alive(kernel["pid"].as_u64().unwrap()) && world.model.has_no_request());

    fs::remove_file(filler).unwrap();
    let request = world.model.next().await;
    assert_eq!(request.last_result().len(), 18_003);
    request.answer("done");
    assert_eq!(finished(run).await.stdout, "done\n");
    assert_eq!((world.kernel().await, world.daemon(), world.file("runs")), (kernel, daemon, "x".into()));
    for path in acknowledged {
        world.get(&path).await;
    }
    world.ok(&["journal", "verify"]).await;
}
