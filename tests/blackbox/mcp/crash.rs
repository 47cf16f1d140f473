//! The promise, for servers on stdio.

use crate::support::*;

#[tokio::test]
async fn a_call_in_flight_delivers_its_real_result_from_the_same_process_with_no_second_handshake() {
    for (stateless, handshake) in [(false, "initialize"), (true, "server/discover")] {
        let (world, gate) =
            (World::with_fake(json!({"stateless": stateless}), json!({})).await, Gate::new().await);
        let input = world.say("work").await;
        let mut request = world.model.next().await;
        let pid = world.server("fake").await["pid"].take();
        // The first result is made while the daemon is down, and the second after it is back.
        for (round, ends_while_down) in [true, false].into_iter().enumerate() {
            request.call_tool("mcp_fake_wait", json!({"port": gate.port(), "text": format!("real {round}")}));
            let mut at_gate = Some(gate.reached().await);
            world.kill_daemon().await;
            at_gate.take_if(|_| ends_while_down);
            world.start().await;
            drop(at_gate);
            request = world.model.next().await;
            assert_eq!(request.last_result(), format!("real {round}"));
        }
        request.call_tool("mcp_fake_pid", json!({}));
        request = world.model.next().await;
        assert_eq!(request.last_result(), pid.to_string());
        request.answer("done");
        assert_eq!(world.turn(&input).await["state"], "completed");

        let counts = ["started", handshake, "tools/call"].map(|what| world.seen("fake", what).len());
        assert_eq!(counts, [1, 1, 3]);
        assert_eq!(world.notices().await, [""; 0]);
        world.ok(&["journal", "replay"]).await;
    }
}

#[tokio::test]
async fn a_handshake_goes_on_across_a_crash() {
    let gate = Gate::new().await;
    let world = World::with_fake(json!({"start_gate": gate.port()}), json!({})).await;
    let at_gate = gate.reached().await;
    world.event("requested").await;
    world.crash().await;
    drop(at_gate);
    assert_eq!(world.call("fake/echo", json!({"text": "up"})).await, "up");
    assert_eq!(
        ["started", "server/discover", "initialize"].map(|what| world.seen("fake", what).len()),
        [1; 3]
    );
}

#[tokio::test]
async fn calls_from_python_run_side_by_side_and_are_unharmed_by_a_crash() {
    let (world, gate) = (World::with_fake(json!({}), json!({})).await, Gate::new().await);
    let code = format!(
        "import asyncio\ncalls = [mcp.call('fake/wait', port={}, text=str(n)) for n in range(3)]\n\
         [r.content[0].text for r in await asyncio.gather(*calls)]",
        gate.port()
    );
    let input = world.start_cell(&code).await;
    let (first, second, third) = (gate.reached().await, gate.reached().await, gate.reached().await);
    drop(first);
    world.event("answered").await;
    world.kill_daemon().await;
    drop(second);
    world.start().await;
    drop(third);
    assert_eq!(world.turn(&input).await["output"], "['0', '1', '2']\n");
    assert_eq!(world.seen("fake", "tools/call").len(), 3);
}

#[tokio::test]
async fn a_call_whose_keeper_is_killed_is_unknown_and_is_not_made_again() {
    let (world, gate) = (World::with_fake(json!({}), json!({})).await, Gate::new().await);
    let input = world.start_call("fake/wait", json!({"port": gate.port()})).await;
    let _at_gate = gate.reached().await;
    world.kill_daemon().await;
    kill(world.keeper()).await;
    world.start().await;
    assert_has(text(&world.turn(&input).await["output"]), &["outcome unknown", "was lost"]);
    assert_eq!(world.call("fake/echo", json!({})).await, "echo");
    assert_eq!(["started", "tools/call"].map(|what| world.seen("fake", what).len()), [2, 2]);
}

#[tokio::test]
async fn an_answer_that_waited_in_the_keeper_beats_a_deadline_that_passed_meanwhile() {
    let (world, gate) =
        (World::with_fake(json!({}), json!({"callTimeoutMs": 1500})).await, Gate::new().await);
    world.server_when("fake", "ready").await;
    let input = world.start_call("fake/wait", json!({"port": gate.port()})).await;
    let at_gate = gate.reached().await;
    world.kill_daemon().await;
    drop(at_gate);
    // The passing of time is what is tested.
    tokio::time::sleep(std::time::Duration::from_millis(1600)).await;
    world.start().await;
    assert_eq!(world.turn(&input).await["output"], "wait");
}

#[tokio::test]
async fn a_backup_never_repeats_a_call_and_a_purge_takes_a_session_out_of_a_shared_stream() {
    let (world, gate) = (World::with_fake(json!({}), json!({})).await, Gate::new().await);
    world.create("other").await;
    world.ok(&["mcp", "call", "-s", "other", "fake/echo", "text=words of the deleted"]).await;
    world.ok(&["rm", "other"]).await;
    let pid = world.server("fake").await["pid"].take();
    let input = world.start_call("fake/wait", json!({"port": gate.port(), "text": "kept"})).await;
    let at_gate = gate.reached().await;

    let (copy, backup) = (World::new(Protocol::Chat).await, world.workspace.join("backup"));
    world.ok(&["journal", "export", backup.to_str().unwrap()]).await;
    copy.ok(&["journal", "import", backup.to_str().unwrap()]).await;
    copy.start().await;
    assert_has(text(&copy.turn(&input).await["output"]), &["outcome unknown"]);

    world.ok(&["daemon", "stop"]).await;
    world.ok(&["journal", "purge"]).await;
    let dump = json!(world.dump().await).to_string();
    assert!(!dump.contains("of the deleted") && !dump.contains("\"other\""), "{dump}");
    world.start().await;
    drop(at_gate);
    assert_eq!(world.turn(&input).await["output"], "kept");
    assert_eq!(world.server("fake").await["pid"], pid);
    assert_eq!(world.seen("fake", "tools/call").len(), 2);

    world.ok(&["rm", "s"]).await;
    world.ok(&["daemon", "stop", "--all"]).await;
    world.ok(&["journal", "verify"]).await;
    world.ok(&["journal", "purge"]).await;
    assert_eq!(world.dump().await, [""; 0]);
}
