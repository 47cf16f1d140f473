//! `relume import`, and servers as other agents define them.

use super::from_windows;
use crate::support::*;

#[tokio::test]
async fn it_shows_its_plan_names_what_it_leaves_and_can_be_run_again() {
    let world = World::new(Protocol::Chat).await;
    world.write(".claude.json", &json!({"mcpServers": {"fake": world.fake("fake", json!({}))}}).to_string());
    let hook = json!([{"hooks": [{"type": "command", "command": "touch hooked"}, {"type": "prompt", "prompt": "x"}]}]);
    let permissions = json!({"allow": ["Bash(make:*)", "Edit(src/**)"], "deny": ["Bash(sudo:*)"]});
    let settings = json!({"permissions": permissions, "hooks": {"Stop": hook}, "statusLine": {}});
    world.write(".claude/settings.json", &from_windows(&format!("{settings:#}")));
    world.write(".claude/CLAUDE.md", "the-habits");
    world.write(".claude/commands/hi.md", "Say hi.");
    world.write(".claude/skills/pdf/SKILL.md", "---\nname: pdf\ndescription: the-skill\n---\nRead it.");
    world.write(".claude/agents/helper.md", "---\nname: helper\ndescription: the-helper\n---\nHelp.");
    world.write(".codex/config.toml", "model = 'x'\n[mcp_servers.off]\ncommand = 'false'\nenabled = false");
    world.write(".codex/prompts/hi.md", "Say hello.");
    world.write(".codex/rules/default.rules", "prefix_rule(pattern=['cargo', 'test'])\nload('x')");
    world.write("workspace/.codex/config.toml", "[mcp_servers.theirs]\ncommand = './run'");
    let config = || std::fs::read(world.home.join("config.json")).unwrap();
    let before = config();

    let refused = world.cli(&["import"]).await;
    assert!(refused.code == Some(2) && config() == before && !world.home.join("skills").exists());
    let (plan, left_out) = refused.stdout.split_once("Left out").unwrap();
    let rules = ["allow shell(make)", "deny shell(sudo)", "allow shell(cargo test)"];
    assert_has(plan, &rules);
    assert!(!plan.contains("theirs"), "{plan}");
    assert_has(
        plan,
        &["server fake", "server off", "touch hooked", "skills/pdf", "commands/hi.md", "agents/helper.md"],
    );
    assert_has(
        left_out,
        &["Edit(src/**)", "statusLine", "prompt", "model", "hi.md: relume has another", "line 2"],
    );

    world.ok(&["import", "--yes"]).await;
    let again = world.json(&["import", "--dry-run"]).await;
    assert_eq!(again["items"], json!([]));
    world.begin().await;
    world.server_when("fake", "ready").await;
    assert_has(&world.chat("s", "hello", "hi").await, &["the-habits", "the-skill", "the-helper"]);
    assert!(world.workspace.join("hooked").exists());
    assert_has(&world.command_step("sudo true").await, &["did not run"]);
}

#[tokio::test]
async fn a_servers_own_variables_seconds_and_quoted_switches_are_as_meant() {
    let world = World::new(Protocol::Chat).await;
    let mut keyed = world.fake("keyed", json!({}));
    let words = [&[keyed["command"].clone()][..], keyed["args"].as_array().unwrap()].concat();
    let check = [json!("-c"), json!("test \"$0\" = k-1 && exec \"$@\""), json!("${KEY}")];
    keyed = json!({"command": "sh", "args": ([&check[..], &words].concat()), "env": {"KEY": "k-1"}, "timeout": 60});
    let file = world.write(
        "servers.json",
        &json!({"keyed": keyed, "off": {"command": "true", "disabled": "true"}}).to_string(),
    );
    world.ok(&["mcp", "import", file.to_str().unwrap()]).await;
    world.begin().await;
    world.server_when("keyed", "ready").await;
    assert!(world.server("off").await.is_null());
}
