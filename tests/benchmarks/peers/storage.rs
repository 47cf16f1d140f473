//! What an append costs in time, and a step in space.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use relume_journal::{Append, Journal, Payload};

use super::table::{Pair, Table, rounded};
use super::{answer_of, start_script};
use crate::figures::*;
use crate::support::*;

const ROUNDS: u64 = 9;
const WRITERS: usize = 256;
const WRITER_APPENDS: usize = 40;

pub async fn appends(table: &mut Table) {
    let (mut plain, mut own, mut alone, mut together) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::open(folder.path()).unwrap();
    for round in 0..ROUNDS {
        plain.extend(plain_syncs());
        let began = Instant::now();
        own.extend(write(&journal, format!("alone/{round}"), STEPS).await);
        alone.push(began.elapsed() / STEPS as u32);
        let began = Instant::now();
        let writers = (0..WRITERS).map(|writer| write(&journal, format!("{writer}/{round}"), WRITER_APPENDS));
        futures::future::join_all(writers).await;
        together.push(began.elapsed() / (WRITERS * WRITER_APPENDS) as u32);
    }
    let (own, plain) = (median(&own), median(&plain));
    let beside = format!("a plain append and `fdatasync` {plain:.2} ms");
    table.row(
        "one durable append",
        &format!("{own:.2} ms, {:.1}×", own / plain),
        &beside,
        "≤ 2×",
        own <= 2.0 * plain,
    );
    let [one, many] = [alone, together].map(|times| 1e3 / median(&times));
    let rate = format!("{many:.0} a second, {:.1}×", many / one);
    table.row("256 writers", &rate, &format!("one writer {one:.0} a second"), "≥ 10×", many >= 10.0 * one);
}

/// Each append of 200 bytes is synced before the next.
async fn write(journal: &Journal, stream: String, count: usize) -> Vec<Duration> {
    let (mut times, content) = (Vec::new(), "x".repeat(200));
    for seq in 1..=count as u64 {
        let began = Instant::now();
        let append = Append::new(&stream, seq, 0).record(Payload::encode(&content).unwrap());
        journal.sync(journal.append(append).await.unwrap()).await.unwrap();
        times.push(began.elapsed());
    }
    times
}

/// Results are random, so that they do not compress. The longer turn is not compacted.
pub async fn sizes(table: &mut Table, installed: &Path) {
    const CODE: &str = "print(__import__('os').urandom(100).hex())";
    let (world, mut sizes) = (World::started(Protocol::Chat).await, Vec::new());
    world.say("work").await;
    let mut request = world.model.next().await;
    for step in 1..=10 * STEPS {
        request.call(CODE);
        request = world.model.next().await;
        if step == STEPS || step == 10 * STEPS {
            assert_eq!(request.results().iter().filter(|result| result.len() == 201).count(), step);
            let mut files = files_under(&world.home.join("journal"));
            files.retain(|file| !file.ends_with("ballast"));
            sizes.push(
                files.iter().map(|file| file.metadata().unwrap().blocks() as f64 * 512.0 / 1e6).sum::<f64>(),
            );
        }
    }
    let found =
        answer_of(start_script(&world, installed, "langgraph_peer.py", &["size", &STEPS.to_string(), CODE]))
            .await;
    let peer = ("LangGraph", found.as_f64().unwrap() / 1e6);
    table.pair(Pair { measure: "storage for 500 steps", unit: "MB", own: sizes[0], peer }, 1, "");
    let (longer, times) = (rounded(sizes[1]), sizes[1] / sizes[0]);
    table.row(
        "storage for 5,000 steps",
        &format!("{longer} MB, {times:.1}× that"),
        "",
        "≤ 11×",
        times <= 11.0,
    );
}
