//! How inputs become turns.

use crate::support::*;

#[tokio::test]
async fn the_calls_of_one_reply_run_in_order_and_mistakes_are_results() {
    for protocol in PROTOCOLS {
        let world = World::started(protocol).await;
        let input = world.say("work").await;
        let reply = Reply::text("Six things.")
            .python("x = 1")
            .tool("python", "{\"code\": \"x +")
            .tool("python", "")
            .tool("rm.rf", "{}")
            .tool("python", r#"{"code": "'\ud83d'", "timeout_ms": "5000"}"#)
            .python("x + 1");
        world.model.next().await.reply(reply);
        let request = world.model.next().await;
        let results = request.results();
        let wanted = [
            "(no output)",
            "not valid JSON",
            "\"code\" is required",
            "no tool \"rm.rf\"",
            "'\u{fffd}'",
            "2\n",
        ];
        assert_eq!(results.len(), wanted.len());
        results.iter().zip(wanted).for_each(|(result, wanted)| assert_has(result, &[wanted]));
        request.answer("done");
        let usage = json!({"input_tokens": 200, "output_tokens": 14, "cache_read_tokens": 120, "cache_write_tokens": 0, "cost_usd": null});
        assert_eq!(
            (&world.turn(&input).await["usage"], &world.get("/sessions/s").await["usage"]),
            (&usage, &usage)
        );
    }
}

#[tokio::test]
async fn a_turn_has_no_limit_on_steps_and_stores_each_request_as_a_small_change() {
    let world = World::started(Protocol::Messages).await;
    let input = world.say("work").await;
    for step in 0..150 {
        world.model.next().await.call(&format!("{step} * 2"));
    }
    let request = world.model.next().await;
    assert!(request.results().into_iter().eq((0..150).map(|step| format!("{}\n", step * 2))));
    request.answer("done");
    assert_eq!(world.turn(&input).await["state"], "completed");
    let dump = world.dump().await;
    let deltas = dump.iter().filter(|entry| entry["type"] == "request_recorded").skip(1);
    assert!(deltas.map(|entry| text(&entry["data"]["delta"]["middle"]).len()).max().unwrap() < 400);
}

#[tokio::test]
async fn a_steering_message_joins_at_the_next_step_and_another_waits_for_its_own_turn() {
    let (world, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    let steer =
        async |text: &str| world.submit(json!({"kind": "message", "text": text, "steer": true})).await;
    let first = world.say("first").await;
    world.model.next().await.call(&gate.to_string());
    let at_gate = gate.reached().await;
    let (queued, steering) = (world.say("queued").await, steer("turn left").await);
    assert_eq!(world.get(&format!("/sessions/s/inputs/{queued}?wait=0.01")).await["turn"]["state"], "queued");
    drop(at_gate);

    let request = world.model.next().await;
    assert!(
        request.text().ends_with(r#"{"role":"user","content":"turn left"}]}"#)
            && !request.text().contains("queued")
    );
    // One that comes during the last reply keeps the turn going.
    steer("and right").await;
    request.answer("went left");
    world.model.next().await.answer("went right");
    assert_eq!(world.turn(&first).await["output"], "went right");
    assert_eq!(world.turn(&steering).await["output"], "went right");
    world.model.next().await.answer("second answer");
    assert_eq!(world.turn(&queued).await["output"], "second answer");
    let said: Vec<_> = world
        .history()
        .await
        .into_iter()
        .filter(|item| item["kind"] == "user")
        .map(|item| item["text"].clone())
        .collect();
    assert_eq!(said, ["first", "turn left", "and right", "queued"]);
}

#[tokio::test]
async fn an_interrupt_gives_every_call_a_result() {
    for protocol in PROTOCOLS {
        let (world, gate) = (World::started(protocol).await, Gate::new().await);
        let input = world.say("work").await;
        world
            .model
            .next()
            .await
            .reply(Reply::default().python(&format!("print('so far')\n{gate}")).python("open('ran', 'w')"));
        let _at_gate = gate.reached().await;
        world.interrupt().await;
        assert_eq!(world.turn(&input).await["state"], "interrupted");
        assert!(world.model.has_no_request() && !world.workspace.join("ran").exists());

        world.say("again").await;
        let results = world.model.next().await.results();
        assert_has(&results[0], &["so far", "KeyboardInterrupt"]);
        assert_has(&results[1], &["did not run"]);
    }
}

#[tokio::test]
async fn an_interrupt_hangs_up_on_the_model_and_can_name_a_queued_input() {
    let world = World::started(Protocol::Responses).await;
    let mut events = world.events(0).await;
    let (running, queued) = (world.say("first").await, world.say("second").await);
    let streaming = world.model.next().await.begin("half an answer");
    events.until("text").await;
    answer(world.request(Method::POST, "/sessions/s/interrupt").json(&json!({"input": queued}))).await;
    assert_eq!(world.turn(&queued).await["state"], "interrupted");
    assert_eq!(world.get("/sessions/s").await["state"], "running");

    world.interrupt().await;
    streaming.hung_up().await;
    assert_eq!(events.next().await.unwrap().name, "discard");
    assert_eq!(world.turn(&running).await["state"], "interrupted");
    assert_eq!(world.kinds().await, ["user", "notice"]);
    assert_eq!(
        answer(world.request(Method::POST, "/sessions/s/interrupt")).await.1,
        json!({"changed": false})
    );
}

#[tokio::test]
async fn the_model_gets_the_workspaces_instructions_and_hears_of_the_users_cells() {
    let world = World::started(Protocol::Chat).await;
    std::fs::write(world.workspace.join("CLAUDE.md"), "\u{feff}Use tabs.\r\nAlways.").unwrap();
    for number in 0..25 {
        world.eval(&format!("'cell {number}'")).await;
    }
    world.eval("answer = 6 * 7; answer").await;
    assert_has(
        &world.exchange("hello", "hi").await,
        &["You are relume", "follows.\\n\\nUse tabs.\\nAlways.", "answer = 6 * 7; answer\\nIts output:\\n42"],
    );
    std::fs::write(world.workspace.join("AGENTS.md"), "Use spaces.".repeat(10_000)).unwrap();
    let request = world.exchange("hello", "hi").await;
    assert_has(&request, &["Use spaces.", "AGENTS.md is cut here"]);
    assert!(!request.contains("Use tabs.") && !request.contains("'cell 5'") && request.contains("'cell 6'"));
}

#[tokio::test]
async fn a_workspace_that_has_gone_fails_the_turn_and_keeps_the_message() {
    let world = World::new(Protocol::Chat).await;
    let folder = world.workspace.join("project");
    std::fs::create_dir(&folder).unwrap();
    world.ok(&["exec", "--session", "s", "--workspace", "project", "x = 1"]).await;
    std::fs::remove_dir(&folder).unwrap();
    let turn = world.turn(&world.say("do not lose me").await).await;
    assert_eq!((&turn["state"], &turn["error_code"]), (&json!("failed"), &json!("configuration")));
    assert_has(text(&turn["error"]), &["project does not exist"]);

    std::fs::create_dir(&folder).unwrap();
    world.say("again").await;
    assert_has(world.model.next().await.text(), &["do not lose me"]);
}
