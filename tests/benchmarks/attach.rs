//! From the start of `relume attach` to the last item and the composer being on the terminal.

use std::time::Duration;

use crate::figures::*;
use crate::support::*;

const ITEMS: usize = 10_000;
const ON_A_TERMINAL: &str = "
import os, subprocess, sys, time
wanted, seen, (terminal, own) = sys.argv[1].encode(), b'', os.openpty()
began = time.perf_counter_ns()
child = subprocess.Popen(sys.argv[2:], stdin=own, stdout=own, start_new_session=True)
while wanted not in seen or b'for commands' not in seen:
    seen += os.read(terminal, 1 << 16)
print(time.perf_counter_ns() - began)
child.kill(), child.wait()
";

pub async fn first_paint() {
    let (world, mut times) = (World::started(Protocol::Chat).await, Vec::new());
    fill_with_cells(&world, "s", 0..ITEMS / 2).await;
    let last = format!("cell {}", ITEMS / 2 - 1);
    for _ in 0..RESTARTS {
        world.crash().await;
        let arguments = ["-c", ON_A_TERMINAL, &last, world.binary.to_str().unwrap(), "attach", "s"];
        let timed = world.prepared(tokio::process::Command::new(python()), &arguments).spawn().unwrap();
        times.push(Duration::from_nanos(finished(timed).await.stdout.trim().parse().unwrap()));
    }
    report(&format!("attaching a terminal to {ITEMS} items"), times, Some(100));
}
