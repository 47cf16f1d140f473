//! A daemon, or the database, is lost in the middle of a turn.

use rustix::process::Signal;

use super::LEASE_MS;
use crate::support::*;

const GATED_CELL: &str = "open('ran', 'a').write('once\\n'); open('gate').read(); print('kept is', kept)";

/// Makes the session `s`, whose turn is then in a cell. Returns its owner, another node, the input and the gate.
async fn in_mid_cell(cluster: &Cluster) -> (&Node, &Node, String, tokio::net::unix::pipe::Sender) {
    let (owner, other) = cluster.create("s").await;
    other.eval("kept = 42").await;
    let input = other.say("work").await;
    cluster.model.next().await.call(GATED_CELL);
    (owner, other, input, cluster.at_gate().await)
}

async fn finish(cluster: &Cluster, asked: &Node, input: &str) {
    let request = cluster.model.next().await;
    assert_eq!(request.last_result().trim(), "kept is 42");
    request.answer("done");
    assert_eq!(asked.turn(input).await["output"], "done");
    assert_eq!(cluster.read("ran"), "once\n");
    assert!(cluster.model.has_no_request());
    asked.ok(&["journal", "verify"]).await;
    asked.ok(&["journal", "replay"]).await;
}

#[tokio::test]
#[ignore = "needs root, sshd and PostgreSQL"]
async fn another_daemon_finishes_the_cell_of_a_lost_machine_unasked() {
    let mut cluster = Cluster::new(3, LEASE_MS).await;
    // The heir starts long after the session's last event, and must not take that for a time with no daemon.
    cluster.configure(|config| config["pauseAfterMs"] = json!(1));
    cluster.start().await;
    let (owner, other, input, gate) = in_mid_cell(&cluster).await;
    let kernel = other.kernel().await;
    for node in cluster.nodes.iter().filter(|node| node.name != owner.name) {
        node.ok(&["daemon", "restart"]).await;
    }
    let mut events = other.events(0).await;
    owner.lose().await;
    drop(gate);
    while events.next().await.is_some() {}
    finish(&cluster, other, &input).await;
    assert_eq!(other.kernel().await, kernel);
    assert_ne!(other.get("/sessions/s").await["daemon"], owner.name);
}

#[tokio::test]
#[ignore = "needs root, sshd and PostgreSQL"]
async fn a_frozen_daemon_loses_its_way_to_the_keeper_and_does_nothing_when_it_thaws() {
    let cluster = Cluster::started(2, LEASE_MS).await;
    let (owner, other, input, gate) = in_mid_cell(&cluster).await;
    let helpers = || {
        Vec::from_iter(cluster.host.processes().into_iter().filter(|line| line.contains("ssh-helper serve")))
    };
    let [old_helper] = &helpers()[..] else { panic!("{:?}", helpers()) };
    owner.signal(Signal::STOP);
    // The result reaches the frozen daemon's pipe, and this request waits for its answer.
    drop(gate);
    let (renamed, request) =
        tokio::join!(other.put("/sessions/s/environment", json!({})), cluster.model.next());
    assert_eq!((renamed.0, request.last_result().trim()), (204, "kept is 42"));
    assert!(helpers().len() == 1 && !helpers().contains(old_helper));

    let events = other.dump().await.len();
    owner.signal(Signal::CONT);
    until(async || other.present().await.len() == 2).await;
    owner.until_ready().await;
    assert_eq!(owner.dump().await.len(), events);
    assert!(cluster.model.has_no_request());
    request.answer("done");
    assert_eq!(owner.turn(&input).await["output"], "done");
    assert_eq!((cluster.read("ran").as_str(), owner.eval("kept").await.trim()), ("once\n", "42"));
}

#[tokio::test]
#[ignore = "needs root, sshd and PostgreSQL"]
async fn a_daemon_that_is_cut_off_does_not_run_the_call_that_its_model_then_asks_for() {
    let cluster = Cluster::started(3, LEASE_MS).await;
    let (owner, other) = cluster.create("s").await;
    other.eval("kept = 42").await;
    let input = other.say("work").await;
    let request = cluster.model.next().await;
    owner.cut_off();
    request.call("open('ran', 'a').write('by the one that is cut off')");
    let (status, refusal) =
        owner.put("/sessions/s/inputs/unheard", json!({"kind": "cell", "code": "kept = 0"})).await;
    assert_eq!(status, 503, "{refusal}");

    cluster.model.next().await.call(GATED_CELL);
    let gate = cluster.at_gate().await;
    owner.reconnect();
    owner.until_ready().await;
    drop(gate);
    finish(&cluster, owner, &input).await;
    assert_eq!(answer(owner.request(Method::GET, "/sessions/s/inputs/unheard")).await.0, 404);
}

#[tokio::test]
#[ignore = "needs root, sshd and PostgreSQL"]
async fn a_rolling_restart_waits_for_no_lease_and_a_schedule_fires_once() {
    // The test would run out of patience before this did.
    let cluster = Cluster::started(3, 600_000).await;
    let (_, other, input, gate) = in_mid_cell(&cluster).await;
    let mut owners = std::collections::BTreeSet::new();
    for (node, next) in cluster.nodes.iter().zip(cluster.nodes.iter().cycle().skip(1)) {
        node.ok(&["daemon", "stop"]).await;
        owners.insert(next.get("/sessions/s").await["daemon"].to_string());
        node.start().await;
    }
    assert!(owners.len() > 1);
    let (owner, other) = cluster.split(text(&other.get("/sessions/s").await["daemon"]));
    owner.ok(&["daemon", "stop", "--all"]).await;
    owner.start().await;
    drop(gate);
    finish(&cluster, other, &input).await;

    let (status, body) = other
        .put("/sessions/s/schedules/once", json!({"prompt": "tick", "at": "2020-01-01T00:00:00Z"}))
        .await;
    assert_eq!(status, 201, "{body}");
    let unanswered = cluster.model.next().await;
    let (owner, other) = cluster.split(text(&other.get("/sessions/s").await["daemon"]));
    owner.ok(&["daemon", "restart"]).await;
    drop(unanswered);
    cluster.model.next().await.answer("ticked");
    other.until_idle().await;
    assert_eq!(other.items("/journal?type=ticked").await.len(), 1);
}

#[tokio::test]
#[ignore = "needs root, sshd and PostgreSQL"]
async fn without_the_database_writes_are_refused_and_tools_run_on_and_then_all_resumes() {
    let mut cluster = Cluster::started(2, LEASE_MS).await;
    let (owner, _, input, gate) = in_mid_cell(&cluster).await;
    let name = owner.name.clone();
    let mut waiting = owner.spawn(&["exec", "-s", "s", "kept + 1"]);
    until(async || owner.get("/sessions/s").await["queued"] == 1).await;
    cluster.database.crash();
    let (owner, other) = cluster.split(&name);
    for node in [owner, other] {
        let (status, refusal) =
            node.put("/sessions/s/inputs/unheard", json!({"kind": "cell", "code": "kept = 0"})).await;
        assert_eq!(status, 503, "{refusal}");
        assert_has(text(&refusal["detail"]), &["database is unavailable"]);
        assert_eq!(answer(node.anonymous(Method::GET, "/ready")).await.0, 503);
        assert_has(
            &node.cli(&["daemon", "status"]).await.stderr,
            &["takes no work now", "database is unavailable"],
        );
    }
    assert_has(&owner.cli(&["daemon", "restart"]).await.stderr, &["the daemon is left as it is"]);
    let mut warnings = tokio::io::BufReader::new(waiting.stderr.take().unwrap());
    read_until(&mut warnings, "Waiting, since the journal's database is unavailable").await;
    drop(gate);

    cluster.database.start().await;
    let (owner, other) = cluster.split(&name);
    other.until_ready().await;
    finish(&cluster, other, &input).await;
    assert_eq!(finished(waiting).await.stdout.trim(), "43");
    assert_eq!(
        other.get("/sessions/s").await["daemon"],
        owner.name,
        "an outage of the database moves no session"
    );
}
