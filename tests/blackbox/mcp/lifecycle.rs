//! Starting, sharing, retrying and stopping servers, and what they are given.

use crate::support::*;

#[tokio::test]
async fn no_server_is_lost_to_the_probe() {
    for (options, protocol, starts) in [
        (json!({"probe": "silent", "version": "2024-11-05"}), "2024-11-05", 1),
        (json!({"probe": "exit"}), "2025-06-18", 2),
        (json!({"stateless": true}), "2026-07-28", 1),
    ] {
        let world = World::with_fake(options, json!({})).await;
        assert!(has_tool(&world.offered().await, "mcp_fake_echo"));
        assert_eq!(world.server("fake").await["protocol"], protocol);
        assert_eq!(world.seen("fake", "started").len(), starts);
    }
}

#[tokio::test]
async fn a_stateless_server_that_is_late_or_is_not_probed_first_is_found_all_the_same() {
    let gate = Gate::new().await;
    let world = World::with_fake(json!({"stateless": true, "start_gate": gate.port()}), json!({})).await;
    let at_gate = gate.reached().await;
    until(async || world.dump().await.iter().any(|event| event["data"] == "initialize")).await;
    drop(at_gate);
    assert_eq!(world.server_when("fake", "ready").await["protocol"], "2026-07-28");

    let world = World::with_fake(json!({"stateless": true}), json!({"probe": false})).await;
    assert_eq!(world.server_when("fake", "ready").await["protocol"], "2026-07-28");
    assert_eq!(world.seen("fake", "method")[0]["method"], "initialize");
}

#[tokio::test]
async fn an_exit_in_the_handshake_is_shown_and_retried_with_a_budget_that_each_good_connection_renews() {
    let broken = tempfile::NamedTempFile::new().unwrap();
    let more = json!({"env": {"TOKEN": "a-secret-token"}, "probe": false});
    let world = World::with_fake(json!({"broken_by": broken.path()}), more).await;
    let error = world.server_when("fake", "failed").await["error"].take();
    assert_eq!(error, "it exited with status 7: cannot go on with [hidden]");
    let dump = world.dump().await;
    let time = |event: &Value| text(&event["time"]).parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let times = |kind: &str| dump.iter().filter(|event| event["type"] == kind).map(time).collect::<Vec<_>>();
    let delays: Vec<_> =
        times("wanted").iter().zip(times("disconnected")).map(|(again, ended)| again - ended).collect();
    assert!(delays.len() == 5 && delays.iter().zip(0..).all(|(delay, n)| *delay >= 10 << n), "{delays:?}");
    assert!(!json!(dump).to_string().contains("a-secret-token"));
    assert_has(&world.call("fake/echo", json!({})).await, &["The call did not run", "status 7"]);

    drop(broken);
    world.offered().await;
    for _ in 0..8 {
        let pid = world.server_when("fake", "ready").await["pid"].as_u64().unwrap();
        kill(pid).await;
        until(async || world.server("fake").await["pid"] != pid).await;
    }
    assert_eq!(world.server_when("fake", "ready").await["error"], json!(null));
}

#[tokio::test]
async fn sessions_of_a_workspace_share_a_server_unless_its_scope_is_the_session() {
    for (scope, starts) in [("workspace", 2), ("session", 3)] {
        let world = World::with_fake(json!({}), json!({"scope": scope})).await;
        world.create("near").await;
        world.put("/sessions/far", json!({"workspace": world.home})).await;
        let mut pids = std::collections::BTreeSet::new();
        for session in ["s", "near", "far"] {
            pids.insert(world.ok(&["mcp", "call", "-s", session, "fake/pid"]).await);
        }
        assert_eq!((pids.len(), world.seen("fake", "started").len()), (starts, starts));
    }
}

#[tokio::test]
async fn a_server_that_ignores_eof_and_term_is_ended_with_its_children_once_no_session_has_it() {
    let world = World::with_fake(json!({"stubborn": true}), json!({})).await;
    world.create("other").await;
    let pid = world.server_when("fake", "ready").await["pid"].take();
    world.ok(&["rm", "other"]).await;
    assert_eq!(world.call("fake/pid", json!({})).await, pid.to_string());

    assert_eq!(world.configure_session("s", json!({"mcp": false})).await.0, 200);
    world.event("reaped").await;
    assert!(!is_alive(pid.as_u64().unwrap()));
    until(async || world.processes().len() <= 1).await;
    assert_eq!(world.offered().await, OWN_TOOLS);
}

#[tokio::test]
async fn a_changed_server_is_replaced_after_its_call_and_the_old_ones_end_holds_nothing_up() {
    let (mut world, gate) = (World::with_fake(json!({"stubborn": true}), json!({})).await, Gate::new().await);
    let input = world.start_call("fake/wait", json!({"port": gate.port()})).await;
    let at_gate = gate.reached().await;
    world.configure(|config| config["mcpServers"]["fake"]["env"] = json!({"NEW": 1}));
    assert_eq!(world.reload().await["state"], "applied");
    drop(at_gate);
    assert_eq!(world.turn(&input).await["output"], "wait");
    assert_has(&world.call("fake/env", json!({})).await, &[r#""NEW": "1""#]);
    let (reaped, dump) = (world.event("reaped").await, world.dump().await);
    let redialed = dump.iter().rfind(|event| event["type"] == "dialing").unwrap();
    assert!(redialed["position"].as_u64() < reaped["position"].as_u64());
}

#[tokio::test]
async fn an_idle_server_is_stopped_and_the_next_call_starts_it_with_nothing_cached() {
    let mut world = World::new(Protocol::Chat).await;
    world.add_server("fake", world.fake("fake", json!({})));
    world.configure(|config| config["mcpIdleMs"] = json!(1));
    world.begin().await;
    let read = "(await mcp.read('fake', 'note://1')).contents[0].text";
    let first = world.eval(read).await;
    assert_eq!(world.server_when("fake", "stopped").await["pid"], json!(null));
    assert!(has_tool(&world.offered().await, "mcp_fake_echo"));
    assert_ne!(world.eval(read).await, first);
}

#[tokio::test]
async fn a_server_that_no_daemon_returns_to_ends() {
    let mut world = World::new(Protocol::Chat).await;
    world.add_server("fake", world.fake("fake", json!({})));
    world.configure(|config| config["kernelOrphanMs"] = json!(1));
    world.begin().await;
    let pid = world.server_when("fake", "ready").await["pid"].as_u64().unwrap();
    world.kill_daemon().await;
    until(async || !is_alive(pid)).await;
    world.start().await;
    world.event("reaped").await;
    assert_eq!(world.call("fake/echo", json!({})).await, "echo");
}

#[tokio::test]
async fn a_flood_on_stderr_blocks_nothing_and_its_log_is_bounded() {
    let world = World::with_fake(json!({"noisy": true}), json!({})).await;
    assert_eq!(world.call("fake/echo", json!({})).await, "echo");
    let log = world.ok(&["mcp", "logs", "fake"]).await;
    assert!(log.contains("the last of the noise\n") && log.len() < 1_200_000, "{}", log.len());
}

#[tokio::test]
async fn a_server_gets_what_is_named_for_it_from_the_clients_shell_and_nothing_else() {
    let mut world = World::new(Protocol::Chat).await;
    let bin = world.workspace.join("nvm");
    std::fs::create_dir(&bin).unwrap();
    std::os::unix::fs::symlink(python(), bin.join("only-here")).unwrap();
    let mut entry = world.fake("fake", json!({}));
    (entry["command"], entry["cwd"]) = (json!("only-here"), json!("nvm"));
    entry["env"] = json!({"A": "", "B": {"env": "KEY"}, "C": "<${KEY}>", "D": "${UNSET:-d} $${KEY}", "E": "loses", "TOKEN": "${KEY}"});
    world.add_server("fake", entry);
    write_with_mode(
        &world.home.join("creds.json"),
        r#"{"mcp": {"fake": {"env": {"E": "stored-secret"}}}}"#,
        0o600,
    );
    world.start().await;

    let mut call = world.command(&["mcp", "call", "fake/env"]);
    call.env("PATH", &bin).env("KEY", "shell-secret").env("OTHER", "x").env("LC_CTYPE", "C.UTF-8");
    let mut seen: Value = serde_json::from_str(&finished(call.spawn().unwrap()).await.stdout).unwrap();
    seen.as_object_mut()
        .unwrap()
        .retain(|name, _| !["HOME", "TMPDIR", "RELUME_KEEPER"].contains(&name.as_str()));
    let expected = json!({
        "A": "", "B": "shell-secret", "C": "<shell-secret>", "D": "d ${KEY}", "E": "stored-secret", "TOKEN": "shell-secret",
        "LC_CTYPE": "C.UTF-8", "PATH": bin, "cwd": bin,
    });
    assert_eq!(seen, expected);

    // The new daemon has no such variable, and the process that runs does not need it.
    world.crash().await;
    world.create("s").await;
    assert_eq!(world.call("fake/echo", json!({})).await, "echo");
    assert_eq!(world.seen("fake", "started").len(), 1);
    assert_has(&world.call("fake/refuse", json!({})).await, &["must be positive [hidden]"]);
}

#[tokio::test]
async fn a_definition_that_is_changed_back_is_heeded_by_a_session_that_never_saw_the_change() {
    let mut world = World::with_fake(json!({}), json!({"env": {"DB": "test"}})).await;
    for (value, session) in [("live", "other"), ("test", "s")] {
        world.configure(|config| config["mcpServers"]["fake"]["env"]["DB"] = json!(value));
        assert_has(
            &world.ok(&["mcp", "call", "-s", session, "fake/env"]).await,
            &[&format!(r#""DB": "{value}""#)],
        );
    }
}

#[tokio::test]
async fn a_server_that_was_stopped_in_its_first_start_comes_up_at_the_next_turn() {
    let gate = Gate::new().await;
    let world = World::with_fake(json!({"start_gate": gate.port()}), json!({})).await;
    let _first_start = gate.reached().await;
    world.ok(&["daemon", "stop", "--all"]).await;
    world.start().await;
    let (names, ()) = tokio::join!(world.offered(), async { drop(gate.reached().await) });
    assert!(has_tool(&names, "mcp_fake_echo"));
}

#[tokio::test]
async fn a_server_that_keeps_announcing_and_asking_cannot_fill_the_journal() {
    let world = World::with_fake(json!({"restless": true}), json!({})).await;
    until(async || world.seen("fake", "result").len() >= 4).await;
    let dump = world.dump().await;
    let count = |kind: &str| dump.iter().filter(|event| event["type"] == kind).count();
    assert_eq!((count("asked"), world.seen("fake", "tools/list").len()), (0, 4));
}

#[tokio::test]
async fn a_missing_variable_or_a_readable_creds_file_fails_closed_and_reload_says_why() {
    let world = World::with_fake(json!({}), json!({"env": {"TOKEN": {"env": "FAKE_TOKEN"}}})).await;
    let failed = json!({"state": "failed", "detail": "the MCP server fake needs the variable FAKE_TOKEN, which is not set"});
    assert_eq!(world.reload().await, failed);
    assert_eq!(world.offered().await, OWN_TOOLS);

    let creds = r#"{"mcp": {"fake": {"env": {"TOKEN": "stored-secret"}}}}"#;
    write_with_mode(&world.home.join("creds.json"), creds, 0o644);
    let reloaded = world.cli(&["reload", "s"]).await;
    assert!(reloaded.code == Some(2) && reloaded.stderr.contains("0600"), "{reloaded:?}");
    assert_eq!(world.seen("fake", "started"), [""; 0]);

    write_with_mode(&world.home.join("creds.json"), creds, 0o600);
    assert_eq!(world.reload().await["state"], "applied");
    assert!(has_tool(&world.offered().await, "mcp_fake_echo"));
    assert!(!json!(world.dump().await).to_string().contains("stored-secret"));
}
