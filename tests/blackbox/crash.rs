//! The promise: what holds after kill -9.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

#[tokio::test]
async fn killed_in_mid_cell_the_cell_runs_once_and_the_turn_ends_unasked() {
    for protocol in PROTOCOLS {
        let (world, gate) = (World::started(protocol).await, Gate::new().await);
        let input = world.say("work").await;
        let code = format!(
            "open('runs', 'a').write('x')\nx = 41\nprint('before')\n{gate}\nprint('down')\n{gate}\nprint('after')"
        );
        world.model.next().await.reply(Reply::text("Working.").reasoning("hmm").python(&code));
        let at_first_gate = gate.reached().await;
        let (kernel, history, dump) = (world.kernel().await, world.history().await, world.dump().await);

        world.kill_daemon().await;
        drop(at_first_gate);
        let at_second_gate = gate.reached().await;
        assert_eq!(world.dump().await, dump, "with the daemon down");
        world.start().await;
        assert_eq!((world.history().await, world.dump().await), (history.clone(), dump), "after the restart");
        drop(at_second_gate);

        let request = world.model.next().await;
        assert_eq!(request.results(), ["before\ndown\nafter\n"], "{protocol:?}");
        request.answer("done");
        assert_eq!(world.turn(&input).await["output"], "done");
        assert!(world.history().await.starts_with(&history));
        assert_eq!(world.kinds().await, ["user", "assistant", "tool_call", "tool_result", "assistant"]);
        assert_eq!(world.eval("import os; x + 1, os.getpid()").await, format!("(42, {})\n", kernel["pid"]));
        assert_eq!((world.kernel().await, world.file("runs")), (kernel, "x".into()));
    }
}

#[tokio::test]
async fn killed_in_mid_stream_the_request_is_repeated_and_no_half_answer_is_kept() {
    for protocol in PROTOCOLS {
        let world = World::started(protocol).await;
        let mut events = world.events(0).await;
        let input = world.say("work").await;
        world.model.next().await.reply(Reply::default().reasoning("hmm").python("'é' * 3"));
        let first = world.model.next().await;
        let sent = first.bytes.clone();
        let _open = first.begin("half an answer");
        assert_eq!(events.until("text").await.data["text"], "half an answer");
        let (history, dump) = (world.history().await, world.dump().await);

        // What is recorded is sent, even though the instructions would now be others.
        std::fs::write(world.workspace.join("AGENTS.md"), "new rules").unwrap();
        world.crash().await;
        let second = world.model.next().await;
        assert!(second.bytes == sent, "{protocol:?}");
        assert_eq!((world.history().await, world.dump().await), (history, dump));
        second.answer("the whole answer");
        assert_eq!(world.turn(&input).await["output"], "the whole answer");
        assert!(!json!(world.dump().await).to_string().contains("half an answer"));
    }
}

#[tokio::test]
async fn a_cell_that_ends_with_the_daemon_down_delivers_its_result_and_the_queue_goes_on() {
    let (world, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    let first = world.start_cell(&format!("{gate}\nopen('ended', 'w').close()\n6 * 7")).await;
    let second = world.start_cell("'queued'").await;
    let at_gate = gate.reached().await;
    world.kill_daemon().await;
    drop(at_gate);
    until(async || world.workspace.join("ended").exists()).await;
    world.start().await;
    assert_eq!(world.turn(&first).await["output"], "42\n");
    assert_eq!(world.turn(&second).await["output"], "'queued'\n");
}

#[tokio::test]
async fn a_kill_while_the_kernel_starts_neither_doubles_nor_leaks_it() {
    let (mut world, gate) = (World::new(Protocol::Chat).await, Gate::new().await);
    let (wrapper, python) = (world.workspace.join("slow-python"), python().display());
    let script =
        format!("#!/bin/sh\necho x >> starts\nprintf noise\n{python} -c \"{gate}\"\nexec {python} \"$@\"\n");
    write_with_mode(&wrapper, &script, 0o755);
    world.configure(|config| config["python"] = json!(wrapper));
    world.begin().await;
    let input = world.start_cell("1 + 1").await;
    let at_gate = gate.reached().await;
    let starting = world.kernel().await;
    assert_eq!(starting["state"], "starting");

    world.crash().await;
    drop(at_gate);
    assert_eq!(world.turn(&input).await["output"], "2\n");
    assert_eq!(
        (&world.kernel().await["instance_id"], world.file("starts")),
        (&starting["instance_id"], "x\n".into())
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn with_the_keeper_gone_the_outcome_is_unknown_and_nothing_runs_again() {
    let (world, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    let mut events = world.events(0).await;
    let input = world.say("work").await;
    let stray = "import os, subprocess\nstray = subprocess.Popen(['sleep', '999'], preexec_fn=os.setpgrp)";
    let code = format!("{stray}\nopen('runs', 'a').write(str(stray.pid))\nprint('recorded')\n{gate}");
    world.model.next().await.call(&code);
    let _at_gate = gate.reached().await;
    events.until("output").await;
    let (pid, stray) = (world.kernel().await["pid"].as_u64().unwrap(), world.file("runs"));

    world.kill_daemon().await;
    kill(world.keeper()).await;
    until(async || !is_alive(pid)).await;
    world.start().await;
    let request = world.model.next().await;
    assert_has(&request.last_result(), &["recorded\n", "outcome unknown", "variables"]);
    assert_eq!(world.kernel().await["state"], "lost");
    assert!(!is_alive(stray.parse().unwrap()), "what the keeper left is swept");
    request.call("'stray' in dir()");
    let request = world.model.next().await;
    assert_eq!(request.last_result(), "False\n");
    request.answer("done");
    assert_eq!((&world.turn(&input).await["state"], world.file("runs")), (&json!("completed"), stray));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_cell_that_was_never_sent_runs_in_a_new_kernel_after_a_reboot() {
    let world = World::started(Protocol::Chat).await;
    world.eval("x = 1").await;
    let input = world.say("work").await;
    let _unanswered = world.model.next().await;
    world.kill_daemon().await;
    kill(world.keeper()).await;
    world.start().await;
    world.model.next().await.call("'x' in dir()");
    let request = world.model.next().await;
    let result = request.last_result();
    assert_has(&result, &["kernel was lost", "variables", "False\n"]);
    assert!(!result.contains("outcome unknown"));
    request.answer("done");
    assert_eq!(world.turn(&input).await["state"], "completed");
}

#[tokio::test]
async fn a_timeout_holds_while_the_daemon_is_down() {
    let (world, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    world.eval("import socket, time").await;
    let code = format!("try:\n  {gate}\nfinally:\n  open('stopped', 'w').close()");
    let input = world.submit(json!({"kind": "cell", "code": code, "timeout_ms": 2000})).await;
    let _at_gate = gate.reached().await;
    world.kill_daemon().await;
    until(async || world.workspace.join("stopped").exists()).await;
    world.start().await;
    let turn = world.turn(&input).await;
    assert_eq!(turn["state"], "failed");
    assert_has(text(&turn["output"]), &["timed out"]);
}

#[tokio::test]
async fn an_interrupt_that_was_acknowledged_survives() {
    let (world, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    let input = world.start_cell(&gate.to_string()).await;
    let _at_gate = gate.reached().await;
    // With the keeper stopped, the interrupt cannot be delivered before the kill.
    signal(world.keeper(), Signal::STOP);
    world.interrupt().await;
    world.crash().await;
    signal(world.keeper(), Signal::CONT);
    assert_eq!(world.turn(&input).await["state"], "interrupted");
}

#[tokio::test]
async fn retry_after_is_honoured_across_a_restart() {
    let world = World::started(Protocol::Messages).await;
    let mut events = world.events(0).await;
    let input = world.say("work").await;
    let first = world.model.next().await;
    let (sent, asked) = (first.bytes.clone(), first.arrived);
    first.refuse(429, &[("retry-after", "2")], "slow down");
    assert_has(text(&events.until("notice").await.data["text"]), &["2.0 s", "slow down"]);
    world.crash().await;
    let second = world.model.next().await;
    assert!(second.arrived - asked >= Duration::from_millis(1990) && second.bytes == sent);
    second.answer("done");
    assert_eq!(world.turn(&input).await["output"], "done");
}

#[tokio::test]
async fn a_turn_without_its_key_is_paused_until_a_client_brings_it() {
    let mut world = World::new(Protocol::Chat).await;
    world.configure(|config| config["providers"]["mock"]["apiKey"] = json!({"env": "MOCK_KEY"}));
    world.start().await;
    let with_key = async |arguments: &[&str]| {
        finished(world.command(arguments).env("MOCK_KEY", KEY).spawn().unwrap()).await
    };
    let detached = with_key(&["run", "--session", "s", "--detach", "--json", "work"]).await;
    let input = text(&serde_json::from_str::<Value>(&detached.stdout).unwrap()["id"]).to_owned();
    let _unanswered = world.model.next().await;

    world.crash().await;
    let turn = world.turn(&input).await;
    assert_eq!(
        (&turn["state"], &world.get("/sessions/s").await["state"]),
        (&json!("paused"), &json!("paused"))
    );
    assert_has(text(&turn["error"]), &["MOCK_KEY"]);
    assert_eq!(with_key(&["resume", "s"]).await.code, Some(0));
    let request = world.model.next().await;
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(world.kinds().await, ["user"]);

    // A second terminal that lacks the key does not take it away.
    world.ok(&["run", "--session", "s", "--steer", "--detach", "more"]).await;
    request.answer("first");
    world.model.next().await.answer("done");
    assert_eq!(world.turn(&input).await["output"], "done");
}

#[tokio::test]
async fn run_rides_out_crashes_and_a_restart_but_not_a_stop() {
    let (world, gate) = (World::new(Protocol::Responses).await, Gate::new().await);
    let run = world.spawn(&["run", "--session", "s", "work"]);
    let _half = world.model.next().await.begin("half an answer");
    world.kill_daemon().await;
    world.model.next().await.call(&format!("{gate}\n'result'"));
    let at_gate = gate.reached().await;
    let address = world.daemon();
    world.ok(&["daemon", "restart"]).await;
    assert_eq!((&world.daemon()["url"], &world.daemon()["token"]), (&address["url"], &address["token"]));
    world.kill_daemon().await;
    drop(at_gate);
    world.model.next().await.answer("the answer");
    let output = finished(run).await;
    assert_eq!((output.code, output.stdout.as_str()), (Some(0), "the answer\n"), "{output:?}");
    assert_eq!(output.stderr.matches("│ 'result'").count(), 1, "{output:?}");

    let exec = world.spawn(&["exec", "--session", "s", &format!("{gate}\n'survived'")]);
    let at_gate = gate.reached().await;
    signal(world.daemon_pid(), Signal::TERM);
    let output = finished(exec).await;
    assert_eq!(output.code, Some(1));
    assert_has(&output.stderr, &["was stopped"]);
    assert_eq!(world.cli(&["daemon", "status"]).await.code, Some(1));
    drop(at_gate);
    world.start().await;
    world.eval("None").await;
    assert_has(&world.ok(&["history", "s"]).await, &["result of #", "\n  'survived'\n\n"]);
}

#[tokio::test]
async fn a_long_home_path_and_a_replaced_binary_break_nothing() {
    let mut world = World::with_home(Protocol::Chat, &"a long name/".repeat(15)).await;
    let (built, installed) = (world.binary.clone(), world.workspace.join("relume"));
    // By a child, or this process would hold the file open for writing while other tests fork.
    let install =
        || assert!(std::process::Command::new("cp").args([&built, &installed]).status().unwrap().success());
    install();
    world.binary = installed.clone();
    world.start().await;
    std::fs::remove_file(&installed).unwrap();
    install();

    world.create("s").await;
    world.eval("x = 'kept'").await;
    world.ok(&["daemon", "restart"]).await;
    assert_eq!(world.eval("x").await, "'kept'\n");
}
