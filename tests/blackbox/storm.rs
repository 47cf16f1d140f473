//! SIGKILL at random instants, start-up included, under concurrent sessions that share an MCP server.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::support::*;

const WORKERS: usize = 4;
const TURNS_PER_SESSION: u64 = 6;
const CALLS_PER_TURN: u64 = 4;

#[tokio::test]
async fn a_storm_of_kills_loses_doubles_and_leaks_nothing() {
    let named = std::env::var("RELUME_TEST_KILLS").map(|kills| kills.parse().unwrap());
    storm(named.unwrap_or(if is_long_mode() { 10_000 } else { 60 }), 2048).await;
}

#[tokio::test]
async fn nor_does_one_while_kernels_are_released_after_every_cell() {
    storm(if is_long_mode() { 500 } else { 25 }, 0).await;
}

async fn storm(kills: u64, budget_mb: u64) {
    let mut world = World::new(Protocol::Responses).await;
    world.configure(|config| config["kernelBudgetMb"] = json!(budget_mb));
    world.configure(|config| config["providers"]["mock"]["webSearch"] = json!(true));
    let mut server = world.fake("fake", json!({"tools": [{"name": "count"}]}));
    server["startupTimeoutMs"] = json!(80_000);
    world.add_server("fake", server);
    // This session keeps the server running while the others come and go.
    world.begin().await;
    world.kill_daemon().await;
    let (over, turns) = (Cell::new(false), Cell::new(0));
    let workers = futures::future::join_all((0..WORKERS).map(|worker| work(&world, worker, &over, &turns)));
    let early_kills = tokio::select! {
        (early_kills, _) = futures::future::join(kill_repeatedly(&world, kills, &over), workers) => early_kills,
        () = play_the_model(&world) => unreachable!(),
    };
    println!("{kills} kills, {early_kills} of them in start-up; {} turns; seed {}", turns.get(), seed());

    assert_eq!(["started", "initialize"].map(|what| world.seen("fake", what).len()), [1, 1]);
    world.ok(&["rm", "s"]).await;
    until(async || world.server("fake").await["id"].is_null()).await;
    let gateways = world.server("relume-toolbox").await;
    assert_eq!(gateways["session"], "@gateway");
    assert_has(&world.ok(&["journal", "verify"]).await, &["is whole"]);
    world.ok(&["journal", "replay"]).await;
    if cfg!(target_os = "linux") {
        let is_expected = |pid: u64| {
            [world.daemon_pid(), world.keeper()].contains(&pid)
                || gateways["pid"] == pid
                || gateways["pid"] == status_of(pid, "PPid")
        };
        assert!(world.processes().into_iter().all(is_expected), "every session is deleted");
    }
    assert_eq!(std::fs::read_dir(world.home.join("run")).unwrap().count(), 1);
    assert_eq!(world.log().lines().find(|line| line.contains("ERROR")), None);
}

/// Returns how many of the kills came before the daemon was ready.
async fn kill_repeatedly(world: &World, kills: u64, over: &Cell<bool>) -> u64 {
    let (mut below, mut start_up, mut early_kills) = (seeded(), Duration::from_millis(30), 0);
    for _ in 0..kills {
        let (spawned, mut daemon) = (Instant::now(), world.spawn(&["daemon", "run"]));
        let pid = daemon.id().unwrap();
        let is_ready = || world.home.join("daemon.json").exists() && world.daemon()["pid"] == pid;
        if below(3) == 0 {
            tokio::time::sleep(start_up.mul_f64(below(1000) as f64 / 1000.0)).await;
        } else {
            soon(async {
                while !is_ready() && daemon.try_wait().unwrap().is_none() {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            })
            .await;
            start_up = spawned.elapsed();
            tokio::time::sleep(Duration::from_micros(below(40_000))).await;
        }
        if daemon.try_wait().unwrap().is_some() {
            panic!("the daemon ended by itself: {:?}", finished(daemon).await);
        }
        daemon.kill().await.unwrap();
        early_kills += u64::from(!is_ready());
    }
    world.start().await;
    over.set(true);
    early_kills
}

/// A cell, a call to the server, a command, and a cell that calls it. Each adds a line to its session's file, and the cells
/// add to a variable, so a loss or a repeat shows. With the second go a search and a line typed into a terminal.
async fn play_the_model(world: &World) {
    loop {
        let request = world.model.next().await;
        let (body, mut results) = (request.body(), request.results());
        if body["tools"][0]["type"] == "web_search" {
            request.found("found");
            continue;
        }
        results.retain(|result| {
            !["found\n", "Started job 1.", "[job 1: running]"].iter().any(|part| result.contains(part))
        });
        assert!(
            results
                .iter()
                .zip(1..)
                .all(|(result, count): (_, u64)| result.trim_end_matches("[exit code 0]")
                    == format!("{count}\n")),
            "{results:?}"
        );
        let said: Vec<_> =
            body["input"].as_array().unwrap().iter().filter(|message| message["role"] == "user").collect();
        let (session, count) = (text(&said[0]["content"]), results.len() as u64);
        let (next, add) = (count + 1, "n = globals().get('n', 0) +");
        match count % CALLS_PER_TURN {
            _ if count == said.len() as u64 * CALLS_PER_TURN => request.answer(&count.to_string()),
            0 => {
                let log = format!("print({next}, file=open('{session}', 'a'), flush=True)");
                request.call(&format!("import time\n{log}\ntime.sleep({count} % 4 / 200)\n{add} 1\nn"));
            }
            1 => {
                let tool =
                    request.tools().into_iter().find(|name| name.starts_with("mcp_fake_count")).unwrap();
                let in_terminal = match said.len() {
                    1 => {
                        json!({"command": format!("cat >>{session}.typed"), "tty": true, "background": true})
                    }
                    turn => {
                        json!({"action": "write", "job": 1, "input": format!("{turn}\n"), "timeout_ms": 0})
                    }
                };
                let reply = Reply::default().calling(&tool, json!({"file": session, "count": next}));
                request
                    .reply(reply.calling("web_search", json!({"query": "q"})).calling("shell", in_terminal));
            }
            2 => request.shell(&format!("echo {next} | tee -a {session}; sleep 0.00$(({count} % 10))")),
            _ => {
                let call = format!("r = await mcp.call('fake/count', file='{session}', count={next})");
                request.call(&format!("{call}\n{add} 3\nassert int(r.content[0].text) == n\nn"));
            }
        }
    }
}

async fn work(world: &World, worker: usize, over: &Cell<bool>, turns: &Cell<u64>) {
    for round in 0.. {
        let session = format!("w{worker}-{round}");
        let path = format!("/sessions/{session}");
        insist(world, Method::PUT, &path, json!({"workspace": world.workspace})).await;
        for turn in 1..=TURNS_PER_SESSION {
            let input = format!("{path}/inputs/{turn}");
            insist(world, Method::PUT, &input, json!({"kind": "message", "text": session})).await;
            // From here on it is acknowledged, so it must be found without being sent again.
            let shown = insist(world, Method::GET, &format!("{path}/history"), Value::Null).await;
            let ended = insist(world, Method::GET, &format!("{input}?wait=80"), Value::Null).await;
            assert_eq!(ended["turn"]["output"], (turn * CALLS_PER_TURN).to_string(), "{session}: {ended}");
            let history = insist(world, Method::GET, &format!("{path}/history"), Value::Null).await;
            let items = history["items"].as_array().unwrap();
            assert!(items.starts_with(shown["items"].as_array().unwrap()));
            assert_eq!(items.len() as u64, turn * (2 + 2 * (CALLS_PER_TURN + 2)), "{history}");
            turns.set(turns.get() + 1);
        }
        let once_each: String =
            (1..=TURNS_PER_SESSION * CALLS_PER_TURN).map(|count| format!("{count}\n")).collect();
        assert_eq!(world.file(&session), once_each);
        let typed: String = (2..=TURNS_PER_SESSION).map(|turn| format!("{turn}\n")).collect();
        until(async || world.file(&format!("{session}.typed")) == typed).await;
        let arguments =
            json!({"command": format!("echo task >> {session}; sleep 0.01; tail -n 2 {session}")});
        insist(
            world,
            Method::PUT,
            &format!("/tasks/{session}"),
            json!({"tool": "shell", "arguments": arguments, "workspace": world.workspace}),
        )
        .await;
        let task = insist(world, Method::GET, &format!("/tasks/{session}?wait=80"), Value::Null).await;
        assert_eq!(
            said(&task["result"]),
            format!("{}\ntask\n[exit code 0]", TURNS_PER_SESSION * CALLS_PER_TURN)
        );
        assert_eq!(world.file(&session), once_each + "task\n");
        insist(world, Method::DELETE, &path, Value::Null).await;
        if over.get() {
            return;
        }
    }
}

/// Repeats a request until a daemon answers it.
async fn insist(world: &World, method: Method, path: &str, body: Value) -> Value {
    let attempt = async || {
        world.home.join("daemon.json").exists().then_some(())?;
        let request = world.request(method.clone(), path);
        let response = if body.is_null() { request } else { request.json(&body) }.send().await.ok()?;
        let (status, bytes) = (response.status(), response.bytes().await.ok()?);
        assert!(status.is_success() || (method == Method::DELETE && status == 404), "{path}: {bytes:?}");
        Some(serde_json::from_slice(&bytes).unwrap_or_default())
    };
    soon(async {
        loop {
            match attempt().await {
                Some(answer) => return answer,
                None => tokio::time::sleep(Duration::from_millis(3)).await,
            }
        }
    })
    .await
}
