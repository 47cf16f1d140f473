use std::fs;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use image::{ImageFormat, Rgb, RgbImage};
use tokio::io::{AsyncWriteExt, BufReader};

use crate::support::*;

fn image_in(result: &Value) -> (ImageFormat, RgbImage) {
    let bytes = BASE64_STANDARD.decode(text(&result["content"][1]["data"])).unwrap();
    let format = image::guess_format(&bytes).unwrap();
    assert_eq!(result["content"][1]["mimeType"], format.to_mime_type());
    (format, image::load_from_memory(&bytes).unwrap().into_rgb8())
}

#[tokio::test]
async fn an_image_is_fitted_in_its_own_format_and_a_bomb_is_refused() {
    let world = World::with_config(json!({"toolbox": {"tools": "all"}})).await;
    for format in [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::Gif, ImageFormat::WebP] {
        RgbImage::from_pixel(160, 80, Rgb([200, 0, 0]))
            .save_with_format(world.workspace.join("a"), format)
            .unwrap();
        for (arguments, size) in [
            (json!({"path": "a"}), (160, 80)),
            (json!({"path": "a", "max_width": 80, "resize": "1/4"}), (20, 10)),
        ] {
            let (kept, image) = image_in(&world.invoke("image_processor", arguments).await);
            assert_eq!((kept, image.dimensions()), (format, size));
        }
    }
    let input = world.say("look").await;
    world.model.next().await.call_tool("image_processor", json!({"path": "a"}));
    let request = world.model.next().await;
    assert_has(request.text(), &["data:image/webp;base64,"]);
    request.answer("red");
    world.turn(&input).await;

    fs::write(
        world.workspace.join("bomb"),
        b"GIF89a\xff\xff\xff\xff\x80\0\0\0\0\0\0\0\0,\0\0\0\0\xff\xff\xff\xff\0\x02\x02D\x01\0;",
    )
    .unwrap();
    assert_has(&world.refused("image_processor", json!({"path": "bomb"})).await, &["to decode"]);
    fs::write(world.workspace.join("text"), "hello").unwrap();
    assert_has(&world.refused("image_processor", json!({"path": "text"})).await, &["not a PNG"]);
}

#[tokio::test]
async fn a_workflow_is_the_sessions_plan_with_its_revisions_and_branches() {
    let world = World::with_config(json!({"toolbox": {"tools": ["workflow"]}})).await;
    for mut step in [
        json!({"step_number": 1, "total_steps": 3}),
        json!({"step_number": 2}),
        json!({"step_number": 2, "branch_from_step": 1, "branch_id": "other"}),
        json!({"step_number": 3, "is_step_revision": true, "revises_step": 2}),
        json!({"step_number": 4, "revises_step": 9}),
    ] {
        step["step_description"] = json!(format!("do {}", step["step_number"]));
        world.call("workflow", step).await;
        world.crash().await;
    }
    let plan = "Plan of 3 steps, in progress:\n1. do 1\n   [other] 2. do 2\n2. do 2 (replaced by 3)\n3. do 3 (replaces 2)\n";
    assert_eq!(world.get("/sessions/s").await["plan"], plan);
}

#[tokio::test]
async fn a_rename_is_an_edit_that_can_be_undone() {
    let (world, source) =
        (World::started(Protocol::Chat).await, "import os\r\ndef old(a: int): return old\r\n");
    fs::write(world.workspace.join("a.py"), source).unwrap();
    world
        .done(
            "code_analysis",
            json!({"path": "a.py", "action": "rename", "old_name": "old", "new_name": "new"}),
        )
        .await;
    assert_eq!(world.file("a.py"), source.replace("old", "new"));
    assert_has(
        &world.done("code_analysis", json!({"path": "a.py"})).await,
        &["import os", "def new(a: int)"],
    );
    world.done("text_editor", json!({"command": "undo_edit", "path": "a.py"})).await;
    assert_eq!(world.file("a.py"), source);
}

#[tokio::test]
async fn it_serves_with_no_daemon_and_its_commands_end_with_it() {
    let world = World::new(Protocol::Chat).await;
    let schema: Value = serde_json::from_str(&world.ok(&["toolbox", "--schema"]).await).unwrap();
    assert_eq!(schema["tools"][0]["inputSchema"]["properties"]["command"]["type"], "string");
    assert_eq!(world.cli(&["toolbox", "--workspace", "/no/such"]).await.code, Some(2));

    let mut toolbox = world.command(&["toolbox"]).stdin(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) =
        (toolbox.stdin.take().unwrap(), BufReader::new(toolbox.stdout.take().unwrap()));
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let call = json!({"name": "shell", "arguments": {"command": "nohup sleep 999 >/dev/null 2>&1 & echo begun; timeout 999 sleep 999; true"}, "_meta": {"progressToken": 1}});
    for (id, (method, params)) in [("initialize", hello), ("tools/call", call)].into_iter().enumerate() {
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        input.write_all(format!("{request}\n").as_bytes()).await.unwrap();
    }
    read_until(&mut output, "begun").await;
    drop(input);
    assert_eq!(finished(toolbox).await.code, Some(0));
    until(async || world.processes().is_empty()).await;
    assert!(!world.home.join("journal").exists());
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn with_no_display_the_screen_tools_say_so() {
    let world = World::started(Protocol::Chat).await;
    for tool in ["list_windows", "screen_capture"] {
        assert_has(&world.refused(tool, json!({})).await, &["there is no display"]);
    }
}

#[tokio::test]
#[ignore = "needs Xvfb"]
async fn real_windows_are_listed_and_captured() {
    let (world, screen) = (World::new(Protocol::Chat).await, Screen::start().await);
    finished(world.command(&["daemon", "start"]).env("DISPLAY", &screen.display).spawn().unwrap()).await;

    assert_has(&world.done("list_windows", json!({})).await, &["60x40  \"Red one\"", "\"Blue one\""]);
    let (_, screen) = image_in(&world.invoke("screen_capture", json!({})).await);
    assert_eq!(
        (screen.dimensions(), screen[(20, 30)].0, screen[(110, 30)].0),
        ((320, 200), [255, 0, 0], [0, 0, 255])
    );
    let (_, window) =
        image_in(&world.invoke("screen_capture", json!({"window_title": "blue", "resize": "1/2"})).await);
    assert_eq!((window.dimensions(), window[(0, 0)].0), ((30, 20), [0, 0, 255]));
    assert_has(&world.refused("screen_capture", json!({"window_title": "one"})).await, &["several windows"]);
    assert_has(&world.refused("screen_capture", json!({"display": 1})).await, &["\"display\""]);
}
