//! Agent files.

use super::from_windows;
use crate::support::*;

const REVIEWER: &str = "---
name: Reviewer
description: Reviews code. Example: a diff
tools: Read, Bash(git diff:*),  Teleport
model: model-2
maxTurns: \"9\"
permissionMode: bypassPermissions
memory: project
---
You are the-reviewer.
";

#[tokio::test]
async fn an_agent_has_its_prompt_tools_and_model_and_no_more_rights_than_its_parent() {
    let mut world = World::with_config(json!({"approval": "ask"})).await;
    world.configure(|config| {
        for provider in config["providers"].as_object_mut().unwrap().values_mut() {
            provider["models"] = json!({"model-2": {}});
        }
    });
    world.write("workspace/.claude/agents/reviewer.md", &from_windows(REVIEWER));
    let input = world.say("review").await;
    let request = world.model.next().await;
    assert_has(request.text(), &["reviewer", "Reviews code. Example: a diff"]);
    request.call_tool("agent", json!({"prompt": "look", "type": "reviewer"}));
    world.model.next().await.shell("touch made");

    let request = world.model.next().await;
    assert_has(&request.last_result(), &["did not run"]);

    // The subagent stays as it was made, even once its file is gone.
    std::fs::remove_dir_all(world.workspace.join(".claude")).unwrap();
    world.crash().await;
    let request = world.model.next().await;
    assert_has(request.text(), &["the-reviewer"]);
    assert_eq!(request.body()["model"], "model-2");
    assert!(!request.tools().contains(&"python".into()), "{:?}", request.tools());
    request.shell("git diff --output=made");
    assert!(world.decide("deny").await["subagent"].is_string());
    world.model.next().await.answer("reviewed");
    world.model.next().await.answer("done");
    world.turn(&input).await;
    assert!(!world.workspace.join("made").exists());
    assert_has(&world.notices().await.concat(), &["Teleport", "memory"]);
}

#[tokio::test]
async fn codexs_agent_is_used_and_each_broken_one_is_named_with_its_cause() {
    let world = World::started(Protocol::Chat).await;
    let scout = "name = 'scout'\ndescription = 'Looks'\nsandbox_mode = 'read-only'\ndeveloper_instructions = 'the-scout'";
    world.write("workspace/.codex/agents/scout.toml", scout);
    world.write("workspace/.claude/agents/bare.md", "Only a prompt.");
    world.write("workspace/.claude/agents/many.md", "---\ndescription: x\nmaxTurns: many\n---\nx");
    world.write("workspace/.claude/agents/far.md", "---\ndescription: x\nmodel: opus\n---\nx");
    world.say("go").await;
    world.model.next().await.call_tool("agent", json!({"prompt": "look", "type": "scout"}));
    let request = world.model.next().await;
    assert_has(request.text(), &["the-scout"]);
    request.shell("touch made");
    assert_has(&world.model.next().await.last_result(), &["allows only reading"]);
    let wanted = ["bare.md is skipped: it must begin with front matter", "`maxTurns` must be", "far (opus)"];
    assert_has(&world.notices().await.concat(), &wanted);
}
