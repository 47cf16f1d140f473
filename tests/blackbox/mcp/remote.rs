//! Servers at a URL.

use crate::support::*;

async fn with_remote(options: Value, path: &str, mut entry: Value) -> (World, Remote) {
    let mut world = World::new(Protocol::Chat).await;
    let remote = world.remote(options).await;
    entry["url"] = json!(format!("{}{path}", remote.origin));
    world.add_server("fake", entry);
    world.configure(|config| config["mcpRetryMs"] = json!(10));
    world.begin().await;
    (world, remote)
}

async fn tell(world: &World, remote: &Remote, path: &str) {
    world.http.post(format!("{}{path}", remote.origin)).send().await.unwrap().error_for_status().unwrap();
}

#[tokio::test]
async fn each_transport_makes_calls_asks_questions_and_hears_of_changes() {
    for (stateless, path, entry) in [
        (false, "/mcp", json!({"type": "http"})),
        (true, "/moved", json!({})),
        (false, "/sse", json!({"type": "sse"})),
        (false, "/sse", json!({"type": "http"})),
    ] {
        let (world, _remote) = with_remote(json!({"stateless": stateless}), path, entry).await;
        assert_eq!(world.call("fake/echo", json!({"text": path})).await, path);
        let input = world.start_call("fake/ask", json!({})).await;
        assert_eq!(world.turn(&input).await["state"], "awaiting_approval");
        world.ok(&["answer", "s", "name=Ada"]).await;
        assert_has(text(&world.turn(&input).await["output"]), &["Ada"]);
        until(async || !stateless || !world.seen("fake", "subscriptions/listen").is_empty()).await;
        world.call("fake/grow", json!({})).await;
        until(async || world.server("fake").await["tools"].to_string().contains("grown")).await;
    }
}

#[tokio::test]
async fn headers_and_a_bearer_token_are_sent_and_never_journaled() {
    let entry = json!({"headers": {"X-Team": "header-secret"}, "bearerToken": "bearer-secret"});
    let (world, _remote) = with_remote(json!({}), "/mcp?key=query-secret", entry).await;
    world.call("fake/echo", json!({})).await;
    let headers = &world.seen("fake", "tools/call")[0]["headers"];
    let sent = ["x-team", "authorization", "mcp-protocol-version"].map(|name| text(&headers[name]));
    assert_eq!(sent, ["header-secret", "Bearer bearer-secret", "2025-06-18"]);
    world.ok(&["rm", "s"]).await;
    until(async || world.seen("fake", "deleted").len() == 1).await;
    assert!(!json!(world.dump().await).to_string().contains("-secret"));
}

#[tokio::test]
async fn an_expired_session_is_opened_again_once_and_each_call_runs_once() {
    let (world, remote) = with_remote(json!({}), "/mcp", json!({})).await;
    world.server_when("fake", "ready").await;
    tell(&world, &remote, "/forget").await;
    let gathered = "import asyncio\n{r.content[0].text for r in await asyncio.gather(*[mcp.call('fake/echo') for _ in range(8)])}";
    assert_eq!(world.eval(gathered).await, "{'echo'}\n");
    assert_eq!(["initialize", "tools/call"].map(|what| world.seen("fake", what).len()), [2, 8]);
}

#[tokio::test]
async fn the_end_of_the_older_transports_stream_brings_a_new_connection() {
    let (world, remote) = with_remote(json!({}), "/sse", json!({"type": "sse"})).await;
    world.server_when("fake", "ready").await;
    tell(&world, &remote, "/forget").await;
    until(async || world.seen("fake", "initialize").len() == 2).await;
    assert_eq!(world.call("fake/echo", json!({})).await, "echo");
}

#[tokio::test]
async fn a_call_that_may_have_run_is_never_repeated_and_one_that_cannot_have_says_so() {
    let ((world, remote), gate) = (with_remote(json!({}), "/mcp", json!({})).await, Gate::new().await);
    assert_has(&world.call("fake/hang_up", json!({})).await, &["outcome unknown", "broke off"]);
    assert_has(&world.call("fake/bad_gateway", json!({})).await, &["outcome unknown", "502"]);
    for tool in ["fake/400", "fake/404"] {
        assert_has(&world.call(tool, json!({})).await, &["the browser session crashed"]);
    }
    let input = world.start_call("fake/wait", json!({"port": gate.port()})).await;
    let _at_gate = gate.reached().await;
    world.crash().await;
    assert_has(text(&world.turn(&input).await["output"]), &["outcome unknown", "when relume restarted"]);
    assert_eq!(world.call("fake/echo", json!({})).await, "echo");
    assert_eq!(world.seen("fake", "tools/call").len(), 6);

    let address = remote.origin.replace("http://", "");
    drop(remote);
    until(async || tokio::net::TcpStream::connect(&address).await.is_err()).await;
    assert_has(
        &world.call("fake/echo", json!({})).await,
        &["The call did not run", "cannot be reached at http://127.0.0.1"],
    );
}

#[tokio::test]
async fn an_interrupt_closes_the_calls_stream_and_tells_a_server_that_has_sessions() {
    for stateless in [false, true] {
        let (world, _remote) = with_remote(json!({"stateless": stateless}), "/mcp", json!({})).await;
        world.start_call("fake/hang", json!({})).await;
        until(async || world.seen("fake", "tools/call").len() == 1).await;
        world.interrupt().await;
        let told = || ["hung_up", "notifications/cancelled"].map(|what| world.seen("fake", what).len());
        until(async || told() == [1, usize::from(!stateless)]).await;
    }
}

#[tokio::test]
async fn a_stateless_servers_question_outlasts_the_connection() {
    let (world, _remote) = with_remote(json!({"stateless": true}), "/mcp", json!({})).await;
    let input = world.start_call("fake/ask", json!({})).await;
    assert_eq!(world.turn(&input).await["state"], "awaiting_approval");
    world.crash().await;
    world.ok(&["answer", "s", "name=Ada"]).await;
    assert_has(text(&world.turn(&input).await["output"]), &["Ada"]);
}

#[tokio::test]
async fn login_lasts_across_restarts_and_calls_share_one_refresh() {
    let (world, remote) = with_remote(json!({"oauth": true}), "/mcp", json!({})).await;
    assert_has(text(&world.server_when("fake", "failed").await["error"]), &["run `relume mcp login fake`"]);
    let browser = world.workspace.join("browser");
    let script = format!(
        "#!{}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1])\n",
        python().display()
    );
    write_with_mode(&browser, &script, 0o755);
    let login =
        finished(world.command(&["mcp", "login", "fake"]).env("BROWSER", browser).spawn().unwrap()).await;
    assert_eq!(login.code, Some(0), "{login:?}");
    world.server_when("fake", "ready").await;
    assert_has(&world.ok(&["mcp", "test", "fake"]).await, &["fake works"]);

    world.crash().await;
    assert_eq!(world.call("fake/echo", json!({})).await, "echo");
    for refreshes in 1..=2 {
        tell(&world, &remote, "/revoke").await;
        world.eval("import asyncio; await asyncio.gather(*[mcp.call('fake/echo') for _ in range(8)])").await;
        assert_eq!(world.seen("fake", "grant").len(), 1 + refreshes);
    }
    assert!(!json!(world.dump().await).to_string().contains("access-"));
    let stored =
        files_under(&world.home.join("oauth")).into_iter().find(|file| file.extension().unwrap() == "json");
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&stored.unwrap().metadata().unwrap()) & 0o777, 0o600);

    world.ok(&["mcp", "logout", "fake"]).await;
    assert_has(&world.call("fake/echo", json!({})).await, &["The call did not run", "relume mcp login fake"]);
}
