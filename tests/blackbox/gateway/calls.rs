use crate::support::*;

#[tokio::test]
async fn a_servers_tool_is_invoked_by_any_of_its_names_in_the_process_that_sessions_use() {
    let mut world = World::with_fake(json!({}), json!({"disabledTools": ["crash"]})).await;
    let tools = world.items(&format!("/tools?workspace={}", world.workspace.display())).await;
    let alias = text(&tools.iter().find(|tool| tool["tool"] == "pid").unwrap()["name"]);
    assert!(
        tools.iter().any(|tool| tool["name"] == "workflow")
            && tools.iter().all(|tool| tool["tool"] != "crash")
    );
    let pid = world.call("fake/pid", json!({})).await;
    for name in [alias, "fake/pid", "pid"] {
        assert_eq!(world.done(name, json!({})).await, pid);
    }
    assert_has(&world.refused("fake/refuse", json!({})).await, &["count must be positive"]);
    assert_has(&world.done("fake/ask", json!({})).await, &["cancel"]);
    for name in ["nothing", "fake/crash", "crash"] {
        assert_eq!(world.try_invoke(name, json!({})).await.0, 404, "{name}");
    }
    assert_eq!(world.try_invoke("shell", json!([])).await.0, 400);
    assert_eq!(answer(world.request(Method::POST, "/tools/shell/invoke?workspace=/no/such")).await.0, 400);

    world.add_server("new", world.fake("new", json!({"stateless": true})));
    assert_has(text(&world.try_invoke("pid", json!({})).await.1["detail"]), &["fake/pid, new/pid"]);
    assert_has(&world.done("new/ask", json!({})).await, &["cancel"]);
    world.done("new/grow", json!({})).await;
    assert_eq!(world.done("grown", json!({})).await, "grown");
}

#[tokio::test]
async fn a_task_runs_once_through_a_kill_and_its_result_is_kept() {
    let (world, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    let command = format!("echo ran >> log; echo before; {}; echo after", gate.command());
    assert_eq!(
        world.put_task("t", &command).await,
        (202, json!({"id": "t", "state": "running", "result": null}))
    );
    let at_gate = gate.reached().await;
    world.kill_daemon().await;
    drop(at_gate);
    world.start().await;
    let task = world.task("t").await;
    assert_eq!((text(&task["state"]), said(&task["result"])), ("completed", "before\nafter\n[exit code 0]"));

    // Enough others for it to be only in the archive.
    for _ in 0..520 {
        world.done("shell", json!({"action": "list"})).await;
    }
    world.crash().await;
    assert_eq!(world.put_task("t", &command).await, (200, task.clone()));
    assert_eq!(answer(world.request(Method::DELETE, "/tasks/t")).await, (200, task));
    assert_eq!((world.put_task("t", "other").await.0, world.file("log")), (409, "ran\n".into()));
    assert_eq!(answer(world.request(Method::GET, "/tasks/none")).await.0, 404);
    world.ok(&["journal", "replay"]).await;
}

#[tokio::test]
async fn tasks_wait_for_room_and_can_be_cancelled_queued_or_running() {
    let (world, gate) = (World::with_config(json!({"taskConcurrency": 2})).await, Gate::new().await);
    let mut states = Vec::new();
    for id in ["a", "b", "c", "d"] {
        states.push(
            world.put_task(id, &format!("echo $$ > {id}; {}; exit 1", gate.command())).await.1["state"]
                .take(),
        );
    }
    assert_eq!(states, ["running", "running", "queued", "queued"]);
    let running = [gate.reached().await, gate.reached().await];
    world.crash().await;
    assert_eq!(world.done("shell", json!({"command": "ls"})).await, "a\nb\n[exit code 0]");
    for (id, why) in [("c", "did not run"), ("a", "outcome unknown")] {
        let (_, task) = answer(world.request(Method::DELETE, &format!("/tasks/{id}"))).await;
        assert_eq!(task["state"], "interrupted");
        assert_has(said(&task["result"]), &[why]);
    }
    until(async || !is_alive(world.file("a").trim().parse().unwrap())).await;
    drop((running, gate.reached().await));
    assert_eq!([world.task("b").await["state"].take(), world.task("d").await["state"].take()], ["failed"; 2]);
    assert!(!world.workspace.join("c").exists());
}

#[tokio::test]
async fn a_workspace_that_is_made_anew_gets_a_new_process() {
    let world = World::with_fake(json!({}), json!({})).await;
    world.done("fake/env", json!({})).await;
    std::fs::remove_dir(&world.workspace).and_then(|()| std::fs::create_dir(&world.workspace)).unwrap();
    assert_has(
        &world.done("fake/env", json!({})).await,
        &[&format!(r#""cwd": "{}""#, world.workspace.display())],
    );
}

#[tokio::test]
async fn hanging_up_cancels_an_invocation() {
    let (world, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    let _at_gate = tokio::select! {
        result = world.invoke("shell", json!({"command": format!("echo $$ > pid; {}", gate.command())})) => panic!("{result}"),
        at_gate = gate.reached() => at_gate,
    };
    assert_eq!(world.event("task_finished").await["data"]["was_cancelled"], true);
    until(async || !is_alive(world.file("pid").trim().parse().unwrap())).await;
}

#[tokio::test]
async fn an_imported_journal_runs_no_task_again_and_a_purge_keeps_them() {
    let (world, gate) = (World::with_config(json!({"taskConcurrency": 1})).await, Gate::new().await);
    world.put_task("running", &gate.command()).await;
    world.put_task("queued", "touch ran").await;
    let _at_gate = gate.reached().await;
    let (copy, backup) = (World::new(Protocol::Chat).await, world.home.join("backup"));
    world.ok(&["journal", "export", backup.to_str().unwrap()]).await;
    copy.ok(&["journal", "import", backup.to_str().unwrap()]).await;
    copy.ok(&["journal", "purge"]).await;
    copy.start().await;
    for id in ["running", "queued"] {
        assert_has(said(&copy.task(id).await["result"]), &["outcome unknown"]);
    }
    assert!(!world.workspace.join("ran").exists());
}

#[tokio::test]
async fn a_resource_is_read_once_until_a_tool_a_reconnection_or_the_setting_drops_it() {
    let mut world = World::with_fake(json!({}), json!({})).await;
    world.configure(|config| config["cacheTtlMs"] = json!(600_000));
    let reads_after = async |world: &World, code: &str| {
        world.eval(&format!("{code}\nfor _ in range(3): await mcp.read('fake', 'note://1')")).await;
        world.seen("fake", "resources/read").len()
    };
    assert_eq!(reads_after(&world, "").await, 1);
    assert_eq!(reads_after(&world, "await mcp.call('fake/echo')").await, 2);
    kill(world.server("fake").await["pid"].as_u64().unwrap()).await;
    until(async || world.seen("fake", "initialize").len() == 2).await;
    assert_eq!(reads_after(&world, "").await, 3);
    world.configure(|config| config["cacheTtlMs"] = json!(0));
    assert_eq!(reads_after(&world, "await mcp.call('fake/echo')").await, 6);
}

/// `RELUME_TEST_SERVERS` lists the folder of a Python that has the package `mcp`.
#[tokio::test]
#[ignore = "needs the official Python client"]
async fn real_client_drives_every_tool_over_stdio_and_http() {
    let folders = std::env::var("RELUME_TEST_SERVERS").expect("RELUME_TEST_SERVERS must be set");
    let python = std::env::split_paths(&folders)
        .map(|folder| folder.join("python3"))
        .find(|python| python.exists())
        .unwrap();
    let (world, screen) = (World::new(Protocol::Chat).await, Screen::start().await);
    finished(world.command(&["daemon", "start"]).env("DISPLAY", &screen.display).spawn().unwrap()).await;
    let mut client = world
        .prepared(tokio::process::Command::new(python), &[script("official_client.py").to_str().unwrap()]);
    let output = finished(client.arg(&world.binary).env("DISPLAY", &screen.display).spawn().unwrap()).await;
    assert_eq!((output.code, output.stdout.lines().count()), (Some(0), 4), "{output:?}");
    let audits = world.items("/audits").await;
    assert_eq!(audits.iter().filter(|audit| audit["state"] == "interrupted").count(), 2);
}
