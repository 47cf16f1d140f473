//! Real servers, which .ci/run installs. `RELUME_TEST_SERVERS` lists the folders of their programs, and of Node.

use rustix::process::Signal;

use crate::support::*;

async fn with_real(name: &str, command: &[&str]) -> World {
    let path = std::env::var("RELUME_TEST_SERVERS").expect("RELUME_TEST_SERVERS must be set");
    let mut world = World::new(Protocol::Chat).await;
    world.add_server(name, json!({"command": command[0], "args": command[1..], "env": {"PATH": format!("{path}:/usr/bin:/bin")}}));
    world.begin().await;
    world
}

/// The server is held still while the call reaches it and the daemon is killed.
async fn call_through_a_kill(world: &World, name: &str, tool: &str, arguments: Value) -> String {
    let input = world.say("work").await;
    let (request, pid) =
        (world.model.next().await, world.server_when(name, "ready").await["pid"].as_u64().unwrap());
    signal(pid, Signal::STOP);
    request.call_tool(&format!("mcp_{name}_{tool}"), arguments);
    world.event("call_sent").await;
    world.kill_daemon().await;
    signal(pid, Signal::CONT);
    world.start().await;
    let request = world.model.next().await;
    let result = request.last_result();
    request.answer("done");
    assert_eq!(world.turn(&input).await["state"], "completed");
    assert_eq!(world.server(name).await["pid"], pid);
    assert_eq!(world.dump().await.iter().filter(|event| event["type"] == "connected").count(), 1);
    assert_eq!(world.notices().await, [""; 0]);
    result
}

#[tokio::test]
#[ignore = "needs the real servers"]
async fn everything() {
    let world = with_real("all", &["mcp-server-everything"]).await;
    let slow = json!({"duration": 1, "steps": 4});
    assert_has(
        &call_through_a_kill(&world, "all", "trigger-long-running-operation", slow).await,
        &["completed"],
    );
    assert_eq!(
        world.eval("[c.type for c in (await mcp.call('all/get-tiny-image')).content].count('image')").await,
        "1\n"
    );
    let browse = "first = (await mcp.resources('all'))[0]\n(await mcp.read('all', first.uri)).contents[0].uri == first.uri";
    assert_eq!(world.eval(browse).await, "True\n");

    let input = world.start_call("all/trigger-elicitation-request", json!({})).await;
    assert_eq!(world.turn(&input).await["state"], "awaiting_approval");
    world.crash().await;
    world.ok(&["answer", "s", "name=Ada"]).await;
    assert_has(text(&world.turn(&input).await["output"]), &["Ada"]);
}

#[tokio::test]
#[ignore = "needs the real servers"]
async fn filesystem() {
    let world = with_real("files", &["mcp-server-filesystem", "${workspaceFolder}"]).await;
    let (source, destination) = (world.workspace.join("from"), world.workspace.join("to"));
    std::fs::write(&source, "moved").unwrap();
    // A second move would fail.
    let moved = call_through_a_kill(
        &world,
        "files",
        "move_file",
        json!({"source": source, "destination": destination}),
    )
    .await;
    assert_has(&moved, &["Successfully moved"]);
    assert_eq!(world.file("to"), "moved");
}

#[tokio::test]
#[ignore = "needs the real servers"]
async fn time() {
    let world = with_real("time", &["mcp-server-time", "--local-timezone", "UTC"]).await;
    let arguments = json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"});
    assert_has(&call_through_a_kill(&world, "time", "convert_time", arguments).await, &["T21:00:00+09:00"]);
    assert_eq!(world.server("time").await["protocol"], "2026-07-28");
}

#[tokio::test]
#[ignore = "needs the real servers"]
async fn git() {
    let world = with_real("git", &["mcp-server-git"]).await;
    let identity = "-c user.name=test -c user.email=test@example.com";
    world.on_host(&format!("git init && git {identity} commit --allow-empty -m first")).await;
    world.on_host("printf new >file && git add file").await;
    let arguments = json!({"repo_path": world.workspace, "message": "second"});
    assert_has(&call_through_a_kill(&world, "git", "git_commit", arguments).await, &["committed"]);
    assert_eq!(world.on_host("git log --format=%s").await, "second\nfirst\n");
}
