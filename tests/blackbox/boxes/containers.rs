use std::fs;

use tokio::process::Command;

use super::{check_call_through_a_kill, check_confinement, check_limits};
use crate::support::*;

const IMAGE: &str = "localhost/relume-test";

/// With a store of its own, and in it an image made of this machine's Python.
async fn with_image() -> World {
    let mut world = World::of(None).await;
    let (root, run) = (world.at("store"), world.at("run"));
    let storage = format!(
        "[storage]\ndriver = 'overlay'\ngraphroot = {root:?}\nrunroot = {run:?}\n[storage.options.overlay]\nskip_mount_home = 'true'\n"
    );
    let engine = "[containers]\ndefault_ulimits = ['nofile=1024:1024', 'nproc=1024:1024']\n[engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\n";
    for (name, content) in [("CONTAINERS_STORAGE_CONF", &*storage), ("CONTAINERS_CONF", engine)] {
        world.variables.push((name.into(), world.write(name, content).to_str().unwrap().into()));
    }
    world.variables.push(("PATH".into(), "/usr/sbin:/usr/bin:/sbin:/bin".into()));
    let tar = world.at("image.tar");
    assert!(Command::new(python()).arg(script("make_image.py")).arg(&tar).status().await.unwrap().success());
    podman(&world, &["import", tar.to_str().unwrap(), IMAGE]).await;
    world
}

async fn podman(world: &World, arguments: &[&str]) -> String {
    let output = finished(world.prepared(Command::new("podman"), arguments).spawn().unwrap()).await;
    assert_eq!(output.code, Some(0), "{output:?}");
    output.stdout
}

async fn containers(world: &World) -> usize {
    podman(world, &["ps", "--all", "--quiet"]).await.lines().count()
}

#[tokio::test]
#[ignore = "needs Podman and root"]
async fn a_container_is_confined_and_limited_and_its_call_survives_a_kill() {
    let (mut world, sandbox) = (with_image().await, json!({"image": IMAGE}));
    check_confinement(&mut world, &sandbox).await;
    check_call_through_a_kill(&world).await;
    assert_eq!(
        (world.server("open").await["box"]["backend"].take(), containers(&world).await),
        (json!("podman"), 3)
    );
    check_limits(&mut world, sandbox).await;
    assert_has(
        &world.cli(&["doctor"]).await.stdout,
        &["ok    sandbox   pidsLimit with containers: enforced"],
    );
    world.ok(&["daemon", "stop", "--all"]).await;
    assert_eq!(containers(&world).await, 0);
}

#[tokio::test]
#[ignore = "needs Podman and root"]
async fn a_container_has_a_venv_and_never_outlives_its_server() {
    let mut world = with_image().await;
    world.add_probe("mcp", json!({"image": IMAGE, "network": "off", "env": {"STUBBORN": "1"}}));
    fs::write(world.at("mcp/extra-1.0-py3-none-any.whl"), super::installing::wheel("1.0")).unwrap();
    world.write("mcp/requirements.txt", "./extra-1.0-py3-none-any.whl\n");
    world.begin().await;
    assert_eq!(world.inside("mcp", "__import__('extra').VERSION, sys.prefix").await, "('1.0', '/venv')");

    world.kill_daemon().await;
    assert_eq!(containers(&world).await, 1);
    kill(world.keeper()).await;
    until(async || containers(&world).await == 0).await;

    world.start().await;
    assert_eq!(world.inside("mcp", "__import__('extra').VERSION").await, "1.0");
    assert_eq!(world.ok(&["mcp", "logs", "mcp"]).await.matches("building its venv").count(), 1);
    world.ok(&["mcp", "remove", "mcp"]).await;
    until(async || containers(&world).await == 0).await;
}

#[tokio::test]
#[ignore = "needs Podman and root"]
async fn an_engine_that_is_away_is_tried_again() {
    let mut world = with_image().await;
    world.add_probe("mcp", json!({"image": IMAGE}));
    world.configure(|config| config["mcpRetryMs"] = json!(500));
    let sound = fs::read_to_string(world.at("CONTAINERS_CONF")).unwrap();
    world.write("CONTAINERS_CONF", "not sound");
    world.begin().await;
    assert_has(text(&world.server_when("mcp", "retrying").await["error"]), &["podman does not answer"]);
    world.write("CONTAINERS_CONF", &sound);
    assert_eq!(world.server_when("mcp", "ready").await["box"]["in_force"], true);
}

#[tokio::test]
#[ignore = "needs Podman and root"]
async fn credentials_within_a_containers_folder_are_hidden() {
    let mut world = with_image().await;
    world.write(".config/gh/hosts.yml", "secret");
    world.write(".config/tool/settings", "plain");
    let source = world.write(".config/server.py", &fs::read_to_string(script("probe.py")).unwrap());
    let sandbox = json!({"image": IMAGE, "hostPath": "~/.config", "hostPathMode": "rw"});
    world.add_server("probe", json!({"command": "python3", "args": [source], "box": sandbox}));
    world.begin().await;
    let read = "__import__('glob').glob('/workspace/*/*')";
    let found = world.inside("probe", read).await;
    assert!(found.contains("tool/settings") && !found.contains("hosts.yml"), "{found}");
}
