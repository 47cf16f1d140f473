//! Steady work for half an hour, while three clients read nothing.

use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::table::Table;
use crate::figures::*;
use crate::support::*;

const ROUND: Duration = Duration::from_millis(500);
/// The run is cut in so many parts. The first warms up, and the second is compared with the last.
const PARTS: u32 = 6;
const FLAT_MEMORY: f64 = 1.1;

pub async fn soak(table: &mut Table) {
    let minutes: u32 = std::env::var("RELUME_BENCH_SOAK_MINUTES").map_or(30, |given| given.parse().unwrap());
    let mut world = World::new(Protocol::Chat).await;
    world.add_server("fake", world.fake("fake", json!({})));
    world.configure(|config| config["providers"]["mock"]["contextWindow"] = json!(32_000));
    world.begin().await;
    let _socket = world.socket(text(&world.daemon()["token"]), "").await.unwrap();
    let _streams = [stall(&world, "/events").await, stall(&world, "/sessions/s/events").await];
    let (mut pace, mut rounds, mut parts) = (tokio::time::interval(ROUND), 0, Vec::new());
    for _ in 0..PARTS {
        let (end, mut samples) = (Instant::now() + Duration::from_secs(60) * minutes / PARTS, Vec::new());
        while Instant::now() < end {
            round(&world, rounds).await;
            pace.tick().await;
            rounds += 1;
            let descriptors = std::fs::read_dir(format!("/proc/{}/fd", world.daemon_pid())).unwrap().count();
            samples.push([
                megabytes(world.daemon_pid(), "VmRSS"),
                megabytes(world.daemon_pid(), "RssAnon"),
                descriptors as f64,
                world.processes().len() as f64,
            ]);
        }
        let middle = |index: usize| {
            let mut figures: Vec<f64> = samples.iter().map(|sample| sample[index]).collect();
            figures.sort_by(f64::total_cmp);
            figures[figures.len() / 2]
        };
        parts.push([0, 1, 2, 3].map(middle));
        eprintln!(
            "after {rounds} rounds: MB, MB not backed by a file, descriptors and processes are {:.1?}",
            parts.last().unwrap()
        );
    }
    let (early, late) = (parts[1], parts[parts.len() - 1]);
    let names = ["MB", "MB not backed by a file", "descriptors", "processes"];
    let change = |index: usize| {
        format!("{:.2$} → {:.2$} {3}", early[index], late[index], usize::from(index < 2), names[index])
    };
    let own = [0, 1, 2, 3].map(change).join(", ");
    // The system may drop pages of the executable meanwhile, which would hide a heap that grows.
    let is_flat = (0..2).all(|index| late[index] <= early[index] * FLAT_MEMORY)
        && (2..4).all(|index| late[index] <= early[index]);
    table.row(&format!("a soak of {minutes} minutes, {rounds} turns"), &own, "", "flat", is_flat);
}

async fn stall(world: &World, path: &str) -> TcpStream {
    let daemon = world.daemon();
    let (host, token) = (text(&daemon["url"]).trim_start_matches("http://"), text(&daemon["token"]));
    let mut stream = TcpStream::connect(host).await.unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

/// A turn of one long session, and every tenth time a session that comes and goes. The deltas soon fill the stalled sockets.
async fn round(world: &World, number: usize) {
    let input = world.say(&format!("Round {number}")).await;
    let replies = [
        Reply::default().python(&format!("(await mcp.call('fake/echo', text='{number}')).content[0].text")),
        Reply::default().tool("shell", r#"{"command": "head -c 1000 /dev/urandom | base64"}"#),
        Reply::text(&format!("Round {number} is done. ").repeat(400)),
    ];
    for reply in replies {
        next_step(world, &mut 0).await.reply(reply.counting(0));
    }
    assert_eq!(world.turn(&input).await["state"], "completed");
    if number.is_multiple_of(10) {
        let session = format!("brief-{number}");
        world.create(&session).await;
        fill_with_cells(world, &session, 0..1).await;
        world.ok(&["rm", &session]).await;
    }
}
