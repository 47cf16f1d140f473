//! Kills, freezes, partitions, crashes of the database and lost answers, while three daemons run turns and tasks on a host.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use rustix::process::Signal;

use crate::ssh::storm::answer_step;
use crate::support::*;

const SESSIONS: [&str; 2] = ["s0", "s1"];
const FAULTS: [&str; 8] = [
    "kill",
    "kill past the lease",
    "freeze",
    "partition",
    "database crash",
    "lost answer",
    "lost answer",
    "clean stop",
];

/// Asks one daemon after the other, as a load balancer would, until an answer fits.
async fn ask_until(nodes: &[Node], path: &str, body: Option<&Value>, fits: impl Fn(&Value) -> bool) -> Value {
    soon(async {
        for node in nodes.iter().cycle() {
            let request = body.map_or_else(
                || node.request(Method::GET, path),
                |body| node.request(Method::PUT, path).json(body),
            );
            let answered =
                async { request.timeout(Duration::from_secs(2)).send().await?.json::<Value>().await };
            match answered.await {
                Ok(answer) if fits(&answer) => return answer,
                Ok(answer)
                    if answer["status"].as_u64().is_some_and(|status| ![502, 503].contains(&status)) =>
                {
                    panic!("{path}: {answer}")
                }
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
        unreachable!()
    })
    .await
}

#[tokio::test]
#[ignore = "needs root, sshd and PostgreSQL"]
async fn no_fault_loses_or_doubles_anything() {
    let faults = if is_long_mode() { 1000 } else { 16 };
    let mut below = seeded();
    let mut cluster = Cluster::new(3, 750).await;
    cluster.configure(|config| {
        config["providers"]["mock"]["models"] = json!({"model-1": {"contextWindow": 10_000_000}})
    });
    cluster.start().await;
    cluster.host.run("cd home/far/project; mkdir -m 777 s0 s1");
    let Cluster { nodes, model, database, to_database, .. } = &mut cluster;
    let (nodes, is_over, requests, tally) =
        (&*nodes, Cell::new(false), Cell::new(0), RefCell::new(BTreeMap::new()));

    let storm = async {
        for _ in 0..faults {
            // Mostly the work gets a step further first. Otherwise the fault falls in the recovery from the last one.
            let (asked, fault) = (requests.get(), FAULTS[below(8) as usize]);
            if below(3) > 0 {
                until(async || requests.get() > asked).await;
                tokio::time::sleep(Duration::from_millis(below(40))).await;
            }
            // A fault is of most use where the work is.
            let owners = database.sql("SELECT member FROM relume.owners JOIN relume.entries ON key = 'busy/' || stream UNION ALL SELECT 'a'");
            let owners = Vec::from_iter(owners.lines());
            let name = owners[below(owners.len() as u64) as usize];
            let victim = nodes.iter().find(|node| node.name == name).unwrap();
            let witness = nodes.iter().find(|node| node.name != name).unwrap();
            match fault {
                "kill" => victim.kill_daemon().await,
                "kill past the lease" => {
                    victim.kill_daemon().await;
                    witness.until_absent(victim).await;
                }
                "freeze" => {
                    victim.signal(Signal::STOP);
                    witness.until_absent(victim).await;
                    tokio::time::sleep(Duration::from_millis(below(400))).await;
                    victim.signal(Signal::CONT);
                }
                "partition" => {
                    victim.cut_off();
                    witness.until_absent(victim).await;
                    victim.reconnect();
                }
                "database crash" => {
                    database.crash();
                    tokio::time::sleep(Duration::from_millis(below(2) * 750)).await;
                    database.start().await;
                }
                "lost answer" => {
                    let cuts = to_database.cuts();
                    to_database.lose_answer_to("add_commit");
                    until(async || to_database.cuts() > cuts).await;
                }
                _ => drop(victim.ok(&["daemon", "stop"]).await),
            }
            if fault.contains("kill") || fault == "clean stop" {
                until(async || victim.cli(&["daemon", "start"]).await.code == Some(0)).await;
            }
            *tally.borrow_mut().entry(fault).or_insert(0) += 1;
        }
        is_over.set(true);
    };
    // A session is replaced after some turns, so that requests stay short and sessions are made under faults too.
    let turns_in = async |folder: &str| {
        let (mut turns, workspace) = (0, json!({"workspace": format!("{}/{folder}", Cluster::workspace())}));
        while !is_over.get() {
            let session = format!("/sessions/{folder}-{}", turns / 25);
            ask_until(nodes, &session, Some(&workspace), |answer| answer["id"].is_string()).await;
            let (path, message) = (
                format!("{session}/inputs/i{turns}?wait=1"),
                json!({"kind": "message", "text": "storm-turn"}),
            );
            let ended =
                ask_until(nodes, &path, Some(&message), |answer| answer["turn"]["end_seq"].is_number()).await;
            assert_eq!(ended["turn"]["state"], "completed", "{ended}");
            turns += 1;
        }
        turns
    };
    let tasks = async {
        let mut tasks = 0;
        while !is_over.get() {
            let task = json!({"tool": "shell", "arguments": {"command": format!("echo {tasks} >>tasks")}, "workspace": Cluster::workspace()});
            let ended = ask_until(nodes, &format!("/tasks/t{tasks}?wait=1"), Some(&task), |answer| {
                answer["result"].is_object()
            })
            .await;
            assert_eq!(ended["state"], "completed", "{ended}");
            tokio::time::sleep(Duration::from_millis(200)).await;
            tasks += 1;
        }
        tasks
    };
    let followed = RefCell::new(Vec::new());
    let follower =
        async {
            loop {
                let path = format!("/journal?after={}&wait=1", followed.borrow().len());
                let page = ask_until(nodes, &path, None, |answer| answer["items"].is_array()).await;
                followed.borrow_mut().extend(page["items"].as_array().unwrap().iter().map(|entry| {
                    format!("{}|{}|{}", entry["position"], text(&entry["stream"]), entry["seq"])
                }));
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
    let model = async {
        loop {
            answer_step(model.next().await);
            requests.set(requests.get() + 1);
        }
    };
    let work = async { tokio::join!(storm, futures::future::join_all(SESSIONS.map(turns_in)), tasks) };
    let ((), turns, tasks) =
        tokio::select! { done = work => done, never = model => never, never = follower => never };

    for (folder, &turns) in SESSIONS.into_iter().zip(&turns) {
        assert!(turns > faults / 20, "the faults met too little work");
        let counts = String::from_iter((0..2 * turns).map(|count| format!("{}\n", count % 50 + 1)));
        assert_eq!(
            [cluster.read(&format!("{folder}/cells")), cluster.read(&format!("{folder}/commands"))],
            [counts, "x\n".repeat(2 * turns)]
        );
        let mut history = String::new();
        for session in 0..turns.div_ceil(25) {
            history += &cluster.nodes[0].ok(&["history", &format!("{folder}-{session}")]).await;
        }
        for count in 1..=2 * turns {
            assert_eq!(history.matches(&format!("command {count} ends")).count(), 1, "command {count}");
        }
        assert_eq!(history.matches(" xxxx").count(), 2 * turns);
    }
    assert_eq!(cluster.read("tasks"), String::from_iter((0..tasks).map(|task| format!("{task}\n"))));
    let (stored, followed) =
        (cluster.database.sql("SELECT * FROM relume.positions ORDER BY position"), followed.into_inner());
    assert!(
        !followed.is_empty() && stored.lines().take(followed.len()).eq(&followed),
        "a follower saw another order"
    );
    until(async || {
        cluster.database.sql("SELECT count(*) FROM relume.audits WHERE task IS NOT NULL") == tasks.to_string()
    })
    .await;
    cluster.nodes[0].ok(&["journal", "verify"]).await;
    cluster.nodes[0].ok(&["journal", "replay"]).await;
    println!(
        "{faults} faults {:?}, over {turns:?} turns, {tasks} tasks and {} events",
        tally.borrow(),
        stored.lines().count()
    );
}
