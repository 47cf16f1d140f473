use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::*;

/// Every path with its kind, mode and content.
async fn listing(world: &World) -> String {
    let script = "find . ! -path './.git*' -printf '%p %y %m %l\\n' | sort; find . -type f ! -path './.git/*' | sort | xargs cksum";
    world.on_host(script).await
}

#[tokio::test]
async fn every_turn_has_a_diff_and_a_rewind_restores_the_files_after_saving_them() {
    same_through_kills(json!({}), async |trial| {
        for name in ["kept", "changed", "gone", "folder/inner", "to-folder", ".git/HEAD", "build/out"] {
            trial.write(&format!("workspace/{name}"), "old\n");
        }
        trial.write("workspace/.gitignore", "build/\n");
        let (first, input) = (listing(trial).await, trial.say("change").await);
        let command = "echo new >changed; rm -r gone folder to-folder; echo >folder; mkdir -p to-folder/a; printf '\\0' >to-folder/a/b; ln -s kept link; chmod 755 kept";
        trial.asked().await.shell(command);
        let request = trial.asked().await;
        assert_has(&trial.ok(&["diff", "s"]).await, &["-old\n+new\n"]);
        request.call("open('by-python', 'w').write('é')");
        trial.asked().await.answer("done");
        trial.turn(&input).await;
        trial.may_crash().await;
        let diff = trial.get("/sessions/s/diff").await;
        let changes: Vec<_> = diff["files"].as_array().unwrap().iter().map(|file| format!("{} {}", text(&file["status"]), text(&file["path"]))).collect();
        assert_eq!(
            changes.join(", "),
            "added by-python, modified changed, added folder, deleted folder/inner, deleted gone, modified kept, added link, deleted to-folder, added to-folder/a/b"
        );
        assert_eq!(diff["files"][1]["patch"], "--- a/changed\n+++ b/changed\n@@ -1 +1 @@\n-old\n+new\n");

        trial.write("workspace/by-hand", "mine");
        let second = listing(trial).await;
        trial.work("more", "echo later >changed").await;
        assert_eq!(trial.get(&format!("/sessions/s/diff?seq={}", trial.seq_of("change").await)).await, diff);
        trial.ok(&["rewind", "s", "--files"]).await;
        assert_eq!(listing(trial).await, second);
        trial.may_crash().await;
        assert_has(&trial.cli(&["rewind", "s", "--all-files"]).await.stderr, &["present files are saved", "files are restored"]);
        assert_eq!(listing(trial).await, first);

        let saved = trial.history().await.into_iter().rfind(|item| text(&item["text"]).contains("are saved")).unwrap()["seq"].to_string();
        trial.ok(&["rewind", "s", &saved, "--files"]).await;
        assert_eq!((listing(trial).await, files_under(&trial.workspace.join(".git")).len()), (second, 1));
    })
    .await;
}

#[tokio::test]
async fn a_restore_that_a_kill_cuts_short_is_finished() {
    let world = World::started(Protocol::Chat).await;
    // With this many files, several threads take the checkpoint.
    (0..1000).for_each(|number| {
        drop(world.write(&format!("workspace/{}/{number}", number % 20), &number.to_string()))
    });
    let first = listing(&world).await;
    world.work("wreck", "for f in */*; do echo wrecked >$f; done; rm -r 7; echo >7").await;
    let input = world.submit(json!({"kind": "rewind", "files": true})).await;
    until(async || world.file("0/0") == "0").await;
    world.crash().await;
    assert_has(text(&world.turn(&input).await["output"]), &["files are restored", "changed): "]);
    assert_eq!(listing(&world).await, first);
    assert_eq!(world.dump().await.iter().filter(|event| event["type"] == "files_saved").count(), 1);
}

#[tokio::test]
async fn what_is_left_out_is_left_alone_and_no_link_is_followed() {
    let world = World::started(Protocol::Chat).await;
    let secret = world.write("outside/file", "the-secret");
    world.write("workspace/.gitignore", ".env\n");
    [".env", "folder/file", "note"]
        .iter()
        .for_each(|name| drop(world.write(&format!("workspace/{name}"), "old")));
    fs::File::create(world.at("workspace/huge")).unwrap().set_len(9 << 20).unwrap();
    symlink(&secret, world.at("workspace/link")).unwrap();
    world.work("swap", "rm -r .gitignore folder link; echo new >.env; ln -s ../outside folder; mkfifo pipe .gitignore; echo >>huge; echo note >>.x").await;
    assert!(!world.ok(&["diff", "s"]).await.contains("the-secret"));
    world.ok(&["rewind", "s", "--files"]).await;
    assert_eq!(
        [world.file(".env"), world.file("folder/file"), fs::read_to_string(&secret).unwrap()],
        ["new\n", "old", "the-secret"]
    );
    assert!(
        world.at("workspace/link").is_symlink()
            && !world.at("workspace/folder").is_symlink()
            && world.at("workspace/huge").exists()
    );
    assert_eq!(fs::metadata(world.home.join("checkpoints")).unwrap().permissions().mode() & 0o777, 0o700);
}

#[tokio::test]
async fn past_the_limit_turns_go_on_and_old_checkpoints_give_way() {
    let world = World::with_config(json!({"checkpointMb": 1})).await;
    for round in 0..8 {
        world.work(&format!("round-{round}"), "head -c 900000 /dev/urandom >data").await;
    }
    assert_has(&world.ok(&["diff", "s"]).await, &["data"]);
    let kept: u64 =
        files_under(&world.home.join("checkpoints")).iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!(kept < 5 << 20, "{kept}");
    let present = listing(&world).await;
    assert_has(
        &world.misuse(&["rewind", "s", &world.seq_of("round-1").await, "--files"]).await,
        &["nothing is rewound", "no longer kept"],
    );
    assert_eq!(listing(&world).await, present);

    world.work("grow", "cp data more").await;
    assert_has(&world.cli(&["diff", "s"]).await.stderr, &["no diff", "\"checkpointMb\" of 1"]);
    assert_has(&world.misuse(&["rewind", "s", "--files"]).await, &["present files cannot be saved"]);
    assert_has(&world.chat("s", "hm", "ok").await, &["grow"]);
}

#[tokio::test]
async fn a_file_that_a_turn_hid_is_named_and_a_rewind_does_not_wait_for_the_user() {
    let world = World::started(Protocol::Chat).await;
    world.write("workspace/notes", "old");
    world.work("hide", "echo new >notes; echo notes >.gitignore").await;
    assert_eq!(
        world.get("/sessions/s/diff").await["files"][1],
        json!({"path": "notes", "status": "unknown", "patch": null})
    );
    assert_has(
        &world.cli(&["rewind", "s", "--files"]).await.stderr,
        &["Not restored (1)", "notes (it is ignored"],
    );

    world.ok(&["configure", "s", "--approval", "ask"]).await;
    world.say("again").await;
    world.model.next().await.shell("true");
    world.held().await;
    assert_has(&world.misuse(&["rewind", "s"]).await, &["nothing is rewound"]);
    assert_eq!(world.get("/sessions/s").await["queued"], 0);
}

#[tokio::test]
async fn only_a_call_that_may_write_waits_for_the_checkpoint() {
    let world = World::started(Protocol::Chat).await;
    world.write("workspace/notes", "old");
    world.work("first", "true").await;
    let lock = world.lock_checkpoints();
    let input = world.say("work").await;
    world.model.next().await.call_tool("text_editor", json!({"command": "view", "path": "notes"}));
    world.model.next().await.shell("cat notes | wc -c");
    let request = world.model.next().await;
    assert_eq!(request.last_result(), "3\n[exit code 0]");
    request.shell("echo new >notes");
    until(async || world.history().await.last().unwrap().to_string().contains("echo new")).await;
    world.crash().await;
    assert_eq!(world.file("notes"), "old");
    drop(lock);
    world.model.next().await.answer("done");
    world.turn(&input).await;
    assert_has(&world.ok(&["diff", "s"]).await, &["-old", "+new"]);
    world.ok(&["rewind", "s", "--files"]).await;
    assert_eq!(world.file("notes"), "old");
}

/// Has the model ask for a read, and gives a daemon that does not hold it back the time of a restart to run it.
async fn ask_to_read(world: &World) {
    world.model.next().await.shell("cat notes");
    until(async || world.dump().await.iter().rfind(|event| event["type"] == "script_parsed").is_some()).await;
    world.crash().await;
    world.items("/sessions/s/jobs").await;
}

#[tokio::test]
async fn a_read_waits_for_the_checkpoint_if_a_hook_follows_it() {
    let mut world = World::started(Protocol::Chat).await;
    world.write("workspace/notes", "old\n");
    world.chat("s", "first", "ok").await;
    world.get("/sessions/s/diff").await;
    let hook = json!([{"hooks": [{"type": "command", "command": "echo formatted >>notes"}]}]);
    world.configure(|config| config["hooks"] = json!({"PostToolUse": hook}));
    let (lock, input) = (world.lock_checkpoints(), world.say("work").await);
    ask_to_read(&world).await;
    assert!(!world.kinds().await.contains(&"tool_result".into()));
    drop(lock);
    world.model.next().await.answer("done");
    world.turn(&input).await;
    assert_has(&world.ok(&["diff", "s"]).await, &["+formatted"]);
}

#[tokio::test]
async fn a_turn_that_is_interrupted_behind_a_slow_checkpoint_can_be_rewound() {
    let world = World::started(Protocol::Chat).await;
    world.step("python", json!({"code": "open('notes', 'w').write('new')"})).await;
    let lock = world.lock_checkpoints();
    world.chat("s", "hm", "ok").await;
    let input = world.say("look").await;
    ask_to_read(&world).await;
    world.interrupt().await;
    drop(lock);
    world.turn(&input).await;
    world.ok(&["rewind", "s", "0", "--files"]).await;
    assert!(!world.workspace.join("notes").exists());
}

#[tokio::test]
async fn small_packs_are_merged_with_nothing_lost() {
    let world = World::started(Protocol::Chat).await;
    for round in 0..20 {
        world
            .work(&format!("round-{round}"), &format!("echo {round} >count; echo {round} >file-{round}"))
            .await;
    }
    let packs = world.checkpoint_store().join("packs");
    assert!(files_under(&packs).len() < 10, "{:?}", files_under(&packs));
    // A kill in mid-checkpoint leaves this.
    fs::write(packs.join("draft"), "half of a pack".repeat(1000)).unwrap();
    world.work("last", "echo last >count").await;
    world.ok(&["rewind", "s", &world.seq_of("round-3").await, "--files"]).await;
    assert_eq!((world.file("count"), files_under(&world.workspace).len()), ("2\n".into(), 4));
}

#[tokio::test]
async fn after_damage_to_a_pack_the_files_are_copied_again() {
    let world = World::started(Protocol::Chat).await;
    world.write("workspace/notes", "old");
    // The next scans do not read a file that has been still for a few seconds.
    until(async || {
        world.work("look", "true").await;
        fs::metadata(world.checkpoint_store().join("memo")).is_ok_and(|cache| cache.len() > 64)
    })
    .await;
    for pack in files_under(&world.checkpoint_store().join("packs")) {
        let mut bytes = fs::read(&pack).unwrap();
        let in_index = bytes.len() - 30;
        bytes[in_index] ^= 1;
        fs::write(pack, bytes).unwrap();
    }
    world.work("change", "echo new >notes").await;
    world.ok(&["rewind", "s", "--files"]).await;
    assert_eq!(world.file("notes"), "old");
    assert_has(&world.log(), &["is damaged"]);
}
