//! The journal in PostgreSQL, beside sled, pgbench and DBOS. It needs root, sshd, PostgreSQL, and in `RELUME_BENCH_DBOS` a Python that has DBOS.

use std::process::Command;
use std::time::{Duration, Instant};

use futures::future::join_all;
use relume_journal::postgres::{Joining, PostgresStore};
use relume_journal::{Append, Payload, Store};

use crate::figures::{STEPS, megabytes, report};
use crate::steps::steps;
use crate::support::*;

const SESSIONS: usize = 64;
const STEPS_EACH: usize = 30;
const LOAD_TIME: Duration = Duration::from_secs(8);
const FAILOVERS: usize = 30;
const LEASE_MS: u32 = 2000;
const MEMBERS: usize = 100;

pub async fn run() {
    let database = Database::new("max_connections = 400\n").await;
    let on_postgres = async |name: &str| {
        let mut world = World::new(Protocol::Chat).await;
        world.configure(|config| config["journal"] = json!({"url": database.add(name)}));
        world.begin().await;
        world
    };
    let on_sled = report("python step, on sled", steps(&World::started(Protocol::Chat).await).await, None);
    let shared = report("python step, on PostgreSQL", steps(&on_postgres("steps").await).await, None);
    println!("  that is {:.2} times sled's; the budget is 2", shared / on_sled);
    report("a like step in DBOS", dbos(&database.add("dbos"), STEPS, 1).0, None);

    let (ours, theirs) = (commits_a_second(&database.add("commits")).await, pgbench(&database));
    println!(
        "{SESSIONS} writers: {ours:.0} commits a second; pgbench: {theirs:.0}; that is {:.2} times, and the budget is 0.5",
        ours / theirs
    );
    println!(
        "{SESSIONS} sessions, on sled: {:.0} steps a second",
        steps_a_second(&World::started(Protocol::Chat).await).await
    );
    let world = on_postgres("sessions").await;
    println!("{SESSIONS} sessions, on PostgreSQL: {:.0} steps a second", steps_a_second(&world).await);
    let stats = world.json(&["journal", "stats"]).await;
    let per_step = |figure: &Value| figure.as_f64().unwrap() / (SESSIONS * STEPS_EACH) as f64;
    println!(
        "  a step is {:.1} events, and takes {:.0} bytes there",
        per_step(&stats["total"]["events"]),
        per_step(&stats["disk_bytes"])
    );
    drop(world);
    let seconds = dbos(&database.add("workflows"), STEPS_EACH, SESSIONS).1;
    println!("{SESSIONS} workflows in DBOS: {:.0} steps a second", (SESSIONS * STEPS_EACH) as f64 / seconds);
    idle_members(&database).await;
    drop(database);
    failovers().await;
}

/// Each step's time, and the seconds that all took.
fn dbos(url: &str, steps: usize, workflows: usize) -> (Vec<Duration>, f64) {
    let python =
        std::env::var_os("RELUME_BENCH_DBOS").expect("RELUME_BENCH_DBOS names a Python that has DBOS");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/benchmarks/dbos_peer.py");
    let output = Command::new(python)
        .args([script, &url.replace("postgres:", "postgresql:"), &steps.to_string(), &workflows.to_string()])
        .output()
        .unwrap();
    let (times, seconds): (Vec<f64>, _) =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    (times.into_iter().map(Duration::from_secs_f64).collect(), seconds)
}

fn join(url: &str, name: String) -> PostgresStore {
    let (lease, index_version) = (Duration::from_secs(5), ("version".into(), vec![1]));
    PostgresStore::open(Joining {
        url: url.into(),
        home: name.clone(),
        name,
        lease,
        address: None,
        index_version,
    })
    .unwrap()
}

/// Each writer appends 200 bytes to its stream and waits until they are durable, again and again.
async fn commits_a_second(url: &str) -> f64 {
    let (store, began) = (join(url, "a".into()), Instant::now());
    let write = async |writer: usize| {
        let mut seq = 0;
        while began.elapsed() < LOAD_TIME {
            seq += 1;
            let append =
                Append::new(format!("session/{writer}"), seq, 0).record(Payload::from_bytes(&[b'x'; 200]));
            store.sync(store.append(append).await.unwrap()).await.unwrap();
        }
        seq
    };
    let commits: u64 = join_all((0..SESSIONS).map(write)).await.into_iter().sum();
    store.sync_all().await.unwrap();
    assert_eq!(store.position(), commits);
    commits as f64 / began.elapsed().as_secs_f64()
}

fn pgbench(database: &Database) -> f64 {
    database.sql("CREATE TABLE plain (stream text, seq bigint, time_ms bigint, payload bytea, PRIMARY KEY (stream, seq)); GRANT ALL ON plain TO relume");
    let script = database.folder.join("insert.sql");
    std::fs::write(&script, "\\set seq :seq + 1\nINSERT INTO plain VALUES ('session/' || :client_id, :seq, 0, repeat('x', 200)::bytea);\n").unwrap();
    let mut command = Command::new(postgres_program("pgbench"));
    command.args([
        "-n",
        "-M",
        "prepared",
        "-D",
        "seq=0",
        "-j",
        "2",
        "-c",
        &SESSIONS.to_string(),
        "-T",
        &LOAD_TIME.as_secs().to_string(),
        "-f",
    ]);
    let output = command.arg(script).arg(database.url()).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    printed
        .lines()
        .find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok())
        .unwrap_or_else(|| panic!("{output:?}"))
}

/// Whole steps of real sessions, each with its own kernel, and a model that answers at once.
async fn steps_a_second(world: &World) -> f64 {
    let put_all = async |input: &str, body: Value| {
        let put = async |session| {
            world.put(&format!("/sessions/n{session}/inputs/{input}?wait=80"), body.clone()).await.1
        };
        assert!(
            join_all((0..SESSIONS).map(put))
                .await
                .iter()
                .all(|answer| answer["turn"]["state"] == "completed")
        );
    };
    for session in 0..SESSIONS {
        world.create(&format!("n{session}")).await;
    }
    put_all("warm", json!({"kind": "cell", "code": "None"})).await;
    let model = async {
        loop {
            let request = world.model.next().await;
            match request.text().matches("\"role\":\"tool\"").count() {
                STEPS_EACH.. => request.answer("done"),
                step => request.call(&format!("print('{step:04}' * 50)")),
            }
        }
    };
    let began = Instant::now();
    tokio::select! { () = put_all("work", json!({"kind": "message", "text": "work"})) => {}, never = model => never }
    (SESSIONS * STEPS_EACH) as f64 / began.elapsed().as_secs_f64()
}

/// What members cost the database when they do nothing, and what it costs one to own many streams.
async fn idle_members(database: &Database) {
    let busy_seconds = || {
        let stat = std::fs::read_to_string("/proc/stat").unwrap();
        let ticks = Vec::from_iter(
            stat.split_whitespace().skip(1).take(7).map(|field| field.parse::<f64>().unwrap()),
        );
        (ticks.iter().sum::<f64>() - ticks[3] - ticks[4]) / 100.0
    };
    let url = database.add("members");
    let first = join(&url, "first".into());
    first.append(Append::new("index", 1, 0).index("version", Some(vec![1]))).await.unwrap();
    first.sync_all().await.unwrap();
    let others = Vec::from_iter((1..MEMBERS).map(|number| join(&url, format!("m{number}"))));
    let before = busy_seconds();
    tokio::time::sleep(LOAD_TIME).await;
    println!(
        "{MEMBERS} idle members and their database: {:.2} cores",
        (busy_seconds() - before) / LOAD_TIME.as_secs_f64()
    );
    assert!(others.iter().all(|member| member.writable().is_ok()));
    drop((first, others));

    let mut world = World::new(Protocol::Chat).await;
    world.configure(|config| config["journal"] = json!({"url": database.url()}));
    world.start().await;
    let empty = megabytes(world.daemon_pid(), "VmRSS");
    database.sql("INSERT INTO relume.owners SELECT 'session/' || md5(number::text), -number, name, false FROM relume.members, generate_series(1, 200000) AS number");
    world.ok(&["daemon", "stop"]).await;
    let began = Instant::now();
    world.start().await;
    println!(
        "a daemon that owns 200,000 streams starts in {:.0?}, with {:.0} MB more",
        began.elapsed(),
        megabytes(world.daemon_pid(), "VmRSS") - empty
    );
}

/// From the loss of the owner's machine, or the start of its clean stop, to the model's getting the result of the cell that ran.
async fn failovers() {
    let cluster = Cluster::started(3, LEASE_MS.into()).await;
    cluster.create("s").await.0.say("work").await;
    let (mut request, mut times) = (cluster.model.next().await, [Vec::new(), Vec::new()]);
    for (round, is_clean) in (0..FAILOVERS).flat_map(|round| [(round, false), (round, true)]) {
        request.call(&format!("open('gate').read(); {round}"));
        let gate = cluster.at_gate().await;
        let (owner, _) = cluster.split(text(&cluster.nodes[0].get("/sessions/s").await["daemon"]));
        let began = Instant::now();
        if is_clean {
            owner.ok(&["daemon", "stop"]).await;
        } else {
            owner.lose().await;
        }
        drop(gate);
        request = cluster.model.next().await;
        times[usize::from(is_clean)].push(request.arrived - began);
        assert_eq!(request.last_result(), format!("{round}\n"));
        owner.reconnect();
        cluster.start().await;
    }
    request.answer("done");
    let [lost, stopped] = times;
    report(
        &format!("failover from a lost machine, with a lease of {LEASE_MS} ms"),
        lost,
        Some(LEASE_MS + 2000),
    );
    report("handover at a clean stop", stopped, None);
}
