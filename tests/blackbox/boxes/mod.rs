//! The ignored tests here need bubblewrap, git and a C compiler, which .ci/run installs. Some need Podman, and root.

mod containers;
mod installing;
mod mode;
mod network;
mod refusals;
mod servers;
mod sessions;
#[cfg(target_os = "linux")]
mod sockets;

use std::path::{Path, PathBuf};

use crate::support::*;

/// What holds of a server's box with any backend. `sandbox` chooses that.
async fn check_confinement(world: &mut World, sandbox: &Value) {
    let with = |more: Value| {
        Value::Object(
            sandbox
                .as_object()
                .unwrap()
                .clone()
                .into_iter()
                .chain(more.as_object().unwrap().clone())
                .collect(),
        )
    };
    world.add_probe("open", with(json!({"env": {"TOKEN": "two\nlines"}})));
    world.add_probe("closed", with(json!({"network": "off", "read_only_rootfs": true})));
    world.add_probe("live", with(json!({"hostPathMode": "rw"})));
    world.write("live/.git/config", "");
    let (secret, work) = (world.write(".ssh/key", "secret"), world.write("workspace/work", "work"));
    world.variables.push(("OUTSIDE".into(), "unnamed".into()));
    world.begin().await;
    let (gate, inside) =
        (Gate::new().await, async |server: &str, code: &str| world.inside(server, code).await);

    assert_eq!(
        inside("open", "os.getcwd(), sys.argv, os.environ['TOKEN'], os.getenv('OUTSIDE')").await,
        "('/workspace', ['/workspace/server.py'], 'two\\nlines', None)"
    );
    for path in [secret, work, world.home.join("daemon.json"), world.at("closed/server.py")] {
        assert_has(&inside("open", &format!("read({path:?})")).await, &["FileNotFoundError"]);
    }
    assert_has(
        &inside("open", &format!("os.kill({}, 0)", world.daemon()["pid"])).await,
        &["ProcessLookupError"],
    );
    assert_has(
        &inside("open", "read('/proc/self/status')").await,
        &["CapEff:\t0000000000000000", "NoNewPrivs:\t1"],
    );
    assert_has(&inside("closed", &format!("connect({})", gate.port())).await, &["ConnectionRefusedError"]);
    assert_eq!(inside("closed", "[name for _, name in socket.if_nameindex()]").await, "['lo']");
    assert_eq!(inside("open", "len(socket.if_nameindex()) > 1").await, "True");

    // A container's top folder is closed to a process with no capabilities.
    let in_root = if sandbox["image"].is_null() { "/new" } else { "/usr/new" };
    let own = format!("['/workspace/new', '/tmp/new', '/home/box/new', '/venv/new', '{in_root}']");
    assert_eq!(inside("open", &format!("[write(path) for path in {own}]")).await, "[1, 1, 1, 1, 1]");
    assert_eq!(inside("live", &format!("[path for path in {own} if os.path.exists(path)]")).await, "[]");
    for path in [in_root, "/workspace/new", "/venv/new"] {
        assert_has(&inside("closed", &format!("write({path:?})")).await, &["Read-only file system"]);
    }
    assert_eq!(inside("closed", "write('/tmp/new'), write('/home/box/new')").await, "(1, 1)");
    assert_eq!(inside("live", "write('new')").await, "1");
    assert_has(&inside("live", "write('.git/config')").await, &["Read-only file system"]);
    assert_has(&inside("live", "write('.git/hooks/pre-commit')").await, &["Read-only file system"]);
    assert_eq!((world.at("open/new").exists(), world.at("live/new").exists()), (false, true));
}

/// Needs root, with cgroup v1 or v2.
async fn check_limits(world: &mut World, mut sandbox: Value) {
    (sandbox["memoryMb"], sandbox["pids_limit"], sandbox["cpus"]) = (json!(96), json!(20), json!(0.5));
    world.add_probe("tight", sandbox);
    world.reload().await;
    let threads: u32 = world.inside("tight", "threads(100)").await.parse().unwrap();
    assert!((15..20).contains(&threads), "{threads}");
    let shown = world.server("tight").await["box"].take();
    assert_eq!(
        json!([shown["in_force"], shown["cpus"], shown["memory_mb"], shown["pids_limit"]]),
        json!([true, 0.5, 96, 20])
    );
    assert_has(&world.ok(&["mcp", "list"]).await, &["0.5 cpus, 96 MB, 20 pids (in force)"]);

    let mark = format!("mark{}", std::process::id());
    world.inside("tight", &format!("os.write(os.open('/proc/self/comm', os.O_WRONLY), b{mark:?})")).await;
    let is_server = |process: &PathBuf| {
        std::fs::read_to_string(process.join("comm")).is_ok_and(|name| name.trim() == mark)
    };
    let process =
        std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).find(is_server).unwrap();
    let group = cpu_group_of(&process);
    // The kernel's own count, so that no clock is read.
    until(async || {
        world.inside("tight", "spin(0.2)").await;
        !std::fs::read_to_string(group.join("cpu.stat")).unwrap().contains("nr_throttled 0\n")
    })
    .await;

    assert_eq!(world.inside("tight", "len(b'x' * (32 << 20))").await, "33554432");
    assert_has(
        &world.inside("tight", "len(b'x' * (200 << 20))").await,
        &["outcome unknown", "\"memoryMb\" of 96"],
    );
    assert_eq!(world.inside("tight", "1 + 1").await, "2");
    until(async || !group.exists()).await;
}

fn cpu_group_of(process: &Path) -> PathBuf {
    let table = std::fs::read_to_string(process.join("cgroup")).unwrap();
    let v1 = table.lines().find_map(|line| line.split_once(":cpu:/").or(line.split_once(":cpu,cpuacct:/")));
    let v1 = v1.map(|(_, path)| Path::new("/sys/fs/cgroup/cpu").join(path));
    v1.unwrap_or_else(|| {
        Path::new("/sys/fs/cgroup").join(table.lines().find_map(|line| line.strip_prefix("0::/")).unwrap())
    })
}

/// The server waits for a file in its own folder, which is there only once the daemon is dead.
async fn check_call_through_a_kill(world: &World) {
    let (start, pid) = (world.inside("live", "START").await, world.server("live").await["pid"].take());
    let input = world.say("work").await;
    let code = "write('runs'), [time.sleep(0.005) for _ in iter(lambda: os.path.exists('go'), True)][:0], write('done'), START";
    world.model.next().await.call_tool("mcp_live_run", json!({"code": code}));
    until(async || world.at("live/runs").exists()).await;
    world.kill_daemon().await;
    world.write("live/go", "");
    until(async || world.at("live/done").exists()).await;
    world.start().await;
    let request = world.model.next().await;
    assert_eq!(request.last_result(), format!("(1, [], 1, '{start}')"));
    request.answer("done");
    assert_eq!(world.turn(&input).await["state"], "completed");
    assert_eq!(std::fs::read_to_string(world.at("live/runs")).unwrap(), "x");
    let server = world.server("live").await;
    assert_eq!((&server["pid"], &server["box"]["in_force"]), (&pid, &json!(true)));
}
