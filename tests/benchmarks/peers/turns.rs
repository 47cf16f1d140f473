//! The same turn in each agent. They go by rounds, since the machine's speed changes from second to second.

use std::path::Path;

use super::agents::{AGENTS, Agent};
use super::table::{Pair, Table, rounded};
use super::{answer_of, start_script};
use crate::figures::*;
use crate::support::*;

const ROUNDS: usize = 10;
const ROUND_STEPS: usize = 50;
const CRASHES: usize = 7;
const MEMORY_STEPS: usize = 104;

pub async fn shell_steps(table: &mut Table, installed: &Path) {
    let mut times = [const { Vec::new() }; 3];
    for _ in 0..ROUNDS {
        for (agent, times) in AGENTS.iter().zip(&mut times) {
            times.extend(agent.begin(installed, &[]).await.echoes(ROUND_STEPS).await);
        }
    }
    let [own, mut faster, mut slower] = AGENTS.map(|agent| (agent.name(), median(&times[agent as usize])));
    if faster.1 > slower.1 {
        std::mem::swap(&mut faster, &mut slower);
    }
    let pair = Pair { measure: "`shell` step", unit: "ms", own: own.1, peer: faster };
    table.pair(pair, 15, &format!(", {} {} ms", slower.0, rounded(slower.1)));
}

pub async fn crashes(table: &mut Table, installed: &Path) {
    let (gate, mut times) = (Gate::new().await, [const { Vec::new() }; 3]);
    let command = format!("echo >>runs; bash -c '{}'; echo the $((6 * 7))nd output", gate.command());
    for round in 0..CRASHES {
        for (agent, times) in AGENTS.into_iter().zip(&mut times) {
            let mut turn = agent.begin(installed, &[]).await;
            turn.echoes(4).await;
            turn.call(&command);
            let at_gate = gate.reached().await;
            turn.kill().await;
            drop(at_gate);
            let (time, told) = turn.restart().await;
            times.push(time);
            if round == 0 {
                let goes_on = if agent == Agent::Codex { "with a new prompt" } else { "by itself" };
                table.crash(agent.name(), goes_on, turn.world.file("runs").len(), &told);
            }
        }
    }
    let peer = (Agent::Opencode.name(), median(&times[Agent::Opencode as usize]));
    table.pair(
        Pair { measure: "restart, to the turn going on", unit: "ms", own: median(&times[0]), peer },
        20,
        "",
    );

    let world = World::new(Protocol::Chat).await;
    let mut graph = start_script(&world, installed, "langgraph_peer.py", &["command", &command]);
    let at_gate = gate.reached().await;
    graph.kill().await.unwrap();
    drop(at_gate);
    let resumed = answer_of(start_script(&world, installed, "langgraph_peer.py", &["resume"]));
    let told =
        tokio::select! { told = resumed => told, never = async { loop { gate.reached().await; } } => never };
    table.crash("LangGraph", "when the program invokes it again", world.file("runs").len(), text(&told));
}

pub async fn memory(table: &mut Table, installed: &Path) {
    let mut resident = Vec::new();
    for agent in AGENTS {
        let mut turn = agent.begin(installed, &[]).await;
        turn.echoes(MEMORY_STEPS).await;
        resident.push(megabytes(turn.pid(), "VmRSS"));
    }
    let pair = Pair {
        measure: "memory after 104 steps",
        unit: "MB",
        own: resident[0],
        peer: ("Codex", resident[1]),
    };
    table.pair(pair, 4, &format!(", opencode {} MB", rounded(resident[2])));
}

/// Of the agent and all that it starts.
pub async fn syncs(table: &mut Table, installed: &Path) {
    let mut rates = Vec::new();
    for agent in AGENTS {
        let log = tempfile::NamedTempFile::new().unwrap();
        let tracer = [
            "strace",
            "-f",
            "--seccomp-bpf",
            "-e",
            "trace=fsync,fdatasync",
            "-o",
            log.path().to_str().unwrap(),
        ];
        let count = || std::fs::read_to_string(&log).unwrap().matches("sync(").count();
        let mut turn = agent.begin(installed, &tracer).await;
        turn.echoes(10).await;
        let before = count();
        turn.echoes(MEMORY_STEPS).await;
        rates.push((count() - before) as f64 / MEMORY_STEPS as f64);
    }
    let beside = format!("Codex {:.1}, opencode {:.1}", rates[1], rates[2]);
    table.row("syncs per `shell` step", &format!("{:.1}", rates[0]), &beside, "", true);
}
