//! What the benchmarks share.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::support::*;

pub const STEPS: usize = 500;
pub const RESTARTS: usize = 30;

/// In milliseconds.
pub fn percentile(times: &[Duration], percent: usize) -> f64 {
    let mut sorted = times.to_vec();
    sorted.sort();
    sorted[(times.len() * percent / 100).min(times.len() - 1)].as_secs_f64() * 1e3
}

pub fn median(times: &[Duration]) -> f64 {
    percentile(times, 50)
}

/// Returns the median.
pub fn report(name: &str, times: Vec<Duration>, budget_ms: Option<u32>) -> f64 {
    let (median, p99) = (median(&times), percentile(&times, 99));
    let budget =
        budget_ms.map(|ms| format!("{ms:>5} ms{}", if median > ms.into() { "  MISSED" } else { "" }));
    println!("{name:<58} {median:>6.2} ms {p99:>6.2} ms {}", budget.unwrap_or_default());
    median
}

/// `name` is that of a figure of /proc/PID/status.
pub fn megabytes(pid: u64, name: &str) -> f64 {
    status_of(pid, name) as f64 * 1024.0 / 1e6
}

pub fn plain_syncs() -> Vec<Duration> {
    let mut file = tempfile::tempfile().unwrap();
    let append = |_| {
        let began = Instant::now();
        file.write_all(&[b'x'; 200]).and_then(|()| file.sync_data()).unwrap();
        began.elapsed()
    };
    (0..STEPS).map(append).collect()
}

/// Runs so many cells in a session, as fast as it takes them.
pub async fn fill_with_cells(world: &World, session: &str, numbers: std::ops::Range<usize>) {
    for number in numbers.clone() {
        // A session queues 256 at most.
        let wait = if number % 200 == 199 || number + 1 == numbers.end { 80 } else { 0 };
        let cell = json!({"kind": "cell", "code": format!("print('cell', {number})")});
        assert_eq!(
            world.put(&format!("/sessions/{session}/inputs/c{number}?wait={wait}"), cell).await.0,
            202
        );
    }
}

/// Answers any request for a summary, and returns the next other one. `summaries` counts them.
pub async fn next_step(world: &World, summaries: &mut usize) -> Request {
    loop {
        let request = world.model.next().await;
        if !request.text().contains("Call no tool") {
            return request;
        }
        request.answer(&"A summary. ".repeat(400));
        *summaries += 1;
    }
}
