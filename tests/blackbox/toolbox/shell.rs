use crate::support::*;

async fn world() -> World {
    World::started(Protocol::Chat).await
}

async fn pid_in(world: &World, file: &str) -> u64 {
    until(async || std::fs::read_to_string(world.workspace.join(file)).is_ok_and(|pid| pid.ends_with('\n')))
        .await;
    world.file(file).trim().parse().unwrap()
}

/// Takes a turn that starts a job, and ends.
async fn start_job(world: &World, command: &str) {
    let input = world.say("build it").await;
    world.model.next().await.call_tool("shell", json!({"command": command, "background": true}));
    let request = world.model.next().await;
    assert_has(&request.last_result(), &["Started job 1"]);
    request.answer("started");
    assert_eq!(world.turn(&input).await["state"], "completed");
    world.event("jobs_changed").await;
}

#[tokio::test]
async fn killed_in_mid_command_it_runs_once_and_the_model_gets_all_its_output() {
    for protocol in PROTOCOLS {
        let (world, gate) = (World::started(protocol).await, Gate::new().await);
        let input = world.say("work").await;
        world
            .model
            .next()
            .await
            .shell(&format!("echo ran >> log; echo before; {}; echo after >&2; exit 3", gate.command()));
        let at_gate = gate.reached().await;
        let pid = world.server("relume-toolbox").await["pid"].as_u64().unwrap();
        world.kill_daemon().await;
        drop(at_gate);
        world.start().await;
        let request = world.model.next().await;
        assert_eq!(request.last_result(), "before\nafter\n[exit code 3]");
        request.answer("done");
        assert_eq!(world.turn(&input).await["state"], "completed");
        assert_eq!((world.file("log"), world.notices().await), ("ran\n".into(), vec![]));
        assert_eq!(world.server("relume-toolbox").await["pid"], pid);
        assert_eq!(world.history().await[2]["error"], "exit code 3");
    }
}

#[tokio::test]
async fn the_model_has_the_usual_tools_with_no_process_and_the_rest_by_a_setting() {
    let mut world = world().await;
    assert_eq!(world.offered().await, OWN_TOOLS);
    assert!(files_under(&world.home.join("run")).is_empty());
    world.configure(|config| config["toolbox"] = json!({"tools": "all"}));
    assert_eq!(world.configure_session("s", json!({"mcp": false})).await.0, 200);
    assert_eq!(world.offered().await.len(), 12);
    world.configure(|config| config["toolbox"] = json!({"tools": []}));
    assert_eq!(world.offered().await, ["python", "agent", "ask_user"]);
    world.configure(|config| {
        (config["toolbox"], config["disabledTools"]) = (json!({}), json!(["agent", "web_fetch"]))
    });
    assert_eq!(world.offered().await, ["python", "ask_user", "shell", "text_editor"]);
    world.configure(|config| config["toolbox"] = json!({"tools": ["shel"]}));
    assert_has(text(&world.reload().await["detail"]), &["toolbox.tools", "shell, text_editor"]);
}

#[tokio::test]
async fn a_command_has_the_clients_variables_but_no_key_and_no_input() {
    let world =
        World::with_config(json!({"clients": {"ci": {"secret": "${CI_SECRET}", "role": "admin"}}})).await;
    let mut run = world.command(&["run", "work"]);
    let run = run
        .env("MINE", "é $x")
        .env("OPENAI_API_KEY", "sk-secret")
        .env("CI_SECRET", "secret")
        .spawn()
        .unwrap();
    world.model.next().await.shell("echo \"$MINE/$OPENAI_API_KEY$CI_SECRET/$(cat)\"; pwd");
    let request = world.model.next().await;
    assert_eq!(request.last_result(), format!("é $x//\n{}\n[exit code 0]", world.workspace.display()));
    request.answer("done");
    assert_has(&finished(run).await.stderr, &["▸ shell", "    echo \"$MINE", "│ é $x//"]);
}

#[tokio::test]
async fn output_is_live_and_an_interrupt_ends_the_whole_group_and_keeps_what_was_printed() {
    let world = world().await;
    let (mut events, input) = (world.events(0).await, world.say("work").await);
    world
        .model
        .next()
        .await
        .shell("timeout 999 sh -c \"trap '' TERM; echo \\$\\$ > child; sleep 999\" & echo so far; wait");
    assert_eq!(events.until("output").await.data["text"], "so far\n");
    let child = pid_in(&world, "child").await;
    world.interrupt().await;
    assert_eq!(world.turn(&input).await["state"], "interrupted");
    assert_has(text(&events.until("tool_result").await.data["text"]), &["so far\n", "interrupted"]);
    until(async || !is_alive(child)).await;
}

#[tokio::test]
async fn a_timeout_holds_while_the_daemon_is_down() {
    let world = world().await;
    let input = world
        .start_call("shell", json!({"command": "echo begun; echo $$ > pid; sleep 999", "timeout_ms": 1500}))
        .await;
    let pid = pid_in(&world, "pid").await;
    world.kill_daemon().await;
    until(async || !is_alive(pid)).await;
    world.start().await;
    assert_eq!(world.turn(&input).await["output"], "begun\n[timed out after 1500 ms, and was ended]");
}

#[tokio::test]
async fn long_output_gives_its_head_its_tail_and_a_file_that_goes_with_the_session() {
    let world = world().await;
    let output = world.shell("seq 200000; printf '\\377'").await;
    assert!(
        output.len() < 25_000
            && output.starts_with("1\n2\n")
            && output.ends_with("200000\n\u{fffd}\n[exit code 0]")
    );
    let path = output.split("All of it is in ").nth(1).unwrap().split(' ').next().unwrap();
    assert_eq!(std::fs::read(path).unwrap().split(|&byte| byte == b'\n').count(), 200_001);
    world.ok(&["rm", "s"]).await;
    assert!(
        files_under(&world.home.join("output")).is_empty() && files_under(&world.home.join("run")).is_empty()
    );
}

#[tokio::test]
async fn a_killed_toolbox_gives_outcome_unknown_with_the_output_and_ends_the_command() {
    let world = world().await;
    let mut events = world.events(0).await;
    let input = world.start_call("shell", json!({"command": "echo $$ > pid; echo so far; sleep 999"})).await;
    events.until("output").await;
    kill(world.keeper()).await;
    assert_has(text(&world.turn(&input).await["output"]), &["so far\n[outcome unknown"]);
    let pid = pid_in(&world, "pid").await;
    until(async || !is_alive(pid)).await;
    assert_eq!(world.shell("echo again").await, "again\n[exit code 0]");
}

#[tokio::test]
async fn a_job_outlives_the_daemon_and_its_end_wakes_the_session_once() {
    let (world, gate) = (world().await, Gate::new().await);
    start_job(&world, &format!("echo compiling; {}; exit 2", gate.command())).await;
    let at_gate = gate.reached().await;
    world.crash().await;
    assert_has(&world.call("shell", json!({"action": "list"})).await, &["job 1 (running): echo compiling"]);
    world.kill_daemon().await;
    drop(at_gate);
    world.start().await;
    let first = world.model.next().await;
    assert_has(first.text(), &["<notice>\\nBackground job 1 has ended (exit code 2)"]);
    world.crash().await;
    let again = world.model.next().await;
    assert_eq!(again.bytes, first.bytes);
    again.call_tool("shell", json!({"action": "read", "job": 1}));
    let request = world.model.next().await;
    assert_eq!(request.last_result(), "compiling\n[job 1: exit code 2]");
    request.answer("it failed");
    world.until_idle().await;
    assert_eq!(world.notices().await.len(), 1);
    world.ok(&["journal", "replay"]).await;
}

#[tokio::test]
async fn a_job_that_ends_in_mid_turn_is_told_at_the_next_step() {
    let (world, gate) = (world().await, Gate::new().await);
    start_job(&world, &gate.command()).await;
    let input = world.say("go on").await;
    let request = world.model.next().await;
    drop(gate.reached().await);
    world.event("notified").await;
    request.shell("true");
    let request = world.model.next().await;
    assert_has(
        text(&request.body()["messages"].as_array().unwrap().last().unwrap()["content"]),
        &["job 1 has ended"],
    );
    request.answer("done");
    world.turn(&input).await;
    assert_eq!(world.get("/sessions/s").await["state"], "idle");
}

#[tokio::test]
async fn a_job_that_ended_before_an_interrupt_does_not_start_the_model_again() {
    let (world, gate) = (world().await, Gate::new().await);
    start_job(&world, &gate.command()).await;
    world.say("go on").await;
    let _request = world.model.next().await;
    drop(gate.reached().await);
    world.event("notified").await;
    world.interrupt().await;
    assert_eq!(world.get("/sessions/s").await["state"], "idle");
    assert_has(&world.notices().await[1], &["job 1 has ended"]);
}

#[tokio::test]
async fn a_toolbox_that_started_before_the_client_came_gets_its_variables() {
    let world = world().await;
    assert_eq!(world.shell("echo $MINE$REPLY").await, "\n[exit code 0]");
    world.put("/sessions/s/environment", json!({"MINE": "x", "PATH": "/usr/bin:/bin"})).await;
    assert_has(&world.shell("echo $MINE; sleep 999 &").await, &["x\n", "left a process running"]);
    assert_eq!(world.ok(&["mcp", "call", "-s", "s", "shell", "command=true"]).await, "[exit code 0]");
}

#[tokio::test]
async fn a_job_keeps_the_toolbox_through_idleness_and_a_change_of_settings_until_it_is_stopped() {
    let mut world = World::with_config(json!({"mcpIdleMs": 1000})).await;
    start_job(&world, "sleep 999 & echo $! > pid").await;
    let pid = pid_in(&world, "pid").await;
    world.configure(|config| config["toolbox"] = json!({"respectGitignore": false}));
    assert_has(&world.call("shell", json!({"action": "list"})).await, &["job 1 (running)"]);
    // The gateway's own toolbox has no job, and so shows when the limit has passed.
    world.done("shell", json!({"command": "true"})).await;
    world.event("left").await;
    assert!(is_alive(pid));
    assert_eq!(world.call("shell", json!({"action": "stop", "job": 1})).await, "[job 1: stopped]");
    until(async || files_under(&world.home.join("run")).is_empty()).await;
    assert!(!is_alive(pid) && world.model.has_no_request());
}

#[tokio::test]
async fn jobs_that_are_lost_or_end_in_a_long_downtime_are_told_and_wake_nothing() {
    for is_lost in [true, false] {
        let (world, gate) = (World::with_config(json!({"pauseAfterMs": 1})).await, Gate::new().await);
        start_job(&world, &gate.command()).await;
        let at_gate = gate.reached().await;
        world.ok(if is_lost { &["daemon", "stop", "--all"] } else { &["daemon", "stop"] }).await;
        drop(at_gate);
        world.start().await;
        world.event("notified").await;
        assert_has(
            &world.notices().await.concat(),
            &[if is_lost { "All background jobs have ended" } else { "job 1 has ended" }],
        );
        assert_eq!(world.get("/sessions/s").await["state"], "idle");
    }
}

#[tokio::test]
async fn bad_arguments_name_their_field() {
    let world = world().await;
    for (tool, arguments, field) in [
        ("shell", json!({}), "\"command\""),
        ("shell", json!({"command": 1}), "\"command\""),
        ("shell", json!({"command": "true", "timeout_ms": 0}), "\"timeout_ms\""),
        ("shell", json!({"comand": "true"}), "comand"),
        ("shell", json!({"action": "read", "job": 9}), "\"job\""),
        ("text_editor", json!({"command": "view"}), "path"),
        ("text_editor", json!({"command": "burn", "path": "a"}), "\"command\""),
        ("text_editor", json!({"command": "write", "path": "a"}), "\"file_text\""),
        ("image_processor", json!({"path": "a", "resize": "1/3"}), "\"resize\""),
        ("screen_capture", json!({"display": -1}), "\"display\""),
        (
            "workflow",
            json!({"step_description": "x", "step_number": 1, "revises_step": 5}),
            "\"revises_step\"",
        ),
        ("code_analysis", json!({"path": "a.txt"}), "\"path\""),
    ] {
        assert_has(&world.refused(tool, arguments).await, &[field]);
    }
}
