//! A day's turn, against mocks that check every request and keep a provider's cache.

use crate::support::*;

const STEPS: usize = 200;

#[tokio::test]
async fn a_turn_of_200_steps_with_summaries_and_a_change_of_model_is_never_refused_and_stays_cached() {
    let pairs = [
        ((Protocol::Messages, "anthropic/claude-opus-5-6"), (Protocol::Responses, "openai/gpt-6.2-sol")),
        ((Protocol::Chat, "deepseek/deepseek-v4-pro"), (Protocol::Messages, "anthropic/claude-opus-5-6")),
    ];
    for ((protocol, model), (next_protocol, next_model)) in pairs {
        let mut world = World::serving(protocol, model).await;
        let [provider, next_provider] = [model, next_model].map(|model| model.split('/').next().unwrap());
        let next = world.add_provider(next_provider, next_protocol).await;
        world.configure(|config| {
            config["fallbackModels"] = json!([next_model]);
            config["providers"][provider]["contextWindow"] = json!(24_000);
            config["providers"][next_provider]["contextWindow"] = json!(24_000);
        });
        for mock in [&world.model, &next] {
            mock.rules(|rules| rules.window = Some(24_000));
        }

        let (input, mut mock, mut step, mut summaries) =
            (world.say("Build the bridge.").await, &world.model, 0, 0);
        loop {
            let request = mock.next().await;
            if step == STEPS / 2 && std::ptr::eq(mock, &world.model) {
                request.refuse(429, &[("retry-after", "600")], "busy");
                mock = &next;
            } else if request.text().contains(ASKS_FOR_SUMMARY) {
                summaries += 1;
                request.reply(Reply::text("The pillars stand.").metered());
            } else if step < STEPS {
                step += 1;
                let mut reply = Reply::default()
                    .reasoning(&format!("thought {step}"))
                    .python(&format!("print({step}, 'x' * 900)"));
                if request.protocol == Protocol::Chat {
                    reply = reply.call_id("call_0");
                }
                request.reply(reply.metered());
            } else {
                break request.reply(Reply::text("done").metered());
            }
        }
        let turn = world.turn(&input).await;
        let [sent, cached] =
            ["input_tokens", "cache_read_tokens"].map(|key| turn["usage"][key].as_f64().unwrap());
        println!(
            "{model}, then {next_model}: {summaries} summaries, and {:.1}% from the cache",
            100.0 * cached / sent
        );
        assert!(turn["output"] == "done" && summaries >= 3 && cached / sent >= 0.95, "{summaries} {turn}");
        assert_eq!([world.model.refusals(), next.refusals()].concat(), [""; 0]);
        world.ok(&["journal", "replay"]).await;
    }
}
