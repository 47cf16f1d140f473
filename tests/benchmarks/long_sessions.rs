//! Whether a session gets slower with age, and many subagents at once.

use std::time::{Duration, Instant};

use crate::figures::*;
use crate::support::*;

/// One turn with a window of 32,000 tokens and a provider that counts none. Each figure is of the last 500 steps.
pub async fn long_turn() {
    let mut world = World::new(Protocol::Chat).await;
    world.configure(|config| config["providers"]["mock"]["contextWindow"] = json!(32_000));
    world.begin().await;
    world.eval("None").await;
    let (mut input, mut times, mut costs, mut summaries) =
        (world.say("work").await, Vec::new(), Vec::new(), 0);
    let mut request = world.model.next().await;
    for step in 1..=10 * STEPS {
        let replied = Instant::now();
        request.reply(Reply::default().python(&format!("print('{step:04}' * 50)")).counting(0));
        request = next_step(&world, &mut summaries).await;
        times.push(request.arrived - replied);
        // A load depends on how far the last snapshot is, so it is sampled all along.
        if !(STEPS + 1..=9 * STEPS).contains(&step) && step % 25 == 0 {
            world.interrupt().await;
            costs.extend(loads(&world, &input, 1).await);
            input = world.say("go on").await;
            request = world.model.next().await;
        }
        if step == STEPS || step == 10 * STEPS {
            println!("after {step} steps and {summaries} summaries");
            report("  a step", times.split_off(times.len() - STEPS), None);
            report("  loading the session", std::mem::take(&mut costs), None);
            let (name, began) = (format!("fork-{step}"), Instant::now());
            world.put(&format!("/sessions/{name}"), json!({"fork": {"session": "s"}})).await;
            let (took, dump) =
                (began.elapsed(), world.ok(&["journal", "dump", "--json", "--type", "forked"]).await);
            let event: Value = serde_json::from_str(dump.lines().last().unwrap()).unwrap();
            println!(
                "  a fork's event has {} bytes as JSON, and it took {took:.0?}",
                event["data"].to_string().len()
            );
        }
    }
    request.answer("done");
    assert_eq!(world.turn(&input).await["state"], "completed");
}

/// No request is answered until all have come, so they do work at once. Each runs a cell in its own kernel.
pub async fn subagents() {
    const COUNT: usize = 50;
    let world = World::started(Protocol::Chat).await;
    world.eval("import asyncio").await;
    let code = format!(
        "all = await asyncio.gather(*(agents.spawn('work') for _ in range({COUNT})))\nlen(await asyncio.gather(*(one.wait() for one in all)))"
    );
    let (began, cell) = (Instant::now(), world.start_cell(&code).await);
    for (round, what) in ["have asked the model", "have run a cell"].into_iter().enumerate() {
        let requests = futures::future::join_all((0..COUNT).map(|_| world.model.next())).await;
        println!("{COUNT} subagents {what} after {:.0?}", began.elapsed());
        requests
            .into_iter()
            .for_each(|request| if round == 0 { request.call("6 * 7") } else { request.answer("done") });
    }
    assert_eq!(world.turn(&cell).await["output"], format!("{COUNT}\n"));
    println!("  and their parent has every answer after {:.0?}", began.elapsed());
}

pub async fn old_sessions() {
    let world = World::started(Protocol::Chat).await;
    let mut cells = 0;
    for age in [2_000, 20_000] {
        while cells < age {
            world.eval("1 + 1").await;
            cells += 1;
        }
        report(
            &format!("loading a session of {age} cells"),
            loads(&world, &world.start_cell("None").await, 10).await,
            None,
        );
    }
}

/// The first request that needs the session's actor, after a restart.
async fn loads(world: &World, input: &str, count: usize) -> Vec<Duration> {
    let mut times = Vec::new();
    world.turn(input).await;
    for _ in 0..count {
        world.crash().await;
        let began = Instant::now();
        world.turn(input).await;
        times.push(began.elapsed());
    }
    times
}
