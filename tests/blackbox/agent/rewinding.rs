//! A rewind with files takes back the session's own changes, and no one else's.

use std::fs;

use crate::support::*;

const LINES: &str = "one\ntwo\nthree\nfour\nfive\nsix\nseven\n";

fn edit(world: &World, name: &str, old: &str, new: &str) {
    world.write(&format!("workspace/{name}"), &world.file(name).replace(old, new));
}

fn exists(world: &World, name: &str) -> bool {
    world.workspace.join(name).symlink_metadata().is_ok()
}

async fn plan(world: &World, flags: &[&str]) -> String {
    let plan = world.json(&[&["rewind", "s", "--dry-run"], flags].concat()).await;
    let files = plan["items"].as_array().unwrap().iter();
    files
        .map(|file| format!("{} {}", text(&file["action"]), text(&file["path"])))
        .collect::<Vec<_>>()
        .join(", ")
}

async fn edit_as(world: &World, session: &str, arguments: Value) {
    let body = json!({"kind": "tool", "name": "text_editor", "arguments": arguments});
    let id = blake3::hash(body.to_string().as_bytes());
    let (_, answer) = world.put(&format!("/sessions/{session}/inputs/{id}?wait=80"), body).await;
    assert_eq!(answer["turn"]["state"], "completed", "{answer}");
}

#[tokio::test]
async fn edits_between_and_after_the_turns_stay_and_an_undo_brings_the_turns_back() {
    same_through_kills(json!({}), async |trial| {
        for name in ["shared", "gone"] {
            trial.write(&format!("workspace/{name}"), LINES);
        }
        trial.work("first", "sed -i s/one/ONE/ shared; rm gone; mkdir -p new/empty; echo >new/made").await;
        edit(trial, "shared", "three", "between");
        trial.work("second", "sed -i s/five/FIVE/ shared; chmod +x shared").await;
        edit(trial, "shared", "seven", "after");
        trial.write("workspace/new/essay.md", "mine");
        let (before, history) = (trial.file("shared"), trial.history().await);
        trial.may_crash().await;

        assert_eq!(plan(trial, &["--files"]).await, "merge shared");
        assert_eq!(plan(trial, &["0", "--files"]).await, "recreate gone, delete new/made, merge shared");
        assert_has(&plan(trial, &["0", "--all-files"]).await, &["delete new/essay.md", "restore shared"]);
        assert_eq!((trial.file("shared"), trial.history().await), (before.clone(), history));

        let said = trial.cli(&["rewind", "s", "0", "--files"]).await.stderr;
        assert!(said.find("delete    new/made").unwrap() < said.find("files are saved").unwrap(), "{said}");
        assert_eq!(trial.file("shared"), LINES.replace("three", "between").replace("seven", "after"));
        assert_eq!([trial.file("gone"), trial.file("new/essay.md")], [LINES, "mine"]);
        assert!(!exists(trial, "new/made") && !exists(trial, "new/empty"));
        assert_has(
            &trial
                .cli(&["exec", "-s", "s", "oct(__import__('os').stat('shared').st_mode & 0o111)"])
                .await
                .stdout,
            &["0o0"],
        );

        assert_eq!(plan(trial, &["--undo"]).await, "delete gone, recreate new/made, restore shared");
        trial.eval("open('typed', 'w').close()").await;
        assert_has(&trial.misuse(&["rewind", "s", "--undo"]).await, &["no rewind to undo"]);
        let saved = trial.seq_of("files are saved").await;
        trial.write("workspace/later", "mine too");
        trial.ok(&["rewind", "s", &saved, "--files"]).await;
        assert!(trial.file("shared") == before && exists(trial, "later") && !exists(trial, "gone"));
        trial.may_crash().await;
        trial.ok(&["rewind", "s", "--undo"]).await;
        assert!(trial.file("shared").starts_with("one") && exists(trial, "later") && exists(trial, "gone"));
    })
    .await;
}

#[tokio::test]
async fn a_conflict_changes_nothing_and_names_the_files_until_it_is_forced() {
    let world = World::started(Protocol::Chat).await;
    for name in ["same-line", "clean", "removed-since", "to-folder"] {
        world.write(&format!("workspace/{name}"), LINES);
    }
    world.write("workspace/binary", &format!("\0{LINES}"));
    world.work("change", "sed -i s/two/TWO/ *; echo new >made; rm to-folder; mkdir to-folder").await;
    edit(&world, "same-line", "TWO", "mine");
    edit(&world, "same-line", "six", "far away");
    edit(&world, "binary", "six", "mine");
    edit(&world, "made", "new", "new and mine");
    world.write("workspace/to-folder/inner", "mine");
    fs::remove_file(world.workspace.join("removed-since")).unwrap();
    let contents = || {
        let mut files = files_under(&world.workspace);
        files.sort();
        files.into_iter().map(|file| (fs::read(&file).unwrap(), file)).collect::<Vec<_>>()
    };
    let (before, history) = (contents(), world.history().await);

    let refusal = world.misuse(&["rewind", "s", "--files"]).await;
    assert_has(&refusal, &["nothing is rewound", "binary; made; removed-since; same-line; to-folder."]);
    assert!(contents() == before);
    assert!(
        world.history().await.iter().all(|item| item["rewound_to"].is_null())
            && world.history().await.starts_with(&history)
    );

    world.ok(&["rewind", "s", "--files", "--force"]).await;
    assert_eq!(world.file("same-line"), LINES.replace("six", "far away"));
    for name in ["clean", "removed-since", "to-folder"] {
        assert_eq!(world.file(name), LINES, "{name}");
    }
    world.ok(&["rewind", "s", "--undo"]).await;
    assert!(contents() == before);
}

#[tokio::test]
async fn what_another_sessions_editor_did_during_the_turn_stays_even_once_that_session_is_gone() {
    let (world, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    world.write("workspace/shared", LINES);
    world.create("other").await;
    let input = world.say("work").await;
    world
        .model
        .next()
        .await
        .shell(&format!("sed -i s/one/ONE/ shared; {}; sed -i s/seven/SEVEN/ shared", gate.command()));
    let at_gate = gate.reached().await;
    edit_as(
        &world,
        "other",
        json!({"command": "str_replace", "path": "shared", "old_str": "four", "new_str": "theirs"}),
    )
    .await;
    edit_as(&world, "other", json!({"command": "write", "path": "folder/theirs", "file_text": "theirs"}))
        .await;
    world.crash().await;
    drop(at_gate);
    world.model.next().await.answer("done");
    world.turn(&input).await;
    world.ok(&["rm", "other"]).await;

    world.ok(&["rewind", "s", "--files"]).await;
    assert_eq!(
        [world.file("shared"), world.file("folder/theirs")],
        [LINES.replace("four", "theirs"), "theirs".into()]
    );
}

#[tokio::test]
async fn what_the_user_does_while_a_call_waits_for_them_stays() {
    same_through_kills(json!({"approval": "ask"}), async |trial| {
        trial.write("workspace/shared", LINES);
        let input = trial.say("work").await;
        for (old, users, decision) in
            [("one", "three", "allow"), ("five", "seven", "allow"), ("two", "", "deny")]
        {
            trial.asked().await.shell(&format!("sed -i s/{old}/agent/ shared"));
            trial.held().await;
            // This waits for the checkpoints that are due.
            trial.get("/sessions/s/diff").await;
            trial.write(&format!("workspace/essay-{old}"), "mine");
            edit(trial, "shared", &format!("\n{users}\n"), "\nmine\n");
            trial.may_crash().await;
            trial.decide(decision).await;
        }
        trial.asked().await.answer("done");
        trial.turn(&input).await;
        assert_eq!(plan(trial, &["--files"]).await, "merge shared");
        trial.ok(&["rewind", "s", "--files"]).await;
        assert_eq!(trial.file("shared"), LINES.replace("three", "mine").replace("seven", "mine"));
    })
    .await;
}

#[tokio::test]
async fn a_turn_that_used_only_the_editor_loses_its_edits_and_nothing_that_the_user_did_meanwhile() {
    let world = World::started(Protocol::Chat).await;
    world.write("workspace/shared", LINES);
    let input = world.say("work").await;
    for arguments in [
        json!({"command": "str_replace", "path": "shared", "old_str": "one", "new_str": "ONE"}),
        json!({"command": "str_replace", "path": "shared", "old_str": "absent", "new_str": ""}),
        json!({"command": "write", "path": "new/made", "file_text": "x"}),
        json!({"command": "create", "path": "new/made", "file_text": "x"}),
    ] {
        world.model.next().await.call_tool("text_editor", arguments);
    }
    let request = world.model.next().await;
    edit(&world, "shared", "four", "mine");
    world.write("workspace/notes/essay.md", "mine");
    request.answer("done");
    world.turn(&input).await;
    world.ok(&["rewind", "s", "--files"]).await;
    assert_eq!(world.file("shared"), LINES.replace("four", "mine"));
    assert!(exists(&world, "notes/essay.md") && !exists(&world, "new"));
}

#[tokio::test]
async fn turns_that_a_rewind_took_back_are_not_taken_back_again() {
    let world = World::started(Protocol::Chat).await;
    world.work("first", "echo >early").await;
    world.work("second", "echo agent >notes").await;
    world.ok(&["rewind", "s", "--files"]).await;
    world.ok(&["rewind", "s", "--undo"]).await;
    assert_eq!(plan(&world, &["--files"]).await, "delete notes");
    world.ok(&["rewind", "s", "--files"]).await;
    world.write("workspace/notes", "mine");
    assert_eq!(plan(&world, &["0", "--files"]).await, "delete early");
}

#[tokio::test]
async fn a_view_that_a_rewind_took_back_lets_no_write_through() {
    let world = World::started(Protocol::Chat).await;
    let call = async |arguments| world.turn(&world.start_call("text_editor", arguments).await).await;
    world.write("workspace/notes", "mine");
    call(json!({"command": "view", "path": "notes"})).await;
    world.ok(&["rewind", "s", "0"]).await;
    let turn = call(json!({"command": "write", "path": "notes", "file_text": "lost"})).await;
    assert_has(&turn.to_string(), &["has changed since", "+mine"]);
}

#[tokio::test]
#[ignore = "needs git"]
async fn real_git_tracks_a_file_that_a_rule_ignores_and_it_is_taken_back() {
    let long = "d".repeat(200);
    for (hash, version) in [("sha1", 2), ("sha1", 4), ("sha256", 3)] {
        let world = World::started(Protocol::Chat).await;
        world.write("workspace/.gitignore", "*.lock");
        let names = [&format!("{long}/a.lock"), "tracked.lock", "untracked.lock"];
        names.iter().for_each(|name| drop(world.write(&format!("workspace/{name}"), "old")));
        let git = format!(
            "git init -q --object-format={hash} && git add -Nf d* && git add -f tr* && git update-index --index-version {version}"
        );
        world.work("track", &git).await;
        world.work("change", "for name in *.lock */*.lock; do echo -n new >$name; done").await;
        world.ok(&["rewind", "s", "--files"]).await;
        assert_eq!(names.map(|name| world.file(name)), ["old", "old", "new"], "{hash} {version}");
    }
}

#[tokio::test]
async fn a_write_is_checked_against_what_a_mention_a_failed_view_or_a_forks_source_saw() {
    let world = World::started(Protocol::Chat).await;
    world.write("workspace/mentioned", "old");
    world.chat("s", "look at @mentioned", "seen").await;
    world.turn(&world.start_call("text_editor", json!({"command": "view", "path": "missing"})).await).await;
    world.ok(&["fork", "s", "--as", "fork"]).await;
    for (session, path) in [("s", "mentioned"), ("s", "missing"), ("fork", "mentioned")] {
        world.write(&format!("workspace/{path}"), "saved meanwhile");
        let arguments = json!({"command": "write", "path": path, "file_text": "lost"});
        let body = json!({"kind": "tool", "name": "text_editor", "arguments": arguments});
        let (_, answer) = world.put(&format!("/sessions/{session}/inputs/{path}?wait=80"), body).await;
        assert_has(&answer.to_string(), &["has changed since", "+saved meanwhile"]);
    }
}

#[tokio::test]
async fn a_subagents_edit_is_its_parents_own() {
    let world = World::started(Protocol::Chat).await;
    let input = world.say("delegate").await;
    world.model.next().await.call("await (await agents.spawn('write')).wait()");
    world
        .model
        .next()
        .await
        .call_tool("text_editor", json!({"command": "write", "path": "made", "file_text": "x"}));
    world.model.next().await.answer("written");
    world.model.next().await.answer("done");
    world.turn(&input).await;
    assert_eq!(plan(&world, &["--files"]).await, "delete made");
}

#[tokio::test]
async fn a_typed_cell_has_a_diff_and_can_be_taken_back() {
    same_through_kills(json!({}), async |trial| {
        trial.eval("open('first', 'w').write('x')").await;
        trial.may_crash().await;
        trial.eval("open('second', 'w').write('y')").await;
        trial.eval("1").await;
        assert_eq!(trial.get("/sessions/s/diff").await["files"][0]["path"], "second");
        assert_eq!(plan(trial, &["0", "--files"]).await, "delete first, delete second");
        trial.ok(&["rewind", "s", "0", "--files"]).await;
        assert!(files_under(&trial.workspace).is_empty());
    })
    .await;
}

#[tokio::test]
async fn a_fork_takes_back_the_turns_that_it_shares_and_not_its_sources_later_ones() {
    let world = World::started(Protocol::Chat).await;
    world.work("shared", "echo >early").await;
    world.ok(&["fork", "s", "--as", "fork"]).await;
    world.work("later", "echo >late").await;
    world.ok(&["rewind", "fork", "--files"]).await;
    assert!(!exists(&world, "early") && exists(&world, "late"));
}

#[tokio::test]
async fn what_git_ignores_by_any_of_its_rules_is_left_alone() {
    for (files, ignored) in [
        (vec![("workspace/.git/info/exclude", "local.db\r\n")], true),
        (
            vec![
                ("workspace/.git", "gitdir: ../main/trees/w\n"),
                ("main/trees/w/commondir", "../..\n"),
                ("main/info/exclude", "*.db"),
            ],
            true,
        ),
        (vec![("workspace/.git/HEAD", ""), (".config/git/ignore", "*.db")], true),
        (
            vec![
                ("workspace/.git/config", "[core]\n\texcludesFile = \"~/my list\"\n"),
                ("my list", "/local.db"),
            ],
            true,
        ),
        (
            vec![
                ("workspace/.git/HEAD", ""),
                (".gitconfig", "[include]\npath = more\n"),
                ("more", "[CORE] excludesfile=~/list # mine"),
                ("list", "*.db"),
            ],
            true,
        ),
        (vec![(".git/HEAD", ""), (".gitignore", "workspace/*.db")], true),
        (vec![("workspace/.git/info/exclude", "*.db"), ("workspace/.gitignore", "!local.db")], false),
        (vec![(".git/HEAD", ""), (".gitignore", "*")], false),
    ] {
        let world = World::started(Protocol::Chat).await;
        files.iter().for_each(|(name, content)| drop(world.write(name, content)));
        world.write("workspace/local.db", "old");
        world.work("change", "echo -n new >local.db").await;
        world.ok(&["rewind", "s", "--files"]).await;
        assert_eq!(world.file("local.db"), if ignored { "new" } else { "old" }, "{files:?}");
    }
}

/// The store is locked, so the last checkpoint cannot be taken until the test lets it.
#[tokio::test]
async fn a_turn_ends_only_once_its_last_checkpoint_is_taken() {
    let world = World::started(Protocol::Chat).await;
    let input = world.say("work").await;
    world.model.next().await.shell("echo >made");
    let request = world.model.next().await;
    let lock = world.lock_checkpoints();
    request.answer("done");
    until(async || world.history().await.last().unwrap()["text"] == "done").await;
    assert_eq!(world.get(&format!("/sessions/s/inputs/{input}")).await["turn"]["state"], "running");
    world.crash().await;
    drop(lock);
    world.turn(&input).await;
    world.write("workspace/essay.md", "mine");
    assert_eq!(plan(&world, &["--files"]).await, "delete made");
}
