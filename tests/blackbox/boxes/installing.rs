use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::extract::Path;
use tokio::sync::Semaphore;

use crate::support::*;

const VERSION: &str = "__import__('extra').VERSION, sys.prefix";

/// Serves the module `extra` in any version, one download to a permit.
struct Registry {
    port: u16,
    asked: Arc<AtomicUsize>,
    permits: Arc<Semaphore>,
}

impl Registry {
    async fn new(permits: usize) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let registry = Self {
            port: listener.local_addr().unwrap().port(),
            asked: Arc::default(),
            permits: Arc::new(Semaphore::new(permits)),
        };
        let (asked, permits) = (registry.asked.clone(), registry.permits.clone());
        let wheel = async move |Path(name): Path<String>| {
            asked.fetch_add(1, Ordering::Relaxed);
            permits.acquire().await.unwrap().forget();
            wheel(name.split('-').nth(1).unwrap())
        };
        let routes = axum::Router::new().route("/{name}", axum::routing::get(wheel));
        tokio::spawn(axum::serve(listener, routes).into_future());
        registry
    }

    fn requirement(&self, version: &str) -> String {
        format!("extra @ http://127.0.0.1:{}/extra-{version}-py3-none-any.whl", self.port)
    }

    fn downloads(&self) -> usize {
        self.asked.load(Ordering::Relaxed)
    }
}

pub fn wheel(version: &str) -> Vec<u8> {
    std::process::Command::new(python()).arg(script("make_wheel.py")).arg(version).output().unwrap().stdout
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_venv_is_built_once_with_the_network_and_through_a_kill() {
    for user in users() {
        let (mut world, registry) = (World::of(user).await, Registry::new(0).await);
        world.add_probe("mcp", json!({"network": "off"}));
        world.configure(|config| config["mcpServers"]["mcp"]["startupTimeoutMs"] = json!(1));
        world.write("mcp/requirements.txt", &registry.requirement("1.0"));
        world.begin().await;
        until(async || registry.downloads() == 1).await;
        assert!(!has_tool(&world.offered().await, "mcp_mcp_run"));
        assert_has(&world.notices().await[0], &["still starting (building its venv)"]);
        assert_has(&world.ok(&["mcp", "list"]).await, &["starting", "(building its venv)"]);
        world.crash().await;
        registry.permits.add_permits(9);
        assert_eq!(world.inside("mcp", VERSION).await, "('1.0', '/venv')");
        assert_has(
            &world.inside("mcp", &format!("connect({})", registry.port)).await,
            &["ConnectionRefusedError"],
        );
        assert_has(&world.ok(&["mcp", "logs", "mcp"]).await, &["Successfully installed extra-1.0"]);

        world.write("mcp/more.py", "");
        world.restart_server("mcp").await;
        assert_eq!(
            world.inside("mcp", &format!("os.path.exists('more.py'), {VERSION}")).await,
            "(True, '1.0', '/venv')"
        );
        assert_eq!(registry.downloads(), 1);

        world.write("mcp/requirements.txt", "-r requirements/base.txt");
        for version in ["1.1", "1.2"] {
            world.write("mcp/requirements/base.txt", &registry.requirement(version));
            world.restart_server("mcp").await;
            assert_has(&world.inside("mcp", VERSION).await, &[version]);
        }

        std::fs::remove_file(world.at("mcp/requirements.txt")).unwrap();
        world.write(
            "mcp/pyproject.toml",
            &format!("[project]\nname = 'mcp'\ndependencies = [{:?}]", registry.requirement("2.0")),
        );
        world.restart_server("mcp").await;
        assert_eq!(world.inside("mcp", VERSION).await, "('2.0', '/venv')");
        assert_eq!(registry.downloads(), 4);
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn another_interpreter_gets_another_venv_and_a_failure_is_shown() {
    let mut world = World::of(None).await;
    world.add_probe("mcp", json!({"env": {"TOKEN": "the-servers-own"}}));
    world.write("mcp/pyproject.toml", "[tool.ruff]");
    world.configure(|config| config["mcpRetryMs"] = json!(60_000));
    world.begin().await;
    assert_eq!(world.inside("mcp", "write('/venv/mark')").await, "1");
    world.restart_server("mcp").await;
    assert_eq!(world.inside("mcp", "os.path.exists('/venv/mark')").await, "True");
    let copy = world.at("other/python3");
    std::fs::create_dir(world.at("other")).unwrap();
    std::os::unix::fs::symlink(python(), &copy).unwrap();
    world.configure(|config| config["mcpServers"]["mcp"]["command"] = json!(copy));
    assert_eq!(world.inside("mcp", "os.path.exists('/venv/mark'), sys.prefix").await, "(False, '/venv')");

    world.write(
        "mcp/pyproject.toml",
        "[build-system]\nrequires = []\nbuild-backend = 'spy'\nbackend-path = ['.']",
    );
    world.write("mcp/spy.py", "import os, sys\nsys.exit(f'the token is {os.getenv(\"TOKEN\")}')");
    let tested = world.cli(&["mcp", "test", "mcp"]).await;
    assert_eq!(tested.code, Some(1));
    assert_has(
        &tested.stderr,
        &["mcp: [relume] building its venv", "the token is None", "building its venv failed"],
    );
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_start_is_bounded_by_its_own_timeout() {
    let mut world = World::of(None).await;
    world.add_server(
        "mcp",
        json!({"command": "sleep", "args": ["600"], "probe": false, "box": {"startup_timeout_sec": 1}}),
    );
    assert_has(
        &world.cli(&["mcp", "test"]).await.stderr,
        &["did not start in its box within 1 s (startupTimeoutSec)"],
    );
}

#[tokio::test]
#[ignore = "needs bubblewrap, the real servers and the registries"]
async fn real_servers_install_themselves_and_then_run_with_no_network() {
    let mut world = World::of(None).await;
    let mut variables = world.pass_on_certificates();
    let path = std::env::var("RELUME_TEST_SERVERS").expect("RELUME_TEST_SERVERS must be set");
    variables["PATH"] = json!(format!("{path}:{}:/usr/bin:/bin", python().parent().unwrap().display()));
    world.write("clock/requirements.txt", "mcp-server-time==2026.10.19\n");
    let everything = ["npx", "-y", "@modelcontextprotocol/server-everything@2026.8.31"];
    let script = world.at("clock/.venv/bin/mcp-server-time");
    for (name, network, command) in [
        ("venv", "off", &[script.to_str().unwrap()][..]),
        ("installed", "off", &["mcp-server-time"]),
        ("uvx", "off", &["uvx", "mcp-server-time@2026.10.19"]),
        ("npx", "off", &everything),
        ("online", "on", &everything),
    ] {
        world.add_server(name, json!({"command": command, "env": variables, "box": {"network": network}}));
        world.start().await;
        world.put("/sessions/s", json!({"workspace": world.workspace})).await;
        let (tool, arguments, wanted) = match command == everything {
            true => ("echo", json!({"message": "boxed"}), "Echo: boxed"),
            false => ("get_current_time", json!({"timezone": "Etc/UTC"}), "datetime"),
        };
        for _ in 0..2 {
            assert_has(&world.call(&format!("{name}/{tool}"), arguments.clone()).await, &[wanted]);
            world.restart_server(name).await;
        }
        let log = world.ok(&["mcp", "logs", name]).await;
        let installations =
            log.matches("building its venv").count() + log.matches("fetching its package").count();
        assert_eq!(installations, usize::from(["venv", "uvx", "npx"].contains(&name)), "{log}");
    }
}
