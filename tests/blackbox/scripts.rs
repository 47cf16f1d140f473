//! `relume run` in scripts and in CI.

use std::process::Stdio;

use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::support::*;

const COUNT: &str =
    r#"{"type": "object", "required": ["count"], "properties": {"count": {"type": "integer"}}}"#;

#[tokio::test]
async fn stdin_is_read_only_when_a_dash_asks_for_it() {
    let world = World::started(Protocol::Chat).await;
    for (arguments, is_read) in [(&["run", "review", "-"][..], true), (&["run", "review"], false)] {
        let (input, mut diff) = std::io::pipe().unwrap();
        std::io::Write::write_all(&mut diff, b"the-diff").unwrap();
        drop(diff);
        let run = world.command(arguments).stdin(input.try_clone().unwrap()).spawn().unwrap();
        let request = world.model.next().await;
        assert_eq!(request.text().contains("the-diff"), is_read);
        request.answer("fine");
        assert_eq!(finished(run).await.stderr.contains("put - after the prompt"), !is_read);
        assert_eq!(std::io::read_to_string(input).unwrap().is_empty(), is_read);
    }
    let mut run = world.command(&["run", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    run.stdin.take().unwrap().write_all(b"the-task").await.unwrap();
    assert_has(world.model.next().await.text(), &["the-task"]);
}

#[tokio::test]
async fn an_answer_is_asked_for_again_until_it_fits_on_every_protocol_and_through_a_crash() {
    for protocol in PROTOCOLS {
        let world = World::started(protocol).await;
        let schema = world.write("count.json", COUNT);
        let run = world.spawn(&["run", "--schema", schema.to_str().unwrap(), "count"]);
        world.model.next().await.answer(r#"{"count": "three"}"#);
        let _unanswered = world.model.next().await;
        world.crash().await;
        let request = world.model.next().await;
        assert_has(request.text(), &["/count", "integer"]);
        request.answer("```json\n{\"count\": 3}\n```");
        let output = finished(run).await;
        assert_eq!(serde_json::from_str::<Value>(&output.stdout).unwrap(), json!({"count": 3}), "{output:?}");
    }
}

#[tokio::test]
async fn an_answer_that_never_fits_fails_and_a_broken_schema_is_refused_at_once() {
    let world = World::started(Protocol::Chat).await;
    world.write("workspace/count.json", COUNT);
    let run = world.spawn(&["run", "--schema", "count.json", "count"]);
    for _ in 0..4 {
        world.model.next().await.answer("three");
    }
    let output = finished(run).await;
    assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""));
    for (broken, cause) in [
        ("{", "broken.json:1"),
        (r#"{"name": "x", "schema": {"type": "object"}}"#, "wrapped"),
        (r#"{"type": "wrong"}"#, "schema"),
        (r#"{"$ref": "file:///a.json"}"#, "schema"),
    ] {
        world.write("workspace/broken.json", broken);
        assert_has(&world.misuse(&["run", "--schema", "broken.json", "count"]).await, &[cause]);
    }
}

#[tokio::test]
async fn allow_holds_for_one_turn_and_a_held_call_is_in_the_events() {
    let world = World::with_config(json!({"approval": "ask", "rules": {"deny": ["shell(touch no)"]}})).await;
    let run = world.spawn(&["run", "-s", "s", "--allow", "shell(touch)", "--events", "go"]);
    let _unanswered = world.model.next().await;
    world.crash().await;
    world.model.next().await.shell("touch yes");
    world.model.next().await.shell("touch no");
    world.model.next().await.answer("done");
    let lines = |output: &Output| -> Vec<Value> {
        output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let events = lines(&finished(run).await);
    let kinds = ["user", "tool_call", "tool_result", "tool_call", "tool_result", "assistant", "result"];
    assert_eq!(Vec::from_iter(events.iter().map(|event| text(&event["kind"]))), kinds);
    assert!(world.workspace.join("yes").exists() && events[4]["is_denied"] == true, "{events:#?}");

    let run = world.spawn(&["run", "-s", "s", "--events", "again"]);
    world.model.next().await.shell("touch later");
    let output = finished(run).await;
    let result = lines(&output).pop().unwrap();
    assert_eq!((output.code, text(&result["session"])), (Some(3), "s"));
    assert_eq!(result["approvals"][0]["arguments"]["command"], "touch later");
}

#[tokio::test]
async fn sigterm_interrupts_the_turn_and_a_hang_up_only_detaches() {
    let world = World::started(Protocol::Chat).await;
    for (sent, state) in [(Signal::TERM, "idle"), (Signal::HUP, "running")] {
        let run = world.spawn(&["run", "-s", "s", "go"]);
        let _reply = world.model.next().await.stream();
        signal(run.id().unwrap().into(), sent);
        finished(run).await;
        assert_eq!(world.get("/sessions/s").await["state"], state);
    }
}

#[tokio::test]
async fn the_example_reviews_a_diff_and_fails_on_a_blocker() {
    let world = World::started(Protocol::Chat).await;
    world.commit_all().await;
    world.on_host("git checkout -qb work && echo four >>a.txt && git commit -qam second").await;
    std::os::unix::fs::symlink(&world.binary, world.at("relume")).unwrap();
    let script = format!("PATH=$HOME:$PATH '{}/examples/review/review.sh' main", env!("CARGO_MANIFEST_DIR"));
    for (severity, code) in [("blocker", 1), ("remark", 0)] {
        let review = world.prepared(Command::new("sh"), &["-c", &script]).spawn().unwrap();
        let request = world.model.next().await;
        assert_has(request.text(), &["+four"]);
        request.shell("rm a.txt");
        let finding = json!({"file": "a.txt", "line": 4, "severity": severity, "problem": "One\ntoo many"});
        world.model.next().await.answer(&json!({"findings": [finding]}).to_string());
        let output = finished(review).await;
        assert_eq!(
            (output.code, output.stdout),
            (Some(code), format!("a.txt:4: {severity}: One too many\n"))
        );
    }
    assert!(world.workspace.join("a.txt").exists());
}
