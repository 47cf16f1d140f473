use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use crate::support::*;

const EDITOR: &str = "text_editor";

async fn world_with(name: &str, bytes: impl AsRef<[u8]>) -> World {
    let world = World::started(Protocol::Chat).await;
    fs::write(world.workspace.join(name), bytes).unwrap();
    world
}

fn replace(path: &str, old: &str, new: &str) -> Value {
    json!({"command": "str_replace", "path": path, "old_str": old, "new_str": new})
}

fn plain(command: &str, path: &str) -> Value {
    json!({"command": command, "path": path})
}

fn write(path: &str, text: &str) -> Value {
    json!({"command": "write", "path": path, "file_text": text})
}

#[tokio::test]
async fn it_views_writes_replaces_and_inserts_and_each_change_gives_a_diff() {
    let world = world_with("top", "").await;
    assert_eq!(
        world.done(EDITOR, write("src/a", "one\ntwo\n")).await,
        "--- /dev/null\n+++ src/a\n@@ -0,0 +1,2 @@\n+one\n+two\n"
    );
    assert_has(&world.done(EDITOR, replace("src/a", "two", "2")).await, &[" one\n-two\n+2\n"]);
    world
        .done(EDITOR, json!({"command": "insert", "path": "src/a", "insert_line": 0, "new_str": "zero"}))
        .await;
    assert_eq!(world.file("src/a"), "zero\none\n2\n");
    let range = |range| json!({"command": "view", "path": "src/a", "view_range": range});
    assert_eq!(world.done(EDITOR, range([2, -1])).await, "     2\tone\n     3\t2\n");
    assert_has(&world.refused(EDITOR, range([4, 5])).await, &["view_range", "3 lines"]);
    assert_eq!(world.done(EDITOR, plain("view", ".")).await, "src/\nsrc/a\ntop\n");
}

#[tokio::test]
async fn a_replacement_with_no_sole_match_shows_the_candidates_and_changes_nothing() {
    let source = "let total = 1;\nother\nlet total = 2;\n";
    let world = world_with("a", source).await;
    assert_has(
        &world.refused(EDITOR, replace("a", "let total", "x")).await,
        &["2 times", "1\tlet total = 1;", "3\tlet total = 2;"],
    );
    assert_has(
        &world.refused(EDITOR, replace("a", "let  total = 2;", "x")).await,
        &["not in the file", "3\tlet total = 2;"],
    );
    assert_eq!(world.file("a"), source);
}

#[tokio::test]
async fn a_change_keeps_the_bom_the_encoding_and_the_line_ends() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let world = world_with("a", "").await;
    for (before, after) in [
        (b"\xEF\xBB\xBFa\r\nb\r\nc".to_vec(), "\u{feff}x\r\né\r\nc".as_bytes().to_vec()),
        (b"\xEF\xBB\xBFa\nb\n\xFF".to_vec(), b"\xEF\xBB\xBFx\n\xC3\xA9\n\xFF".to_vec()),
        (utf16("\u{feff}a\r\nb\r\n"), utf16("\u{feff}x\r\né\r\n")),
    ] {
        fs::write(world.workspace.join("a"), &before).unwrap();
        world.done(EDITOR, replace("a", "a\nb", "x\né")).await;
        assert_eq!(fs::read(world.workspace.join("a")).unwrap(), after);
    }
    world.done(EDITOR, plain("view", "a")).await;
    world.done(EDITOR, write("a", "new\nfile\n")).await;
    assert_eq!(fs::read(world.workspace.join("a")).unwrap(), utf16("\u{feff}new\r\nfile\r\n"));
}

#[tokio::test]
async fn a_change_replaces_the_file_in_one_step_and_keeps_its_mode_and_links() {
    let world = world_with("hard", "one").await;
    let at = |name| world.workspace.join(name);
    write_with_mode(&at("real"), "one", 0o751);
    symlink("real", at("soft")).unwrap();
    let mut reader = fs::File::open(at("real")).unwrap();
    world.done(EDITOR, replace("soft", "one", "two")).await;
    assert_eq!(
        (std::io::read_to_string(&mut reader).unwrap(), world.file("real")),
        ("one".into(), "two".into())
    );
    assert!(at("soft").is_symlink() && at("real").metadata().unwrap().mode() & 0o777 == 0o751);
    fs::hard_link(at("hard"), at("twin")).unwrap();
    world.done(EDITOR, write("hard", "2")).await;
    assert_eq!((world.file("twin"), files_under(&world.workspace).len()), ("2".into(), 4));
}

#[tokio::test]
async fn undo_goes_ten_deep_outlasts_the_toolbox_and_refuses_to_lose_another_change() {
    let world = world_with("a", "0").await;
    for number in 1..=12 {
        world.done(EDITOR, write("a", &number.to_string())).await;
    }
    world.ok(&["daemon", "stop", "--all"]).await;
    world.start().await;
    fs::write(world.workspace.join("a"), "mine").unwrap();
    assert_has(&world.refused(EDITOR, plain("undo_edit", "a")).await, &["has changed since"]);
    fs::write(world.workspace.join("a"), "12").unwrap();
    for number in (2..12).rev() {
        world.done(EDITOR, plain("undo_edit", "a")).await;
        assert_eq!(world.file("a"), number.to_string());
    }
    assert_has(&world.refused(EDITOR, plain("undo_edit", "a")).await, &["no edit to undo"]);
    world.done(EDITOR, write("new", "x")).await;
    world.done(EDITOR, write("new", "y")).await;
    fs::write(world.workspace.join("new"), "x").unwrap();
    assert_has(&world.refused(EDITOR, plain("undo_edit", "new")).await, &["taken back already"]);
    world.done(EDITOR, plain("undo_edit", "new")).await;
    assert!(!world.workspace.join("new").exists());
}

#[tokio::test]
async fn binary_oversized_special_and_ignored_files_are_refused() {
    let mut world = world_with("binary", b"\x7fELF\0\0").await;
    let at = |name| world.workspace.join(name);
    fs::File::create(at("huge")).unwrap().set_len(9 << 20).unwrap();
    write_with_mode(&at("locked"), "x", 0o444);
    write_with_mode(&at("sub/.gitignore"), "!keep.env\r\n", 0o644);
    fs::write(at(".gitignore"), "*.env\nbuild/\n").unwrap();
    symlink("secret.env", at("alias")).unwrap();
    for (path, why) in [
        ("binary", "binary"),
        ("huge", "over the limit"),
        ("locked", "read-only"),
        ("/dev/zero", "not a regular file"),
        ("secret.env", "\"*.env\" in"),
        ("alias", "\"*.env\" in"),
        ("sub/../build/deep/a", "\"build/\" in"),
    ] {
        assert_has(&world.refused(EDITOR, write(path, "new")).await, &[why]);
    }
    world.done(EDITOR, write("sub/keep.env", "new")).await;
    world.configure(|config| config["toolbox"] = json!({"respectGitignore": false}));
    world.done(EDITOR, write("secret.env", "new")).await;
}

#[tokio::test]
async fn no_encoding_is_guessed_and_a_change_that_could_garble_a_file_names_the_argument() {
    // The second byte of the last character is a backslash.
    let gbk = b"// \xD6\xD0\xCE\xC4\r\nint a;\r\n// \x81\\\r\n";
    let (world, path) = (world_with("a.c", gbk).await, "a.c");
    let bytes = || fs::read(world.workspace.join(path)).unwrap();
    let with = |encoding: &str, mut arguments: Value| {
        arguments["encoding"] = encoding.into();
        arguments
    };
    let insert = |text: &str| json!({"command": "insert", "path": path, "insert_line": 1, "new_str": text});
    assert_has(
        &world.done(EDITOR, plain("view", path)).await,
        &["not valid UTF-8", "\"encoding\"", "\u{fffd}"],
    );
    for garbling in [insert("// total — see below"), write(path, "// \u{fffd}\n"), replace(path, "\\", "/")]
    {
        assert_has(&world.refused(EDITOR, garbling).await, &["\"encoding\""]);
    }
    assert_has(&world.refused(EDITOR, with("gbk", insert("😀"))).await, &["GBK, lacks a character"]);
    assert_has(&world.refused(EDITOR, with("klingon", insert("x"))).await, &["\"encoding\"", "klingon"]);
    assert_eq!(bytes(), gbk);

    world.done(EDITOR, replace(path, "int a", "long a")).await;
    assert_has(&world.done(EDITOR, with("GBK", plain("view", path))).await, &["// 中文"]);
    world.done(EDITOR, with("gbk", insert("// — 文"))).await;
    assert_eq!(bytes(), b"// \xD6\xD0\xCE\xC4\r\n// \xA1\xAA \xCE\xC4\r\nlong a;\r\n// \x81\\\r\n");

    fs::write(world.workspace.join(path), b"\xC3\xBC\xFF\nb\n").unwrap();
    world.done(EDITOR, with("utf-8", replace(path, "b", "é"))).await;
    assert_eq!(bytes(), b"\xC3\xBC\xFF\n\xC3\xA9\n");

    // This character has two codes, and an encoder would choose the other.
    fs::write(world.workspace.join(path), b"\xEE\xE0\nb\n").unwrap();
    world.done(EDITOR, with("cp932", replace(path, "b", "文"))).await;
    assert_eq!(bytes(), b"\xEE\xE0\n\x95\xB6\n");

    fs::write(world.workspace.join(path), "ü\nb\n").unwrap();
    assert_has(&world.refused(EDITOR, with("latin_1", replace(path, "b", "é"))).await, &["valid UTF-8"]);
    world.done(EDITOR, with("utf-16-le", write("wide", "a"))).await;
    assert_eq!(fs::read(world.workspace.join("wide")).unwrap(), b"\xFF\xFEa\0");
}

#[tokio::test]
async fn a_write_never_replaces_a_change_that_the_session_has_not_seen() {
    let world = world_with("notes", "one\ntwo\nthree\n").await;
    let call = async |arguments| world.turn(&world.start_call(EDITOR, arguments).await).await;
    let is_refused = async || {
        let turn = call(write("notes", "new\n")).await;
        turn["state"] == "failed"
            && turn.to_string().contains("has changed since")
            && turn.to_string().contains("+mine")
    };
    call(plain("view", "notes")).await;
    world.write("workspace/notes", "one\ntwo\nthree\nmine\n");
    call(json!({"command": "view", "path": "notes", "view_range": [1, 1]})).await;
    call(replace("notes", "one", "ONE")).await;
    world.ok(&["daemon", "stop", "--all"]).await;
    world.start().await;
    assert!(is_refused().await && is_refused().await);
    assert_eq!(world.file("notes"), "ONE\ntwo\nthree\nmine\n");

    call(plain("view", "notes")).await;
    for text in ["new\n", "newer\n"] {
        assert_eq!(call(write("notes", text)).await["state"], "completed");
    }
    world.write("workspace/notes", "mine\n");
    assert!(is_refused().await, "what it wrote itself counts as seen");
}
