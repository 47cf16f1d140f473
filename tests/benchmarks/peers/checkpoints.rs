//! How long a turn waits for its checkpoint in a large workspace, beside git.

use std::fs;
use std::time::{Duration, Instant};

use tokio::process::Command;

use super::table::{Table, rounded};
use crate::figures::*;
use crate::support::*;

const FILES: usize = 50_000;
const FILES_IN_A_FOLDER: usize = 25;
const WORKSPACES: usize = 3;
const LATER_TURNS: usize = 7;
/// Both read a file again for as long as it is this new.
const SETTLING: Duration = Duration::from_secs(4);

pub async fn compare(table: &mut Table) {
    let [mut reads, mut first, mut adds, mut starts, mut later, mut statuses] = [const { Vec::new() }; 6];
    for _ in 0..WORKSPACES {
        let world = World::started(Protocol::Chat).await;
        fill(&world);
        git(&world, &["init", "-q"]).await;
        tokio::time::sleep(SETTLING).await;
        // Neither pays for what the other has left unwritten.
        rustix::fs::sync();
        let Waits { read, write, .. } = turn(&world).await;
        reads.push(read);
        first.push(write);
        rustix::fs::sync();
        adds.push(git(&world, &["add", "-A"]).await);
        git(
            &world,
            &[
                "-c",
                "user.name=t",
                "-c",
                "user.email=t@example.com",
                "-c",
                "gc.auto=0",
                "commit",
                "-qm",
                "all",
            ],
        )
        .await;
        rustix::fs::sync();
        for round in 0..LATER_TURNS {
            world.write("workspace/0/0/file_0.rs", &round.to_string());
            let Waits { start, write, .. } = turn(&world).await;
            starts.push(start);
            later.push(write);
            statuses.push(git(&world, &["status", "--porcelain"]).await);
        }
    }
    let (read, first_wait) = (median(&reads), median(&first));
    let own = format!("{} ms", rounded(read));
    table.row("50,000 files: a first turn, to a read's result", &own, "", "no wait", read < first_wait / 4.0);
    for (measure, own, command, theirs, most) in [
        ("the same, to a write's result", first, "git add -A", adds, 1.2),
        ("the same in a later turn", later, "git status", statuses, 2.0),
    ] {
        let (own, theirs) = (median(&own), median(&theirs));
        let figure = format!("{} ms, {:.2}×", rounded(own), own / theirs);
        table.row(
            measure,
            &figure,
            &format!("`{command}` {} ms", rounded(theirs)),
            &format!("≤ {most}×"),
            own <= most * theirs,
        );
    }
    let start = format!("{} ms", rounded(median(&starts)));
    table.row("before that, from the message to the first request", &start, "", "", true);
}

/// The files are of 0.1 to 6 KB, and all differ.
fn fill(world: &World) {
    world.write("workspace/.gitignore", "/target\n*.o\n*.log\nbuild/\n.env*\n");
    for number in 0..FILES {
        let group = number / FILES_IN_A_FOLDER;
        let folder = world.workspace.join(format!("{}/{}", group / 40, group % 40));
        fs::create_dir_all(&folder).unwrap();
        let line = |line: usize| {
            format!("pub fn function_{line}() -> usize {{ {} }}\n", number * 7919 + line * line)
        };
        let source: String = (0..=2 + number % 140).map(line).collect();
        fs::write(folder.join(format!("file_{number}.rs")), source).unwrap();
    }
}

/// A turn's checkpoint starts with its first request, so the waits for it count from there.
struct Waits {
    /// From the message to the first request. It includes a `git status`, whose counts the model is told.
    start: Duration,
    /// To the result of a command that reads.
    read: Duration,
    /// To the result of a next command, which writes.
    write: Duration,
}

async fn turn(world: &World) -> Waits {
    let said = Instant::now();
    let input = world.say("work").await;
    let request = world.model.next().await;
    let began = request.arrived;
    request.shell("cat .gitignore");
    let request = world.model.next().await;
    let read = request.arrived - began;
    request.shell("echo >>made");
    let request = world.model.next().await;
    let write = request.arrived - began;
    request.answer("done");
    world.turn(&input).await;
    assert_eq!(world.get("/sessions/s/diff").await["files"][0]["path"], "made");
    Waits { start: began - said, read, write }
}

async fn git(world: &World, arguments: &[&str]) -> Duration {
    let began = Instant::now();
    assert!(world.prepared(Command::new("git"), arguments).output().await.unwrap().status.success());
    began.elapsed()
}
