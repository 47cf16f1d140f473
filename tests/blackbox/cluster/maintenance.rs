//! The `journal` commands on PostgreSQL, and what a user can get wrong in setting it up.

use std::fs;

use super::LEASE_MS;
use crate::support::*;

const PLOT: &str = r#"
import base64
class Plot:
    def _repr_png_(self):
        return base64.b64decode('iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==')
Plot()"#;

async fn on(url: &str) -> World {
    let mut world = World::new(Protocol::Chat).await;
    world.configure(|config| config["journal"] = json!({"url": url}));
    world
}

async fn refusal(world: &World, arguments: &[&str]) -> String {
    let output = world.cli(arguments).await;
    assert_ne!(output.code, Some(0), "{output:?}");
    output.stdout + &output.stderr
}

#[tokio::test]
#[ignore = "needs root, sshd and PostgreSQL"]
async fn a_migration_keeps_every_event_and_the_running_kernels_also_when_it_is_killed() {
    let mut cluster = Cluster::new(2, LEASE_MS).await;
    let journal = cluster.nodes[0].config["journal"].clone();
    cluster.nodes[0].configure(|config| drop(config.as_object_mut().unwrap().remove("journal")));
    let a = &cluster.nodes[0];
    fs::remove_file(a.home.join("member")).unwrap();
    a.begin().await;
    a.eval(&format!("kept = 'local'{PLOT}")).await;
    a.ok(&["exec", "-s", "far", "--workspace", &Cluster::workspace(), "kept = 'on the host'"]).await;
    let migrate = ["journal", "migrate", text(&journal["url"])];
    assert_has(&refusal(a, &migrate).await, &["run `relume daemon stop` first"]);
    a.ok(&["daemon", "stop"]).await;
    let before = a.dump().await;

    // First it is cut off in the middle of the copy, and then between its commit and the renaming.
    cluster.to_database.lose_answer_to("INSERT INTO relume.entries SELECT * FROM unnest($1");
    refusal(a, &migrate).await;
    assert_eq!(cluster.database.sql("SELECT count(*) FROM relume.records"), "0");
    cluster.to_database.lose_answer_to("COMMIT\0");
    refusal(a, &migrate).await;
    assert_eq!(cluster.database.sql("SELECT count(*) FROM relume.records"), before.len().to_string());
    assert_has(
        &a.ok(&migrate).await,
        &[&format!("Migrated {} events", before.len()), "Put the URL in config.json"],
    );
    assert_has(&refusal(a, &["daemon", "start"]).await, &["this home's journal is in PostgreSQL"]);

    cluster.nodes[0].configure(|config| config["journal"] = journal.clone());
    let [a, b] = &cluster.nodes[..] else { unreachable!() };
    assert!(a.dump().await == before && b.dump().await == before);
    cluster.start().await;
    assert_eq!(b.eval("kept").await.trim(), "'local'");
    let image = b
        .history()
        .await
        .iter()
        .find_map(|item| item["images"][0]["id"].as_str().map(str::to_owned))
        .unwrap();
    assert_eq!(b.request(Method::GET, &format!("/images/{image}")).send().await.unwrap().status(), 200);
    let kernel = b.get("/sessions/far").await["kernel"].take();
    a.ok(&["daemon", "stop"]).await;
    assert_eq!(b.ok(&["exec", "-s", "far", "kept"]).await.trim(), "'on the host'");
    assert_eq!(b.get("/sessions/far").await["kernel"], kernel);
    b.ok(&["daemon", "stop"]).await;

    let stranger = World::started(Protocol::Chat).await;
    stranger.ok(&["daemon", "stop"]).await;
    assert_has(
        &refusal(&stranger, &["journal", "migrate", &cluster.database.url()]).await,
        &["the database has another journal"],
    );
    assert!(!stranger.dump().await.is_empty());
}

#[tokio::test]
#[ignore = "needs root, PostgreSQL and PgBouncer"]
async fn every_journal_command_works_behind_pgbouncer() {
    let mut database = Database::new("").await;
    let url = database.pooled().await;
    let (world, bystander) = (on(&url).await, on(&url).await);
    world.start().await;
    let mut follower = bystander.spawn(&["journal", "dump", "--follow"]);
    world.create("s").await;
    world.chat("s", "hello", "a reply").await;
    world.eval(PLOT).await;
    world.ok(&["exec", "-s", "gone", "'a secret ' + 'to purge'"]).await;
    world.ok(&["rm", "gone"]).await;
    read_until(&mut tokio::io::BufReader::new(follower.stdout.take().unwrap()), "disposed").await;
    follower.kill().await.unwrap();
    assert_has(&bystander.ok(&["journal", "verify"]).await, &["is whole"]);
    assert_has(&bystander.ok(&["journal", "replay"]).await, &["1 requests"]);
    assert_has(&bystander.ok(&["journal", "stats"]).await, &["1 sessions, and 1 deleted"]);
    assert_has(&bystander.ok(&["journal", "replay", "-s", "s", "--request", "12"]).await, &["hello"]);
    assert_has(&refusal(&bystander, &["journal", "salvage"]).await, &["mended from a backup"]);

    let secrets =
        || database.sql("SELECT count(*) FROM relume.records WHERE position('to purge' IN payload) > 0");
    assert_ne!(secrets(), "0");
    assert_has(&refusal(&bystander, &["journal", "purge"]).await, &["stop every daemon first"]);
    world.ok(&["daemon", "stop"]).await;
    assert_has(&bystander.ok(&["journal", "purge"]).await, &["of 1 deleted sessions"]);
    assert_eq!(secrets(), "0");
    world.start().await;
    assert_has(&world.eval("Plot").await, &["Plot"]);

    // A backup goes from PostgreSQL to a folder and to another database.
    let backup = world.workspace.join("backup").display().to_string();
    bystander.ok(&["journal", "export", &backup]).await;
    for restored in [World::new(Protocol::Chat).await, on(&database.add("second")).await] {
        restored.ok(&["journal", "import", &backup]).await;
        restored.ok(&["journal", "verify"]).await;
        restored.start().await;
        assert_eq!(restored.history().await, world.history().await);
        assert_eq!(restored.eval("1 + 1").await.trim(), "2");
    }
    world.ok(&["daemon", "stop", "--all"]).await;
    assert_has(&refusal(&bystander, &["journal", "import", &backup]).await, &["has a journal already"]);
    database.sql("DELETE FROM relume.records WHERE stream = 'session/s' AND seq = 5");
    assert_has(&refusal(&bystander, &["journal", "verify"]).await, &["record 5 of session/s is missing"]);
}

#[tokio::test]
#[ignore = "needs root and PostgreSQL"]
async fn a_mistake_in_the_settings_is_named_and_the_password_is_never_shown() {
    let database = Database::new("").await;
    let (mut world, url) = (World::new(Protocol::Chat).await, database.url());
    for (journal, wanted) in [
        (json!(url), "must be an object"),
        (json!({}), "needs a \"url\""),
        (json!({"url": url, "lease": 1000}), "leaseMs"),
        (json!({"url": url, "leaseMs": 5}), "500"),
        (json!({"url": url, "address": "somewhere"}), "an IP address with a port"),
        (json!({"url": {"env": "NO_SUCH_URL"}}), "NO_SUCH_URL"),
        (json!({"url": url.replace("postgres:", "mysql:")}), "must start with postgres://"),
        (json!({"url": format!("{url}?colour=red")}), "colour"),
        (json!({"url": url.replace("p%40ss", "p%40ssed")}), "password authentication failed"),
        (json!({"url": url.replace("p%40ss", "x@p%40ss")}), "write @ as %40"),
        (json!({"url": format!("{url}2")}), "does not exist"),
        (
            json!({"url": format!("postgres://relume:p%40ss@/relume?host={}/none", database.folder.display())}),
            "is unavailable",
        ),
    ] {
        world.configure(|config| config["journal"] = journal);
        let said = refusal(&world, &["daemon", "start"]).await;
        assert!(
            said.contains(wanted) && !said.contains("p%40ss") && !world.home.join("journal").exists(),
            "{said}"
        );
    }
    world.variables.push(("PASSWORD_OF_JOURNAL".into(), "p%40ss".into()));
    world.configure(|config| {
        config["journal"] = json!({"url": url.replace("p%40ss", "${PASSWORD_OF_JOURNAL}")})
    });
    let seen = world.ok(&["exec", "import os; 'PASSWORD_OF_JOURNAL' in os.environ"]).await;
    assert_eq!(seen.trim(), "False");
}
