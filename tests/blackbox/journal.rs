//! `journal replay`, `verify`, `stats`, `export`, `import`, `salvage` and `purge`.

use std::fs;
use std::path::Path;

use crate::support::*;

const FIRST_SEGMENT: &str = "log/0000000000000000.log";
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

fn bytes_under(folder: &Path) -> Vec<Vec<u8>> {
    files_under(folder).iter().filter_map(|file| fs::read(file).ok()).collect()
}

/// Where in a segment of the log the entry that holds `event` starts. An entry's header has its last position.
fn entry_with(segment: &[u8], event: &Value) -> usize {
    let number = |at: usize| u64::from_le_bytes(segment[at..at + 8].try_into().unwrap());
    let mut start = 0;
    while number(start + 2) < event["position"].as_u64().unwrap() {
        start += 38 + (number(start + 10) + number(start + 18)) as usize;
    }
    start
}

fn damage_the_entry_with(world: &World, event: &Value) {
    let segment = world.home.join("journal").join(FIRST_SEGMENT);
    let mut bytes = fs::read(&segment).unwrap();
    let start = entry_with(&bytes, event);
    bytes[start + 3] ^= 1;
    fs::write(segment, bytes).unwrap();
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
        let replayed = world.json(&["journal", "replay"]).await;
        assert_eq!((&replayed["requests"], &replayed["snapshots"]), (&json!(4), &json!(1)));

        let history = world.history().await;
        let seq = |index: usize| history[index]["seq"].to_string();
        assert!(world.ok(&["journal", "replay", "--request", &seq(history.len() - 1)]).await == sent);
        let state = world.ok(&["journal", "replay", "--session", "s", "--at", &seq(1)]).await;
        let state: Value = serde_json::from_str(&state).unwrap();
        assert_eq!(
            (state["conversation"]["transcript"].as_array().unwrap().len(), &state["turn"]["step"]),
            (2, &json!("Calling"))
        );
        assert_has(&world.cli(&["journal", "replay", "--at", "9999"]).await.stderr, &["session/s has only"]);
    }
}

/// The backup is changed to what a build with other words and another mode would have recorded.
#[tokio::test]
async fn a_build_with_other_wording_and_policy_replays_every_request() {
    let world = World::started(Protocol::Chat).await;
    world.eval("print('typed')").await;
    let input = world.say("first").await;
    world.model.next().await.call("None");
    world.model.next().await.answer("done");
    world.turn(&input).await;
    world.ok(&["configure", "s", "--approval", "plan"]).await;
    let input = world.say("second").await;
    world.model.next().await.call("None");
    world.model.next().await.answer("a plan");
    world.turn(&input).await;
    let input = world.submit(json!({"kind": "compact"})).await;
    world.model.next().await.answer("a summary");
    world.turn(&input).await;
    let input = world.say("third").await;
    world.model.next().await.answer("done");
    world.turn(&input).await;

    let phrases = [
        "ran this cell",
        "(no output)",
        "Plan mode is on",
        "allows only reading",
        "Call no tool",
        "earlier conversation",
    ];
    let backup = world.ok(&["journal", "export", "-"]).await;
    assert_has(&backup, &phrases);
    let reword = |line: &str| {
        let line = line.replace(r#""approval":"plan""#, r#""approval":"auto""#);
        phrases.iter().fold(line, |line, phrase| line.replace(phrase, &phrase.to_uppercase()))
    };
    let (other, _) = import(&resealed(&backup, reword)).await;
    assert_eq!(other.json(&["journal", "replay"]).await["requests"], 6);
    let last = world.history().await.pop().unwrap()["seq"].to_string();
    assert_has(&other.ok(&["journal", "replay", "--request", &last]).await, &["EARLIER CONVERSATION"]);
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
        &["event 11 of session/s (position 11)", "sent as \"original words", "rebuilt as \"forged words"],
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
async fn damage_to_sled_or_to_the_log_alone_is_mended_by_the_daemon_which_says_so() {
    let world = World::started(Protocol::Chat).await;
    take_a_turn(&world, "hello").await;
    let (history, said) = (world.history().await, world.event("user_said").await);

    world.ok(&["daemon", "stop"]).await;
    damage_the_entry_with(&world, &said);
    let output = world.cli(&["journal", "verify"]).await;
    assert_eq!(output.code, Some(1));
    assert_has(&output.stdout, &["log is damaged", FIRST_SEGMENT, "No event is lost"]);
    world.start().await;
    assert_has(&world.log(), &["log was mended from sled"]);
    assert_eq!(world.history().await, history);

    world.ok(&["daemon", "stop"]).await;
    let data = world.home.join("journal/sled/db");
    let mut bytes = fs::read(&data).unwrap();
    bytes[..1024].fill(0);
    fs::write(data, bytes).unwrap();
    assert_has(&world.ok(&["journal", "verify"]).await, &["is whole", "rebuilds sled by itself"]);
    world.start().await;
    assert_eq!(world.history().await, history);
    assert_has(&world.log(), &["sled was rebuilt"]);
    world.ok(&["daemon", "stop"]).await;
    assert!(!world.ok(&["journal", "verify"]).await.contains("rebuilds"));
}

#[tokio::test]
async fn verify_names_damage_to_both_and_salvage_keeps_the_rest() {
    let world = World::started(Protocol::Chat).await;
    world.eval("'first'").await;
    world.eval("'VICTIM'").await;
    world.ok(&["exec", "--session", "t", "'after the damage'"]).await;
    assert_has(&world.ok(&["journal", "verify"]).await, &["is whole"]);
    let other = world.ok(&["history", "t"]).await;
    let victim = world.dump().await.into_iter().find(|event| event.to_string().contains("VICTIM")).unwrap();
    world.ok(&["daemon", "stop"]).await;
    let journal = world.home.join("journal");
    fs::remove_dir_all(journal.join("sled")).unwrap();
    damage_the_entry_with(&world, &victim);

    let before = bytes_under(&journal);
    let output = world.cli(&["journal", "verify"]).await;
    assert_eq!(output.code, Some(1));
    assert_has(&output.stdout, &["is damaged", "session/s: events", "nothing intact at position"]);
    assert!(bytes_under(&journal) == before, "verify changes nothing");
    assert_has(&world.cli(&["ls"]).await.stderr, &["is damaged", "relume journal salvage"]);

    assert_has(&world.ok(&["journal", "salvage"]).await, &["session/s: events", "journal.before-salvage-"]);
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
    let attached = world.event("attached").await;
    world.kill_daemon().await;
    fs::remove_dir_all(world.home.join("journal/sled")).unwrap();
    let segment = world.home.join("journal").join(FIRST_SEGMENT);
    let bytes = fs::read(&segment).unwrap();
    fs::write(&segment, &bytes[..entry_with(&bytes, &attached) + 9]).unwrap();
    fs::write(world.home.join("journal/log/watermark"), "").unwrap();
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
    let stats = world.json(&["journal", "stats"]).await;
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
    assert_eq!(world.json(&["journal", "replay"]).await["events"], world.dump().await.len());
    world.start().await;
    assert_eq!((world.history().await, world.kernel().await), (history, kernel));
    assert_eq!(world.eval("x").await, "'alive'\n");
}

#[tokio::test]
async fn a_home_of_format_1_opens_whole_and_a_newer_format_is_refused_by_name() {
    let world = World::new(Protocol::Chat).await;
    world.unpack_format_1();
    let backup = fs::read_to_string(format_1_fixture("backup.jsonl")).unwrap();
    let events: Vec<Value> = backup
        .lines()
        .filter(|line| line.starts_with("{\"position"))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(world.dump().await == events && import(&backup).await.0.dump().await.starts_with(&events));
    world.ok(&["journal", "verify"]).await;
    let requests = events.iter().filter(|event| event["type"] == "request_recorded").count();
    assert!(requests > 0 && world.json(&["journal", "replay"]).await["requests"] == requests);
    assert_eq!(world.ok(&["exec", "--session", "s", "double(kept.x)"]).await, "42\n");

    world.ok(&["daemon", "stop", "--all"]).await;
    fs::write(world.home.join("journal/format"), "3\n").unwrap();
    for arguments in [&["ls"][..], &["journal", "dump"], &["journal", "verify"], &["journal", "salvage"]] {
        assert_has(&world.cli(arguments).await.stderr, &["has format 3", "newer build"]);
    }
}
