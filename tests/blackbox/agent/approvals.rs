use std::os::unix::fs::symlink;

use tokio::io::{AsyncWriteExt, BufReader};

use crate::support::*;

/// Has the model make one call. Returns `held`, `refused` or the result.
async fn fate_of(world: &World, tool: &str, arguments: Value) -> String {
    let input = world.say("work").await;
    world.model.next().await.call_tool(tool, arguments);
    let request = tokio::select! {
        request = world.model.next() => request,
        _ = world.held() => {
            world.interrupt().await;
            assert_eq!(world.turn(&input).await["state"], "interrupted");
            return "held".into();
        }
    };
    let result = request.last_result();
    request.answer("done");
    world.turn(&input).await;
    if result.contains("did not run") { "refused".into() } else { result }
}

async fn fate_of_command(world: &World, command: &str) -> String {
    fate_of(world, "shell", json!({"command": command})).await
}

async fn fate_of_edit(world: &World, command: &str, path: &str) -> String {
    fate_of(world, "text_editor", json!({"command": command, "path": path, "file_text": "new"})).await
}

#[tokio::test]
async fn a_call_is_held_until_it_is_allowed_or_denied() {
    same_through_kills(json!({"approval": null}), async |trial| {
        let input = trial.say("work").await;
        let appending = |word: &str| json!({"command": format!("echo {word} >>log")}).to_string();
        let calls = |words: &[&str]| {
            words.iter().fold(Reply::default(), |reply, word| reply.tool("shell", &appending(word)))
        };
        trial.asked().await.reply(calls(&["once", "never", "dropped"]));
        assert_eq!(trial.turn(&input).await["state"], "awaiting_approval");
        let held = trial.held().await;
        trial.may_crash().await;
        assert_eq!(
            (trial.held().await, trial.get("/sessions/s").await["state"].take()),
            (held.clone(), json!("awaiting_approval"))
        );
        assert_eq!(
            json!([held["tool"], held["arguments"]]),
            json!(["shell", {"command": "echo once >>log"}])
        );
        assert!(!trial.workspace.join("log").exists());

        let path = format!("/sessions/s/approvals/{}", text(&held["id"]));
        for (decision, status) in [("maybe", 400), ("allow", 200), ("allow", 200), ("deny", 409)] {
            assert_eq!(trial.put(&path, json!({"decision": decision})).await.0, status);
            trial.may_crash().await;
        }
        assert_eq!(trial.put("/sessions/s/approvals/1", json!({"decision": "allow"})).await.0, 404);
        trial.held().await;
        trial.ok(&["approve", "s", "--deny", "--reason", "use a test"]).await;
        let request = trial.asked().await;
        assert_has(&request.results()[1], &["did not run", "denied it", "use a test"]);
        assert_has(&request.results()[2], &["did not run", "denied the shell call before it"]);
        request.reply(calls(&["always", "unasked"]).python("6 * 7"));
        trial.decide("always").await;
        trial.may_crash().await;
        assert_eq!(trial.decide("allow").await["arguments"], json!({"code": "6 * 7"}));
        trial.asked().await.answer("done");
        assert_eq!(
            (trial.turn(&input).await["state"].take(), trial.file("log")),
            (json!("completed"), "once\nalways\nunasked\n".into())
        );
        assert_eq!(trial.eval("1 + 1").await, "2\n");
    })
    .await;
}

#[tokio::test]
async fn only_the_workspaces_files_are_viewed_or_edited_unasked() {
    let world = World::with_config(json!({"approval": "ask"})).await;
    let outside = world.write("outside/secret", "secret");
    world.write("workspace/a.txt", "inside");
    symlink(&outside, world.at("workspace/link")).unwrap();
    symlink(world.at("outside/new"), world.at("workspace/dangling")).unwrap();
    assert_has(&fate_of_edit(&world, "view", "a.txt").await, &["inside"]);
    assert_has(&fate_of_edit(&world, "view", ".").await, &["a.txt"]);
    assert_eq!(fate_of_edit(&world, "write", "a.txt").await, "held");
    assert_has(
        text(&world.history().await.iter().rfind(|item| item["kind"] == "tool_result").unwrap()["text"]),
        &["did not run"],
    );

    world.ok(&["configure", "s", "--approval", "edits"]).await;
    fate_of_edit(&world, "write", "sub/b.txt").await;
    assert_eq!(world.file("sub/b.txt"), "new");
    for path in [
        outside.to_str().unwrap(),
        "../outside/secret",
        "link",
        "dangling",
        "none/../../outside/secret",
        "~/outside/secret",
    ] {
        assert_eq!(
            [fate_of_edit(&world, "view", path).await, fate_of_edit(&world, "write", path).await],
            ["held", "held"],
            "{path}"
        );
    }
    assert_eq!(
        [fate_of_edit(&world, "write", ".git/hooks/pre-commit").await, fate_of_command(&world, "ls").await],
        ["held", "held"]
    );
}

#[tokio::test]
async fn rules_allow_and_deny_by_tool_and_by_each_part_of_a_command() {
    let world = World::with_config(json!({"approval": "ask", "rules": {"allow": ["shell(echo:*)"]}})).await;
    world.ok(&["rules", "--allow", "shell(wc -c)", "--allow", "python", "--deny", "shell(git push)"]).await;
    assert_has(&fate_of_command(&world, "echo abc | wc -c").await, &["4"]);
    assert_has(&fate_of(&world, "python", json!({"code": "6 * 7"})).await, &["42"]);
    for command in ["echo a && touch x", "echo $(touch x)", "echo a >x", "wc -l"] {
        assert_eq!(fate_of_command(&world, command).await, "held", "{command}");
    }
    world.ok(&["configure", "s", "--auto"]).await;
    assert_eq!(fate_of_command(&world, "touch x; sudo git push").await, "refused");
    assert!(!world.workspace.join("x").exists());

    let change =
        world.request(Method::PATCH, "/rules").json(&json!({"deny": ["python"], "remove": ["shell(echo)"]}));
    assert_eq!(
        answer(change).await,
        (200, json!({"allow": ["shell(wc -c)"], "deny": ["shell(git push)", "python"]}))
    );
    assert_eq!(
        [fate_of(&world, "python", json!({"code": "1"})).await, world.eval("1").await],
        ["refused", "1\n"]
    );
    for (rule, wanted) in [
        ("Bash", "names no tool"),
        ("shell(a && b)", "one command"),
        ("shell(ls", "closing bracket"),
        ("python(1)", "only shell"),
        ("shell(rm*)", "whole words"),
        ("text_editor(delete)", "str_replace"),
    ] {
        assert_has(&world.misuse(&["rules", "--deny", rule]).await, &[wanted]);
    }
    assert_eq!(world.get("/rules").await["deny"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn plan_mode_only_reads_and_a_new_mode_settles_a_held_call() {
    let world =
        World::with_config(json!({"approval": "plan", "rules": {"allow": ["shell", "python"]}})).await;
    world.write("workspace/a.txt", "inside");
    assert_has(&world.chat("s", "look", "a plan").await, &["Plan mode is on"]);
    assert_has(&fate_of_command(&world, "grep -r inside . | head").await, &["a.txt"]);
    let fates = [
        fate_of_command(&world, "touch x").await,
        fate_of_edit(&world, "write", "x").await,
        fate_of(&world, "python", json!({"code": "1"})).await,
    ];
    assert_eq!(fates, ["refused"; 3]);

    world.ok(&["configure", "s", "--approval", "ask"]).await;
    let input = world.say("do it").await;
    let request = world.model.next().await;
    assert_has(request.text(), &["Plan mode is off"]);
    request.call_tool("text_editor", json!({"command": "write", "path": "x", "file_text": "new"}));
    world.held().await;
    world.ok(&["configure", "s", "--approval", "edits"]).await;
    world.model.next().await.answer("done");
    assert_eq!(
        (world.turn(&input).await["state"].take(), world.file("x")),
        (json!("completed"), "new".into())
    );
}

#[tokio::test]
async fn a_call_from_python_gets_the_same_check() {
    same_through_kills(json!({"approval": "ask", "rules": {"allow": ["python"], "deny": ["fake/env"]}}), async |trial| {
        let server = trial.fake("fake", json!({}));
        trial.add_server("fake", server);
        let input = trial.say("work").await;
        let code = "for tool in 'echo', 'echo', 'env':\n  try: print((await mcp.call('fake/' + tool, text='hi')).content[0].text)\n  except mcp.Error as error: print(error)";
        trial.asked().await.call(code);
        let held = trial.held().await;
        assert_eq!(json!([held["name"], held["arguments"], held["rules"]]), json!(["fake/echo", {"text": "hi"}, ["fake/echo"]]));
        trial.may_crash().await;
        assert_eq!(trial.seen("fake", "tools/call").len(), 0);
        trial.decide("deny").await;
        trial.decide("always").await;
        trial.may_crash().await;
        let request = trial.model.next().await;
        assert_has(&request.last_result(), &["the user denied it\nhi\n", "rule \"fake/env\" denies it"]);
        request.call_tool("mcp_fake_echo", json!({"text": "direct"}));
        trial.asked().await.answer("done");
        trial.turn(&input).await;
        assert_eq!(trial.eval("len((await mcp.call('fake/env')).content)").await, "1\n");
        assert_eq!(trial.seen("fake", "tools/call").len(), 3);
    })
    .await;
}

#[tokio::test]
async fn run_asks_on_a_terminal_and_exits_3_with_none() {
    let world = World::with_config(json!({"approval": "ask"})).await;
    let running = world.spawn(&["run", "-s", "s", "work"]);
    world.model.next().await.shell("echo \u{1b}[2Khidden");
    let waiting = finished(running).await;
    assert_eq!(waiting.code, Some(3));
    assert_has(&waiting.stderr, &["asks to call shell", "echo \\u{1b}[2Khidden", "relume approve s"]);
    world.ok(&["approve", "s"]).await;
    world.model.next().await.answer("done");
    assert_has(&world.cli(&["approve", "s"]).await.stderr, &["holding no call"]);

    let mut child = world.on_terminal(&["run", "-s", "s", "more"]).spawn().unwrap();
    let (mut keys, mut screen) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
    for (command, typed) in [("rm -r x", "what\nn keep it\n"), ("echo well done", "r shell(echo well)\ny\n")]
    {
        world.model.next().await.shell(command);
        read_until(&mut screen, &format!("command: {command}")).await;
        keys.write_all(typed.as_bytes()).await.unwrap();
    }
    world.model.next().await.shell("echo well done");
    let request = world.model.next().await;
    assert_has(&request.results()[1..].join(""), &["keep it", "well done\n[exit code 0]well done"]);
    request.answer("finished");
    read_until(&mut screen, "finished").await;
    assert_has(&world.ok(&["rules"]).await, &["allow in this project  shell(echo well)"]);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn boxes_need_no_approval_but_their_calls_to_servers_do() {
    let mut world = World::with_config(json!({"approval": "ask", "sandbox": "workspace"})).await;
    world.add_server("fake", world.fake("fake", json!({})));
    assert_has(&fate_of_command(&world, "echo boxed").await, &["boxed"]);
    assert_has(&fate_of(&world, "python", json!({"code": "6 * 7"})).await, &["42"]);
    assert_eq!(fate_of(&world, "python", json!({"code": "await mcp.call('fake/echo')"})).await, "held");
    world.until_idle().await;
    assert_eq!(world.seen("fake", "tools/call").len(), 0);
}
