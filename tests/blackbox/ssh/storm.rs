//! Cuts at random bytes of the link's traffic, and kills of the daemon, while turns run on a host.

use std::cell::Cell;
use std::time::Duration;

use crate::support::*;

const CELLS: &str = "count = globals().get('count', 0) + 1\nopen('cells', 'a').write(f'{count}\\n'); print('cell', count, 'x' * 3000)";
const COMMANDS: &str = "echo x >>commands; echo command $(wc -l <commands) ends";

/// A request that a kill cuts off is asked again, so the step is read from the request.
pub fn answer_step(request: Request) {
    let body = request.body();
    let messages = body["messages"].as_array().unwrap();
    let begun = messages
        .iter()
        .rposition(|message| message["role"] == "user" && message.to_string().contains("storm-turn"))
        .unwrap();
    match messages[begun..].iter().filter(|message| message["role"] == "tool").count() {
        0 | 2 => request.call(CELLS),
        1 | 3 => request.shell(COMMANDS),
        _ => request.answer("done"),
    }
}

#[tokio::test]
#[ignore = "needs root and sshd"]
async fn cuts_and_kills_lose_and_double_nothing() {
    let faults = if is_long_mode() { 1000 } else { 24 };
    let mut below = seeded();
    let mut site = Site::over_ssh().await;
    site.configure(|config| {
        config["hooks"] = json!({"Stop": [{"hooks": [{"command": "echo x >>hooks"}]}]});
        config["providers"]["mock"]["models"] = json!({"model-1": {"contextWindow": 10_000_000}});
    });
    site.open().await;
    // Some bytes are then always under way.
    site.far().link.set_round_trip(Duration::from_millis(2));
    let (link, is_over, kills) = (&site.far().link, Cell::new(false), Cell::new(0));
    let requests = Cell::new(0);
    let storm = async {
        for _ in 0..faults {
            // Mostly the work gets a step further first. Otherwise the fault falls in the recovery from the last one.
            let (asked, is_in_recovery) = (requests.get(), below(3) == 0);
            if !is_in_recovery {
                link.restore();
                until(async || requests.get() > asked).await;
            }
            let cuts = link.cuts();
            link.cut_after(below(if is_in_recovery { 16_000 } else { 5000 }) as usize);
            match below(4) {
                0 => {
                    tokio::time::sleep(Duration::from_millis(below(if is_in_recovery { 400 } else { 40 })))
                        .await
                }
                1 => until(async || link.cuts() > cuts).await,
                _ => {
                    until(async || link.cuts() > cuts).await;
                    continue;
                }
            }
            site.kill_daemon().await;
            kills.set(kills.get() + 1);
            site.start().await;
        }
        link.restore();
        is_over.set(true);
    };
    let turns = async {
        let mut turns = 0;
        while !is_over.get() {
            let path = format!("/sessions/s/inputs/i{turns}?wait=60");
            let message = json!({"kind": "message", "text": "storm-turn"});
            soon(async {
                loop {
                    let answered = async {
                        site.request(Method::PUT, &path).json(&message).send().await?.json::<Value>().await
                    };
                    match answered.await.unwrap_or_default()["turn"].take() {
                        turn if turn["state"] == "completed" => return,
                        turn if turn["end_seq"].is_number() => panic!("{turn}"),
                        _ => tokio::time::sleep(Duration::from_millis(5)).await,
                    }
                }
            })
            .await;
            turns += 1;
        }
        turns
    };
    let model = async {
        loop {
            answer_step(site.model.next().await);
            requests.set(requests.get() + 1);
        }
    };
    let ((), turns) =
        tokio::select! { done = async { tokio::join!(storm, turns) } => done, never = model => never };

    assert!(turns > faults / 20, "the faults met too little work");
    let counts = String::from_iter((1..=2 * turns).map(|count| format!("{count}\n")));
    assert_eq!(
        [site.read("cells"), site.read("commands"), site.read("hooks")],
        [counts, "x\n".repeat(2 * turns), "x\n".repeat(turns)]
    );
    let history = site.ok(&["history", "s"]).await;
    for count in 1..=2 * turns {
        for result in [format!("cell {count} x"), format!("command {count} ends")] {
            assert_eq!(history.matches(&result).count(), 1, "{result}");
        }
    }
    println!("{faults} faults, with {} cuts and {} kills, over {turns} turns", link.cuts(), kills.get());
}
