//! The model knows the date, the branch and its Python, and keeps its guidance through a summary.

use crate::support::*;

const MAKE_REPOSITORY: &str = "git init -qb trunk && echo a >a && git add a && git -c user.name=t -c user.email=t@example.org commit -qm a";

fn system_prompt(request: &str) -> String {
    text(&serde_json::from_str::<Value>(request).unwrap()["messages"][0]["content"]).to_owned()
}

#[tokio::test]
async fn a_change_of_situation_is_told_at_the_end_and_the_prefix_stays() {
    same_through_kills(json!({}), async |trial| {
        trial.on_host(MAKE_REPOSITORY).await;
        // These two zones never have the same date.
        trial.variables.push(("TZ".into(), "AAA+12".into()));
        let first = trial.chat("s", "hello", "hi").await;
        assert_has(
            &system_prompt(&first),
            &["Today: ", "on the branch trunk", "the tree is clean", python().to_str().unwrap()],
        );
        trial.may_crash().await;
        assert!(!trial.chat("s", "again", "hi").await.contains("As things are now"));

        trial.on_host("echo b >>a && touch new").await;
        trial.variables.push(("TZ".into(), "BBB-14".into()));
        let today = async || trial.on_host("date +%F").await.trim().to_owned();
        let (before, running) = (today().await, trial.spawn(&["run", "-s", "s", "work"]));
        let request = trial.model.next().await;
        assert!(request.text().contains(&before) || request.text().contains(&today().await));
        assert_has(request.text(), &["1 modified, 1 untracked"]);
        request.shell("git checkout -qb topic");
        let request = trial.model.next().await;
        assert_has(request.text(), &["Git: on the branch topic"]);
        assert!(request.text().starts_with(first.trim_end_matches("]}")));
        request.answer("done");
        finished(running).await;

        let running = trial.spawn(&["compact", "s"]);
        trial.model.next().await.answer("So far.");
        finished(running).await;
        let last = trial.chat("s", "and now", "hi").await;
        assert!(system_prompt(&last) == system_prompt(&first) && last.contains("on the branch topic"));
    })
    .await;
}

#[tokio::test]
async fn looking_at_a_repository_runs_nothing_that_it_names() {
    let world = World::started(Protocol::Chat).await;
    world.on_host(MAKE_REPOSITORY).await;
    let traps = "git config core.fsmonitor 'touch ../ran' && git config filter.x.clean 'touch ../ran; cat' && git config filter.x.required true";
    world.on_host(&format!("{traps} && echo '* filter=x' >.git/info/attributes && echo b >a")).await;
    let ran = world.home.with_file_name("ran");
    assert!(world.chat("s", "hello", "hi").await.contains("1 modified") && !ran.exists());
    world.on_host("git status").await;
    assert!(ran.exists());
}

#[tokio::test]
async fn after_a_summary_the_model_has_its_guidance_again() {
    same_through_kills(json!({}), async |trial| {
        trial.write("workspace/web/AGENTS.md", "Indent by three.");
        for (name, body) in
            [("deploy", "Ring the bell first."), ("review", "Read it twice."), ("unused", "Never loaded.")]
        {
            trial.write(
                &format!("workspace/.agents/skills/{name}/SKILL.md"),
                &format!("---\ndescription: {name}\n---\n{body}"),
            );
        }
        trial.chat("s", "/review", "ok").await;
        let input = trial.say("work").await;
        trial
            .model
            .next()
            .await
            .reply(Reply::default().tool("skill", r#"{"name": "deploy"}"#).python("'web/app.js'"));
        for _ in 0..2 {
            trial
                .model
                .next()
                .await
                .reply(Reply::default().python("print('x' * 23_000)").python("print('y' * 23_000)"));
            trial.model.next().await.reply(Reply::default().python("print('x' * 23_000)").counting(120_000));
            let request = trial.model.next().await;
            assert_has(request.text(), &[ASKS_FOR_SUMMARY]);
            request.answer("So far.");
            let request = trial.asked().await;
            let counts = ["Indent by three.", "Ring the bell first.", "Read it twice.", "Never loaded."]
                .map(|words| request.text().matches(words).count());
            assert_eq!((counts, request.text().matches("You had loaded").count()), ([1, 1, 1, 0], 3));
            request.call("'web/app.js'");
        }
        trial.model.next().await.answer("done");
        assert_eq!(trial.turn(&input).await["output"], "done");
    })
    .await;
}
