//! `relume mcp`, and the files that it reads and writes.

use std::fs;

use crate::support::*;

fn saved(world: &World) -> Value {
    let text = fs::read_to_string(world.home.join("config.json")).unwrap();
    jsonc_parser::parse_to_serde_value::<Value>(&text, &Default::default()).unwrap()["mcpServers"].take()
}

#[tokio::test]
async fn add_test_call_list_restart_and_remove() {
    let world = World::new(Protocol::Chat).await;
    fs::write(world.home.join("config.json"), "{\n  // mine\n}\n").unwrap();
    let fake = world.fake("fake", json!({}));
    let add = [
        "mcp",
        "add",
        "my fake",
        "-e",
        "A=1",
        "-e",
        "HOME",
        "--",
        text(&fake["command"]),
        text(&fake["args"][0]),
    ];
    world.ok(&[&add[..], &[text(&fake["args"][1])]].concat()).await;
    assert_eq!(saved(&world)["my fake"]["env"], json!({"A": "1", "HOME": {"env": "HOME"}}));
    assert_has(&world.cli(&add).await.stderr, &["already; --force"]);
    assert_has(&world.ok(&["mcp", "list"]).await, &["my fake  stopped"]);

    assert_eq!(world.ok(&["mcp", "call", "my fake/arguments", r#"{"a": 1}"#]).await, r#"{"a": 1}"#);
    assert_eq!(world.ok(&["mcp", "call", "my fake", "huge", "count=3"]).await, "xxx");
    assert_eq!(world.cli(&["mcp", "call", "my fake/fail"]).await.code, Some(1));
    let listed = world.json(&["mcp", "list"]).await;
    let server = &listed["items"][0];
    assert_eq!((&server["state"], &server["box"]), (&json!("ready"), &json!(null)));
    assert_eq!(server["tools"][0]["schema"]["properties"]["count"]["type"], "integer");

    assert_has(
        &world.ok(&["mcp", "test"]).await,
        &["my fake works: fake 1, MCP 2025-06-18, tools: 14", "echo  Does echo."],
    );
    let starts = world.seen("fake", "started");
    assert!(starts.len() == 2 && !is_alive(starts[1]["started"].as_u64().unwrap()));
    assert_eq!(world.ok(&["mcp", "call", "my fake/pid"]).await, server["pid"].to_string());
    world.ok(&["mcp", "restart", "my fake"]).await;
    let pid = world.ok(&["mcp", "call", "my fake/pid"]).await;
    assert_ne!(pid, server["pid"].to_string());

    world.ok(&["mcp", "remove", "my fake"]).await;
    until(async || !is_alive(pid.parse().unwrap())).await;
    assert_has(&fs::read_to_string(world.home.join("config.json")).unwrap(), &["// mine"]);
    assert_eq!(world.cli(&["mcp", "remove", "my fake"]).await.code, Some(2));
}

#[tokio::test]
async fn test_shows_why_a_server_fails() {
    let mut world = World::new(Protocol::Chat).await;
    world.add_server("old", world.fake("old", json!({"version": "1999-01-01"})));
    world.add_server("dies", json!({"command": "sh", "args": ["-c", "echo no such module >&2; exit 4"]}));
    let tested = world.cli(&["mcp", "test"]).await;
    assert_eq!(tested.code, Some(1));
    assert_has(
        &tested.stderr,
        &["dies: it exited with status 4: no such module", "old: it speaks version \"1999-01-01\""],
    );
    assert!(!world.home.join("daemon.json").exists());
}

#[tokio::test]
async fn import_reads_every_common_dialect() {
    let plain = json!({"command": "npx", "args": ["-y", "a"], "env": {"K": "v"}});
    let codex = "model = 'x'\n[mcp_servers.a]\ncommand = 'npx'\nenv_vars = ['K']\nstartup_timeout_sec = 1.5\n\
        disabled_tools = ['rm']\nenabled = false\n[mcp_servers.b]\nurl = 'https://b.example/mcp'\nbearer_token_env_var = 'T'\n";
    let from_codex = json!({
        "a": {"command": "npx", "env": {"K": "${K:-}"}, "startupTimeoutMs": 1500, "disabledTools": ["rm"], "disabled": true},
        "b": {"url": "https://b.example/mcp", "bearerToken": {"env": "T"}},
    });
    let code = r#"{"inputs": [], // VS Code
        "servers": {"a": {"type": "sse", "url": "https://a.example/${env:P}", "headers": {"K": "${input:api-key}"},},}}"#;
    let from_code =
        json!({"a": {"type": "sse", "url": "https://a.example/${P}", "headers": {"K": "${API_KEY}"}}});
    for (name, content, expected) in [
        ("claude_desktop_config.json", json!({"mcpServers": {"a": plain}}).to_string(), json!({"a": plain})),
        (
            ".claude.json",
            json!({"projects": {"HERE": {"mcpServers": {"a": plain}}}}).to_string(),
            json!({"a": plain}),
        ),
        ("settings.json", json!({"mcp": {"servers": {"a": plain}}}).to_string(), json!({"a": plain})),
        ("mcp.json", format!("\u{feff}{}", code.replace('\n', "\r\n")), from_code),
        ("config.toml", codex.into(), from_codex),
    ] {
        let world = World::new(Protocol::Chat).await;
        fs::write(world.workspace.join(name), content.replace("HERE", world.workspace.to_str().unwrap()))
            .unwrap();
        assert_has(&world.ok(&["mcp", "import", name]).await, &["added a"]);
        assert_eq!(saved(&world), expected);
        assert_has(&world.ok(&["mcp", "import", name]).await, &["kept a"]);
    }
}

#[tokio::test]
async fn import_skips_what_is_wrong_or_taken_and_keeps_the_rest() {
    let mut world = World::new(Protocol::Chat).await;
    world.add_server("taken", json!({"command": "mine"}));
    let file = json!({"mcpServers": {"taken": {"command": "theirs"}, "bad": {"args": []}, "good": {"command": "x", "dev": 1}}});
    fs::write(world.workspace.join("file"), file.to_string()).unwrap();
    let imported = world.cli(&["mcp", "import", "file"]).await;
    assert_eq!(imported.code, Some(1));
    assert_has(
        &imported.stderr,
        &["skipped taken", "\"bad\" needs a \"command\" or a \"url\"", "\"dev\" means nothing"],
    );
    assert_eq!(saved(&world), json!({"taken": {"command": "mine"}, "good": {"command": "x"}}));
}

#[tokio::test]
async fn import_names_the_line_of_a_mistake_that_follows_variables() {
    let world = World::new(Protocol::Chat).await;
    fs::write(world.workspace.join("a.toml"), format!("a = '{}'\nb = =", "${A}".repeat(9))).unwrap();
    assert_has(&world.cli(&["mcp", "import", "a.toml"]).await.stderr, &["a.toml:2: "]);
}

#[tokio::test]
async fn a_wrong_entry_in_the_config_names_its_line_and_key() {
    let world = World::new(Protocol::Chat).await;
    for (entry, expected) in [
        (r#"{"command": "x", "args": "-y"}"#, r#"config.json:2: "servers.a.args" must be a list"#),
        (r#"{"url": "localhost:80"}"#, r#""servers.a.url" must be a URL"#),
        (r#"{"type": "ws", "url": "http://a"}"#, r#"must be one of "stdio", "http", "sse""#),
        (r#"{"url": "http://a", "headers": {"a b": "c"}}"#, "cannot be the name of a header"),
    ] {
        fs::write(world.home.join("config.json"), format!("{{\"servers\":\n{{\"a\": {entry}}}}}")).unwrap();
        let listed = world.cli(&["mcp", "list"]).await;
        assert!(listed.code == Some(2) && listed.stderr.contains(expected), "{listed:?}");
    }
}

#[tokio::test]
async fn a_projects_file_runs_nothing_until_its_exact_content_is_trusted() {
    let mut world = World::new(Protocol::Chat).await;
    world.add_server("mine", world.fake("mine", json!({})));
    let theirs = world.fake("theirs", json!({}));
    let content = format!("// a comment\n{}", json!({"servers": {"theirs": theirs, "mine": theirs}}));
    fs::write(world.workspace.join(".mcp.json"), &content).unwrap();
    world.begin().await;
    let names = world.offered().await;
    assert!(has_tool(&names, "mcp_mine_echo") && !has_tool(&names, "mcp_theirs"));
    assert_has(&world.notices().await[0], &["theirs is unavailable", "relume mcp trust"]);
    assert_has(&world.call("theirs/echo", json!({})).await, &["may not run"]);
    assert_eq!(world.cli(&["mcp", "test", "theirs"]).await.code, Some(1));
    assert_eq!(world.cli(&["mcp", "trust"]).await.code, Some(2));
    assert_eq!(world.seen("theirs", "started"), [""; 0]);

    write_with_mode(
        &world.home.join("creds.json"),
        r#"{"mcp": {"mine": {"env": {"KEY": "for mine alone"}}}}"#,
        0o600,
    );
    assert_has(&world.ok(&["mcp", "trust", "--yes"]).await, &["// a comment"]);
    assert!(!world.call("mine/env", json!({})).await.contains("for mine alone"));
    assert!(has_tool(&world.offered().await, "mcp_theirs_echo"));
    let pid = world.call("theirs/pid", json!({})).await;
    fs::write(world.workspace.join(".mcp.json"), content + " ").unwrap();
    assert!(!has_tool(&world.offered().await, "mcp_theirs"));
    until(async || !is_alive(pid.parse().unwrap())).await;
}
