use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{check_call_through_a_kill, check_confinement, check_limits};
use crate::support::*;

const LISTING: &str = "sorted(os.path.join(at, name)[2:] for at, _, names in os.walk('.') for name in names)";

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_server_is_confined_and_its_call_survives_a_kill() {
    for user in users() {
        let mut world = World::of(user).await;
        check_confinement(&mut world, &json!({})).await;
        let gate = Gate::new().await;
        assert_has(&world.inside("open", &format!("connect({})", gate.port())).await, &["<socket"]);
        assert_has(&world.inside("open", "write('/usr/new')").await, &["Read-only file system"]);
        assert_eq!(world.inside("open", "read('/etc/shadow')").await.replace("(no output)", ""), "");
        check_call_through_a_kill(&world).await;

        let boxed = world.server("closed").await["box"].take();
        assert_eq!(
            json!([boxed["backend"], boxed["network"], boxed["host_path"], boxed["host_path_mode"]]),
            json!(["bubblewrap", false, world.at("closed"), "ro"])
        );
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap and root"]
async fn limits_hold_or_the_server_does_not_start() {
    let mut world = World::of(None).await;
    world.begin().await;
    check_limits(&mut world, json!({})).await;
    assert_has(&world.cli(&["doctor"]).await.stdout, &["ok    sandbox   memoryMb with bubblewrap: enforced"]);

    // This user has neither root's rights nor a manager of systemd's.
    let mut world = World::of(users().last().unwrap()).await;
    world.add_probe("tight", json!({"memoryMb": 96, "hostPathMode": "rw"}));
    world.write("tight/server.py", "open('ran', 'w')");
    world.begin().await;
    assert_has(
        &world.inside("tight", "1").await,
        &["did not run", "\"memoryMb\" cannot be enforced here", "remove it"],
    );
    assert!(!world.at("tight/ran").exists());
    let doctor = world.cli(&["doctor"]).await;
    assert_has(
        &doctor.stdout,
        &[
            "ok    sandbox   bubblewrap: ",
            "FAIL  sandbox   memoryMb with bubblewrap",
            "warn  sandbox   cpus with",
        ],
    );
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn the_source_is_staged_and_refreshed_without_following_links() {
    for user in users() {
        let mut world = World::of(user).await;
        world.add_probe("mcp", json!({}));
        for name in
            ["mcp/.env", "mcp/old/stale", "mcp/swapped/file", "mcp/.venv/pyvenv.cfg", "outside/secret"]
        {
            world.write(name, "first");
        }
        symlink(world.at("outside/secret"), world.at("mcp/out")).unwrap();
        symlink("../outside", world.at("mcp/up")).unwrap();
        symlink(world.at("mcp/.env"), world.at("mcp/in")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, world.at("mcp/pipe"), 0o600.into()).unwrap();
        world.begin().await;
        assert_eq!(
            world.inside("mcp", LISTING).await,
            "['.env', 'in', 'old/stale', 'server.py', 'swapped/file']"
        );
        assert_eq!(world.inside("mcp", "read('in')").await, "first");
        assert_has(&world.ok(&["mcp", "logs", "mcp"]).await, &["\"out\" is a link that leads out"]);

        let mischief = format!(
            "os.rename('swapped', 'junk'), os.chmod('junk', 0), os.symlink({:?}, 'swapped'), os.mkdir('node_modules'), \
             [write(path) for path in ('node_modules/kept', '/home/box/kept', '/tmp/gone')], 'done'",
            world.at("outside")
        );
        assert_has(&world.inside("mcp", &mischief).await, &["done"]);
        fs::remove_dir_all(world.at("mcp/old")).unwrap();
        world.write("mcp/.env", "again");
        world.restart_server("mcp").await;
        assert_eq!(
            world.inside("mcp", LISTING).await,
            "['.env', 'in', 'node_modules/kept', 'server.py', 'swapped/file']"
        );
        assert_eq!(
            world.inside("mcp", "read('.env'), os.listdir('/home/box'), os.path.exists('/tmp/gone')").await,
            "('again', ['kept'], False)"
        );
        assert_eq!(files_under(&world.at("outside")), [world.at("outside/secret")]);
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn files_may_vanish_during_a_refresh_and_a_test_has_its_own_copy() {
    static DONE: AtomicBool = AtomicBool::new(false);
    let mut world = World::of(None).await;
    world.add_probe("mcp", json!({}));
    let churn = world.at("mcp/churn");
    let churning = std::thread::spawn(move || {
        while !DONE.load(Ordering::Relaxed) {
            (0..50).for_each(|number| {
                drop(
                    fs::create_dir_all(churn.join(format!("{number}/in")))
                        .and_then(|()| fs::write(churn.join(format!("{number}/in/file")), "x")),
                )
            });
            let _ = fs::remove_dir_all(&churn);
        }
    });
    world.begin().await;
    for _ in 0..10 {
        assert_eq!(world.inside("mcp", "write('mine')").await, "1");
        world.restart_server("mcp").await;
    }
    let start = world.inside("mcp", "write('mine') and START").await;
    DONE.store(true, Ordering::Relaxed);
    churning.join().unwrap();
    assert!(!world.ok(&["mcp", "logs", "mcp"]).await.contains("cannot be copied"));

    assert_has(
        &world.ok(&["mcp", "test", "mcp"]).await,
        &["mcp works", "box: bubblewrap, network", "in force"],
    );
    assert_eq!(world.inside("mcp", "read('mine') and START").await, start);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn paths_are_inferred_and_rewritten_by_whole_components() {
    let mut world = World::of(None).await;
    let source = fs::read_to_string(script("probe.py")).unwrap();
    let (program, other) = (world.write("a/mcp/src/server.py", &source), world.write("a/mcp-other/data", ""));
    world.write("a/mcp/package.json", "{}");
    let arguments = json!([
        program,
        format!("--db={}", world.at("a/mcp/db").display()),
        other,
        world.at("a/mcp/../mcp-other"),
        world.at("a/mcp")
    ]);
    world.add_server("absent", json!({"command": world.at("a/mcp/.venv/bin/python"), "args": arguments, "cwd": world.at("a/mcp/src")}));
    let at_home = json!([
        "-c",
        source,
        "/",
        world.at(""),
        world.write("loose.txt", ""),
        world.write(".aws/credentials", ""),
        world.home
    ]);
    world.add_server("homeless", json!({"command": python(), "args": at_home}));
    world.add_probe("exempt", json!(false));
    world.configure(|config| config["box"] = json!({"network": "off"}));
    world.write(
        "home/plugins/mine.py",
        "import os\nfrom relume import tool\n@tool\ndef at() -> str:\n    return os.getcwd()\n",
    );
    world.begin().await;

    let expected = format!(
        "('/workspace/src', ['/workspace/src/server.py', '--db=/workspace/db', '{}', '{}', '/workspace'])",
        other.display(),
        world.at("a/mcp/../mcp-other").display()
    );
    assert_eq!(world.inside("absent", "os.getcwd(), sys.argv").await, expected);
    assert_eq!(world.server("absent").await["box"]["network"], false);
    assert_eq!(world.inside("homeless", "os.listdir('/workspace')").await, "[]");
    assert_eq!(world.server("homeless").await["box"]["host_path"], json!(null));
    assert_eq!(world.inside("exempt", "os.getcwd()").await, world.workspace.to_str().unwrap());
    assert_eq!(world.call("plugin-mine/at", json!({})).await, world.workspace.to_str().unwrap());

    world.configure(|config| config["plugins"] = json!({"mine": {"box": true}}));
    assert_eq!(world.call("plugin-mine/at", json!({})).await, "/workspace");
    world.write(
        "workspace/.mcp.json",
        &json!({"mcpServers": {"theirs": {"command": python(), "args": ["-c", source], "box": false},
            "wider": {"command": python(), "args": ["-c", source], "box": {"network": "on", "hostPath": ".", "hostPathMode": "rw"}}}})
            .to_string(),
    );
    world.ok(&["mcp", "trust", "--yes"]).await;
    assert_eq!(world.inside("theirs", "os.getcwd()").await, "/workspace");
    assert_eq!(world.inside("wider", "write('new'), len(socket.if_nameindex())").await, "(1, 1)");
    assert!(!world.at("workspace/new").exists());
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_box_ends_with_its_keeper_and_a_sessions_own_leaves_no_files() {
    let mut world = World::of(None).await;
    world.add_probe("mcp", json!({"hostPathMode": "rw"}));
    world.configure(|config| config["mcpServers"]["mcp"]["scope"] = json!("session"));
    world.begin().await;
    // It leaves its Unix session, and holds a lock for as long as it lives.
    let escape = "__import__('subprocess').Popen(['flock', 'lock', 'sh', '-c', 'echo; exec sleep 600'], start_new_session=True, stdout=-1).stdout.read(1)";
    assert_eq!(world.inside("mcp", escape).await, "b'\\n'");
    let lock = fs::File::open(world.at("mcp/lock")).unwrap();
    assert!(lock.try_lock().is_err());
    world.kill_daemon().await;
    kill(world.keeper()).await;
    until(async || lock.try_lock().is_ok()).await;

    world.start().await;
    assert_eq!(world.inside("mcp", "write('/home/box/own')").await, "1");
    assert!(files_under(&world.home).iter().any(|path| path.ends_with("own")));
    world.ok(&["rm", "s"]).await;
    assert!(!files_under(&world.home).iter().any(|path| path.ends_with("own")));
}
