//! `apply_patch`.

use crate::support::*;

fn patch(files: &str) -> String {
    format!("*** Begin Patch\n{files}\n*** End Patch")
}

fn input(files: &str) -> Value {
    json!({"input": patch(files)})
}

async fn with_gpt(protocol: Protocol) -> World {
    let mut world = World::new(protocol).await;
    world.configure(|config| {
        config["providers"] = json!({"openai": config["providers"]["mock"]});
        config["model"] = json!("openai/gpt-5.2");
    });
    world.begin().await;
    world.write("workspace/a", "one\r\ntwo\r\n");
    world.write("workspace/b", "old\n");
    world
}

#[tokio::test]
async fn a_model_that_was_trained_on_it_gets_it_in_place_of_the_editors_changes() {
    for protocol in [Protocol::Responses, Protocol::Chat] {
        let trial = Trial { world: with_gpt(protocol).await, kills: true };
        let turn = trial.say("work").await;
        let request = trial.asked().await;
        assert!(has_tool(&request.tools(), "apply_patch") && !request.text().contains("str_replace"));
        let files = "*** Update File: a\n*** Move to: new/c\n@@\n one\n-two\n+2\n*** Delete File: b\n*** Add File: d\n+made";
        let arguments = if protocol == Protocol::Responses { patch(files) } else { input(files).to_string() };
        request.reply(Reply::default().tool("apply_patch", &arguments));
        let request = trial.asked().await;
        assert_eq!(request.last_result(), "Success. Updated the following files:\nA new/c\nD a\nD b\nA d\n");
        assert_eq!(trial.on_host("ls; cat new/c d").await, "d\nnew\none\r\n2\r\nmade\n");
        request.call_tool("text_editor", json!({"command": "undo_edit", "path": "b"}));
        trial.asked().await.answer("done");
        trial.turn(&turn).await;
        assert_eq!(trial.file("b"), "old\n");
        assert_has(text(&trial.history().await[2]["text"]), &["-old", "+made"]);
        trial.ok(&["rewind", "s", "--files"]).await;
        assert_eq!(trial.on_host("find . -type f | sort; cat a").await, "./a\n./b\none\r\ntwo\r\n");
        trial.ok(&["journal", "replay"]).await;
    }
}

#[tokio::test]
async fn it_changes_all_of_its_files_or_none() {
    let world = with_gpt(Protocol::Chat).await;
    world.step("text_editor", json!({"command": "view", "path": "b"})).await;
    world.write("workspace/b", "the user's\n");
    world.write("workspace/.gitignore", "secret\n");
    for (second, wanted) in [
        ("*** Update File: b\n-nowhere\n+x", "these lines are not found"),
        ("*** Delete File: b", "has changed since you last viewed"),
        ("*** Update File: none\n-x", "there is no file"),
        ("*** Add File: b/within\n+x", "ot a directory"),
        ("*** Add File: secret\n+x", ".gitignore"),
        ("*** Move to: b", "must begin with"),
        ("*** Update File: .gitignore\n*** Move to: b", "is there already"),
        ("*** Delete File: ./a", "twice"),
        ("*** Add File: c\nno plus", "line 6 of the patch"),
    ] {
        let result =
            world.step("apply_patch", input(&format!("*** Update File: a\n-one\n+1\n{second}"))).await;
        assert_has(&result, &[wanted]);
        assert_eq!(world.on_host("ls -A; cat a b").await, ".gitignore\na\nb\none\r\ntwo\r\nthe user's\n");
    }
}

#[tokio::test]
async fn through_the_shell_it_is_caught_and_approved_as_an_edit() {
    let world = World::with_config(json!({"approval": "edits"})).await;
    world.write("workspace/src/a", "one\n");
    let through_shell =
        |files| json!({"command": format!("cd src && apply_patch <<'EOF'\n{}\nEOF", patch(files))});
    assert_has(&world.step("shell", through_shell("*** Update File: a\n-one\n+$HOME")).await, &["M src/a"]);
    assert_eq!(world.file("src/a"), "$HOME\n");

    let mixed = format!("apply_patch <<'EOF'\n{}\nEOF\npytest", patch("*** Delete File: src/a"));
    assert_has(&world.command_step(&mixed).await, &["alone in its command"]);
    world.say("go on").await;
    world
        .model
        .next()
        .await
        .call_tool("shell", through_shell("*** Delete File: a\n*** Add File: ../../outside\n+x"));
    assert_eq!(world.decide("deny").await["tool"], "apply_patch");
    world.model.next().await.answer("done");
    assert!(world.workspace.join("src/a").exists() && !world.at("outside").exists());
}
