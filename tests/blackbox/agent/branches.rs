use crate::support::*;

async fn fork(world: &World, id: &str, source: &str, seq: Value) -> (u16, Value) {
    world.put(&format!("/sessions/{id}"), json!({"fork": {"session": source, "seq": seq}})).await
}

#[tokio::test]
async fn a_fork_at_any_item_has_the_history_up_to_it_and_copies_no_event() {
    for protocol in PROTOCOLS {
        let world = World::started(protocol).await;
        let input = world.say("first").await;
        world
            .model
            .next()
            .await
            .reply(Reply::text("Let me see.").reasoning("hm").python("'o' + 'ne'").python("'t' + 'wo'"));
        world.model.next().await.answer("finis");
        world.turn(&input).await;
        let history = world.history().await;
        for (index, item) in history.iter().enumerate() {
            let id = format!("f{index}");
            let (status, made) = fork(&world, &id, "s", item["seq"].clone()).await;
            assert_eq!(
                (status, &made["fork"], &made["title"]),
                (201, &json!({"session": "s", "seq": item["seq"]}), &json!("first"))
            );
            world.crash().await;
            let request = world.chat(&id, "second", "ok").await;
            assert_eq!(
                ["Let me see.", "'one'", "'two'", "finis"].map(|part| request.contains(part)),
                [1, 4, 5, 6].map(|at| index >= at)
            );
            let own = world.items(&format!("/sessions/{id}/history")).await;
            assert_eq!(own[..=index], history[..=index]);
            assert!(
                own.is_sorted_by(|one, other| one["seq"].as_u64() < other["seq"].as_u64())
                    && own.last().unwrap()["text"] == "ok"
            );
        }
        let dump = world.dump().await;
        let forked = dump.iter().filter(|event| event["type"] == "forked");
        assert!(
            forked
                .map(|event| event["data"].to_string())
                .all(|data| data.len() < 450 && !data.contains("Let me see"))
        );
        assert_eq!(world.history().await, history);
        world.ok(&["journal", "replay"]).await;
    }
}

#[tokio::test]
async fn a_forks_kernel_has_a_copy_of_the_variables_or_says_that_it_has_none() {
    same_through_kills(json!({}), async |trial| {
        trial.eval("x = [1]").await;
        let (early, gate) = (trial.history().await[1]["seq"].to_string(), Gate::new().await);
        trial.eval(&format!("x.append(2); lines = (n for n in x)\nclass Slow:\n  def __reduce__(self): {gate}; return int, ()\nslow = Slow()").replace(&gate.port().to_string(), "int(open('port').read())")).await;
        trial.write("workspace/port", &gate.port().to_string());
        let (kernel, forking) = (trial.kernel().await, trial.spawn(&["fork", "s", "--as", "now"]));
        let saving = gate.reached().await;
        trial.may_crash().await;
        drop((saving, gate));
        let forked = finished(forking).await;
        assert_eq!(forked.stdout, "now\n", "{forked:?}");
        assert_has(&forked.stderr, &["has a copy of the variables, except: lines"]);
        assert_eq!((trial.eval("x.append(3); next(lines)").await, trial.kernel().await), ("1\n".into(), kernel));
        trial.may_crash().await;
        assert_eq!(trial.ok(&["fork", "now", "--as", "again"]).await, "again\n");
        for id in ["now", "again"] {
            assert_eq!(trial.ok(&["exec", "-s", id, "x.append(9); x"]).await, "[1, 2, 9]\n");
        }

        assert_has(&trial.cli(&["fork", "s", &early, "--as", "then"]).await.stderr, &["starts empty: there is no copy"]);
        assert_has(&trial.chat("then", "go on", "ok").await, &["starts empty"]);
        assert_eq!(trial.ok(&["exec", "-s", "then", "'x' in globals()"]).await, "False\n");
    })
    .await;
}

#[tokio::test]
async fn a_rewind_appends_and_can_itself_be_undone_or_forked() {
    same_through_kills(json!({}), async |trial| {
        for word in ["one", "two", "three"] {
            trial.chat("s", &format!("say-{word}"), &format!("said-{word}")).await;
        }
        let (before, heard) = (trial.history().await, |request: String| {
            ["one", "two", "three", "four"].map(|word| request.contains(&format!("say-{word}")))
        });
        for _ in 0..2 {
            trial.ok(&["rewind", "s"]).await;
            trial.may_crash().await;
        }
        assert_eq!(heard(trial.chat("s", "say-four", "said-four").await), [true, false, false, true]);
        assert_eq!(trial.history().await[..6], before);
        trial.ok(&["fork", "s", "--as", "f"]).await;

        let body = json!({"id": "back", "seq": before[5]["seq"]});
        for _ in 0..2 {
            assert_eq!(trial.post("/sessions/s/rewind", body.clone()).await.1["turn"]["state"], "completed");
            trial.may_crash().await;
        }
        assert_eq!(
            trial.history().await.iter().filter(|item| item["rewound_to"] == before[5]["seq"]).count(),
            1
        );
        assert_eq!(heard(trial.chat("s", "hm", "ok").await), [true, true, true, false]);
        assert_eq!(heard(trial.chat("f", "hm", "ok").await), [true, false, false, true]);
        trial.ok(&["rewind", "f", &trial.seq_of("said-two").await]).await;
        trial.may_crash().await;
        assert_eq!(heard(trial.chat("f", "hm", "ok").await), [true, true, false, false]);
    })
    .await;
}

#[tokio::test]
async fn a_point_that_does_not_exist_is_refused_and_a_repeat_is_safe() {
    let world = World::started(Protocol::Chat).await;
    assert_has(&world.misuse(&["rewind", "s"]).await, &["no turn to take back"]);
    world.chat("s", "hello", "hi").await;
    let (history, events) = (world.history().await, world.dump().await.len());
    for seq in ["1", "9999", &u64::MAX.to_string()] {
        for command in ["fork", "rewind", "diff"] {
            assert_has(&world.misuse(&[command, "s", seq]).await, &[&format!("no item {seq}")]);
        }
    }
    assert_eq!(fork(&world, "f", "absent", json!(0)).await.0, 404);
    assert_eq!(
        (fork(&world, "s", "s", json!(null)).await.0, world.dump().await.len() - events < 2),
        (409, true)
    );
    for (seq, status) in [(&history[0]["seq"], 201), (&history[0]["seq"], 200), (&history[1]["seq"], 409)] {
        assert_eq!(fork(&world, "f", "s", seq.clone()).await.0, status);
    }
    assert_eq!(world.put("/sessions/f", json!({"workspace": world.workspace})).await.0, 409);
    assert_eq!(fork(&world, "blank", "s", json!(0)).await.0, 201);
    assert!(!world.chat("blank", "new", "ok").await.contains("hello"));
}

#[tokio::test]
async fn a_fork_outlives_its_source_through_purges_and_a_backup() {
    let mut world = World::started(Protocol::Chat).await;
    world.chat("s", "shared-words", "hi").await;
    world.ok(&["fork", "s", "--as", "f"]).await;
    world.chat("s", "private-words", "hi").await;
    world.ok(&["rm", "s"]).await;
    for _ in 0..2 {
        world.ok(&["daemon", "stop"]).await;
        assert_has(&format!("{:?}", world.cli(&["journal", "purge"]).await), &["Kept the start of s"]);
        assert!(!world.ok(&["journal", "dump", "--json"]).await.contains("private-words"));
        assert_has(&world.chat("f", "more", "ok").await, &["shared-words"]);
        assert_eq!(world.items("/sessions").await.len(), 1);
    }
    assert!(!world.chat("s", "anew", "ok").await.contains("shared-words"));
    let backup = world.at("backup");
    world.ok(&["journal", "export", backup.to_str().unwrap()]).await;
    world.ok(&["daemon", "stop", "--all"]).await;
    world.home = world.at("second");
    world.ok(&["journal", "import", backup.to_str().unwrap()]).await;
    world.configure(|_| {});
    assert_has(&world.chat("f", "more", "ok").await, &["shared-words"]);
    world.ok(&["journal", "replay"]).await;
    let stats = world.json(&["journal", "stats"]).await;
    assert_eq!(stats["sessions"], world.items("/sessions").await.len());
    world.ok(&["rm", "f", "s"]).await;
    world.ok(&["daemon", "stop"]).await;
    world.ok(&["journal", "purge"]).await;
    assert_eq!((world.dump().await, files_under(&world.home.join("checkpoints"))), (Vec::new(), Vec::new()));
}
