//! Any daemon answers for any session, task and token.

use std::collections::BTreeSet;

use super::LEASE_MS;
use crate::support::*;

#[tokio::test]
#[ignore = "needs root, sshd and PostgreSQL"]
async fn daemons_that_start_at_once_share_new_sessions_and_answer_for_each_other() {
    let cluster = Cluster::started(3, LEASE_MS).await;
    let mut owners = BTreeSet::new();
    for number in 0..12 {
        owners.insert(&cluster.create(&format!("n{number}")).await.0.name);
    }
    assert_eq!(owners.len(), 3);
    let (owner, other) = cluster.create("s").await;
    let (mut events, mut feed) = (other.events(0).await, other.events_at("/events", u64::MAX).await);
    feed.until("ready").await;
    let input = other.say("find the needle").await;
    cluster.model.next().await.call("print(6 * 7)");
    let request = cluster.model.next().await;
    assert_eq!(request.last_result().trim(), "42");
    let reply = request.begin("so far");
    for stream in [&mut events, &mut feed] {
        // A delta never comes before the items that led to it.
        stream.until("tool_result").await;
        assert_eq!(stream.until("text").await.data["text"], "so far");
    }
    other.interrupt().await;
    drop(reply);
    assert_eq!(other.turn(&input).await["state"], "interrupted");

    for node in &cluster.nodes {
        assert_eq!(node.history().await, owner.history().await);
        assert_eq!(node.items("/sessions").await.len(), 13);
        assert_has(&node.ok(&["search", "needle"]).await, &["find the needle"]);
        let processes = node.items("/processes").await;
        assert!(processes.iter().any(|process| process["stream"] == "kernel/s"), "{processes:?}");
        assert_eq!(node.items("/journal?stream=session/s&type=turn_ended").await.len(), 1);
        let counted = node.request(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
        assert_eq!(counted.contains("relume_turns_total"), node.name == owner.name, "{counted}");
    }
    let members = other.items("/members").await;
    assert_eq!(members.iter().map(|member| member["sessions"].as_u64().unwrap()).sum::<u64>(), 13);
    assert_has(&other.ok(&["daemon", "status"]).await, &["this one", "running", "10.9.0.1:", "10.9.0.3:"]);
    assert_has(&other.ok(&["daemon", "status", "--json"]).await, &["\"members\":[{\"name\":\"a\""]);
    // Only who has the database's certificate gets an answer at a member's address.
    let address = text(&members[0]["address"]);
    other.run(&format!(
        "! curl -sk https://{address}/health && ! curl -s http://{address}/health && </dev/tcp/{}",
        address.replace(':', "/")
    ));
}

#[tokio::test]
#[ignore = "needs root, sshd and PostgreSQL"]
async fn subagents_forks_and_servers_stay_with_their_session_through_a_handover() {
    let mut cluster = Cluster::new(3, LEASE_MS).await;
    for node in &mut cluster.nodes {
        let fake = node.fake("fake", json!({}));
        node.add_server("fake", fake);
    }
    cluster.start().await;
    let (owner, other) = cluster.create("s").await;
    other.eval("kept = 41").await;
    let input = other.say("delegate").await;
    cluster.model.next().await.call_tool("agent", json!({"prompt": "help out"}));
    let held = cluster.model.next().await;
    assert!(has_tool(&held.tools(), "mcp_fake"));
    for number in 0..4 {
        let (status, fork) =
            other.put(&format!("/sessions/f{number}"), json!({"fork": {"session": "s"}})).await;
        assert_eq!((status, text(&fork["daemon"])), (201, owner.name.as_str()));
    }

    owner.ok(&["daemon", "stop"]).await;
    assert_eq!(owner.processes(), [0; 0], "its server is of no use to its heir");
    cluster.model.next().await.answer("helped");
    let request = cluster.model.next().await;
    assert_has(&request.last_result(), &["helped"]);
    request.call_tool("mcp_fake_echo", json!({"text": "still here"}));
    let request = cluster.model.next().await;
    assert_has(&request.last_result(), &["still here"]);
    request.answer("done");
    assert_eq!(other.turn(&input).await["state"], "completed");
    let heirs = BTreeSet::from_iter(
        other.items("/sessions").await.iter().map(|session| text(&session["daemon"]).to_owned()),
    );
    assert!(heirs.len() == 1 && !heirs.contains(&owner.name), "{heirs:?}");
    assert_eq!(other.ok(&["exec", "-s", "f3", "kept + 1"]).await.trim(), "42");
    assert_eq!(other.post("/servers/fake/restart", json!({})).await, (200, json!({"changed": true})));
    other.ok(&["rm", "s"]).await;
}

#[tokio::test]
#[ignore = "needs root, sshd and PostgreSQL"]
async fn a_session_in_a_lost_machines_own_folder_is_readable_and_waits_for_it() {
    let cluster = Cluster::started(2, LEASE_MS).await;
    let (a, b) = cluster.split("a");
    a.create("s").await;
    b.eval("kept = 41").await;
    // A client's variables go along, but for those that mean something only on its machine.
    let mut client =
        b.command(&["exec", "-s", "s", "import os; print(os.environ['BROUGHT'], os.environ['HOME'])"]);
    let seen = finished(client.env("BROUGHT", "along").spawn().unwrap()).await.stdout;
    assert_eq!(seen.trim(), format!("along {}", a.home.parent().unwrap().display()));
    let input = b.say("go on").await;
    let unanswered = cluster.model.next().await;
    let mut states = b.events_at("/events", u64::MAX).await;
    a.kill_daemon().await;
    drop(unanswered);

    assert_eq!(b.kinds().await.last().unwrap(), "user");
    while !states.until("session").await.data["out_of_reach"].is_string() {}
    assert_has(text(&b.get("/sessions/s").await["out_of_reach"]), &["the daemon a is not running"]);
    assert_eq!(b.get(&format!("/sessions/s/inputs/{input}")).await["turn"]["state"], "running");
    assert_has(&b.ok(&["export", "s"]).await, &["go on"]);
    let (status, refusal) = b.put("/sessions/s/inputs/late", json!({"kind": "cell", "code": "1"})).await;
    assert_eq!((status, text(&refusal["code"])), (502, "out_of_reach"));
    assert_eq!(b.put("/sessions/fork", json!({"fork": {"session": "s"}})).await.0, 502);
    assert_eq!(answer(b.request(Method::GET, "/sessions/s/diff")).await.0, 502);
    let mut events = b.events(0).await;
    assert!(cluster.model.has_no_request());

    a.start().await;
    while events.next().await.is_some() {}
    cluster.model.next().await.answer("back");
    assert_eq!(b.turn(&input).await["output"], "back");
    assert_eq!(b.eval("kept + 1").await.trim(), "42");

    // Sessions in the same path of another machine are not that folder's.
    let path = a.workspace.display().to_string();
    assert_has(
        &b.cli(&["run", "--continue", "--workspace", &path, "hello"]).await.stderr,
        &["there is no conversation"],
    );
    a.ok(&["exec", "only_on_a = 1"]).await;
    assert_eq!(b.ok(&["exec", "--workspace", &path, "'only_on_a' in globals()"]).await.trim(), "False");

    // The same path would mean another folder to the daemon that has the id.
    b.ok(&["rm", "s"]).await;
    let (status, refusal) = b.put("/sessions/s", json!({"workspace": b.workspace})).await;
    assert_eq!(status, 409, "{refusal}");
    cluster.create("s").await;
    a.ok(&["daemon", "stop"]).await;
    assert_eq!(b.eval("1 + 1").await.trim(), "2");
}

#[tokio::test]
#[ignore = "needs root, sshd and PostgreSQL"]
async fn tasks_are_one_queue_and_tokens_links_and_audits_hold_everywhere() {
    let mut cluster = Cluster::new(3, LEASE_MS).await;
    cluster.configure(|config| {
        config["taskConcurrency"] = json!(1);
        config["clients"] = json!({"ci": {"secret": "one-secret", "role": "developer"}, "viewer": {"secret": "other", "role": "observer"}});
    });
    cluster.start().await;
    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
    let token_of = async |client: &str, secret: &str| {
        let grant = [("grant_type", "client_credentials"), ("client_id", client), ("client_secret", secret)];
        text(&answer(c.anonymous(Method::POST, "/oauth/token").form(&grant)).await.1["access_token"])
            .to_owned()
    };
    let (token, observer) = (token_of("ci", "one-secret").await, token_of("viewer", "other").await);
    let put = async |node: &Node, token: &str, id: &str, command: &str| {
        let body =
            json!({"tool": "shell", "arguments": {"command": command}, "workspace": Cluster::workspace()});
        let request =
            node.anonymous(Method::PUT, &format!("/tasks/{id}")).header("x-relume-client", "admin forged");
        answer(request.bearer_auth(token).json(&body)).await.0
    };
    let first = "echo first >>ran; cat gate; echo real result";
    assert_eq!(
        [
            put(a, &token, "t1", first).await,
            put(b, &token, "t1", first).await,
            put(b, &observer, "t9", "true").await
        ],
        [202, 200, 403]
    );
    assert_eq!(put(c, &token, "t2", "echo second >>ran").await, 202);
    let gate = cluster.at_gate().await;
    assert_eq!(b.get("/tasks/t2").await["state"], "queued");
    let rpc = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}});
    let greeted = b
        .request(Method::POST, "/mcp")
        .header("accept", "application/json, text/event-stream")
        .json(&rpc)
        .send()
        .await
        .unwrap();
    assert_eq!(greeted.status(), 200);

    // A path that another parser would read as another route gains no rights on its way to the owner.
    let mut curl = tokio::process::Command::new("curl");
    curl.args([
        "-s",
        "-H",
        &format!("Authorization: Bearer {observer}"),
        &format!(r"{}/tasks/..\hooks?workspace=/", text(&b.daemon()["url"])),
    ]);
    assert_has(&String::from_utf8_lossy(&curl.output().await.unwrap().stdout), &["invalid_request"]);

    // A call that may have begun is neither repeated, nor said to be safe to repeat.
    let invoked = b.try_invoke(
        "shell",
        json!({"command": format!("touch {}; sleep 1000", a.workspace.join("begun").display())}),
    );
    let lost = async {
        until(async || a.workspace.join("begun").exists()).await;
        a.lose().await;
    };
    let ((status, refusal), ()) = tokio::join!(invoked, lost);
    assert_eq!((status, text(&refusal["code"])), (504, "outcome_unknown"));
    drop(gate);
    assert_has(said(&b.task("t1").await["result"]), &["real result"]);
    assert_eq!(c.task("t2").await["state"], "completed");
    assert_eq!(cluster.read("ran"), "first\nsecond\n");
    assert_has(&b.done("shell", json!({"command": "printf 'a\\0b'; exit 0 # \u{1}"})).await, &["a"]);
    let audited = || {
        cluster.database.sql("SELECT string_agg(concat_ws(' ', client, task, tool, state), ',' ORDER BY position) FROM relume.audits WHERE client = 'ci'")
    };
    until(async || audited() == "ci t1 shell completed,ci t2 shell completed").await;
    until(async || cluster.database.sql("SELECT count(*) FROM relume.audits") == "4").await;

    let link = b.post("/links", json!({})).await.1;
    let browser = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap();
    let followed =
        browser.get(format!("{}{}", text(&c.daemon()["url"]), text(&link["path"]))).send().await.unwrap();
    let header = |name| followed.headers()[name].to_str().unwrap();
    let (cookie, key) = (
        header("set-cookie").split(';').next().unwrap(),
        header("location").split(['=', '&']).nth(1).unwrap(),
    );
    let as_browser = |node: &Node, method| {
        node.anonymous(method, "/layout").header("cookie", cookie).header("x-relume-key", key)
    };
    assert_eq!(answer(as_browser(b, Method::PUT).json(&json!({"panels": 3}))).await.0, 204);
    assert_eq!(answer(as_browser(c, Method::GET)).await, (200, json!({"panels": 3})));
}

#[tokio::test]
#[ignore = "needs root, sshd and PostgreSQL"]
async fn a_daemon_that_has_the_queue_finishes_its_local_task_before_it_hands_over() {
    let cluster = Cluster::started(2, LEASE_MS).await;
    let (a, b) = cluster.split("a");
    let gate = a.workspace.join("gate");
    a.run(&format!("mkfifo {}", gate.display()));
    assert_eq!(a.put_task("t", &format!("cat {}; echo real result", gate.display())).await.0, 202);
    let gate = at_pipe(&gate).await;
    assert_eq!(a.post("/shutdown", json!({})).await.0, 202);
    until(async || a.log().contains("stopping")).await;
    assert_eq!(b.get("/tasks/t").await["state"], "running");
    drop(gate);
    assert_has(said(&b.task("t").await["result"]), &["real result"]);
    until(async || a.processes().is_empty()).await;
    assert_has(&b.done("shell", json!({"command": "echo next"})).await, &["next"]);
}

#[tokio::test]
#[ignore = "needs root, sshd and PostgreSQL"]
async fn a_hosts_project_has_its_rules_and_its_jobs_on_every_daemon() {
    let cluster = Cluster::new(2, LEASE_MS).await;
    for node in &cluster.nodes {
        let from_before = json!({Cluster::workspace(): {"deny": [format!("shell(denied-{})", node.name)]}});
        std::fs::write(node.home.join("projects.json"), from_before.to_string()).unwrap();
    }
    cluster.start().await;
    let (owner, other) = cluster.create("s").await;
    other.ok(&["rules", "--workspace", &Cluster::workspace(), "--deny", "shell(touch)"]).await;
    assert_has(
        &owner.ok(&["rules", "--workspace", &Cluster::workspace()]).await,
        &["denied-a", "denied-b", "shell(touch)"],
    );
    assert_has(
        &other.cli(&["rules", "--deny", "shell(rm)"]).await.stderr,
        &["the config.json of one daemon"],
    );

    let input = other.say("work").await;
    cluster.model.next().await.shell("touch made");
    let request = cluster.model.next().await;
    assert_has(&request.last_result(), &["shell(touch)"]);
    request.call_tool("shell", json!({"command": "cat gate", "background": true}));
    cluster.model.next().await.answer("started");
    other.turn(&input).await;
    assert_has(&other.ok(&["jobs"]).await, &["cat gate"]);
}
