//! Many events, many sessions and many kernels.

use std::time::Instant;

use futures::{StreamExt, stream};

use super::table::{Table, rounded};
use crate::figures::*;
use crate::steps::restarts;
use crate::support::*;

const EVENTS: u64 = 1_000_000;
const FILLERS: usize = 16;
const SESSIONS: usize = 10_000;
const KERNELS: usize = 1000;

/// One daemon writes them all, so the first restart has the most to read that any could.
pub async fn million_events(table: &mut Table) {
    let world = World::started(Protocol::Chat).await;
    let (sessions, mut cells): (Vec<_>, _) = ((1..FILLERS).map(|number| format!("f{number}")).collect(), 0);
    for session in &sessions {
        world.create(session).await;
    }
    while world.items("/journal?before=end&limit=1").await[0]["position"].as_u64().unwrap() < EVENTS {
        let all = sessions.iter().map(String::as_str).chain(["s"]);
        futures::future::join_all(all.map(|session| fill_with_cells(&world, session, cells..cells + 200)))
            .await;
        cells += 200;
    }
    let times = restarts(&world, 10).await;
    let (first, worst) = (percentile(&times[..1], 100), percentile(&times, 100));
    let own = format!("the first {} ms, then {} ms", rounded(first), rounded(median(&times[1..])));
    table.row("restart, with a million events", &own, "", "≤ 1 s", worst <= 1000.0);
}

/// Each has had one turn.
pub async fn stored_sessions(table: &mut Table) {
    let world = World::started(Protocol::Chat).await;
    let (_, empty) = listed(&world).await;
    let converse = async |number| {
        world.create(&format!("s{number}")).await;
        let message = json!({"kind": "message", "text": format!("Task {number}")});
        let path = format!("/sessions/s{number}/inputs/a?wait=80");
        let (done, ()) =
            tokio::join!(world.put(&path, message), async { world.model.next().await.answer("Done.") });
        assert_eq!(done.1["turn"]["state"], "completed");
    };
    stream::iter(0..SESSIONS).for_each_concurrent(32, converse).await;
    let (listing, full) = listed(&world).await;
    let (more, beside) = (full - empty, format!("with one session {} MB", rounded(empty)));
    table.row(
        "memory with 10,000 stored sessions",
        &format!("{more:.1} MB more"),
        &beside,
        "≤ 20 MB more",
        more <= 20.0,
    );
    table.row(
        "the first page of their `ls`",
        &format!("{} ms", rounded(listing)),
        "",
        "≤ 20 ms",
        listing <= 20.0,
    );
}

/// After a crash: the time of the whole command, and then the daemon's memory.
async fn listed(world: &World) -> (f64, f64) {
    let mut times = Vec::new();
    world.crash().await;
    for _ in 0..RESTARTS {
        let began = Instant::now();
        world.ok(&["ls"]).await;
        times.push(began.elapsed());
    }
    (median(&times), megabytes(world.daemon_pid(), "VmRSS"))
}

/// Every session is in a cell when the daemon is killed. Each time is from the next one's start to a session's request.
pub async fn live_kernels(table: &mut Table) {
    let (world, gate, mut waiting) = (World::started(Protocol::Chat).await, Gate::new().await, Vec::new());
    for number in 0..KERNELS {
        world.create(&format!("s{number}")).await;
        world.put(&format!("/sessions/s{number}/inputs/a"), json!({"kind": "message", "text": "work"})).await;
        world.model.next().await.call(&format!("number = {number}\n{gate}\nnumber"));
        waiting.push(gate.reached().await);
    }
    world.kill_daemon().await;
    drop(waiting);
    let (began, _daemon, mut requests) = (Instant::now(), world.spawn(&["daemon", "run"]), Vec::new());
    for _ in 0..KERNELS {
        requests.push(world.model.next().await);
    }
    let results: Vec<_> = requests.iter().map(Request::last_result).collect();
    let right = (0..KERNELS).filter(|number| results.contains(&format!("{number}\n"))).count();
    let times: Vec<_> = requests.iter().map(|request| request.arrived - began).collect();
    let own = format!("{right} go on: p50 {:.0} ms, p99 {:.0} ms", median(&times), percentile(&times, 99));
    table.row("1,000 sessions in cells, through a kill", &own, "", "all go on", right == KERNELS);
}
