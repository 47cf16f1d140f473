//! A full disk, on real file systems. Mounting them needs root, so these are opt-in.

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

    // What fits in the blocks that the log has already, is stored. Then it must refuse.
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

#[tokio::test]
#[ignore = "needs root"]
async fn a_large_journal_opens_on_a_full_disk_after_a_reboot() {
    let mut world = World::new(Protocol::Chat).await;
    let _mount = Mount::over(&mut world, &["-t", "tmpfs", "-o", "size=128m"], "tmpfs".as_ref());
    let journal = relume_journal::Journal::open(world.home.join("journal")).unwrap();
    let mut noise = blake3::Hasher::new().finalize_xof();
    for key in 0..8000 {
        let mut value = vec![0; 3000];
        noise.fill(&mut value);
        let append = relume_journal::Append::new("filler", 1, 0).index(format!("filler/{key}"), Some(value));
        journal.append(append).await.unwrap();
    }
    journal.sync_all().await.unwrap();
    drop(journal);
    world.start().await;
    world.create("kept").await;
    world.kill_daemon().await;
    // To the journal, a new mount is a reboot, after which sled must be rebuilt.
    run(Command::new("mount").arg("--bind").arg(&world.home).arg(&world.home));
    let _new_mount = Mount(world.home.clone());
    assert!(fs::write(world.home.join("filler"), vec![1; 128 << 20]).is_err());
    world.start().await;
    world.get("/sessions/kept").await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_keeper_that_cannot_start_on_a_full_disk_gives_that_as_the_cause() {
    let world = World::started(Protocol::Chat).await;
    let folder = world.home.join("run");
    fs::create_dir_all(&folder).unwrap();
    run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=4k", "tmpfs"]).arg(&folder));
    // With no room the keeper cannot record its own number, and with one block not its child's.
    let mut said = Vec::new();
    for filler in ["x", ""] {
        fs::write(folder.join("filler"), filler).unwrap();
        said.push(world.cell("1").await.to_string());
        until(async || fs::read_dir(&folder).unwrap().count() == 1).await;
    }
    said.push(world.turn(&world.start_call("shell", json!({"command": "true"})).await).await.to_string());
    run(Command::new("umount").arg("--lazy").arg(&folder));
    said.iter().for_each(|said| assert_has(said, &["No space left on device"]));
}

#[tokio::test]
#[ignore = "needs root"]
async fn checkpoints_go_on_with_no_room_to_merge_their_packs() {
    let world = World::started(Protocol::Chat).await;
    let folder = world.home.join("checkpoints");
    fs::create_dir_all(&folder).unwrap();
    run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=6m", "tmpfs"]).arg(&folder));
    let _mount = Mount(folder);
    for round in 0..19 {
        world.work("add", &format!("head -c 200000 /dev/urandom >file-{round}")).await;
    }
    assert_has(&world.log(), &["could not be merged"]);
    world.ok(&["rewind", "s", "0", "--files"]).await;
    assert!(files_under(&world.workspace).is_empty());
}
