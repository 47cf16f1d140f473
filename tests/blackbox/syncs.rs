//! Syncs that fail or hang, and kills between them. strace puts those faults in, so these are opt-in.

use std::fs;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::*;

/// Starts a daemon under strace. Gives what it printed if it ends before it is ready, and else stops it.
async fn start_with(world: &World, fault: &str) -> Option<Output> {
    let calls = fault.split(':').next().unwrap();
    let (trace, inject) = (format!("--trace={calls}"), format!("--inject={fault}"));
    let arguments =
        ["-f", "-qq", "-o/dev/null", &trace, &inject, world.binary.to_str().unwrap(), "daemon", "run"];
    let mut strace = world.prepared(Command::new("strace"), &arguments).spawn().unwrap();
    let (mut lines, mut stderr) = (BufReader::new(strace.stderr.take().unwrap()).lines(), String::new());
    while let Some(line) = soon(lines.next_line()).await.unwrap() {
        if line.contains("the daemon is ready") {
            world.kill_daemon().await;
            finished(strace).await;
            return None;
        }
        stderr += &(line + "\n");
    }
    Some(Output { stderr, ..finished(strace).await })
}

#[tokio::test]
#[ignore = "needs strace"]
async fn a_sync_that_fails_at_any_step_of_an_opening_is_an_error_and_loses_nothing() {
    let world = World::started(Protocol::Chat).await;
    let mut failures = 0;
    for (call, loses_sled) in [("fsync", false), ("fdatasync", false), ("fsync", true), ("fdatasync", true)] {
        for step in 1.. {
            world.create(&format!("{call}-{loses_sled}-{step}")).await;
            world.kill_daemon().await;
            let dump = world.dump().await;
            if loses_sled {
                fs::remove_dir_all(world.home.join("journal/sled")).unwrap();
            }
            let ended = start_with(&world, &format!("{call}:error=EIO:when={step}+")).await;
            world.start().await;
            assert!(world.dump().await.starts_with(&dump));
            let Some(Output { code, stderr, .. }) = ended else { break };
            assert!(
                code == Some(1) && stderr.contains("Input/output error") && !stderr.contains("panicked"),
                "{call} {step}: {stderr}"
            );
            failures += 1;
        }
    }
    assert!(failures >= 4, "{failures}");
}

#[tokio::test]
#[ignore = "needs strace"]
async fn a_mending_of_the_log_that_fails_at_any_sync_harms_nothing() {
    let world = World::started(Protocol::Chat).await;
    let segment = world.home.join("journal/log/0000000000000000.log");
    for step in 1..=8 {
        world.cell(&format!("'{step}' * 2000")).await;
        world.ok(&["daemon", "stop"]).await;
        let (dump, mut bytes) = (world.dump().await, fs::read(&segment).unwrap());
        bytes[5] ^= 1;
        fs::write(&segment, bytes).unwrap();
        start_with(&world, &format!("fsync:error=EIO:when={step}")).await;
        world.start().await;
        assert!(world.dump().await.starts_with(&dump), "{step}");
        world.ok(&["journal", "verify"]).await;
    }
}

#[tokio::test]
#[ignore = "needs strace"]
async fn a_file_that_cannot_be_read_leaves_what_the_others_hold() {
    let world = World::started(Protocol::Chat).await;
    world.create("kept").await;
    world.ok(&["daemon", "stop"]).await;
    for (file, command) in [("sled/db", "dump"), ("log/0000000000000000.log", "salvage")] {
        let (dump, path) = (world.dump().await, world.home.join("journal").join(file));
        let faults =
            ["-f", "-qq", "-o/dev/null", "--inject=read,pread64:error=EIO", "-P", path.to_str().unwrap()];
        let arguments = [&faults[..], &[world.binary.to_str().unwrap(), "journal", command]].concat();
        let output = finished(world.prepared(Command::new("strace"), &arguments).spawn().unwrap()).await;
        assert_eq!(output.code, Some(0), "{command}: {}", output.stderr);
        assert_eq!(world.dump().await, dump);
    }
}

#[tokio::test]
#[ignore = "needs strace"]
async fn a_migration_that_is_killed_at_any_step_is_finished_by_the_next_start() {
    let world = World::new(Protocol::Chat).await;
    world.unpack_format_1();
    let (dump, mut kills) = (world.dump().await, 0);
    for call in ["fsync", "fdatasync", "rename", "unlink", "mkdir"] {
        for step in 1.. {
            world.unpack_format_1();
            if start_with(&world, &format!("/^{call}(at2?)?$:signal=KILL:when={step}")).await.is_none() {
                break;
            }
            kills += 1;
            assert!(world.dump().await.starts_with(&dump), "{call} {step}, before the next start");
            world.start().await;
            world.kill_daemon().await;
            assert!(world.dump().await.starts_with(&dump), "{call} {step}");
            assert!(
                !["tail", "migration", "log.new"].iter().any(|name| world
                    .home
                    .join("journal")
                    .join(name)
                    .exists())
            );
        }
    }
    assert!(kills >= 20, "{kills}");
}

#[tokio::test]
#[ignore = "needs strace and root"]
async fn a_read_of_what_is_durable_waits_for_no_sync() {
    let world = World::started(Protocol::Chat).await;
    let input = world.start_cell("1").await;
    world.turn(&input).await;
    world.crash().await;
    let pid = world.daemon()["pid"].to_string();
    let arguments = ["-f", "--trace=fdatasync", "--inject=fdatasync:delay_enter=600s", "-p", &pid];
    let mut strace = world.prepared(Command::new("strace"), &arguments).spawn().unwrap();
    let mut said = BufReader::new(strace.stderr.take().unwrap());
    read_until(&mut said, "attached").await;
    let reads = async {
        let mut seen = Vec::new();
        while !String::from_utf8_lossy(&seen).contains("fdatasync(") {
            soon(said.read_until(b'(', &mut seen)).await.unwrap();
        }
        for path in ["", "/history", "/configuration", "/status", &format!("/inputs/{input}")] {
            world.get(&format!("/sessions/s{path}")).await;
        }
        world.events(0).await.until("tool_result").await;
        world.get("/journal").await;
    };
    tokio::select! {
        () = world.create("busy") => panic!("a write was acknowledged before its sync"),
        () = reads => strace.kill().await.unwrap(),
    }
}

/// A pack whose name is not synced could be lost in a power cut, after the journal has come to rely on it.
#[tokio::test]
#[ignore = "needs strace and root"]
async fn a_checkpoint_that_is_killed_at_any_step_of_its_pack_is_taken_again_and_synced() {
    for call in ["pwrite64", "fdatasync", "/^rename", "fsync"] {
        let world = World::started(Protocol::Chat).await;
        world.write("workspace/notes", "old\n");
        let input = world.say("work").await;
        world.model.next().await.shell("echo new >notes");
        let request = world.model.next().await;

        let packs = world.checkpoint_store().join("packs").display().to_string();
        let (draft, pid) = (format!("{packs}/draft"), world.daemon()["pid"].to_string());
        let inject = format!("--inject={call}:signal=KILL");
        let arguments = ["-f", "-o/dev/null", "-P", &packs, "-P", &draft, &inject, "-p", &pid];
        let mut strace = world.prepared(Command::new("strace"), &arguments).spawn().unwrap();
        read_until(&mut BufReader::new(strace.stderr.as_mut().unwrap()), "attached").await;
        request.answer("done");
        finished(strace).await;

        let log = world.home.join("syncs");
        let (output, binary) = (format!("-o{}", log.display()), world.binary.to_str().unwrap());
        let arguments = ["-f", "--trace=fsync", "-P", &packs, &output, binary, "daemon", "run"];
        let mut strace = world.prepared(Command::new("strace"), &arguments).spawn().unwrap();
        let mut said = BufReader::new(strace.stderr.take().unwrap());
        read_until(&mut said, "the daemon is ready").await;
        assert_eq!(world.turn(&input).await["state"], "completed");
        assert_has(&world.ok(&["diff", "s"]).await, &["-old\n+new\n"]);
        world.ok(&["daemon", "stop", "--all"]).await;
        finished(strace).await;
        assert!(fs::read_to_string(log).unwrap().contains("fsync("), "killed at {call}");
    }
}
