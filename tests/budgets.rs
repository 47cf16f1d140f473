//! Measures the release binary against its budgets, with sync on: `cargo bench`. Linux only.

#[allow(dead_code, unused_imports)]
mod support;

use std::io::Write;
use std::time::{Duration, Instant};

use support::*;

const STEPS: usize = 500;
const SHELL_ROUNDS: usize = 10;
const SHELL_STEPS: usize = 50;
const RESTARTS: usize = 30;
const IDLE: Duration = Duration::from_secs(10);

#[tokio::main(flavor = "current_thread")]
async fn main() {
    println!("{:<58} {:>9} {:>9} {:>8}", "measure", "median", "p99", "budget");
    report("append and fdatasync on a plain file, for scale", plain_syncs().await, None);
    // `cargo bench -- shell` runs one part.
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_wanted = |part: &str| named.is_empty() || named.iter().any(|name| name == part);
    if is_wanted("mcp") {
        mcp_calls().await;
    }
    if is_wanted("shell") {
        shell_steps().await;
    }
    if is_wanted("python") {
        python_steps().await;
    }
    if is_wanted("box") {
        boxed_starts().await;
    }
    if is_wanted("agent") {
        long_turn().await;
        subagents().await;
    }
    if is_wanted("load") {
        old_sessions().await;
    }
}

async fn python_steps() {
    for protocol in PROTOCOLS {
        let world = World::started(protocol).await;
        report(&format!("python step, {}", protocol.name()), steps(&world).await, Some(3));
        if protocol == Protocol::Chat {
            let stats: Value =
                serde_json::from_str(&world.ok(&["journal", "stats", "--json"]).await).unwrap();
            println!(
                "{:<58} {:>6.1} MB",
                format!("journal on disk after {STEPS} steps"),
                stats["disk_bytes"].as_f64().unwrap() / 1e6
            );
            idle(&world).await;
            report(
                &format!("restart to the turn going on, after {STEPS} steps"),
                restarts(&world).await,
                Some(100),
            );
        }
    }
}

/// From a restart of a Python server to its first answer. The one with a manifest has its venv already.
async fn boxed_starts() {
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

/// One turn with a window of 32,000 tokens and a provider that counts none. Each figure is of the last 500 steps.
async fn long_turn() {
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
        request = world.model.next().await;
        if request.text().contains("Call no tool") {
            request.answer(&"A summary. ".repeat(400));
            (request, summaries) = (world.model.next().await, summaries + 1);
        }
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
async fn subagents() {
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

async fn old_sessions() {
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

/// From the model's reply to its next request, in one growing turn with 200-byte results.
async fn steps(world: &World) -> Vec<Duration> {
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

/// With `RELUME_BENCH_CODEX`, which names its binary, Codex takes the same steps against the same model. The two
/// take turns, since the machine's speed changes from second to second.
async fn shell_steps() {
    let (codex, mut own, mut peers) = (std::env::var_os("RELUME_BENCH_CODEX"), Vec::new(), Vec::new());
    for _ in 0..SHELL_ROUNDS {
        let world = World::started(Protocol::Responses).await;
        world.say("work").await;
        own.extend(echoes(&world, "shell", |command| json!({"command": command})).await);
        let Some(codex) = &codex else { continue };
        let routes = std::fs::read_to_string("/proc/net/route").unwrap();
        assert!(routes.lines().count() <= 1, "run Codex only in a network namespace that has no route out");
        let config = include_str!("codex.toml").replace("MODEL_URL", &world.model.url);
        write_with_mode(&world.workspace.with_file_name(".codex/config.toml"), &config, 0o600);
        let mut peer =
            world.prepared(tokio::process::Command::new(codex), &["exec", "--skip-git-repo-check", "work"]);
        let steps = echoes(
            &world,
            "exec_command",
            |command| json!({"cmd": command, "yield_time_ms": 10_000, "login": false}),
        );
        peers.extend(tokio::join!(steps, finished(peer.spawn().unwrap())).0);
    }
    let own = report("shell step", own, None);
    if peers.is_empty() {
        return println!("  Codex is not run, so this has no budget; docs/performance.md says how");
    }
    let ratio = report("  the same in Codex", peers, None) / own;
    println!(
        "  relume's is 1/{ratio:.1} of that, and its budget is 1/15{}",
        if ratio < 15.0 { "  MISSED" } else { "" }
    );
}

async fn echoes(world: &World, tool: &str, arguments: fn(String) -> Value) -> Vec<Duration> {
    let (mut request, mut times) = (world.model.next().await, Vec::new());
    for step in 0..SHELL_STEPS {
        let reply = Reply::default().tool(tool, &arguments(format!("echo step-$(({step} + 1))")).to_string());
        let replied = Instant::now();
        request.reply(reply);
        request = world.model.next().await;
        times.push(request.arrived - replied);
        assert!(request.text().contains(&format!("step-{}", step + 1)));
    }
    request.answer("done");
    times
}

/// The same call to the same server: on its own pipes, from a cell, through the gateway, and by the model.
async fn mcp_calls() {
    let world = World::with_fake(json!({"serial": true}), json!({})).await;
    let timed = |call: &str| {
        format!(
            "times = []\nfor _ in range({STEPS}):\n  began = time.perf_counter_ns()\n  {call}\n  \
             times.append(time.perf_counter_ns() - began)\nprint(times)"
        )
    };
    let own = world.fake("direct", json!({"serial": true}));
    let start = format!(
        "import json, subprocess, time\nserver = subprocess.Popen([{}, *{}], stdin=-1, stdout=-1)\n\
         def ask(method, **params):\n  \
           server.stdin.write(json.dumps(dict(id=1, method=method, params=params)).encode() + b'\\n')\n  \
           server.stdin.flush(); return json.loads(server.stdout.readline())['result']\n\
         ask('initialize'); await mcp.call('fake/echo')",
        own["command"], own["args"]
    );
    world.eval(&start).await;
    let times_of = async |call: &str| {
        let nanoseconds: Vec<u64> = serde_json::from_str(&world.eval(&timed(call)).await).unwrap();
        nanoseconds.into_iter().map(Duration::from_nanos).collect::<Vec<_>>()
    };
    let mut direct = times_of("ask('tools/call', name='echo', arguments={'text': 'x' * 200})").await;
    direct.sort();
    let added =
        |times: Vec<Duration>| times.iter().map(|time| time.saturating_sub(direct[STEPS / 2])).collect();
    report("MCP call, made directly", direct.clone(), None);
    report(
        "  added when a cell makes it",
        added(times_of("await mcp.call('fake/echo', text='x' * 200)").await),
        Some(2),
    );

    let (mut times, arguments) = (Vec::new(), json!({"text": "x".repeat(200)}));
    for _ in 0..STEPS {
        let request = world.request(Method::POST, "/tools/fake%2Fecho/invoke").json(&arguments);
        let began = Instant::now();
        assert_eq!(said(&answer(request).await.1).len(), 200);
        times.push(began.elapsed());
    }
    report("  added when a program makes it, over HTTP", added(times), Some(2));

    world.say("work").await;
    let (mut request, mut times) = (world.model.next().await, Vec::new());
    let name = request.tools().into_iter().find(|name| name.starts_with("mcp_fake_echo")).unwrap();
    for _ in 0..STEPS {
        let replied = Instant::now();
        request.reply(Reply::default().tool(&name, &json!({"text": "x".repeat(200)}).to_string()));
        request = world.model.next().await;
        times.push(request.arrived - replied);
    }
    assert_eq!(request.results(), vec!["x".repeat(200); STEPS]);
    report("  added by a whole step in which the model makes it", added(times), Some(2));
}

/// From the start of a new daemon to the model's getting the result of the cell in which the last was killed.
async fn restarts(world: &World) -> Vec<Duration> {
    let gate = Gate::new().await;
    world.say("work").await;
    let (mut request, mut times, mut daemons) = (world.model.next().await, Vec::new(), Vec::new());
    for round in 0..RESTARTS {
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

async fn idle(world: &World) {
    let fresh = World::started(Protocol::Chat).await;
    fresh.eval("None").await;
    for (name, world) in [("with one kernel", &fresh), (&*format!("after {STEPS} steps"), world)] {
        let pid = world.daemon()["pid"].as_u64().unwrap();
        // Long enough for threads that were made for the work to have ended.
        tokio::time::sleep(IDLE + Duration::from_secs(2)).await;
        let before = [wake_ups(pid, true), wake_ups(pid, false)];
        tokio::time::sleep(IDLE).await;
        let (sled, own) = (wake_ups(pid, true) - before[0], wake_ups(pid, false) - before[1]);
        let megabytes = status_of(pid, "VmRSS") as f64 / 1000.0;
        println!(
            "{:<58} {megabytes:>6.1} MB {:>9} {:>5} MB",
            format!("idle daemon's resident memory, {name}"),
            "",
            25
        );
        println!("  wake-ups in {IDLE:?}: {own} in relume's threads, {sled} in sled's");
        println!(
            "  of that memory, {:.1} MB are pages of the executable and its libraries",
            status_of(pid, "RssFile") as f64 / 1000.0
        );
    }
}

fn wake_ups(pid: u64, of_sled: bool) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().map(|thread| thread.unwrap());
    let is_sled = |thread: &std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("comm")).unwrap().starts_with("sled")
    };
    let ids = threads
        .filter(|thread| is_sled(thread) == of_sled)
        .map(|thread| thread.file_name().to_str().unwrap().parse().unwrap());
    ids.map(|id| status_of(id, "voluntary_ctxt_switches")).sum()
}

async fn plain_syncs() -> Vec<Duration> {
    let mut file = tempfile::tempfile().unwrap();
    let append = |_| {
        let began = Instant::now();
        file.write_all(&[b'x'; 200]).and_then(|()| file.sync_data()).unwrap();
        began.elapsed()
    };
    (0..STEPS).map(append).collect()
}

/// Returns the median.
fn report(name: &str, mut times: Vec<Duration>, budget_ms: Option<u32>) -> f64 {
    times.sort();
    let [median, p99] = [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e3);
    let budget =
        budget_ms.map(|ms| format!("{ms:>5} ms{}", if median > ms.into() { "  MISSED" } else { "" }));
    println!("{name:<58} {median:>6.2} ms {p99:>6.2} ms {}", budget.unwrap_or_default());
    median
}
