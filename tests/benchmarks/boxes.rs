//! What a box adds to the start of a server.

use std::time::{Duration, Instant};

use crate::figures::*;
use crate::support::*;

/// From a restart of a Python server to its first answer. The one with a manifest has its venv already.
pub async fn starts() {
    let (mut world, mut times) = (World::of(None).await, [const { Vec::new() }; 3]);
    let servers = [("plain", false), ("boxed", true), ("warm", true)];
    servers.iter().for_each(|(name, is_boxed)| world.add_probe(name, json!(is_boxed)));
    world.write("warm/requirements.txt", "");
    world.begin().await;
    for round in 0..=RESTARTS {
        for ((name, _), times) in servers.iter().zip(&mut times) {
            let (start, began) = (world.inside(name, "START").await, Instant::now());
            answer(world.request(Method::POST, &format!("/servers/{name}/restart"))).await;
            assert_ne!(world.inside(name, "START").await, start);
            times.extend((round > 0).then(|| began.elapsed()));
        }
    }
    let [plain, boxed, warm] = times;
    let usual = Duration::from_secs_f64(report("a Python server's restart", plain, None) / 1e3);
    let added = |times: Vec<Duration>| times.iter().map(|time| time.saturating_sub(usual)).collect();
    report("  added by bubblewrap", added(boxed), Some(50));
    report("  added by bubblewrap, with a venv", added(warm), Some(50));
    let built = world.ok(&["mcp", "logs", "warm"]).await.matches("building its venv").count();
    println!("  installations in {} starts: {built}", RESTARTS + 2);
}
