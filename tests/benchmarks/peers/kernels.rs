//! A kernel's start, its memory, and a cell, beside ipykernel's. Both have a client in Python.

use std::path::Path;
use std::time::Duration;

use super::table::{Pair, Table};
use super::{answer_of, start_script};
use crate::figures::*;
use crate::support::*;

const ROUNDS: usize = 9;
const CELLS: usize = 200;

#[derive(Default)]
struct Figures {
    starts: Vec<Duration>,
    cells: Vec<Duration>,
    megabytes: f64,
    anonymous_megabytes: f64,
}

impl Figures {
    fn add_times(&mut self, found: &Value) {
        let time = |seconds: &Value| Duration::from_secs_f64(seconds.as_f64().unwrap());
        self.starts.push(time(&found["start"]));
        self.cells.extend(found["cells"].as_array().unwrap().iter().map(time));
    }

    /// Proportional, so that a page which its processes share counts once. No other Python may run meanwhile,
    /// since that would take over a share of the interpreter's pages.
    fn weigh(&mut self, pid: u64) {
        let figures = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
        let [all, anonymous] = ["Pss:", "Pss_Anon:"].map(|name| {
            let kibibytes =
                figures.lines().find_map(|line| line.strip_prefix(name)?.trim().strip_suffix(" kB"));
            kibibytes.unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6 / ROUNDS as f64
        });
        self.megabytes += all;
        self.anonymous_megabytes += anonymous;
    }
}

pub async fn compare(table: &mut Table, installed: &Path) {
    let (mut own, mut peer) = (Figures::default(), Figures::default());
    for _ in 0..ROUNDS {
        let mut world = World::new(Protocol::Chat).await;
        // The same interpreter for both, since what its site-packages load at start-up counts.
        world.configure(|config| config["python"] = json!(installed.join("python/bin/python")));
        world.begin().await;
        own.add_times(
            &answer_of(start_script(&world, installed, "relume_client.py", &[&CELLS.to_string()])).await,
        );
        let family = world.processes().into_iter().filter(|pid| *pid != world.daemon_pid());
        family.for_each(|pid| own.weigh(pid));
        world.ok(&["daemon", "stop", "--all"]).await;

        let found =
            answer_of(start_script(&world, installed, "ipykernel_peer.py", &[&CELLS.to_string()])).await;
        peer.add_times(&found);
        let pid = found["pid"].as_u64().unwrap();
        peer.weigh(pid);
        kill(pid).await;
    }
    let rows = [
        ("`1+1`, durable in relume", "ms", median(&own.cells), median(&peer.cells), 5),
        ("kernel start", "ms", median(&own.starts), median(&peer.starts), 8),
        ("kernel memory", "MB", own.megabytes, peer.megabytes, 3),
    ];
    for (measure, unit, own, theirs, divisor) in rows {
        table.pair(Pair { measure, unit, own, peer: ("ipykernel", theirs) }, divisor, "");
    }
    let [own, peer] = [own, peer].map(|figures| format!("{:.1} MB", figures.anonymous_megabytes));
    table.row("of that, not backed by a file", &own, &format!("ipykernel {peer}"), "", true);
}
