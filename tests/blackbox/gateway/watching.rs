use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use futures::StreamExt;
use tokio::sync::mpsc;

use crate::support::*;

/// An OTLP collector's URL, and what it is sent. It gives the first requests these statuses.
async fn collector(statuses: &'static [u16]) -> (String, mpsc::UnboundedReceiver<(HeaderMap, Bytes)>) {
    let (listener, (sender, exports)) =
        (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), mpsc::unbounded_channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    let statuses = Arc::new(Mutex::new(statuses.iter()));
    let take = async move |headers, bytes| {
        let status = *statuses.lock().unwrap().next().unwrap_or(&200);
        let _ = sender.send((headers, bytes));
        StatusCode::from_u16(status).unwrap()
    };
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/v1/traces", axum::routing::post(take)))
            .into_future(),
    );
    (url, exports)
}

async fn start_exporting(world: &World, url: &str, protocol: &str) {
    let variables = [("ENDPOINT", url), ("PROTOCOL", protocol), ("HEADERS", "x-key=k")];
    let mut start = world.command(&["daemon", "start"]);
    start
        .envs(variables.map(|(name, value)| (format!("OTEL_EXPORTER_OTLP_{name}"), value)))
        .env("OTEL_BSP_SCHEDULE_DELAY", "1");
    assert_eq!(finished(start.spawn().unwrap()).await.code, Some(0));
}

#[tokio::test]
async fn a_turn_that_a_kill_came_between_is_one_trace() {
    let (world, gate, (url, mut exports)) =
        (World::new(Protocol::Chat).await, Gate::new().await, collector(&[]).await);
    start_exporting(&world, &url, "http/json").await;
    world.create("s").await;
    world.say("private words").await;
    world.model.next().await.refuse(503, &[("retry-after", "0")], "busy");
    world.model.next().await.shell(&gate.command());
    let at_gate = gate.reached().await;
    world.kill_daemon().await;
    drop(at_gate);
    start_exporting(&world, &url, "http/json").await;
    world.model.next().await.answer("done");

    let mut spans = Vec::<Value>::new();
    while spans.last().is_none_or(|last| last["name"] != "invoke_agent relume") {
        let (headers, bytes) = soon(exports.recv()).await.unwrap();
        let body: Value = serde_json::from_slice(&bytes).unwrap();
        assert!(headers["x-key"] == "k" && !body.to_string().contains("private"));
        assert_has(
            &body["resourceSpans"][0]["resource"].to_string(),
            &[r#"{"key":"service.name","value":{"stringValue":"relume"}}"#],
        );
        for span in body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap() {
            // One that was sent just before the kill is sent again, the same.
            spans.extend((!spans.contains(span)).then(|| span.clone()));
        }
    }
    let turn = spans.pop().unwrap();
    assert_eq!(
        spans.iter().map(|span| text(&span["name"])).collect::<Vec<_>>(),
        ["chat model-1", "chat model-1", "execute_tool shell", "chat model-1"]
    );
    assert!(
        spans.iter().all(|span| span["traceId"] == turn["traceId"] && span["parentSpanId"] == turn["spanId"])
    );
    assert_has(&spans[0]["attributes"].to_string(), &["error.type"]);
    assert_has(
        &spans[3]["attributes"].to_string(),
        &[
            "gen_ai.usage.input_tokens",
            "gen_ai.usage.cache_write.input_tokens",
            "gen_ai.provider.name",
            "gen_ai.conversation.id",
        ],
    );
    assert!(text(&turn["startTimeUnixNano"]) <= text(&spans[0]["startTimeUnixNano"]));
}

#[tokio::test]
async fn spans_go_as_protobuf_too_and_grpc_is_named_as_a_mistake() {
    let (world, (url, mut exports)) = (World::new(Protocol::Chat).await, collector(&[]).await);
    start_exporting(&world, &url, "grpc").await;
    assert_has(&world.log(), &["not as grpc"]);
    world.kill_daemon().await;
    start_exporting(&world, &url, "").await;
    world.done("shell", json!({"command": "true"})).await;
    let (headers, bytes) = soon(exports.recv()).await.unwrap();
    assert_eq!(headers["content-type"], "application/x-protobuf");
    assert_has(&String::from_utf8_lossy(&bytes), &["execute_tool shell"]);
}

#[tokio::test]
async fn spans_are_sent_again_only_after_a_status_that_allows_it() {
    let (world, (url, mut exports)) =
        (World::new(Protocol::Chat).await, collector(&[429, 503, 400, 500]).await);
    start_exporting(&world, &url, "http/json").await;
    world.create("s").await;
    let mut bodies = Vec::new();
    while bodies.len() < 5 {
        world.eval("1").await;
        bodies.push(soon(exports.recv()).await.unwrap().1);
    }
    let are_repeats: Vec<_> = bodies.windows(2).map(|pair| pair[0] == pair[1]).collect();
    assert_eq!(are_repeats, [true, true, false, false]);
}

#[tokio::test]
async fn metrics_count_each_turn_request_and_call_once() {
    let world = World::started(Protocol::Chat).await;
    for count in 1..=2 {
        let input = world.say("work").await;
        world.model.next().await.reply(Reply::default().tool("odd\"\nname", "{}").python("1"));
        world.model.next().await.answer("done");
        let tokens = world.turn(&input).await["usage"]["output_tokens"].as_u64().unwrap();
        let metrics = world.request(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
        for (series, value) in [
            (r#"relume_turns_total{state="completed"}"#, count),
            (r#"relume_model_requests_total{model="mock/model-1",state="completed"}"#, 2 * count),
            (r#"relume_tokens_total{model="mock/model-1",type="output"}"#, tokens * count),
            (r#"relume_tool_calls_total{state="failed",tool="odd\"\nname"}"#, count),
            (r#"relume_tool_call_duration_seconds_count{tool="python"}"#, count),
        ] {
            assert_has(&metrics, &[&format!("\n{series} {value}\n")]);
        }
    }
}

#[tokio::test]
async fn a_socket_needs_a_token_and_goes_on_after_a_crash_with_no_gap() {
    let world = World::started(Protocol::Chat).await;
    let token = text(&world.daemon()["token"]).to_owned();
    assert_has(&world.socket("wrong", "").await.err().unwrap().to_string(), &["401"]);
    let mut seen = Vec::<Value>::new();
    for _ in 0..2 {
        let after = seen.last().map_or(json!(0), |last| last["position"].clone());
        let mut socket = world.socket(&token, &format!("?stream=session/&after={after}")).await.unwrap();
        world.eval("1").await;
        let before = seen.len();
        while seen[before..].last().is_none_or(|last| last["type"] != "turn_ended") {
            seen.push(
                serde_json::from_str(soon(socket.next()).await.unwrap().unwrap().to_text().unwrap()).unwrap(),
            );
        }
        world.crash().await;
    }
    assert_eq!(
        seen,
        world.dump().await.into_iter().filter(|event| event["stream"] == "session/s").collect::<Vec<_>>()
    );
}
