//! Which tools a turn is offered, and when.

use crate::support::*;

#[tokio::test]
async fn awkward_names_and_schemas_spoil_no_request() {
    let long = format!("org.example/{}", "long.name".repeat(12));
    let draft_07 = json!({"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]});
    let tools = json!([
        {"name": long, "inputSchema": {"allOf": [{"$ref": "#/$defs/a"}], "$defs": {"a": draft_07}}},
        {"name": "vast", "inputSchema": {"type": "object", "description": "x".repeat(60_000)}},
        {"description": "It has no name."},
    ]);
    let world = World::with_fake(json!({"tools": tools}), json!({"disabledTools": ["crash"]})).await;
    world.say("work").await;
    let request = world.model.next().await;
    let names = request.tools();
    assert!(names.iter().all(|name| relume_actors::check_id(name).is_ok()), "{names:?}");
    assert!(
        has_tool(&names, "mcp_fake_ping")
            && !has_tool(&names, "mcp_fake_crash")
            && !has_tool(&names, "mcp_fake_vast")
    );
    let index = names.iter().position(|name| name.starts_with("mcp_fake_org_example")).unwrap();
    assert_eq!(request.body()["tools"][index]["function"]["parameters"], draft_07);
    request.reply(Reply::default().tool(&names[index], "{}"));
    assert_eq!(world.model.next().await.last_result(), long);

    assert_has(&world.notices().await[0], &["1 of the 15 tools", "only from Python"]);
    let warnings = world.server("fake").await["warnings"].to_string();
    assert_has(&warnings, &["its name is not", "at its root are merged", "vast is offered only in Python"]);
}

#[tokio::test]
async fn the_model_gets_the_enabled_tools_and_no_more_than_providers_take() {
    let many: Vec<_> = (0..200).map(|number| json!({"name": format!("t{number}")})).collect();
    let mut world = World::with_fake(json!({"tools": many}), json!({})).await;
    world.add_server("last", world.fake("last", json!({})));
    let names = world.offered().await;
    assert!(names.len() == 128 && has_tool(&names, "mcp_last_wait"));
    world.configure(|config| config["mcpServers"]["last"]["disabled"] = json!(true));
    world.configure(|config| config["mcpServers"]["fake"]["enabledTools"] = json!(["echo", "t199"]));
    assert_eq!(world.offered().await.len(), OWN_TOOLS.len() + 3);
    let catalog = world.get("/sessions/s/catalog").await;
    let tools: Vec<_> =
        catalog["tools"].as_array().unwrap().iter().map(|tool| tool["tool"].clone()).collect();
    assert_eq!(
        tools,
        [json!(null), json!("shell"), json!("text_editor"), json!("web_fetch"), json!("echo"), json!("t199")]
    );
    assert_eq!(world.seen("fake", "started").len(), 1, "a filter is no reason for a restart");
}

#[tokio::test]
async fn a_known_servers_tools_are_offered_at_once_and_only_a_call_waits() {
    let gate = Gate::new().await;
    let world =
        World::with_fake(json!({"start_gate": gate.port()}), json!({"startupTimeoutMs": 600_000})).await;
    drop(gate.reached().await);
    world.server_when("fake", "ready").await;
    world.ok(&["rm", "s"]).await;
    world.ok(&["daemon", "stop", "--all"]).await;

    world.begin().await;
    let at_gate = gate.reached().await;
    world.say("work").await;
    world.model.next().await.call_tool("mcp_fake_echo", json!({}));
    world.event("call_accepted").await;
    drop(at_gate);
    assert_eq!(world.model.next().await.last_result(), "echo");
}

#[tokio::test]
async fn a_turn_waits_for_a_new_server_and_no_other_session_does() {
    let gate = Gate::new().await;
    let world =
        World::with_fake(json!({"start_gate": gate.port()}), json!({"startupTimeoutMs": 600_000})).await;
    let at_gate = gate.reached().await;
    world.say("first").await;

    world.create("other").await;
    assert_eq!(world.configure_session("other", json!({"mcp": false})).await.1["mcp"], false);
    world.put("/sessions/other/inputs/1", json!({"kind": "message", "text": "second"})).await;
    let request = world.model.next().await;
    assert!(request.text().contains("second") && request.tools() == OWN_TOOLS);
    drop(at_gate);
    assert!(has_tool(&world.model.next().await.tools(), "mcp_fake_echo"));
}

#[tokio::test]
async fn a_slow_or_broken_server_is_skipped_and_the_slow_one_joins_later_as_the_same_process() {
    let (mut world, gate) = (World::new(Protocol::Chat).await, Gate::new().await);
    let mut slow = world.fake("slow", json!({"start_gate": gate.port()}));
    slow["startupTimeoutMs"] = json!(50);
    world.add_server("slow", slow);
    world.add_server("good", world.fake("good", json!({})));
    world.add_server("absent", json!({"command": "no-such-program"}));
    world.add_server("boxed", json!({"command": "true", "box": {"hostPath": "/"}}));
    world.add_server("endless", world.fake("endless", json!({"endless": true})));
    world.begin().await;
    let at_gate = gate.reached().await;
    for _ in 0..2 {
        let names = world.offered().await;
        assert!(has_tool(&names, "mcp_good_echo") && !has_tool(&names, "mcp_slow"));
    }
    let notices = world.notices().await;
    assert_eq!(notices.len(), 4, "each is told once: {notices:?}");
    assert_has(
        &notices.concat(),
        &["no-such-program", "200 pages", "slow is unavailable", "still starting", "holds your home folder"],
    );

    drop(at_gate);
    world.server_when("slow", "ready").await;
    world.say("again").await;
    let request = world.model.next().await;
    assert!(has_tool(&request.tools(), "mcp_slow_echo"));
    assert_has(request.text(), &["MCP capabilities changed: slow is now available."]);
    assert_eq!(world.seen("slow", "started").len(), 1);
}

#[tokio::test]
async fn a_changed_list_joins_between_turns() {
    for stateless in [false, true] {
        let world = World::with_fake(json!({"stateless": stateless}), json!({})).await;
        let input = world.say("work").await;
        world.model.next().await.call_tool("mcp_fake_grow", json!({}));
        let request = world.model.next().await;
        assert!(!has_tool(&request.tools(), "mcp_fake_grown"));
        request.answer("done");
        world.turn(&input).await;
        assert!(has_tool(&world.offered().await, "mcp_fake_grown"));
        assert_eq!(world.notices().await, ["MCP capabilities changed: fake has changed what it offers."]);
    }
}

#[tokio::test]
async fn a_new_session_and_a_reload_list_again_in_the_background() {
    let gate = Gate::new().await;
    let world = World::with_fake(json!({"list_gate": gate.port()}), json!({})).await;
    world.server_when("fake", "ready").await;
    std::fs::write(world.fake_log("fake").with_extension("log.slow"), "").unwrap();
    assert_eq!(world.reload().await, json!({"state": "applied", "detail": ""}));
    let at_gate = gate.reached().await;
    assert!(has_tool(&world.offered().await, "mcp_fake_echo"));
    drop(at_gate);
    world.create("other").await;
    drop(gate.reached().await);
}

#[tokio::test]
async fn a_reload_during_a_kernels_release_stays_applied() {
    let (mut world, gate) = (World::new(Protocol::Chat).await, Gate::new().await);
    world.configure(|config| config["kernelBudgetMb"] = json!(0));
    world.begin().await;
    world.eval(&format!("class Slow:\n  def __reduce__(self): {gate}; return int, ()\nslow = Slow()")).await;
    let saving = gate.reached().await;
    world.add_server("fake", world.fake("fake", json!({})));
    assert_eq!(world.reload().await["state"], "applied");
    drop(saving);
    world.event("released").await;
    world.crash().await;
    assert_eq!(world.get("/sessions/s/catalog").await["servers"][0]["state"], "ready");
    assert_eq!(world.eval("(await mcp.call('fake/echo')).content[0].text").await, "'echo'\n");
}

#[tokio::test]
async fn a_server_whose_cursors_repeat_keeps_its_tools() {
    for (cursors, count) in
        [(json!({"0": "0"}), 5), (json!({"0": "5", "5": "5"}), 10), (json!({"0": "5", "5": "0"}), 10)]
    {
        let world = World::with_fake(json!({"cursors": cursors}), json!({})).await;
        let names = world.offered().await;
        assert_eq!(
            names.iter().filter(|name| name.starts_with("mcp_fake_")).count(),
            count,
            "{cursors}: {names:?}"
        );
        assert_eq!(world.notices().await, [""; 0]);
    }
}
