use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::AsyncWriteExt;

use crate::support::*;

const PNG: &[u8] = b"\x89PNG\r\n\x1a\nnot much of a picture";

#[tokio::test]
async fn a_limit_pauses_the_turn_and_a_resume_renews_it() {
    same_through_kills(json!({"maxTokens": 300}), async |trial| {
        for (flags, steps, reason) in
            [(["--max-steps", "2"], 2, "limit of 2 steps"), (["--max-steps", "9"], 3, "limit of 300 tokens")]
        {
            let running = trial.spawn(&["run", "-s", "s", flags[0], flags[1], "work"]);
            for _ in 0..steps {
                trial.model.next().await.call("1");
            }
            assert_has(&finished(running).await.stderr, &[reason, "relume resume s"]);
            trial.may_crash().await;
            assert_eq!(
                (trial.get("/sessions/s").await["state"].take(), trial.model.has_no_request()),
                (json!("paused"), true)
            );
            let input =
                trial.history().await.into_iter().rfind(|item| item["kind"] == "user").unwrap()["input"]
                    .take();
            let turn = trial.get(&format!("/sessions/s/inputs/{}", text(&input))).await["turn"].take();
            assert!(reason.ends_with(text(&turn["limit"])), "{turn}");
            trial.ok(&["resume", "s"]).await;
            trial.asked().await.call("2");
            trial.asked().await.answer("done");
            trial.until_idle().await;
        }
        assert_eq!(trial.get("/sessions/s").await["usage"]["cache_read_tokens"], 9 * 60);
    })
    .await;
}

#[tokio::test]
async fn effort_images_and_files_reach_each_protocol() {
    let efforts = ["/reasoning_effort", "/reasoning/effort", "/output_config/effort"];
    for (protocol, effort) in PROTOCOLS.into_iter().zip(efforts) {
        let world = World::started(protocol).await;
        world.write("workspace/my notes.txt", "the-notes");
        world.write("workspace/src/a.rs", "the-source");
        std::os::unix::fs::symlink(world.write("secret", "the-secret"), world.at("workspace/link")).unwrap();
        std::fs::write(world.at("workspace/plot.png"), [PNG, b"!"].concat()).unwrap();
        std::fs::write(world.at("shot.png"), PNG).unwrap();
        let said = "See @src/a.rs, @\"my notes.txt\" (@plot.png) @link @../secret @absent me@src/a.rs";
        let running = world.spawn(&["run", "-s", "s", "--effort", "high", "--image", "../shot.png", said]);
        let first = world.model.next().await;
        world.write("workspace/src/a.rs", "changed");
        world.crash().await;
        let request = world.model.next().await;
        assert_eq!((request.text(), request.body().pointer(effort)), (first.text(), Some(&json!("high"))));
        assert_has(
            request.text(),
            &["the-notes", &BASE64_STANDARD.encode(PNG), &BASE64_STANDARD.encode([PNG, b"!"].concat())],
        );
        assert_eq!(["the-source", "the-secret"].map(|part| request.text().matches(part).count()), [1, 0]);
        request.refuse(400, &[], "this model takes no image");
        let request = world.model.next().await;
        assert!(request.text().contains("images here were removed") && !request.text().contains("base64"));
        request.answer("seen");
        assert_has(&finished(running).await.stderr, &["100 tokens in (60 cached), 7 out"]);
        let item = world.history().await.swap_remove(0);
        assert_eq!((text(&item["text"]), item["images"].as_array().unwrap().len()), (said, 2));
        assert_has(&world.misuse(&["run", "--image", "src/a.rs", "see"]).await, &["must be a PNG"]);
        world.ok(&["journal", "replay"]).await;
        world.ok(&["journal", "export", "../backup"]).await;
        assert_has(&std::fs::read_to_string(world.at("backup")).unwrap(), &[&BASE64_STANDARD.encode(PNG)]);
    }
}

#[tokio::test]
async fn a_session_changes_provider_and_keeps_its_conversation() {
    let (mut world, other) =
        (World::started(Protocol::Responses).await, Model::serve(Protocol::Messages).await);
    world.configure(|config| {
        config["providers"]["other"] = json!({"protocol": "messages", "baseUrl": other.url})
    });
    let input = world.say("first").await;
    world.model.next().await.reply(Reply::default().reasoning("hm").python("6 * 7"));
    let request = world.model.next().await;
    assert_has(
        &world.ok(&["configure", "s", "--model", "other/big"]).await,
        &["other/big", "as in config.json"],
    );
    request.answer("42");
    world.turn(&input).await;
    world.crash().await;
    world.say("second").await;
    let request = other.next().await;
    assert_eq!(
        (request.body()["model"].take(), request.last_result(), request.text().contains(SIGNATURE)),
        (json!("big"), "42\n".into(), false)
    );
    assert!(!world.ok(&["configure", "s", "--reset"]).await.contains("other/big"));
}

#[tokio::test]
async fn continue_takes_the_folders_last_conversation_and_a_prompt_may_be_piped() {
    let world = World::started(Protocol::Chat).await;
    assert_has(&world.misuse(&["run", "--continue", "more"]).await, &["no conversation in"]);
    for id in ["old", "new", "old"] {
        world.chat(id, &format!("About {id}\nin detail"), "ok").await;
    }
    world.ok(&["exec", "1"]).await;
    let mut running = world.command(&["run", "-c"]).stdin(std::process::Stdio::piped()).spawn().unwrap();
    running.stdin.take().unwrap().write_all(b"from a pipe").await.unwrap();
    let request = world.model.next().await;
    assert_has(request.text(), &["About old", "from a pipe"]);
    request.answer("ok");
    assert_has(&finished(running).await.stderr, &["session old"]);
    assert_eq!(world.get("/sessions/old").await["title"], "About old");
    assert_has(&world.misuse(&["run", "-c", "-w", "..", "more"]).await, &["no conversation in"]);
}
