//! A turn of `python` steps: their time, the memory that they leave, and restarts in the middle of one.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::figures::*;
use crate::support::*;

const IDLE: Duration = Duration::from_secs(10);

pub async fn python_steps() {
    for protocol in PROTOCOLS {
        let world = World::started(protocol).await;
        report(&format!("python step, {}", protocol.name()), steps(&world).await, Some(3));
        if protocol == Protocol::Chat {
            idle(&world).await;
            report(
                &format!("restart to the turn going on, after {STEPS} steps"),
                restarts(&world, RESTARTS).await,
                Some(100),
            );
        }
    }
}

/// From the model's reply to its next request, in one growing turn with 200-byte results.
pub async fn steps(world: &World) -> Vec<Duration> {
    world.eval("None").await;
    let input = world.say("work").await;
    let (mut request, mut times) = (world.model.next().await, Vec::new());
    for step in 0..STEPS {
        let replied = Instant::now();
        request.call(&format!("print('{step:04}' * 50)"));
        request = world.model.next().await;
        times.push(request.arrived - replied);
    }
    assert_eq!(request.results().len(), STEPS);
    request.answer("done");
    assert_eq!(world.turn(&input).await["state"], "completed");
    times
}

/// From the start of a new daemon to the model's getting the result of the cell in which the last was killed.
pub async fn restarts(world: &World, count: usize) -> Vec<Duration> {
    let gate = Gate::new().await;
    world.say("work").await;
    let (mut request, mut times, mut daemons) = (world.model.next().await, Vec::new(), Vec::new());
    for round in 0..count {
        request.call(&format!("{gate}\n{round}"));
        let at_gate = gate.reached().await;
        world.kill_daemon().await;
        drop(at_gate);
        let started = Instant::now();
        daemons.push(world.spawn(&["daemon", "run"]));
        request = world.model.next().await;
        times.push(request.arrived - started);
        assert_eq!(request.last_result(), format!("{round}\n"));
        until(async || world.daemon()["pid"] == daemons[round].id().unwrap()).await;
    }
    times
}

async fn idle(world: &World) {
    let fresh = World::started(Protocol::Chat).await;
    fresh.eval("None").await;
    for (name, world) in [("with one kernel", &fresh), (&*format!("after {STEPS} steps"), world)] {
        let pid = world.daemon_pid();
        // Long enough for threads that were made for the work to have ended.
        tokio::time::sleep(IDLE + Duration::from_secs(2)).await;
        let before = [wake_ups(pid, true), wake_ups(pid, false)];
        tokio::time::sleep(IDLE).await;
        let (sled, own) = (wake_ups_since(&before[0], pid, true), wake_ups_since(&before[1], pid, false));
        let resident = megabytes(pid, "VmRSS");
        println!(
            "{:<58} {resident:>6.1} MB {:>9} {:>5} MB",
            format!("idle daemon's resident memory, {name}"),
            "",
            25
        );
        println!("  wake-ups in {IDLE:?}: {own} in relume's threads, {sled} in sled's");
        println!(
            "  of that memory, {:.1} MB are pages of the executable and its libraries",
            megabytes(pid, "RssFile")
        );
    }
}

/// Thread by thread, since one may end meanwhile.
fn wake_ups_since(before: &BTreeMap<u64, u64>, pid: u64, of_sled: bool) -> u64 {
    wake_ups(pid, of_sled).iter().map(|(id, count)| count - before.get(id).unwrap_or(&0)).sum()
}

fn wake_ups(pid: u64, of_sled: bool) -> BTreeMap<u64, u64> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().map(|thread| thread.unwrap());
    let is_sled = |thread: &std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("comm")).unwrap().starts_with("sled")
    };
    let ids = threads
        .filter(|thread| is_sled(thread) == of_sled)
        .map(|thread| thread.file_name().to_str().unwrap().parse().unwrap());
    ids.map(|id| (id, status_of(id, "voluntary_ctxt_switches"))).collect()
}
