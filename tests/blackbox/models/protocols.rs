//! The three protocols over real HTTP, and providers that misbehave.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;

#[tokio::test]
async fn reasoning_goes_back_verbatim_and_only_to_its_own_model() {
    for protocol in PROTOCOLS {
        let world = World::started(protocol).await;
        let input = world.say("work").await;
        let first = world.model.next().await;
        match protocol {
            Protocol::Messages => {
                assert!(first.headers["x-api-key"] == KEY && first.headers.contains_key("anthropic-version"))
            }
            _ => assert_eq!(first.headers["authorization"], format!("Bearer {KEY}")),
        }
        first.reply(Reply::text("Looking.").reasoning("private thought").python("1"));
        let second = world.model.next().await;
        let body = second.body();
        match protocol {
            Protocol::Chat => assert_eq!(body["messages"][2]["reasoning_content"], "private thought"),
            Protocol::Responses => assert_eq!(body["input"][1]["encrypted_content"], SIGNATURE),
            Protocol::Messages => {
                let block =
                    json!({"type": "thinking", "thinking": "private thought", "signature": SIGNATURE});
                assert_eq!(body["messages"][1]["content"][0], block);
            }
        }
        second.answer("done");
        world.turn(&input).await;
        assert_eq!(world.history().await[1]["reasoning"], "private thought");

        world.ok(&["run", "--session", "s", "--model", "mock/other/model", "--detach", "more"]).await;
        let third = world.model.next().await;
        assert_eq!(
            (&third.body()["model"], third.results()),
            (&json!("other/model"), vec!["1\n".to_owned()])
        );
        assert!(third.text().contains("Looking.") && !third.text().contains("private thought"));
    }
}

#[tokio::test]
async fn each_request_only_appends_to_the_last_so_that_caches_hit() {
    const MARK: &str = r#","cache_control":{"type":"ephemeral"}"#;
    for protocol in PROTOCOLS {
        let world = World::started(protocol).await;
        world.say("first").await;
        world.say("second").await;
        let mut previous = String::new();
        for reply in [Reply::default().reasoning("hmm").python("1"), Reply::text("one"), Reply::text("two")] {
            let request = world.model.next().await;
            let unmarked = request.text().replace(MARK, "");
            assert!(unmarked.starts_with(previous.trim_end_matches("]}")), "{protocol:?}");
            assert_eq!(
                request.text().matches(MARK).count(),
                if protocol == Protocol::Messages { 2 } else { 0 }
            );
            previous = unmarked;
            request.reply(reply);
        }
    }
}

#[tokio::test]
async fn images_reach_the_model_are_stored_once_and_are_dropped_if_refused() {
    let png = [b"\x89PNG\r\n\x1a\n".as_slice(), &[7; 30_000]].concat();
    let encoded = BASE64_STANDARD.encode(&png);
    for protocol in PROTOCOLS {
        let world = World::started(protocol).await;
        std::fs::write(world.workspace.join("plot.png"), &png).unwrap();
        let input = world.say("look").await;
        world.model.next().await.reply(Reply::default().python("show('plot.png')").python("show(b'text')"));
        let request = world.model.next().await;
        let (body, url) = (request.body(), format!("data:image/png;base64,{encoded}"));
        match protocol {
            Protocol::Chat => assert!(body["messages"][5]["content"][1]["image_url"]["url"] == url),
            Protocol::Responses => assert!(body["input"][3]["output"][1]["image_url"] == url),
            Protocol::Messages => {
                assert!(body["messages"][2]["content"][0]["content"][1]["source"]["data"] == encoded)
            }
        }
        assert_has(&request.last_result(), &["PNG, JPEG, GIF or WebP"]);
        assert!(!json!(world.dump().await).to_string().contains(&encoded[..100]));

        world.crash().await;
        let again = world.model.next().await;
        assert!(again.bytes == request.bytes);
        again.refuse(400, &[], "This model does not support image input");
        let without = world.model.next().await;
        assert!(
            !without.text().contains(&encoded[..100])
                && without.results()[0].contains("images here were removed")
        );
        without.answer("done");
        assert_eq!(world.turn(&input).await["state"], "completed");
    }
}

#[tokio::test]
async fn refused_reasoning_is_dropped_and_the_request_is_tried_once_more() {
    let world = World::started(Protocol::Responses).await;
    let input = world.say("work").await;
    world.model.next().await.reply(Reply::default().reasoning("hmm").python("1"));
    let refusal = "The encrypted content for item rs_1 could not be verified.";
    world.model.next().await.refuse(400, &[], refusal);
    let request = world.model.next().await;
    assert!(!request.text().contains(SIGNATURE) && request.results() == ["1\n"]);
    request.refuse(400, &[], refusal);
    assert_eq!(world.turn(&input).await["state"], "failed");
}

#[tokio::test]
async fn a_broken_stream_is_retried_and_clients_drop_its_deltas() {
    for protocol in PROTOCOLS {
        let world = World::started(protocol).await;
        let mut events = world.events(0).await;
        let input = world.say("work").await;
        let streaming = world.model.next().await.begin("half an answer");
        events.until("text").await;
        drop(streaming);
        assert_eq!(events.next().await.unwrap().name, "discard");
        world.model.next().await.answer("whole");
        assert_eq!(events.until("text").await.data["text"], "whole");
        assert_eq!(world.turn(&input).await["output"], "whole");
    }
}

#[tokio::test]
async fn pings_do_not_hold_off_the_idle_timeout() {
    let pings = [
        "data: {\"choices\":[{\"delta\":{}}]}\n\n",
        ": keep-alive\n\n",
        "event: ping\ndata: {\"type\":\"ping\"}\n\n",
    ];
    for (protocol, ping) in PROTOCOLS.into_iter().zip(pings) {
        let mut world = World::started(protocol).await;
        world.configure(|config| {
            config["providers"]["mock"]["idleTimeoutMs"] = json!(300);
            config["providers"]["mock"]["maxRetries"] = json!(0);
        });
        let input = world.say("work").await;
        let streaming = world.model.next().await.stream();
        until(async || !streaming.send(ping)).await;
        assert_has(text(&world.turn(&input).await["error"]), &["no progress", "idleTimeoutMs"]);
    }
}

#[tokio::test]
async fn each_failure_names_its_cause_and_the_session_goes_on() {
    let mut world = World::started(Protocol::Chat).await;
    world.configure(|config| config["providers"]["mock"]["maxRetries"] = json!(2));
    let at_once = [("retry-after-ms", "0")];
    type Failing<'a> = &'a dyn Fn(Request);
    let cases: [(Failing, usize, &[&str]); 6] = [
        (
            &|request| request.refuse(401, &[], &format!("Incorrect key: {KEY}")),
            1,
            &["refused the API key", "relume login mock", "[key]"],
        ),
        (&|request| request.refuse(404, &[], "no such model"), 1, &["HTTP 404: no such model"]),
        (&|request| request.refuse(503, &at_once, "overloaded"), 3, &["overloaded", "tried 3 times"]),
        (&|request| request.refuse(429, &[("retry-after", "86400")], "quota"), 1, &["1440 minutes"]),
        (
            &|request| request.respond(200, &[("content-type", "text/html")], "<html>"),
            1,
            &["not an event stream", "baseUrl"],
        ),
        (
            &|request| request.respond(200, &[], format!("data: {}", "x".repeat(18 << 20))),
            1,
            &["over the limit"],
        ),
    ];
    for (fail, tries, wanted) in cases {
        let input = world.say("work").await;
        for _ in 0..tries {
            fail(world.model.next().await);
        }
        let turn = world.turn(&input).await;
        assert_eq!((&turn["state"], &turn["error_code"]), (&json!("failed"), &json!("provider")));
        assert_has(text(&turn["error"]), wanted);
    }
    assert!(!json!(world.dump().await).to_string().contains(KEY));
    assert!(!world.log().contains(KEY));
    let input = world.say("work").await;
    world.model.next().await.answer("fine");
    assert_eq!(world.turn(&input).await["output"], "fine");
}

#[tokio::test]
async fn a_server_that_is_not_running_is_named() {
    let mut world = World::new(Protocol::Chat).await;
    // Bound and not listening, so the port is the test's own and refuses.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    world.configure(|config| config["providers"]["mock"]["baseUrl"] = json!(format!("http://{address}/v1")));
    let output = world.cli(&["run", "work"]).await;
    assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""));
    assert_has(&output.stderr, &["no connection to", &address, "check that the server runs"]);
}
