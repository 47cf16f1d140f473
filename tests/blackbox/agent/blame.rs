use crate::support::*;

async fn prompts(world: &World, file: &str) -> Vec<Value> {
    let blamed = world.json(&["blame", file]).await;
    blamed["items"].as_array().unwrap().iter().map(|line| line["prompt"].clone()).collect()
}

#[tokio::test]
async fn each_line_has_the_turn_that_wrote_it_through_later_edits() {
    let world = World::started(Protocol::Chat).await;
    world.write("workspace/a", "mine\n");
    world.work("add two", "printf 'second\\nthird\\n' >>a").await;
    world.on_host("sed -i '1i top' a").await;
    world.work("change one", "sed -i s/third/THIRD/ a").await;
    let running = world.spawn(&["run", "-s", "other", "have it done"]);
    world.model.next().await.call_tool("agent", json!({"prompt": "insert one"}));
    let insert = json!({"command": "insert", "path": "a", "insert_line": 2, "new_str": "between"});
    world.model.next().await.call_tool("text_editor", insert);
    world.model.next().await.answer("inserted");
    world.model.next().await.answer("done");
    finished(running).await;
    world.crash().await;
    assert_eq!(json!(prompts(&world, "a").await), json!([null, null, "insert one", "add two", "change one"]));

    let seq = world.seq_of("change one").await;
    assert_eq!(world.ok(&["blame", "a:5"]).await, format!("s #{seq}: change one\n     5  THIRD\n"));
    assert_has(&world.ok(&["blame", "a:5", "--open"]).await, &[&format!("session=s&seq={seq}")]);
    world.ok(&["rewind", "s", "--files"]).await;
    assert_eq!(prompts(&world, "a:5").await, ["add two"]);

    world.write("workspace/binary", "\0");
    for (file, wanted) in [
        ("a:9", "1 to 5"),
        ("nothing", "No such file"),
        ("binary", "not text"),
        ("../home/daemon.json", "own state"),
    ] {
        assert_has(&world.misuse(&["blame", file]).await, &[wanted]);
    }
}
