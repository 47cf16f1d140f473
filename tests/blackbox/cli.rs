//! The commands, as a user runs them.

use rustix::process::Signal;
use tokio::io::BufReader;

use crate::support::*;

#[tokio::test]
async fn run_prints_only_the_answer_on_stdout_and_the_other_commands_show_the_session() {
    let world = World::new(Protocol::Chat).await;
    let run = world.spawn(&["run", "--auto", "add \x1b[2Jthings"]);
    world
        .model
        .next()
        .await
        .reply(Reply::text("Let me see.").python("print('\\x1b]0;title\\x07' + 'a\\tsum', 1 + 2)"));
    world.model.next().await.answer("It is 3.");
    let output = finished(run).await;
    assert_eq!((output.code, output.stdout.as_str()), (Some(0), "It is 3.\n"));
    assert_has(
        &output.stderr,
        &["Let me see.\n▸ python\n", "│ a    sum 3\n", "200 tokens in (120 cached), 14 out"],
    );

    let listed = world.json(&["ls"]).await;
    let id = text(&listed["items"][0]["id"]);
    let (table, history) = (world.ok(&["ls"]).await, world.ok(&["history", id]).await);
    assert_has(&output.stderr, &[&format!("session {id}")]);
    assert_has(&table, &[id, "idle", "attached", "add things"]);
    assert_has(&history, &["you\n  add things", "call to python", "a\tsum 3", "model\n  It is 3."]);
    let timeline = world.ok(&["journal", "dump"]).await;
    assert!([&output.stderr, &table, &history, &timeline].iter().all(|shown| !shown.contains('\x1b')));
    let items = world.json(&["history", id]).await;
    assert_eq!(items, world.get(&format!("/sessions/{id}/history")).await);
}

#[tokio::test]
async fn on_a_terminal_the_answer_streams_once_and_cannot_command_it() {
    let world = World::new(Protocol::Chat).await;
    let on_terminal = |arguments: &[&str]| world.on_terminal(arguments).env("NO_COLOR", "1").spawn().unwrap();
    let mut run = on_terminal(&["run", "work"]);
    let mut screen = BufReader::new(run.stdout.take().unwrap());
    let streaming = world.model.next().await.stream();
    let say = |text: &str| {
        streaming.send(&format!("data: {}\n\n", json!({"choices": [{"delta": {"content": text}}]})))
    };
    say("first line\n");
    read_until(&mut screen, "first line").await;
    say("\x1b[2Jsecond line");
    streaming.send("data: [DONE]\n\n");
    let mut rest = String::new();
    soon(tokio::io::AsyncReadExt::read_to_string(&mut screen, &mut rest)).await.unwrap();
    assert_eq!(rest, "second line\r\n");

    let gate = Gate::new().await;
    let mut exec = on_terminal(&["exec", &format!("print('live')\n{gate}\n'end'")]);
    let mut screen = BufReader::new(exec.stdout.take().unwrap());
    assert_eq!(read_until(&mut screen, "live").await, "live\r\n");
    drop(gate.reached().await);
    assert_eq!(read_until(&mut screen, "end").await, "'end'\r\n");
}

#[tokio::test]
async fn exec_keeps_variables_for_its_folder_and_exits_by_the_outcome() {
    let mut world = World::new(Protocol::Chat).await;
    world.configure(|config| *config = json!({}));
    assert_eq!(world.ok(&["exec", "x = 6"]).await, "");
    assert_eq!(world.ok(&["exec", "x * 7"]).await, "42\n");
    let cases: [(&[&str], _, _); 6] = [
        (&["exec", "1 / 0"], 1, "ZeroDivisionError"),
        (&["exec", "--timeout-ms", "50", "while True: pass"], 1, "timed out"),
        (&["exec", "--workspace", "/no/such/folder", "1"], 2, "/no/such/folder"),
        (&["exec", "--session", "..", "1"], 2, "1 to 64"),
        (&["run", "--sandbox", "--steer", "-s", "s", "work"], 2, "cannot be used with"),
        (&["history", "nobody"], 1, "no session nobody"),
    ];
    for (arguments, code, wanted) in cases {
        let output = world.cli(arguments).await;
        assert_eq!(output.code, Some(code), "{output:?}");
        assert_has(&output.stderr, &[wanted]);
    }
}

#[tokio::test]
async fn ctrl_c_interrupts_the_turn_and_a_hang_up_only_detaches() {
    let (world, gate) = (World::new(Protocol::Chat).await, Gate::new().await);
    // To the whole group, as a terminal does. That must not reach the daemon that this run started.
    let signal_group = |run: &tokio::process::Child, signal| {
        rustix::process::kill_process_group(
            rustix::process::Pid::from_raw(run.id().unwrap() as i32).unwrap(),
            signal,
        )
        .unwrap();
    };
    let start = || world.command(&["run", "--session", "s", "work"]).process_group(0).spawn().unwrap();
    let run = start();
    world.model.next().await.call(&format!("x = 1\n{gate}"));
    let _at_gate = gate.reached().await;
    let daemon = world.daemon();
    signal_group(&run, Signal::INT);
    assert_eq!(finished(run).await.code, Some(130));
    assert_eq!(world.get("/sessions/s").await["state"], "idle");

    let run = start();
    world.model.next().await.call(&format!("{gate}\nx"));
    let at_gate = gate.reached().await;
    signal_group(&run, Signal::HUP);
    assert_eq!(finished(run).await.code, None);
    drop(at_gate);
    let request = world.model.next().await;
    assert_eq!((request.last_result(), world.daemon()), ("1\n".into(), daemon));
    world.ok(&["interrupt", "s"]).await;
    assert_eq!(world.get("/sessions/s").await["state"], "idle");
}

#[tokio::test]
async fn there_is_one_daemon_however_many_clients_start_it() {
    let world = World::new(Protocol::Chat).await;
    futures::future::join_all((0..4).map(|_| world.ok(&["ls"]))).await;
    let pid = world.daemon()["pid"].clone();
    let second = world.cli(&["daemon", "run"]).await;
    assert_eq!(second.code, Some(1));
    assert_has(&second.stderr, &["already runs", &pid.to_string(), "relume daemon stop"]);
    let status = world.json(&["daemon", "status"]).await;
    assert_eq!((&status["running"], &status["pid"]), (&json!(true), &pid));
    assert_eq!(world.log().matches("the daemon is ready").count(), 1);
}

#[tokio::test]
async fn stop_leaves_kernels_and_stop_all_ends_them_with_the_daemon_down() {
    let (world, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    let input = world.say("work").await;
    world.model.next().await.reply(Reply::default().python(&format!("x = 'saved'\n{gate}")).python("x"));
    let _at_gate = gate.reached().await;
    let pid = world.kernel().await["pid"].as_u64().unwrap();
    world.ok(&["daemon", "stop"]).await;
    assert!(is_alive(pid));
    world.ok(&["daemon", "stop", "--all"]).await;
    assert!(
        !is_alive(pid) && files_under(&world.home.join("run")).is_empty() && world.model.has_no_request()
    );

    world.start().await;
    let request = world.model.next().await;
    assert_has(&request.results()[0], &["interrupted", "being stopped"]);
    assert_eq!(request.results()[1], "'saved'\n");
    request.answer("done");
    assert_eq!(world.turn(&input).await["state"], "completed");
}

#[tokio::test]
async fn dump_filters_and_follows_without_starting_or_blocking_the_daemon() {
    let world = World::new(Protocol::Chat).await;
    assert_eq!(world.ok(&["journal", "dump"]).await, "");
    world.ok(&["exec", "--session", "s", "'first'"]).await;
    world.ok(&["exec", "--session", "s2", "'other'"]).await;
    world.ok(&["daemon", "stop"]).await;
    let all = world.dump().await;
    assert_eq!(
        all[0].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["position", "stream", "seq", "time", "type", "data", "format"]
    );
    assert!(all.iter().zip(1..).all(|(entry, position)| entry["position"] == position));
    let in_stream = |stream: &str| all.iter().filter(|entry| entry["stream"] == stream).count();
    let cases: [(&[&str], _); 6] = [
        (&["--stream", "session/s"], in_stream("session/s")),
        (&["--stream", "kernel"], in_stream("kernel/s") + in_stream("kernel/s2")),
        (&["--type", "created", "--type", "attached"], 4),
        (&["--since", "3"], all.len() - 2),
        (&["--since", "1h"], all.len()),
        (&["--since", "2999-01-01"], 0),
    ];
    for (filter, count) in cases {
        assert_eq!(
            world.ok(&[&["journal", "dump", "--json"], filter].concat()).await.lines().count(),
            count,
            "{filter:?}"
        );
    }
    assert_eq!(world.cli(&["journal", "dump", "--since", "whenever"]).await.code, Some(2));
    assert_eq!(world.cli(&["daemon", "status"]).await.code, Some(1));

    let mut follow = world.spawn(&["journal", "dump", "--follow", "--type", "tool_finished"]);
    let mut lines = BufReader::new(follow.stdout.take().unwrap());
    read_until(&mut lines, "'other'").await;
    for word in ["'second'", "'third'"] {
        world.ok(&["exec", "--session", "s", word]).await;
        world.kill_daemon().await;
        assert_eq!(read_until(&mut lines, word).await.lines().count(), 1);
    }
    follow.kill().await.unwrap();
}

#[tokio::test]
async fn the_daemon_keeps_no_descriptor_of_the_command_that_started_it() {
    let world = World::new(Protocol::Chat).await;
    // With the pipe of stdout kept open as 7, the output would never end.
    let script = ["-c", "exec \"$0\" exec 1 7>&1", world.binary.to_str().unwrap()];
    let shell = world.prepared(tokio::process::Command::new("sh"), &script).spawn().unwrap();
    assert_eq!(finished(shell).await.stdout, "1\n");
}

#[tokio::test]
async fn the_log_is_rotated() {
    let world = World::new(Protocol::Chat).await;
    write_with_mode(&world.home.join("logs/daemon.log"), &"old\n".repeat(2 << 20), 0o600);
    world.start().await;
    let size = |name| world.home.join("logs").join(name).metadata().unwrap().len();
    assert!(size("daemon.log") < 1000 && size("daemon.log.1") == 8 << 20);
}

#[tokio::test]
async fn doctor_names_what_is_wrong_and_starts_nothing() {
    let mut world = World::new(Protocol::Chat).await;
    assert_has(
        &world.ok(&["doctor"]).await,
        &["ok    model     mock/model-1", "ok    python", "No daemon runs"],
    );
    world.configure(|config| *config = json!({"python": "/no/such/python"}));
    let output = world.cli(&["doctor"]).await;
    assert_eq!(output.code, Some(1));
    assert_has(&output.stdout, &["FAIL  model", "relume login", "FAIL  python", "/no/such/python"]);
    assert!(!world.home.join("journal").exists());
    assert_has(&world.ok(&["completions", "bash"]).await, &["_relume", "--workspace"]);
}

#[tokio::test]
async fn the_demo_checks_its_claims_and_cleans_up() {
    let world = World::new(Protocol::Chat).await;
    let output = world.ok(&["demo"]).await;
    assert_has(
        &output,
        &["SCRIPTED", "kill -9", "step 9 in process", "cell_finished", "ok   the cell ran once"],
    );
    assert!(!output.contains("FAIL"));
    let left = files_under(world.home.parent().unwrap());
    assert_eq!((left, world.processes()), (vec![world.home.join("config.json")], vec![]));
}
