//! A server's question to the user.

use tokio::io::AsyncWriteExt;

use crate::support::*;

async fn question(world: &World) -> Value {
    until(async || world.get("/sessions/s").await["state"] == "awaiting_approval").await;
    world.get("/sessions/s").await["questions"][0].take()
}

#[tokio::test]
async fn a_question_waits_in_the_session_across_a_crash_and_its_answer_is_checked() {
    for stateless in [false, true] {
        let world = World::with_fake(json!({"stateless": stateless}), json!({})).await;
        let input = world.say("work").await;
        world.model.next().await.call_tool("mcp_fake_ask", json!({}));
        assert_eq!(world.turn(&input).await["state"], "awaiting_approval");
        let asked = question(&world).await;
        assert_eq!((&asked["server"], &asked["message"]), (&json!("fake"), &json!("Who are you?")));
        world.crash().await;
        assert_eq!(question(&world).await, asked);

        let path = format!("/sessions/s/questions/{}", text(&asked["id"]));
        let accept = |content: Value| world.put(&path, json!({"action": "accept", "content": content}));
        for (content, problem) in [
            (json!({}), "\"name\" is required"),
            (json!({"name": "Ada", "age": 1.5}), "\"age\" must be a whole number"),
            (json!({"nmae": "Ada"}), "no field \"nmae\"; it has: name, age"),
        ] {
            assert_has(text(&accept(content).await.1["detail"]), &[problem]);
        }
        assert_eq!(accept(json!({"name": "Ada"})).await, (200, json!({"changed": true})));
        world.crash().await;
        let answered = r#"{"action": "accept", "content": {"name": "Ada", "age": 30}}"#;
        let request = world.model.next().await;
        assert_eq!(request.last_result(), answered);
        assert_eq!(accept(json!({"name": "Ada"})).await, (200, json!({"changed": false})));
        assert_eq!(accept(json!({"name": "Bob"})).await.0, 409);
        assert_eq!(world.notices().await.len(), 2, "the question and the answer, once each");
    }
}

#[tokio::test]
async fn a_question_from_a_cells_call_goes_with_an_interrupt() {
    let world = World::with_fake(json!({}), json!({})).await;
    let input = world.start_cell("await mcp.call('fake/ask')").await;
    let asked = question(&world).await;
    world.interrupt().await;
    world.event("question_closed").await;
    assert_eq!(world.turn(&input).await["state"], "interrupted");
    until(async || world.seen("fake", "result").len() == 1).await;
    assert_eq!(world.seen("fake", "result")[0]["result"], json!({"action": "cancel"}));
    let late = format!("/sessions/s/questions/{}", text(&asked["id"]));
    assert_eq!(world.put(&late, json!({"action": "decline"})).await.0, 404);
}

#[tokio::test]
async fn with_no_terminal_a_command_exits_3_and_answer_lets_the_call_go_on() {
    let world = World::with_fake(json!({}), json!({})).await;
    for (words, expected) in
        [(["name=7", "age=41"], r#"{"name": "7", "age": 41}"#), (["--decline", "--"], "decline")]
    {
        let waiting = world.cli(&["mcp", "call", "-s", "s", "fake/ask"]).await;
        assert_eq!(waiting.code, Some(3));
        assert_has(&waiting.stderr, &["fake asks: Who are you?", "age (integer) [30]", "relume answer s"]);
        world.ok(&["answer", "s", words[0], words[1]]).await;
        world.until_idle().await;
        assert_has(text(&world.history().await.last().unwrap()["text"]), &[expected]);
    }
}

#[tokio::test]
async fn on_a_terminal_the_command_asks() {
    let world = World::with_fake(json!({}), json!({})).await;
    let mut child = world.on_terminal(&["mcp", "call", "fake/ask"]).spawn().unwrap();
    let mut keys = child.stdin.take().unwrap();
    keys.write_all(b"y\nAda\nold\ny\nAda\n\n").await.unwrap();
    let shown = finished(child).await.stdout;
    assert_has(
        &shown,
        &["name (string): ", "\"age\" must be of the type integer", r#"{"name": "Ada", "age": 30}"#],
    );
}
