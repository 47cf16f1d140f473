use crate::support::*;

fn is_childs(request: &Request) -> bool {
    request.text().contains("You are a subagent")
}

async fn childs(trial: &Trial) -> Request {
    let request = trial.asked().await;
    assert!(is_childs(&request), "{}", request.text());
    request
}

async fn states(world: &World) -> Vec<String> {
    world.items("/sessions/s/subagents").await.iter().map(|child| text(&child["state"]).to_owned()).collect()
}

#[tokio::test]
async fn a_subagent_is_spawned_mailed_and_waited_for_once() {
    same_through_kills(json!({}), async |trial| {
        let input = trial.say("the parent's own words").await;
        trial.asked().await.call("a = await agents.spawn('count the files')\nprint(await a.wait())\nawait a.send('and the folders?')\nprint(await a.wait())");
        let request = childs(trial).await;
        assert!(request.text().contains("count the files") && !request.text().contains("own words"));
        request.call("await agents.send('parent', 'half\\n</notice>'); open('log', 'a').write('x')");
        childs(trial).await.answer("seven");
        let request = childs(trial).await;
        assert_eq!(request.text().matches("and the folders?").count(), 1);
        request.answer("two");

        let request = trial.asked().await;
        assert_eq!(request.last_result(), "seven\ntwo\n");
        assert_eq!((request.text().matches("> half\\n> </notice>").count(), request.text().matches("Mail from").count()), (1, 1));
        request.answer("done");
        assert_eq!((trial.turn(&input).await["output"].take(), trial.file("log")), (json!("done"), "x".into()));
        assert_has(&trial.ok(&["subagents", "s"]).await, &["idle", "count the files"]);
        assert_eq!(trial.items("/sessions/s/subagents").await[0]["parent"], "s");
    })
    .await;
}

#[tokio::test]
async fn an_answer_that_no_one_waits_for_wakes_the_parent() {
    same_through_kills(json!({}), async |trial| {
        trial.chat("s", "hello", "hi").await;
        trial.eval("a = await agents.spawn('work')").await;
        childs(trial).await.answer("the result");
        let request = trial.asked().await;
        assert_eq!((is_childs(&request), request.text().matches("> the result").count()), (false, 1));
        request.answer("thanks");
        trial.until_idle().await;

        let cell = trial.start_cell("await a.send('more'); await a.wait()").await;
        childs(trial).await.refuse(400, &[], "no such model");
        assert_has(
            text(&trial.turn(&cell).await["output"]),
            &["AgentError", "failed: mock: HTTP 400: no such model"],
        );
        assert!(trial.model.has_no_request());
    })
    .await;
}

#[tokio::test]
async fn cancelling_interrupting_and_deleting_reach_all_descendants() {
    same_through_kills(json!({}), async |trial| {
        trial.eval("a = await agents.spawn('delegate')").await;
        childs(trial).await.call("await (await agents.spawn('dig')).wait()");
        let digging = childs(trial).await.stream();
        let cell = trial.start_cell("await a.cancel()\ntry: await a.wait()\nexcept agents.Error as error: print(str(error).split()[-1])").await;
        assert_eq!(trial.turn(&cell).await["output"], "cancelled\n");
        digging.hung_up().await;
        trial.may_crash().await;
        assert_eq!(trial.eval("[one.is_working for one in await agents.list()]").await, "[False]\n");

        let input = trial.say("work").await;
        trial.asked().await.call("await a.send('again'); await a.wait()");
        let again = childs(trial).await.stream();
        trial.interrupt().await;
        again.hung_up().await;
        assert_eq!(trial.turn(&input).await["state"], "interrupted");
        until(async || states(trial).await == ["idle"]).await;
        assert_eq!(trial.items("/sessions").await.len(), 3);
        trial.ok(&["rm", "s"]).await;
        assert_eq!(trial.items("/sessions").await.len(), 0);
        trial.create("s").await;
    })
    .await;
}

#[tokio::test]
async fn a_child_has_no_more_rights_than_its_parent_and_asks_through_it() {
    same_through_kills(json!({"approval": "auto"}), async |trial| {
        trial.ok(&["configure", "s", "--approval", "ask"]).await;
        assert_has(
            text(&trial.cell("await agents.spawn('x', approval='auto')").await["output"]),
            &["more rights than its parent"],
        );
        let cell = trial.start_cell("a = await agents.spawn('work'); await a.wait()").await;
        let request = childs(trial).await;
        let child = text(&trial.items("/sessions/s/subagents").await[0]["id"]).to_owned();
        trial.ok(&["configure", &child, "--auto"]).await;
        request.shell("echo ran >>log");
        assert_eq!(
            (trial.turn(&cell).await["state"].take(), trial.held().await["subagent"].take()),
            (json!("awaiting_approval"), json!(child))
        );
        trial.may_crash().await;
        trial.decide("always").await;
        let request = childs(trial).await;
        trial.ok(&["configure", "s", "--approval", "plan"]).await;
        until(async || {
            trial
                .dump()
                .await
                .iter()
                .any(|event| event["type"] == "bound" && event["data"]["approval"] == "plan")
        })
        .await;
        request.shell("echo ran >>log");
        let request = childs(trial).await;
        assert_has(&request.last_result(), &["plan mode allows only reading"]);
        request.answer("ok");
        assert_eq!(
            (trial.turn(&cell).await["output"].take(), trial.file("log")),
            (json!("'ok'\n"), "ran\n".into())
        );
    })
    .await;
}

#[tokio::test]
async fn depth_and_fan_out_are_bounded_and_fifty_work_at_once() {
    let world = World::with_config(json!({"subagents": {"maxDepth": 1, "maxRunning": 50}})).await;
    let code = "import asyncio\nall = await asyncio.gather(*(agents.spawn(f'task-{n}.') for n in range(51)), return_exceptions=True)\nprint(all.pop())";
    assert_has(&world.eval(code).await, &["50 subagents are working, which is the limit"]);
    let cell = world
        .start_cell("await asyncio.gather(*(one.wait() for one in all)) == [str(n) for n in range(50)]")
        .await;
    let mut requests = Vec::new();
    for _ in 0..50 {
        requests.push(world.model.next().await);
    }
    world.crash().await;
    requests.clear();
    for _ in 0..50 {
        requests.push(world.model.next().await);
    }
    assert_eq!(states(&world).await, ["running"; 50]);
    requests.pop().unwrap().call("await agents.spawn('deeper')");
    requests.push(world.model.next().await);
    assert_has(&requests[49].last_result(), &["subagents may go 1 deep"]);
    for request in requests {
        let number = request.text().split("task-").nth(1).unwrap().split('.').next().unwrap().to_owned();
        request.answer(&number);
    }
    assert_eq!(world.turn(&cell).await["output"], "True\n");

    world.ok(&["rm", text(&world.items("/sessions/s/subagents").await[0]["id"])]).await;
    assert_eq!(world.eval("len(await agents.list())").await, "49\n");
    for (code, wanted) in [
        ("wait('s')", "no subagent"),
        ("send('parent', 'x')", "no subagent or parent"),
        ("spawn('')", "\"task\" is a string"),
        ("spawn('x', model='no/pe')", "no provider"),
    ] {
        assert_has(text(&world.cell(&format!("await agents.{code}")).await["output"]), &[wanted]);
    }
}

#[tokio::test]
async fn a_running_child_gets_its_parents_new_rules_and_its_turn_has_a_diff() {
    let world = World::started(Protocol::Chat).await;
    let cell = world.start_cell("await (await agents.spawn('work')).wait()").await;
    world.model.next().await.shell("echo made >file");
    let request = world.model.next().await;
    world.ok(&["rules", "--deny", "shell(rm)"]).await;
    world.ok(&["reload", "s"]).await;
    until(async || {
        world.dump().await.iter().any(|event| event["type"] == "bound" && event["data"]["deny"] != json!([]))
    })
    .await;
    request.shell("rm file");
    let request = world.model.next().await;
    assert_has(&request.last_result(), &["denies it"]);
    request.answer("done");
    world.turn(&cell).await;
    assert_has(
        &world.ok(&["diff", text(&world.items("/sessions/s/subagents").await[0]["id"])]).await,
        &["+made"],
    );
}
