//! Load, and processes and clients that stop in the middle.

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

fn parent_of(pid: u64) -> u64 {
    status_of(pid, "PPid:")
}

async fn connect(world: &World) -> TcpStream {
    TcpStream::connect(text(&world.daemon()["url"]).trim_start_matches("http://")).await.unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Monitor,
    KernelsKeeper,
    Toolbox,
    ToolboxsKeeper,
}

async fn stop_in_mid_call(victim: Victim, removes: bool) {
    let (world, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    let input = match victim {
        Victim::Monitor | Victim::KernelsKeeper => {
            world
                .start_cell(&format!(
                    "import os\nprint(os.getppid(), file=open('pid', 'w'), flush=True)\n{gate}"
                ))
                .await
        }
        Victim::Toolbox | Victim::ToolboxsKeeper => {
            world
                .start_call("shell", json!({"command": format!("echo $PPID >pid; {}", gate.command())}))
                .await
        }
    };
    let _at_gate = gate.reached().await;
    let child = world.file("pid").trim().parse().unwrap();
    let pid = if matches!(victim, Victim::Monitor | Victim::Toolbox) { child } else { parent_of(child) };
    signal(pid, Signal::STOP);
    if removes {
        world.ok(&["rm", "s"]).await;
    } else {
        world.interrupt().await;
        assert_eq!(world.turn(&input).await["state"], "interrupted", "{victim:?}");
    }
    until(async || !is_alive(pid) && !is_alive(child)).await;
    if !removes {
        assert_has(&[world.eval("6 * 7").await, world.shell("echo works").await].concat(), &["42", "works"]);
    }
}

/// These share a test, since each waits for a deadline of the daemon's.
#[tokio::test]
async fn what_stops_answering_is_killed_or_dropped() {
    let victims = [Victim::Monitor, Victim::KernelsKeeper, Victim::Toolbox, Victim::ToolboxsKeeper];
    let stops =
        victims.into_iter().flat_map(|victim| [false, true].map(|removes| stop_in_mid_call(victim, removes)));
    let world = World::started(Protocol::Chat).await;
    let token = format!("Authorization: Bearer {}", text(&world.daemon()["token"]));
    let half_body =
        format!("PUT /layout HTTP/1.1\r\nHost: localhost\r\n{token}\r\nContent-Length: 9\r\n\r\n{{");
    let halves = ["", "GET /health HTTP/1.1\r\nHo", &half_body].map(async |half| {
        let mut connection = connect(&world).await;
        connection.write_all(half.as_bytes()).await.unwrap();
        let _ = soon(connection.read_to_end(&mut Vec::new())).await;
    });
    let mut events = world.events(0).await;
    futures::join!(futures::future::join_all(stops), futures::future::join_all(halves));
    world.eval("1").await;
    assert_eq!(events.until("tool_result").await.data["text"], "1\n", "a quiet stream is kept");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_input_waits_out_a_lack_of_descriptors() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    let world = World::started(Protocol::Chat).await;
    let (first, second) = (world.say("first").await, world.start_cell("6 * 7").await);
    let (request, pid) = (world.model.next().await, Pid::from_raw(world.daemon_pid() as i32));
    let maximum = getrlimit(Resource::Nofile).maximum;
    let limit = prlimit(pid, Resource::Nofile, Rlimit { current: Some(3), maximum }).unwrap();
    request.answer("done");
    // The shortage lasts until the journal's background work has met it too.
    until(async || world.log().contains("so work waits") && world.log().contains("sled is written later"))
        .await;
    prlimit(pid, Resource::Nofile, limit).unwrap();
    until(async || world.request(Method::GET, "/sessions/s").send().await.unwrap().status() == 200).await;
    assert_eq!(
        (&world.turn(&first).await["output"], &world.turn(&second).await["output"]),
        (&json!("done"), &json!("42\n"))
    );
    assert!(!world.log().contains("ERROR"), "{}", world.log());
}

#[tokio::test]
async fn the_queue_is_bounded_in_bytes() {
    let world = World::started(Protocol::Chat).await;
    world.say("first").await;
    let _request = world.model.next().await;
    let queue = async |number: usize| {
        let body = json!({"kind": "message", "text": "x".repeat(1_000_000)});
        world.put(&format!("/sessions/s/inputs/large-{number}"), body).await
    };
    for number in 0..8 {
        assert_eq!(queue(number).await.0, 202);
    }
    let (status, refusal) = queue(8).await;
    assert_eq!((status, queue(7).await.0), (429, 200));
    assert_has(text(&refusal["detail"]), &["8388608 bytes"]);
}

#[tokio::test]
async fn a_text_that_is_too_long_to_render_comes_back_as_it_is() {
    let world = World::started(Protocol::Chat).await;
    let texts = json!({"texts": [{"text": "*a* <b>".repeat(20_000)}, {"text": "*a*"}]});
    let items = answer(world.request(Method::POST, "/markdown").json(&texts)).await.1["items"].take();
    assert!(text(&items[0]).starts_with("<pre><code>*a* &lt;b&gt;") && items[1] == "<p><em>a</em></p>\n");
}

#[tokio::test]
async fn a_put_with_no_body_erases_nothing() {
    let world = World::started(Protocol::Chat).await;
    world.put("/layout", json!({"kept": 1})).await;
    for path in ["/layout", "/sessions/s/environment"] {
        assert_eq!(answer(world.request(Method::PUT, path)).await.0, 400, "{path}");
    }
    assert_eq!(world.get("/layout").await, json!({"kept": 1}));
}

#[tokio::test]
async fn the_next_cell_prints_whatever_the_last_did_to_the_streams() {
    let world = World::started(Protocol::Chat).await;
    for harm in [
        "sys.stdout.close(); sys.stderr.close(); sys.stdin.close()",
        "sys.stdout.detach()",
        "os.close(1); os.close(2)",
        "with open('log', 'w') as sys.stdout: pass",
        "sys.stdout = None",
    ] {
        world.eval(&format!("import os, sys\n{harm}\nNone")).await;
        let printed = world.eval("print('é'); print('b', file=sys.stderr); sys.stdout.buffer.write(b'c'); os.system('echo d'); None").await;
        assert_eq!(printed, "é\nb\ncd\n", "{harm}");
    }
}
