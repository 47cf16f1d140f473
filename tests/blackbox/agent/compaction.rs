use crate::support::*;

fn set_window(world: &mut World, tokens: u64) {
    world.configure(|config| config["providers"]["mock"]["contextWindow"] = json!(tokens));
}

fn printing(step: usize) -> Reply {
    Reply::default().python(&format!("print('step' + '{step}:', 'x' * 2000)")).python("None")
}

#[tokio::test]
async fn near_the_window_older_context_becomes_a_summary_and_the_history_stays_whole() {
    for is_counted in [true, false] {
        same_through_kills(json!({}), async |trial| {
            set_window(trial, 10_000);
            let input = trial.say("Build the bridge.").await;
            let (mut request, mut steps) = (trial.model.next().await, 0);
            while !request.text().contains(ASKS_FOR_SUMMARY) {
                assert!(request.bytes.len() < 34_000);
                let tokens = if is_counted { request.bytes.len() as u64 / 2 } else { 0 };
                request.reply(printing(steps).counting(tokens));
                (request, steps) = (trial.model.next().await, steps + 1);
            }
            assert!(if is_counted { 4..7 } else { 7..12 }.contains(&steps), "{steps}");
            assert_has(&request.results()[0], &["step0:"]);
            if trial.kills {
                let half = request.begin("Half a summ");
                trial.crash().await;
                request = (half, trial.model.next().await).1;
            }
            request.answer("The pillars stand.");

            let request = trial.asked().await;
            assert_has(request.text(), &["The pillars stand.", "Build the bridge.", &format!("step{}:", steps - 1)]);
            assert!(request.results().len() < steps && !request.text().contains("step0:") && !request.text().contains(ASKS_FOR_SUMMARY));
            request.call("[hit] = await history.search('STEP0:')\nhit.kind, len((await history.read(hit.seq))[0].text), await history.search('(absent')");
            let request = trial.asked().await;
            assert_eq!(request.last_result(), "('tool_result', 2008, [])\n");
            request.answer("done");
            assert_eq!(trial.turn(&input).await["output"], "done");
            assert_eq!(trial.kinds().await.iter().filter(|kind| *kind == "tool_result").count(), 2 * steps + 1);
            assert_eq!(trial.get("/sessions/s").await["context"]["window"], 10_000);
        })
        .await;
    }
}

#[tokio::test]
async fn a_providers_overflow_is_met_with_a_summary_of_as_much_as_it_takes() {
    let errors = [
        "This model's maximum context length is 8192 tokens.",
        "Your input exceeds the context window of this model.",
        "prompt is too long: 9 > 8",
    ];
    for (protocol, error) in PROTOCOLS.into_iter().zip(errors) {
        let world = World::started(protocol).await;
        let (input, mut steps, mut summaries) = (world.say("work").await, 0, 0);
        while steps < 30 {
            let request = world.model.next().await;
            request.results();
            match (request.bytes.len(), request.text().contains(ASKS_FOR_SUMMARY)) {
                (16_000.., _) | (11_000.., true) => request.refuse(400, &[], error),
                (_, true) => (request.answer("So far so good."), summaries += 1).0,
                (_, false) => (request.reply(printing(steps).reasoning("hm")), steps += 1).0,
            }
        }
        world.interrupt().await;
        assert_eq!(world.turn(&input).await["state"], "interrupted");
        assert!((4..16).contains(&summaries), "{summaries}");
        world.ok(&["journal", "replay"]).await;
    }
}

#[tokio::test]
async fn a_summary_that_cannot_help_fails_the_turn_and_loses_nothing() {
    let world = World::started(Protocol::Chat).await;
    world.chat("s", "Remember the lamp.", "I will.").await;
    for summary in [None, Some("")] {
        let input = world.say("more").await;
        let provider = async {
            loop {
                let request = world.model.next().await;
                match summary.filter(|_| request.text().contains(ASKS_FOR_SUMMARY)) {
                    Some(summary) => request.answer(summary),
                    None => request.refuse(400, &[], "context_length_exceeded"),
                }
            }
        };
        let turn = tokio::select! { turn = world.turn(&input) => turn, () = provider => unreachable!() };
        assert_has(
            text(&turn["error"]),
            &[if summary.is_some() { "gave no summary" } else { "a larger window" }],
        );
    }
    assert_has(&world.chat("s", "again", "ok").await, &["Remember the lamp."]);
}

#[tokio::test]
async fn a_summary_comes_on_request_even_from_a_model_that_calls_a_tool_instead() {
    same_through_kills(json!({}), async |trial| {
        assert_eq!(
            trial.post("/sessions/s/compact?wait=80", json!({})).await.1["turn"]["output"],
            "There is nothing to summarise."
        );
        trial.work("Paint it red.", "echo painted").await;
        let running = trial.spawn(&["compact", "s", "keep the colour"]);
        let request = trial.model.next().await;
        assert_has(request.text(), &[ASKS_FOR_SUMMARY, "keep the colour"]);
        request.shell("touch never");
        let request = trial.asked().await;
        assert_has(request.text(), &["[result] painted"]);
        request.answer("It is red.");
        assert_eq!(finished(running).await.stdout, "It is red.\n");
        let next = trial.chat("s", "And now?", "ok").await;
        assert!(
            next.contains("It is red.")
                && !next.contains("Paint it")
                && !trial.workspace.join("never").exists()
        );
    })
    .await;
}
