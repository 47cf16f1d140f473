//! What only some models take: known from the catalogue, or learnt from a refusal.

use crate::support::strict::Rules;
use crate::support::*;

/// The first request of a turn that the mock then ends.
async fn first_request(world: &World, arguments: &[&str]) -> Value {
    let running = world.spawn(&[&["run", "-s", "s", "work"], arguments].concat());
    let request = world.model.next().await;
    let body = request.body();
    request.reply(Reply::text("done").reasoning("a summary of my thought"));
    let output = finished(running).await;
    assert_eq!(output.code, Some(0), "{output:?}");
    assert_has(&output.stderr, &["a summary of my thought"]);
    body
}

#[tokio::test]
async fn the_default_models_get_their_own_limits_and_show_their_thinking() {
    let world = World::serving(Protocol::Messages, "anthropic/claude-opus-5-6").await;
    let body = first_request(&world, &[]).await;
    assert_eq!(body["thinking"], json!({"type": "adaptive", "display": "summarized"}));
    assert_eq!((&body["max_tokens"], &body["output_config"]), (&json!(128_000), &Value::Null));
    assert_eq!(world.get("/sessions/s").await["context"]["window"], 1_000_000);
    assert_eq!(first_request(&world, &["--effort", "none"]).await["output_config"]["effort"], "low");
    first_request(&world, &[]).await;
    assert_eq!(world.notices_with("does not take the effort none, so it gets low").await, 1);
    let older = first_request(&world, &["--effort", "high", "-m", "anthropic/claude-haiku-4-5"]).await;
    assert_eq!(older["thinking"]["type"], "enabled");

    let mut world = World::serving(Protocol::Responses, "openai/gpt-6.2-sol").await;
    assert_eq!(
        first_request(&world, &["--effort", "none"]).await["reasoning"],
        json!({"effort": "low", "summary": "auto"})
    );
    assert_eq!(world.get("/sessions/s").await["context"]["window"], 272_000);
    world.configure(|config| {
        config["providers"]["openai"]["models"] = json!({"gpt-6.2-sol": {"contextWindow": 900_000}})
    });
    first_request(&world, &[]).await;
    assert_eq!(world.get("/sessions/s").await["context"]["window"], 900_000);
    assert_eq!(world.model.asked_paths(), [""; 0]);
}

#[tokio::test]
async fn a_known_model_is_never_sent_what_it_refuses() {
    type Case = (&'static str, fn(&mut Rules));
    let cases: [Case; 3] = [
        ("mistral/mistral-large-latest", |rules| (rules.mistral, rules.no_stream_options) = (true, true)),
        ("deepseek/deepseek-v4-pro", |rules| rules.needs_reasoning_content = true),
        ("gateway/gpt-6.2-sol", |rules| rules.no_max_tokens = true),
    ];
    for (model, rules) in cases {
        let mut world = World::serving(Protocol::Chat, model).await;
        world.configure(|config| {
            config["providers"][model.split('/').next().unwrap()]["maxOutputTokens"] = json!(4000)
        });
        // Another model's calls are in the history, and the user's words follow a result.
        let running = world.spawn(&["run", "-s", "s", "-m", "mock/model-1", "--max-steps", "1", "begin"]);
        world.model.next().await.call("1");
        finished(running).await;
        world.interrupt().await;
        world.model.rules(rules);
        first_request(&world, &["-m", model]).await;
        assert_eq!(world.model.refusals(), [""; 0], "{model}");
    }
    let world = World::serving(Protocol::Chat, "openrouter/~anthropic/claude-opus-latest").await;
    assert_eq!(first_request(&world, &[]).await["cache_control"]["type"], "ephemeral");
}

#[tokio::test]
async fn a_refusal_teaches_once_and_for_good() {
    type Case = (Protocol, &'static str, fn(&mut Rules));
    let cases: [Case; 9] = [
        (Protocol::Responses, "openai/gpt-6.2-sol", |rules| rules.no_summary = true),
        (Protocol::Responses, "mock/new", |rules| rules.efforts = Some(vec!["low"])),
        (Protocol::Messages, "mock/new", |rules| rules.no_adaptive_thinking = true),
        (Protocol::Messages, "mock/new", |rules| rules.max_tokens = Some(8192)),
        (Protocol::Chat, "mock/new", |rules| rules.max_tokens = Some(8192)),
        (Protocol::Chat, "mock/new", |rules| rules.no_max_tokens = true),
        (Protocol::Chat, "mock/new", |rules| rules.no_stream_options = true),
        (Protocol::Chat, "mock/new", |rules| rules.needs_reasoning_content = true),
        (Protocol::Chat, "mock/new", |rules| rules.mistral = true),
    ];
    for (protocol, model, rules) in cases {
        let mut world = World::serving(protocol, model).await;
        world.configure(|config| {
            config["effort"] = json!("high");
            config["providers"]["mock"]["maxOutputTokens"] = json!(20_000);
        });
        world.model.rules(rules);
        for (session, restarts) in [("s", false), ("other", true), ("s", false)] {
            let running = world.spawn(&["run", "-s", session, "work"]);
            world.model.next().await.call("1");
            world.model.next().await.answer("done");
            assert_eq!(finished(running).await.code, Some(0));
            assert_eq!(world.model.refusals().len(), 1, "{:?}", world.model.refusals());
            if restarts {
                world.crash().await;
            }
        }
        world.ok(&["journal", "replay"]).await;
    }
}

/// The mock fails the test if a thought comes back after anything before it has changed.
#[tokio::test]
async fn bound_thinking_is_sent_only_while_its_prefix_stands() {
    let world = World::serving(Protocol::Messages, "anthropic/claude-opus-5-6").await;
    let turn = async |session: &str, thought: &str| {
        let running = world.spawn(&["run", "-s", session, "work"]);
        let request = world.model.next().await;
        let sent = request.text().matches(SIGNATURE).count();
        request.reply(Reply::text("done").reasoning(thought));
        assert_eq!(finished(running).await.code, Some(0));
        sent
    };
    assert_eq!([turn("s", "one").await, turn("s", "two").await, turn("s", "three").await], [0, 1, 2]);
    world.ok(&["rewind", "s"]).await;
    assert_eq!(turn("s", "four").await, 2);
    world.ok(&["fork", "s", "--as", "copy"]).await;
    assert_eq!(turn("copy", "five").await, 2);

    world.write("workspace/AGENTS.md", "Be brief.");
    assert_eq!([turn("s", "six").await, turn("s", "seven").await], [0, 1]);
    world.ok(&["rewind", "s", &world.seq_of("done").await]).await;
    assert_eq!(turn("s", "eight").await, 0);

    world.write("workspace/AGENTS.md", "Be very brief.");
    let running = world.spawn(&["compact", "s"]);
    let request = world.model.next().await;
    assert!(request.text().contains(ASKS_FOR_SUMMARY) && !request.text().contains(SIGNATURE));
    request.answer("So far.");
    finished(running).await;
    assert_eq!(world.notices_with("Trying again").await, 0);
    world.ok(&["journal", "replay"]).await;
}

#[tokio::test]
async fn ids_that_one_server_repeats_do_not_stop_the_next() {
    for protocol in [Protocol::Messages, Protocol::Responses] {
        let mut world = World::started(Protocol::Chat).await;
        let next = world.add_provider("next", protocol).await;
        let input = world.say("work").await;
        for (code, id) in [("1", "call_0"), ("2", "call_0"), ("3", "fn.x:0"), ("4", "fn:x.0")] {
            world.model.next().await.reply(Reply::default().python(code).call_id(id));
        }
        world.model.next().await.answer("done");
        world.turn(&input).await;
        world.ok(&["run", "-s", "s", "-m", "next/model", "--detach", "more"]).await;
        assert_eq!(next.next().await.results(), ["1\n", "2\n", "3\n", "4\n"]);
        world.ok(&["journal", "replay"]).await;
    }
}

#[tokio::test]
async fn a_model_without_vision_is_sent_no_image() {
    let world = World::serving(Protocol::Chat, "deepseek/deepseek-v4-pro").await;
    std::fs::write(world.workspace.join("plot.png"), b"\x89PNG\r\n\x1a\nrest").unwrap();
    assert!(!first_request(&world, &["--image", "plot.png"]).await.to_string().contains("image_url"));
    assert_eq!(world.notices_with("takes no images").await, 1);
}
