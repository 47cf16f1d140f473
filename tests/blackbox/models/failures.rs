//! Which errors are tried again, and what takes over when a model stays away.

use crate::support::*;

const AT_ONCE: [(&str, &str); 1] = [("retry-after-ms", "0")];

#[tokio::test]
async fn what_no_wait_mends_is_sent_once_and_shown_in_the_providers_words() {
    let world = World::started(Protocol::Responses).await;
    let coded = |code: &str| json!({"error": {"code": code, "message": "Their own words."}});
    let wrapped = json!({"error": {"message": "Provider returned error", "metadata": {"raw": coded("odd").to_string()}}});
    let spent = json!({"error": {"type": "rate_limit_error", "message": "Their own words.", "details": {"error_code": "enforced_spend_limit_reached"}}});
    for (status, should_retry, body) in [
        (403, "", coded("misalignment_policy_violation")),
        (403, "", coded("region")),
        (429, "", coded("credit_balance_exhausted")),
        (429, "", spent),
        (500, "false", coded("server_error")),
        (400, "", wrapped),
        (200, "", json!({"type": "response.failed", "response": coded("bio_policy")})),
    ] {
        let input = world.say("work").await;
        let body = if status == 200 { format!("data: {body}\n\n") } else { body.to_string() };
        world.model.next().await.respond(status, &[("x-should-retry", should_retry)], body);
        let turn = world.turn(&input).await;
        assert!(
            text(&turn["error"]).ends_with("Their own words.") && !text(&turn["error"]).contains("key"),
            "{turn}"
        );
    }
    assert_eq!(world.notices_with("Trying again").await, 0);
}

#[tokio::test]
async fn a_wait_that_is_given_in_words_is_kept() {
    let world = World::started(Protocol::Responses).await;
    world.say("work").await;
    let error = json!({"type": "error", "code": "slow_down", "message": "Please try again in 1m3.5s."});
    world.model.next().await.respond(200, &[], format!("data: {error}\n\n"));
    assert_eq!(world.event("retry_scheduled").await["data"]["delay_ms"], 63_500);
}

#[tokio::test]
async fn a_request_that_is_too_large_is_summarised_however_that_is_said() {
    let too_large = json!({"error": {"code": "rate_limit_exceeded", "message": "Request too large for gpt on tokens per min"}});
    let own_words = json!({"error": {"message": "Your request exceeded model token limit: 9000"}});
    for (status, body) in [(429, too_large.to_string()), (400, own_words.to_string()), (413, String::new())] {
        let world = World::started(Protocol::Chat).await;
        world.chat("s", "hello", "hi").await;
        world.say("work").await;
        world.model.next().await.respond(status, &[], body);
        assert_has(world.model.next().await.text(), &[ASKS_FOR_SUMMARY]);
    }
}

#[tokio::test]
async fn a_fallback_takes_over_for_the_rest_of_the_turn() {
    same_through_kills(json!({}), async |trial| {
        let backup = trial.add_provider("backup", Protocol::Messages).await;
        trial.configure(|config| {
            config["fallbackModels"] = json!(["mock/model-1", "groq/keyless", "backup/model"])
        });
        let input = trial.say("work").await;
        trial.model.next().await.reply(Reply::default().reasoning("hm").python("6 * 7"));
        for _ in 0..4 {
            trial.model.next().await.refuse(529, &AT_ONCE, "overloaded");
        }
        let mut request = backup.next().await;
        if trial.kills {
            trial.crash().await;
            request = backup.next().await;
        }
        assert_eq!(request.results(), ["42\n"]);
        request.call("1");
        backup.next().await.answer("done");
        assert_eq!(trial.turn(&input).await["output"], "done");
        assert_eq!(trial.notices_with("backup/model takes over for the rest of the turn").await, 1);

        let input = trial.say("more").await;
        trial.model.next().await.refuse(402, &[], "no money");
        backup.next().await.refuse(404, &[], "no such model");
        assert_has(
            text(&trial.turn(&input).await["error"]),
            &["no money", "no API key for groq", "no such model"],
        );
    })
    .await;
}
