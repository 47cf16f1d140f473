//! `journal replay`, `verify`, `stats`, `export`, `import`, `salvage` and `purge`.

use std::fs;
use std::path::Path;

use crate::support::*;

const IMAGE: &str = "show(b'\\x89PNG\\r\\n\\x1a\\n' + bytes(range(256)) * 9)";

/// A turn with reasoning, a call and an image. Returns the last request.
async fn take_a_turn(world: &World, message: &str) -> String {
    let input = world.say(message).await;
    world.model.next().await.reply(Reply::default().reasoning("hmm").python(&format!("{IMAGE}; 6 * 7")));
    let request = world.model.next().await;
    let sent = request.text().to_owned();
    request.answer("done");
    assert_eq!(world.turn(&input).await["state"], "completed");
    sent
}

async fn json_of(world: &World, arguments: &[&str]) -> Value {
    serde_json::from_str(&world.ok(arguments).await).unwrap()
}

fn bytes_under(folder: &Path) -> Vec<Vec<u8>> {
    files_under(folder).iter().filter_map(|file| fs::read(file).ok()).collect()
}

fn mentions(folder: &Path, word: &str) -> bool {
    bytes_under(folder).iter().any(|bytes| String::from_utf8_lossy(bytes).contains(word))
}

/// Changes a backup's lines, and gives it the checksum to match.
fn resealed(backup: &str, change: impl Fn(&str) -> String) -> String {
    let body: String =
        backup.lines().filter(|line| !line.starts_with("{\"end\"")).map(|line| change(line) + "\n").collect();
    format!("{body}{}\n", json!({"end": blake3::hash(body.as_bytes()).to_hex().as_str()}))
}

async fn import(backup: &str) -> (World, Output) {
    let world = World::new(Protocol::Chat).await;
    fs::write(world.workspace.join("backup"), backup).unwrap();
    let output = world.cli(&["journal", "import", "backup"]).await;
    (world, output)
}

#[tokio::test]
async fn replay_rebuilds_every_request_and_shows_any_moment() {
    for protocol in PROTOCOLS {
        let world = World::started(protocol).await;
        take_a_turn(&world, &"long ".repeat(60_000)).await;
        let sent = take_a_turn(&world, "second").await;
        let replayed = json_of(&world, &["journal", "replay", "--json"]).await;
        assert_eq!((&replayed["requests"], &replayed["snapshots"]), (&json!(4), &json!(1)));

        let history = world.history().await;
        let seq = |index: usize| history[index]["seq"].to_string();
        assert!(world.ok(&["journal", "replay", "--request", &seq(history.len() - 1)]).await == sent);
        let state = json_of(&world, &["journal", "replay", "--session", "s", "--at", &seq(1)]).await;
        assert_eq!(
            (state["transcript"].as_array().unwrap().len(), state["turn"]["step"]["Calling"].is_array()),
            (2, true)
        );
        assert_has(&world.cli(&["journal", "replay", "--at", "9999"]).await.stderr, &["session/s has only"]);
    }
}

#[tokio::test]
async fn replay_exits_1_at_the_first_difference() {
    let world = World::started(Protocol::Chat).await;
    take_a_turn(&world, "original words").await;
    let forge = |line: &str| {
        if line.contains("user_said") { line.replace("original", "forged") } else { line.into() }
    };
    let (forged, _) = import(&resealed(&world.ok(&["journal", "export", "-"]).await, forge)).await;
    let output = forged.cli(&["journal", "replay"]).await;
    assert_eq!(output.code, Some(1));
    assert_has(
        &output.stderr,
        &["event 9 of session/s (position 9)", "sent as \"original words", "rebuilt as \"forged words"],
    );
}

#[tokio::test]
async fn an_import_has_the_history_and_never_touches_the_originals_work() {
    let (original, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    take_a_turn(&original, "first").await;
    let input = original.say("second").await;
    original
        .model
        .next()
        .await
        .reply(Reply::default().python(&format!("{gate}\n'real'")).python("open('runs', 'a').write('x')"));
    let at_gate = gate.reached().await;
    original.ok(&["journal", "export", "backup"]).await;
    let (history, dump) = (original.history().await, original.dump().await);

    let (copy, output) = import(&format!("\u{feff}{}", original.file("backup").replace('\n', "\r\n"))).await;
    assert_has(&output.stdout, &[&format!("Imported {} events", dump.len()), "relume resume s"]);
    assert!(copy.dump().await.starts_with(&dump));
    copy.start().await;
    assert!(copy.history().await.starts_with(&history));
    assert_eq!(
        (&copy.turn(&input).await["state"], &copy.kernel().await["state"]),
        (&json!("paused"), &json!("lost"))
    );
    copy.ok(&["resume", "s"]).await;
    let request = copy.model.next().await;
    assert!(request.text().contains("data:image/png;base64,iVBOR"));
    assert!(request.results()[1..].iter().all(|result| result.contains("outcome unknown")));
    copy.ok(&["rm", "s"]).await;

    drop(at_gate);
    assert_eq!(original.model.next().await.results()[1..], ["'real'\n", "1\n"]);
    assert_eq!(original.file("runs"), "x");
    assert_has(&original.cli(&["journal", "import", "backup"]).await.stderr, &["relume daemon stop"]);
    original.ok(&["daemon", "stop"]).await;
    assert_has(
        &original.cli(&["journal", "import", "backup"]).await.stderr,
        &["sessions or kernels of its own"],
    );
}

#[tokio::test]
async fn a_bad_backup_is_refused_by_line_and_imports_nothing() {
    let world = World::started(Protocol::Chat).await;
    take_a_turn(&world, "hello").await;
    let backup = world.ok(&["journal", "export", "-"]).await;
    let without =
        |word: &str| resealed(&backup, |line| if line.contains(word) { String::new() } else { line.into() });
    let cases = [
        (String::new(), "line 1: the backup is cut short"),
        (world.ok(&["journal", "dump", "--json"]).await, "line 1: this is not a file made by"),
        (backup.replacen(":1,", ":2,", 1), "has format 2"),
        (backup[..backup.rfind("{\"end").unwrap()].to_owned(), "cut short"),
        (backup[..backup.len() / 2].to_owned(), "not JSON"),
        (backup.replace("hello", "jello"), "fails its checksum"),
        (without("turn_started"), "session/s continues at 4, not at 5"),
        (without("\"base64\""), "is not in the lines before"),
        (resealed(&backup, |line| line.replace("session/s", "session/../s")), "line 2: the id"),
        (resealed(&backup, |line| line.replace("\"keep_end\":2", "\"keep_end\":99999")), "panicked"),
    ];
    for (backup, wanted) in cases {
        let (world, output) = import(&backup).await;
        assert_eq!(output.code, Some(1));
        assert_has(&output.stderr, &[wanted]);
        assert!(world.dump().await.is_empty() && !world.home.join("journal.new").exists());
    }
}

#[tokio::test]
async fn verify_names_the_damage_and_salvage_keeps_the_rest() {
    let world = World::started(Protocol::Chat).await;
    world.eval("'first'").await;
    world.eval("'VICTIM'").await;
    world.ok(&["exec", "--session", "t", "'after the damage'"]).await;
    assert_has(&world.ok(&["journal", "verify"]).await, &["is whole"]);
    let other = world.ok(&["history", "t"]).await;
    world.ok(&["daemon", "stop"]).await;
    let (journal, data) = (world.home.join("journal"), world.home.join("journal/sled/db"));
    let mut bytes = fs::read(&data).unwrap();
    while let Some(start) = bytes.windows(6).position(|window| window == b"VICTIM") {
        bytes[start] ^= 1;
    }
    fs::write(&data, bytes).unwrap();

    let before = bytes_under(&journal);
    let output = world.cli(&["journal", "verify"]).await;
    assert_eq!(output.code, Some(1));
    assert_has(
        &output.stdout,
        &["is damaged", "session/s: events 9 to 13", "kernel/s: events 6 to 8", "at position 14"],
    );
    assert!(bytes_under(&journal) == before, "verify changes nothing");
    assert_has(&world.cli(&["ls"]).await.stderr, &["is damaged", "relume journal salvage"]);

    assert_has(
        &world.ok(&["journal", "salvage"]).await,
        &["session/s: events 9 to 13", "journal.before-salvage-"],
    );
    world.ok(&["journal", "verify"]).await;
    assert_eq!(world.processes(), [0; 0]);
    assert_eq!(world.ok(&["history", "t"]).await, other);
    assert_eq!(world.kinds().await, ["tool_call", "tool_result"]);
    assert_eq!(world.eval("'goes on'").await, "'goes on'\n");
    assert_has(text(&world.history().await[2]["text"]), &["left behind when the journal was damaged"]);
}

#[tokio::test]
async fn a_salvage_that_cannot_know_the_journals_end_runs_no_call_again() {
    let world = World::started(Protocol::Chat).await;
    let input = world.start_cell("open('runs', 'a').write('x')").await;
    world.turn(&input).await;
    world.kill_daemon().await;
    let data = world.home.join("journal/tail");
    let bytes = fs::read(&data).unwrap();
    fs::write(&data, &bytes[..bytes.windows(8).position(|window| window == b"kernel/s").unwrap() + 9])
        .unwrap();
    fs::write(world.home.join("journal/watermark"), "").unwrap();
    assert_has(&world.ok(&["journal", "salvage"]).await, &["perhaps the last events"]);
    world.ok(&["exec", "--session", "s", "1"]).await;
    assert_has(text(&world.turn(&input).await["error"]), &["outcome unknown"]);
    assert_eq!(world.file("runs"), "x");
}

#[tokio::test]
async fn purge_really_removes_deleted_sessions_and_says_what_it_kept() {
    let world = World::started(Protocol::Chat).await;
    take_a_turn(&world, "SECRETONE").await;
    world.ok(&["exec", "--session", "gone", "x = 'SECRETTWO'"]).await;
    world.ok(&["rm", "s", "gone"]).await;
    world.create("s").await;
    take_a_turn(&world, "survivor").await;
    world.eval("x = 'alive'").await;
    write_with_mode(&world.home.join("variables/gone/saved"), "SECRETTWO", 0o600);
    let (history, kernel) = (world.history().await, world.kernel().await);
    let stats = json_of(&world, &["journal", "stats", "--json"]).await;
    assert_eq!(
        (&stats["sessions"], &stats["deleted_sessions"], &stats["total"]["events"]),
        (&json!(1), &json!(2), &json!(world.dump().await.len()))
    );
    assert_has(&world.cli(&["journal", "purge"]).await.stderr, &["relume daemon stop"]);

    world.ok(&["daemon", "stop"]).await;
    assert!(mentions(&world.home, "SECRETONE") && mentions(&world.home.join("journal"), "session/gone"));
    assert_has(
        &world.ok(&["journal", "purge"]).await,
        &["of 2 deleted sessions", "a surviving session has too", "the name s"],
    );
    assert!(!mentions(&world.home, "SECRET") && !mentions(&world.home.join("journal"), "session/gone"));
    assert!(!json!(world.dump().await).to_string().contains("SECRET"));
    world.ok(&["journal", "verify"]).await;
    world.ok(&["journal", "replay"]).await;
    world.start().await;
    assert_eq!((world.history().await, world.kernel().await), (history, kernel));
    assert_eq!(world.eval("x").await, "'alive'\n");
}

fn fixture() -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1")
}

#[tokio::test]
async fn a_home_of_format_1_opens_whole_and_a_newer_format_is_refused_by_name() {
    let world = World::new(Protocol::Chat).await;
    let unpacked = std::process::Command::new("tar")
        .arg("-xzf")
        .arg(fixture().join("home.tar.gz"))
        .arg("-C")
        .arg(&world.home)
        .status();
    assert!(unpacked.unwrap().success());
    let backup = fs::read_to_string(fixture().join("backup.jsonl")).unwrap();
    let events: Vec<Value> = backup
        .lines()
        .filter(|line| line.starts_with("{\"position"))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(world.dump().await == events && import(&backup).await.0.dump().await.starts_with(&events));
    world.ok(&["journal", "verify"]).await;
    world.ok(&["journal", "replay"]).await;
    assert_eq!(world.ok(&["exec", "--session", "s", "double(kept.x)"]).await, "42\n");

    world.ok(&["daemon", "stop", "--all"]).await;
    fs::write(world.home.join("journal/format"), "2\n").unwrap();
    for arguments in [&["ls"][..], &["journal", "dump"], &["journal", "verify"], &["journal", "salvage"]] {
        assert_has(&world.cli(arguments).await.stderr, &["has format 2", "newer build"]);
    }
}

#[tokio::test]
#[ignore = "writes the fixture of the current format. Never run it for a format that is released"]
async fn write_the_fixture() {
    let mut world = World::new(Protocol::Messages).await;
    world.configure(|config| config["providers"]["mock"]["maxRetries"] = json!(1));
    world.start().await;
    world.put("/sessions/s", json!({"workspace": "/tmp"})).await;
    world.eval("class Kept:\n  def __init__(self): self.x = 21\ndef double(n): return 2 * n\nkept = Kept(); lines = (n for n in [])").await;
    world.ok(&["run", "--session", "s", "--auto", "--detach", "retried"]).await;
    world.model.next().await.refuse(503, &[("retry-after", "0")], "busy");
    world.model.next().await.refuse(401, &[], "no");
    take_a_turn(&world, &"long ".repeat(18_000)).await;
    let input = world.say("interrupted").await;
    world.model.next().await.call("import time; time.sleep(99)");
    until(async || world.kinds().await.last().unwrap() == "tool_call").await;
    world.interrupt().await;
    world.turn(&input).await;
    world.ok(&["exec", "--session", "deleted", "--workspace", "/tmp", "1"]).await;
    world.ok(&["rm", "deleted"]).await;
    world.call("shell", json!({"command": "true", "background": true, "timeout_ms": 9000})).await;
    world.model.next().await.answer("The job has ended.");
    world
        .put(
            "/tasks/t?wait=80",
            json!({"tool": "shell", "arguments": {"command": "echo task"}, "workspace": "/tmp"}),
        )
        .await;
    world.ok(&["daemon", "stop", "--all"]).await;
    // So that the last events are in the journal's tail.
    world.start().await;
    world.put("/sessions/last", json!({"workspace": "/tmp"})).await;
    world.kill_daemon().await;
    fs::create_dir_all(fixture()).unwrap();
    fs::write(fixture().join("backup.jsonl"), world.ok(&["journal", "export", "-"]).await).unwrap();
    let mut tar = std::process::Command::new("tar");
    tar.arg("-czf").arg(fixture().join("home.tar.gz")).arg("-C").arg(&world.home);
    assert!(tar.args(["--exclude=ballast", "journal", "variables"]).status().unwrap().success());
}
