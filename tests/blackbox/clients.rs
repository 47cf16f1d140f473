//! The routes that interactive clients stand on. The clients themselves are tested in tests/clients/.

use crate::support::*;

fn texts(page: &Value) -> Vec<&str> {
    page["items"].as_array().unwrap().iter().map(|item| text(&item["text"])).collect()
}

#[tokio::test]
async fn one_feed_has_every_session_and_goes_on_after_a_crash_with_no_gap_or_repeat() {
    let world = World::started(Protocol::Chat).await;
    let mut feed = world.events_at("/events", 0).await;
    assert_eq!(feed.until("ready").await.data["is_fresh"], false);
    world.say("first").await;
    assert_eq!(feed.until("user").await.data["session"], "s");
    let position = feed.until("position").await.id.unwrap();
    let _open = world.model.next().await.begin("half");
    assert_eq!(feed.until("text").await.data, json!({"text": "half", "session": "s"}));

    for path in ["/events", "/sessions/s/events"] {
        assert_eq!(world.events_at(path, 0).await.until("text").await.data["text"], "half", "to a latecomer");
    }

    world.crash().await;
    world.model.next().await.answer("whole");
    world.event("turn_ended").await;
    world.create("other").await;
    world.put("/sessions/other/inputs/a?wait=80", json!({"kind": "cell", "code": "6 * 7"})).await;
    let (mut feed, mut items) = (world.events_at("/events", position).await, Vec::new());
    while items.len() < 3 {
        let item = feed.until("item").await.data;
        items.push(format!("{}: {}", text(&item["session"]), text(&item["text"]).trim()));
    }
    assert_eq!(items, ["s: whole", "other: 6 * 7", "other: 42"]);
    world.ok(&["rm", "other"]).await;
    assert_eq!(feed.until("removed").await.data["session"], "other");
    assert_eq!(world.events_at("/events", 1 << 40).await.until("ready").await.data["is_fresh"], true);
}

#[tokio::test]
async fn history_and_the_journal_are_read_from_their_ends() {
    let world = World::started(Protocol::Chat).await;
    world.exchange("one", "two").await;
    world.exchange("three", "Four").await;
    world.put("/sessions/copy", json!({"fork": {"session": "s"}})).await;
    world.put("/sessions/copy/inputs/a?wait=80", json!({"kind": "cell", "code": "5"})).await;
    let tail = world.get("/sessions/copy/history?before=end&limit=3").await;
    assert_eq!(texts(&tail), ["Four", "5", "5\n"]);
    let rest = world.get(&format!("/sessions/copy/history?before={}", text(&tail["next"]))).await;
    assert_eq!((texts(&rest), &rest["next"]), (vec!["one", "two", "three"], &Value::Null));
    for query in ["before=1&after=1", "before=soon"] {
        assert_eq!(answer(world.request(Method::GET, &format!("/sessions/s/history?{query}"))).await.0, 400);
    }

    let all = world.dump().await;
    let ends: Vec<_> =
        all.iter().filter(|event| event["type"] == "turn_ended" && event["stream"] == "session/s").collect();
    assert_eq!(
        world.items("/journal?before=end&stream=session/s&type=turn_ended&limit=1").await,
        [ends[1].clone()]
    );
    let found = world.items("/journal?stream=session/&text=fOUR").await;
    assert!(!found.is_empty() && found.iter().all(|event| event.to_string().contains("Four")), "{found:?}");
}

#[tokio::test]
async fn the_past_has_the_very_request_and_restarts_are_marked() {
    let world = World::started(Protocol::Messages).await;
    let sent = world.exchange("one", "two").await;
    world.crash().await;
    world.exchange("three", "four").await;
    let history = world.history().await;
    let past = world.get(&format!("/sessions/s/past?seq={}", history[1]["seq"])).await;
    assert_eq!((texts(&past), &past["next_seq"]), (vec!["one", "two"], &history[2]["seq"]));
    assert_eq!(past["session"]["state"], "idle");
    let path = format!("/journal/request?stream=session/s&seq={}", past["request"]["seq"]);
    assert_eq!(world.request(Method::GET, &path).send().await.unwrap().text().await.unwrap(), sent);

    world.ok(&["daemon", "restart"]).await;
    let starts = world.items("/journal/starts").await;
    assert_eq!(
        starts.iter().map(|start| start["follows_crash"] == true).collect::<Vec<_>>(),
        [false, true, false]
    );
}

#[tokio::test]
async fn markdown_becomes_html_that_runs_nothing_and_loads_nothing() {
    let world = World::started(Protocol::Chat).await;
    let deep = format!("{}x", "> ".repeat(10_000));
    let cases = [
        ("**a** <script>b</script>", "<p><strong>a</strong> &lt;script&gt;b&lt;/script&gt;</p>\n"),
        (
            "|a|\n|-:|",
            "<table><thead><tr><th class=\"align-right\">a</th></tr></thead><tbody>\n</tbody></table>\n",
        ),
        ("<img src=x onerror=y>", "<p>&lt;img src=x onerror=y&gt;</p>\n"),
        (
            "[a](JavaScript:b) [c](data:d) [e](/shutdown)",
            "<p>a (JavaScript:b) c (data:d) e (/shutdown)</p>\n",
        ),
        ("![a](https://example.com/b)", "<p><a href=\"https://example.com/b\">a</a></p>\n"),
        (
            "[a](https://example.com/\"onclick=\"b)",
            "<p><a href=\"https://example.com/%22onclick=%22b\">a</a></p>\n",
        ),
        ("```\"><b>\n<i>\n```", "<pre><code>&lt;i&gt;\n</code></pre>"),
        ("```py\npass\n```", "<pre><code><span class=\"keyword\">pass</span>\n</code></pre>"),
        (&deep, &format!("{}x{}", "<blockquote>\n".repeat(32), "</blockquote>\n".repeat(32))),
    ];
    let render = async |texts: Vec<&str>| {
        let texts: Vec<_> = texts.iter().map(|text| json!({"text": text})).collect();
        answer(world.request(Method::POST, "/markdown").json(&json!({"texts": texts}))).await
    };
    for (source, html) in cases {
        assert_eq!(render(vec![source]).await.1["items"][0], html);
    }
    assert_eq!(render(vec![""; 1001]).await.0, 413);
}

#[tokio::test]
async fn a_link_signs_one_browser_in_for_good_and_its_cookie_alone_gives_nothing() {
    let world = World::started(Protocol::Chat).await;
    let link = world.ok(&["web", "--no-open"]).await;
    let browser =
        reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
    let browser = browser.build().unwrap();
    let follow = async || browser.get(link.trim()).send().await.unwrap().headers().clone();
    let (first, second) = (follow().await, follow().await);
    assert_eq!((second["location"].to_str().unwrap(), second.get("set-cookie")), ("/#spent", None));
    let (cookie, attributes) = first["set-cookie"].to_str().unwrap().split_once(';').unwrap();
    assert_has(attributes, &["HttpOnly", "SameSite=Strict"]);
    let key = first["location"].to_str().unwrap().split(['=', '&']).nth(1).unwrap();

    world.crash().await;
    let longer = cookie.replacen("=1", "=2", 1);
    let cases: [(_, &[(&str, &str)], _); 8] = [
        (Method::GET, &[("cookie", cookie), ("x-relume-key", key)], 200),
        (Method::GET, &[("cookie", cookie)], 401),
        (Method::GET, &[("cookie", &longer), ("x-relume-key", key)], 401),
        (Method::GET, &[("cookie", cookie), ("x-relume-key", key), ("sec-fetch-site", "same-site")], 401),
        (Method::PUT, &[("cookie", cookie)], 401),
        (Method::PUT, &[("cookie", cookie), ("x-relume-key", "0")], 401),
        (Method::PUT, &[("x-relume-key", key)], 401),
        (Method::PUT, &[("cookie", cookie), ("x-relume-key", key)], 204),
    ];
    for (method, headers, status) in cases {
        let request = world.anonymous(method, "/layout").json(&json!({"zoom": 2}));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        assert_eq!(answer(request).await.0, status, "{headers:?}");
    }
    assert_eq!(world.put("/layout", json!({"a": "x".repeat(1 << 20)})).await.0, 413);
    world.crash().await;
    assert_eq!(world.get("/layout").await, json!({"zoom": 2}));

    let page = world.anonymous(Method::GET, "/").send().await.unwrap();
    assert_has(
        page.headers()["content-security-policy"].to_str().unwrap(),
        &["default-src 'none'", "script-src 'self';"],
    );
    assert_eq!(answer(world.anonymous(Method::GET, "/web/..%2Fweb%2Fmain.js")).await.0, 404);
}

#[tokio::test]
async fn the_side_views_have_processes_logs_and_paths() {
    let mut world = World::new(Protocol::Chat).await;
    let mut server = world.fake("fake", json!({}));
    let mut arguments =
        vec![json!("-c"), json!(r#"printf '\033[31mhello\n' >&2; exec "$0" "$@""#), server["command"].take()];
    arguments.extend(server["args"].as_array().unwrap().clone());
    world.add_server("fake", json!({"command": "sh", "args": arguments}));
    world.begin().await;
    world.server_when("fake", "ready").await;
    world.eval("big = b'x' * (64 << 20)").await;
    let [kernel, server] = &world.items("/processes").await[..] else { panic!("not two processes") };
    assert!(kernel["session"] == "s" && kernel["memory_bytes"].as_u64().unwrap() > 64 << 20, "{kernel}");
    assert_has(text(&world.get(&format!("/logs/{}", text(&server["stream"]))).await["text"]), &["hello"]);
    assert_eq!(answer(world.request(Method::GET, "/logs/mcp/..%2Fdaemon")).await.0, 400);

    ["workspace/src/parser.rs", "workspace/build/parser.o"].iter().for_each(|name| _ = world.write(name, ""));
    world.write("workspace/.gitignore", "build\n");
    assert_eq!(world.items("/sessions/s/paths?like=prsr").await, ["src/parser.rs"]);
}
