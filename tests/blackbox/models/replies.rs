//! Replies that come with a status of 200, and are no whole answer.

use crate::support::*;

#[tokio::test]
async fn a_refusal_fails_the_turn_and_none_of_its_calls_run() {
    for protocol in PROTOCOLS {
        let world = World::started(protocol).await;
        let mut events = world.events(0).await;
        let running = world.spawn(&["run", "-s", "s", "work"]);
        let reply = Reply::text("Sure, here").python("open('ran', 'w')").refused(Some("It could do harm."));
        world.model.next().await.reply(reply);
        let output = finished(running).await;
        assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""));
        let reason =
            if protocol == Protocol::Messages { "cyber: It could do harm." } else { "content_filter" };
        assert_has(&output.stderr, &["refused to answer", reason]);
        events.until("discard").await;

        let input = world.say("again").await;
        let request = world.model.next().await;
        assert!(!request.text().contains("Sure, here") && !world.workspace.join("ran").exists());
        request.reply(Reply::default().refused(None));
        let turn = world.turn(&input).await;
        assert_eq!((&turn["error_code"], &turn["usage"]["input_tokens"]), (&json!("refusal"), &json!(100)));
    }
}

#[tokio::test]
async fn a_cut_answer_is_continued_and_joined() {
    same_through_kills(json!({}), async |trial| {
        let input = trial.say("write").await;
        trial.asked().await.reply(Reply::text("The first ha").cut());
        let request = trial.asked().await;
        assert_has(request.text(), &["The first ha", "was cut"]);
        request.answer("lf and the second.");
        assert_eq!(trial.turn(&input).await["output"], "The first half and the second.");
    })
    .await;
}

#[tokio::test]
async fn a_cut_call_does_not_run_and_the_model_hears_why() {
    for protocol in PROTOCOLS {
        let world = World::started(protocol).await;
        let input = world.say("write").await;
        let reply = Reply::default()
            .reasoning("hm")
            .python("print('whole')")
            .python("open('ran', 'w'); 'a long text'");
        world.model.next().await.reply(reply.cut());
        let request = world.model.next().await;
        assert_eq!(request.results()[0], "whole\n");
        assert_has(&request.last_result(), &["did not run", "was cut", "smaller calls"]);
        request.answer("done");
        assert!(world.turn(&input).await["output"] == "done" && !world.workspace.join("ran").exists());
    }
}

#[tokio::test]
async fn a_model_that_is_always_cut_fails_the_turn() {
    for protocol in PROTOCOLS {
        let world = World::started(protocol).await;
        let input = world.say("think").await;
        for reply in [
            Reply::default().reasoning("on and on"),
            Reply::text("a"),
            Reply::default().python("1 + 1"),
            Reply::default().python("2 + 2"),
        ] {
            world.model.next().await.reply(reply.cut());
        }
        let turn = world.turn(&input).await;
        assert_eq!(
            (&turn["error_code"], &turn["usage"]["input_tokens"]),
            (&json!("output_limit"), &json!(400))
        );
        assert_has(&world.chat("s", "more", "fine").await, &["think"]);
    }
}

#[tokio::test]
async fn an_empty_reply_is_asked_for_once_more() {
    for protocol in PROTOCOLS {
        let world = World::started(protocol).await;
        for (second, state) in [("the answer", "completed"), (" ", "failed")] {
            let input = world.say("work").await;
            world.model.next().await.reply(Reply::default().reasoning("only this"));
            world.model.next().await.answer(second);
            assert_eq!(world.turn(&input).await["state"], state);
        }
    }
}

#[tokio::test]
async fn the_same_failing_call_gets_a_notice_and_then_a_pause() {
    same_through_kills(json!({}), async |trial| {
        let input = trial.say("work").await;
        // A call that works between them starts the count again, and another that fails does not.
        for code in ["1 / 0", "1 / 0", "1", "1 / 0", "[][0]", "1 / 0", "1 / 0"] {
            let request = trial.model.next().await;
            assert!(!request.text().contains("has now failed"));
            request.call(code);
        }
        for count in 3..10 {
            let request = if count == 8 { trial.asked().await } else { trial.model.next().await };
            assert_has(
                &request.last_result(),
                &["ZeroDivisionError", &format!("has now failed {count} times")],
            );
            request.call("1 / 0");
        }
        let turn = trial.turn(&input).await;
        assert_eq!((&turn["state"], &turn["limit"]), (&json!("paused"), &json!("repeats")));
        trial.may_crash().await;
        assert!(trial.model.has_no_request());
        trial.ok(&["resume", "s"]).await;
        trial.model.next().await.answer("I cannot.");
        assert_eq!(trial.turn(&input).await["output"], "I cannot.");
    })
    .await;
}

#[tokio::test]
async fn half_a_summary_never_replaces_the_context() {
    same_through_kills(json!({}), async |trial| {
        trial.configure(|config| config["providers"]["mock"]["contextWindow"] = json!(20_000));
        trial.chat("s", "Remember the lamp.", "I will.").await;
        let running = trial.spawn(&["compact", "s"]);
        trial.asked().await.reply(Reply::text("Half a").cut());
        let request = trial.asked().await;
        assert_has(request.text(), &["under 300 words"]);
        request.reply(Reply::text("Half a").cut());
        assert_has(&finished(running).await.stderr, &["context is kept"]);

        let input = trial.say("work").await;
        trial.model.next().await.reply(Reply::default().python("1").counting(17_000));
        for _ in 0..2 {
            let request = trial.asked().await;
            assert_has(request.text(), &[ASKS_FOR_SUMMARY]);
            request.reply(Reply::text("Half a").cut());
        }
        for reply in [Reply::default().python("2").counting(17_100), Reply::text("done")] {
            let request = trial.model.next().await;
            assert!(request.text().contains("the lamp") && !request.text().contains("Half a"));
            assert!(!request.text().contains(ASKS_FOR_SUMMARY));
            request.reply(reply);
        }
        assert_eq!(trial.turn(&input).await["output"], "done");
    })
    .await;
}
