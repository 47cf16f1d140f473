//! config.json, creds.json and `login`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tokio::io::AsyncWriteExt;

use crate::support::*;

#[tokio::test]
async fn comments_trailing_commas_a_bom_and_crlf_are_fine_and_a_typo_is_a_warning() {
    let world = World::new(Protocol::Chat).await;
    let provider = format!("{{\"baseUrl\": \"{}/\", \"contextWindow\": 1e5,}}", world.model.url);
    let config = format!(
        "\u{feff}// mine\r\n{{\r\n\"model\": \"a/b\", /* x */\r\n\"aproval\": \"ask\",\r\n\"providers\": {{\"a\": {provider}}},\r\n}}"
    );
    fs::write(world.home.join("config.json"), config).unwrap();
    let run = world.spawn(&["run", "work"]);
    let request = world.model.next().await;
    assert!(!request.headers.contains_key("authorization"));
    request.answer("done");
    let output = finished(run).await;
    assert_eq!(output.stdout, "done\n");
    assert_has(&output.stderr, &["config.json:4: \"aproval\"", "the nearest is \"approval\""]);
}

#[tokio::test]
async fn a_wrong_value_is_an_error_with_file_line_and_key() {
    let world = World::new(Protocol::Chat).await;
    let deep = "[".repeat(100_000);
    let cases = [
        ("{\n\"model\": ", "config.json:2"),
        ("[]", "config.json:1: the file must be an object"),
        (&deep, "config.json:1"),
        ("{\n\n\"approval\": \"never\"}", "config.json:3: \"approval\" must be one of \"ask\", \"auto\""),
        ("{\"kernelBudgetMb\": \"big\"}", "\"kernelBudgetMb\" must be a whole number"),
        ("{\"sandbox\": \"on\"}", "must be one of \"off\", \"workspace\""),
        ("{\"sandboxAccess\": {\"hidden\": []}}", "the nearest is \"hide\""),
        ("{\"box\": {\"memory\": 64}}", "\"box.memory\" is not a known key; the nearest is \"memoryMb\""),
        ("{\"box\": {\"cpus\": 0}}", "must be a number from 0.01"),
        ("{\"box\": {\"image\": \"--privileged\"}}", "must name an image"),
        (
            "{\"mcpServers\": {\"a\": {\"url\": \"http://127.0.0.1:1\", \"box\": {}}}}",
            "one at a URL runs elsewhere",
        ),
        ("{\"model\": \"gpt\"}", "is not provider/model"),
        ("{\"model\": \"nope/x\"}", "no provider \"nope\""),
        (
            "{\"providers\": {\"p\": {\n\"baseUrl\": \"localhost:1\"}}}",
            "config.json:2: \"providers.p.baseUrl\" must be a URL",
        ),
        (
            "{\"providers\": {\"p\": {\"base_url\": \"http://x\"}}}",
            "needs a \"baseUrl\" (\"base_url\" is not",
        ),
        (
            "{\"providers\": {\"openai\": {\"apiKey\": 12345}}}",
            "\"providers.openai.apiKey\" must be a string",
        ),
    ];
    for (config, wanted) in cases {
        fs::write(world.home.join("config.json"), config).unwrap();
        for arguments in [&["run", "work"][..], &["ls"]] {
            let output = world.cli(arguments).await;
            assert_eq!(output.code, Some(2), "{output:?}");
            assert_has(&output.stderr, &[wanted]);
        }
    }
}

#[tokio::test]
async fn a_config_broken_in_mid_turn_stops_only_the_next_turn() {
    let world = World::started(Protocol::Chat).await;
    let input = world.say("work").await;
    let request = world.model.next().await;
    fs::write(world.home.join("config.json"), "{").unwrap();
    request.call("1");
    world.model.next().await.answer("done");
    assert_eq!(world.turn(&input).await["state"], "completed");
    assert_has(text(&world.turn(&world.say("more").await).await["error"]), &["config.json:1"]);
    assert_eq!(world.cli(&["daemon", "restart"]).await.code, Some(2));
    world.ok(&["daemon", "status"]).await;
}

#[tokio::test]
async fn with_no_model_named_a_key_in_the_environment_is_enough() {
    for (protocol, preset, variable) in [
        (Protocol::Messages, "anthropic", "ANTHROPIC_API_KEY"),
        (Protocol::Responses, "openai", "OPENAI_API_KEY"),
    ] {
        let mut world = World::new(protocol).await;
        let url = world.model.url.clone();
        world.configure(|config| *config = json!({"providers": {preset: {"baseUrl": url}}}));
        let output = world.cli(&["run", "work"]).await;
        assert_eq!(output.code, Some(2));
        assert_has(&output.stderr, &["no model provider", "ANTHROPIC_API_KEY", "relume login"]);
        let output = world.cli(&["run", "--model", &format!("{preset}/x"), "work"]).await;
        assert_eq!(output.code, Some(2));
        assert_has(&output.stderr, &["no API key", variable]);

        // The daemon was started without it.
        let run = world.command(&["run", "work"]).env(variable, KEY).spawn().unwrap();
        world.model.next().await.answer("done");
        assert_eq!(finished(run).await.stdout, "done\n");
    }
}

#[tokio::test]
async fn login_stores_a_private_key_that_a_running_daemon_uses() {
    let world = World::started(Protocol::Chat).await;
    let creds = world.home.join("creds.json");
    let login = async |provider: &str, key: &str| {
        let mut child =
            world.command(&["login", provider]).stdin(std::process::Stdio::piped()).spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(key.as_bytes()).await;
        finished(child).await.code
    };
    assert_eq!((login("nope", "key").await, login("mock", "two words").await), (Some(2), Some(2)));
    assert_eq!(login("openai", "first-key\r\n").await, Some(0));
    fs::write(&creds, format!("// keep me\n{}", fs::read_to_string(&creds).unwrap())).unwrap();
    assert_eq!(login("mock", "stored\"key\\\n").await, Some(0));
    assert_has(&fs::read_to_string(&creds).unwrap(), &["// keep me", "first-key"]);
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        [mode(&creds), mode(&world.home.join("daemon.json")), mode(&world.home)],
        [0o600, 0o600, 0o700]
    );
    world.say("work").await;
    assert_eq!(world.model.next().await.headers["authorization"], "Bearer stored\"key\\");

    fs::set_permissions(&creds, fs::Permissions::from_mode(0o644)).unwrap();
    let output = world.cli(&["run", "work"]).await;
    assert_eq!(output.code, Some(2));
    assert_has(&output.stderr, &["creds.json", "0600"]);
}
