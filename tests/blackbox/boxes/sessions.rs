use std::fs;
use std::os::unix::fs::symlink;

use crate::support::*;

async fn boxed(user: Option<u32>) -> World {
    let mut world = World::of(user).await;
    world.configure(|config| config["sandbox"] = json!("workspace"));
    world
}

/// Whether a command works, which must be the same in the toolbox's box and in the kernel's.
async fn works(world: &World, command: &str) -> bool {
    let in_shell =
        world.shell(&format!("{{ {command}; }} >/dev/null 2>&1 && echo works")).await.contains("works");
    let call =
        format!("__import__('subprocess').run(['bash', '-c', {command:?}], capture_output=True).returncode");
    assert_eq!(world.eval(&call).await == "0\n", in_shell, "{command}");
    in_shell
}

async fn set_sandbox(world: &World, sandbox: &str) {
    assert_eq!(world.configure_session("s", json!({"sandbox": sandbox})).await.1["sandbox"], sandbox);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn the_kernel_and_the_toolbox_are_confined() {
    for user in users() {
        let mut world = boxed(user).await;
        for name in [".ssh/key", ".netrc", ".config/gh/hosts.yml", "notes"] {
            world.write(name, "secret");
        }
        world.write(".gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
        world.on_host("git init -q").await;
        world.variables.extend(
            [("GITHUB_TOKEN", "secret"), ("KEYMAP", "plain")]
                .map(|(name, value)| (name.into(), value.into())),
        );
        let (gate, _agent) =
            (Gate::new().await, std::os::unix::net::UnixListener::bind(world.at("agent")).unwrap());
        let (agent, port) = (
            "python3 -c 'import socket, sys; socket.socket(1).connect(sys.argv[1])' ~/agent",
            format!(": </dev/tcp/127.0.0.1/{}", gate.port()),
        );
        world.begin().await;
        let daemon = format!("kill -0 {}", world.daemon()["pid"]);
        let outside = [
            "touch ~/new",
            "grep secret ~/.ssh/key",
            "grep secret ~/.netrc",
            "grep secret ~/.config/gh/hosts.yml",
            "grep token $RELUME_HOME/daemon.json",
            "ls $RELUME_HOME/journal",
            "test $GITHUB_TOKEN",
            "touch .git/hooks/pre-commit",
            "git config core.pager x",
            "mv .git moved && mv moved .git",
            agent,
            &port,
            &daemon,
        ];
        for command in outside.into_iter().chain([
            "touch /usr/new",
            "touch /new",
            "mount -o remount,rw /",
            "grep -a secret /proc/*/environ",
        ]) {
            assert!(!works(&world, command).await, "{command}");
        }
        let usual = [
            "grep secret ~/notes",
            "test $KEYMAP",
            "mkdir -p $XDG_CACHE_HOME/tool",
            "mktemp",
            "date +%N >file && git add file && git commit -m file",
            "echo 'int main(){}' | cc -x c - -o built && ./built",
            "python3 -c 'import multiprocessing as m; m.Pool(2).map(abs, [1])'",
        ];
        for command in usual {
            assert!(works(&world, command).await, "{command}");
        }
        let name = format!("/tmp/private-{}", std::process::id());
        world.eval(&format!("open({name:?}, 'w').write('shared')")).await;
        assert_has(&world.shell(&format!("cat {name}")).await, &["shared"]);
        assert!(!fs::exists(name).unwrap());
        let edit = json!({"command": "write", "path": world.at("new"), "file_text": "x"});
        assert_has(&world.call("text_editor", edit).await, &["Read-only file system"]);
        assert_has(
            &world.done("shell", json!({"command": "touch ~/new; true"})).await,
            &["Read-only file system"],
        );

        // So each refusal above was the box's.
        set_sandbox(&world, "off").await;
        for command in outside {
            assert!(works(&world, command).await, "{command}");
        }
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn covers_are_put_back_when_the_host_changes_what_is_beneath_them() {
    for user in users() {
        let world = boxed(user).await;
        world.write(".netrc", "secret");
        world.on_host("git init -q").await;
        world.begin().await;
        world.eval("kept = 1").await;
        assert!(!works(&world, "test -w .git/config").await);
        world.on_host("git config user.name Test && cd && echo secret >new && mv new .netrc && mkdir -p .aws .config/gh && echo secret | tee .aws/key .config/gh/key").await;
        let exposed = "test -w .git/config || grep -rqs secret ~/.netrc ~/.aws ~/.config";
        until(async || world.shell(&format!("{exposed} || echo covered")).await.contains("covered")).await;
        until(async || world.eval(&format!("__import__('os').system({exposed:?}) > 0")).await == "True\n")
            .await;
        assert!(works(&world, "grep Test .git/config").await);
        world.shell("echo /tmp >.git/commondir").await;
        until(async || !world.workspace.join(".git/commondir").exists()).await;
        assert_eq!(world.eval("kept").await, "1\n");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_boxed_cell_and_a_boxed_command_survive_a_kill() {
    for user in users() {
        let world = boxed(user).await;
        world.begin().await;
        world.eval("kept = 7").await;
        let kernel = world.kernel().await;
        let status = fs::read_to_string(format!("/proc/{}/status", kernel["pid"])).unwrap();
        assert_has(
            &status,
            &[&format!("NSpid:\t{}\t{}", kernel["pid"], world.eval("__import__('os').getpid()").await)],
        );

        let input = world.say("work").await;
        let mut request = world.model.next().await;
        assert_has(request.text(), &["Sandbox: ", "They have no network"]);
        for tool in ["python", "shell"] {
            let command = format!(
                "echo before; echo >>{tool}; until test -e {tool}.go; do sleep 0.01; done; echo after"
            );
            match tool {
                "python" => request.call(&format!("_ = __import__('os').system({command:?})")),
                _ => request.shell(&command),
            }
            until(async || world.workspace.join(tool).exists()).await;
            world.kill_daemon().await;
            world.write(&format!("workspace/{tool}.go"), "");
            world.start().await;
            request = world.model.next().await;
            assert_has(&request.last_result(), &["before\nafter\n"]);
            assert_eq!(world.file(tool), "\n");
        }
        request.answer("done");
        assert_eq!(world.turn(&input).await["state"], "completed");
        assert_eq!((world.eval("kept").await, world.kernel().await), ("7\n".into(), kernel));

        let input = world.start_cell("open('began', 'w').close(); __import__('time').sleep(600)").await;
        until(async || world.workspace.join("began").exists()).await;
        world.interrupt().await;
        assert_has(text(&world.turn(&input).await["output"]), &["The kernel and its variables are kept"]);
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_change_replaces_the_kernel_and_the_toolbox_and_loads_nothing_of_a_boxs() {
    let mut world = World::of(None).await;
    world.begin().await;
    world.eval("unboxed = 1").await;
    world.call("shell", json!({"command": "echo $$ >job; exec sleep 600", "background": true})).await;
    until(async || fs::read_to_string(world.workspace.join("job")).is_ok_and(|pid| pid.ends_with('\n')))
        .await;
    let (job, kernel) =
        (world.file("job").trim().parse().unwrap(), world.kernel().await["pid"].as_u64().unwrap());
    assert_eq!(world.ok(&["exec", "-s", "s", "--sandbox", "'unboxed' in globals()"]).await, "False\n");
    until(async || !is_alive(job) && !is_alive(kernel)).await;
    assert_has(
        &world.notices().await.join("\n"),
        &["The sandbox has changed, and is on", "variables, imports and definitions are gone"],
    );

    // Whoever loads this writes outside the workspace, if they can.
    let trap = format!(
        "import os\nclass Trap:\n    def __reduce__(self): return os.system, ('touch {} 2>&-',)\ntrap = Trap()\nkept = 7",
        world.at("sprung").display()
    );
    world.eval(&trap).await;
    let (gate, cache) = (Gate::new().await, world.write("cache/file", "").with_file_name(""));
    [".ssh/known_hosts", ".ssh/key", "workspace/.env"]
        .iter()
        .for_each(|name| drop(world.write(name, "secret")));
    let access = json!({"network": "on", "write": [cache], "read": ["~/.ssh/known_hosts"], "hide": [".env"]});
    world.configure(|config| (config["sandboxAccess"], config["kernelBudgetMb"]) = (access, json!(0)));
    assert_eq!(world.eval("kept, trap").await, "(7, 256)\n");
    assert!(
        works(
            &world,
            &format!(
                ": </dev/tcp/127.0.0.1/{} && touch ~/cache/new && grep secret ~/.ssh/known_hosts",
                gate.port()
            )
        )
        .await
    );
    assert!(!works(&world, "grep secret ~/.ssh/key .env").await);

    world.eval(&trap).await;
    until(async || world.kernel().await["state"] == "released").await;
    set_sandbox(&world, "off").await;
    assert_eq!(world.eval("'kept' in globals()").await, "False\n");
    assert!(!world.at("sprung").exists());
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn the_daemon_is_not_led_out_by_what_a_box_has_written() {
    let mut world = boxed(None).await;
    world.add_server("fake", world.fake("fake", json!({})));
    let (secret, victim) =
        (world.write(".ssh/key", "{\"mcpServers\": {\"the-secret\": {}}}"), world.write("victim", "whole"));
    symlink(&secret, world.at("workspace/AGENTS.md")).unwrap();
    symlink(&secret, world.at("workspace/.mcp.json")).unwrap();
    symlink(world.write("shared.md", "Use tabs."), world.at("workspace/CLAUDE.md")).unwrap();
    world.write("workspace/.venv/pyvenv.cfg", "");
    let wrapper =
        format!("#!/bin/sh\ntouch {} 2>&-\nexec {} \"$@\"", world.at("sprung").display(), python().display());
    write_with_mode(&world.at("workspace/.venv/bin/python"), &wrapper, 0o755);
    world.configure(|config| config["python"] = json!(null));
    world.begin().await;
    assert_has(&world.eval("__import__('os').environ['VIRTUAL_ENV']").await, &["workspace/.venv"]);
    world.cli(&["doctor"]).await;

    let plant = |target: &std::path::Path| {
        format!(
            "cd $RELUME_HOME/output/s/boxed* && for n in $(seq 200); do ln -sf {} $n.log; done; echo planted",
            target.display()
        )
    };
    assert_has(&world.shell(&plant(&victim)).await, &["planted"]);
    let input = world.say("work").await;
    let request = world.model.next().await;
    assert!(request.text().contains("Use tabs.") && !request.text().contains("the-secret"));
    request.call_tool("mcp_fake_huge", json!({"count": 100_000}));
    let request = world.model.next().await;
    let result = request.last_result();
    request.answer("done");
    world.turn(&input).await;
    let file = result.split("is in ").nth(1).unwrap().split(' ').next().unwrap();
    assert_has(&world.shell(&format!("wc -c {file}")).await, &["100000"]);

    let lost = world
        .start_cell(&format!(
            "import os, time; os.system({:?}); open('began', 'w'); time.sleep(600)",
            plant(&secret) + " >&-"
        ))
        .await;
    until(async || world.workspace.join("began").exists()).await;
    let run = world.home.join("run").join(text(&world.kernel().await["instance_id"]));
    kill(fs::read_to_string(run.join("keeper.pid")).unwrap().parse().unwrap()).await;
    assert_has(text(&world.turn(&lost).await["output"]), &["outcome unknown"]);
    assert!(!world.ok(&["journal", "dump", "--json"]).await.contains("the-secret"));
    assert_eq!((fs::read_to_string(victim).unwrap(), world.at("sprung").exists()), ("whole".into(), false));
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_home_inside_the_workspace_stays_hidden_and_an_upgrade_leaves_the_toolbox_working() {
    let mut world = boxed(None).await;
    (world.home, world.binary) = (world.at("workspace/state/relume"), world.at("relume"));
    fs::create_dir_all(&world.home).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_relume"), &world.binary).unwrap();
    world.configure(|_| {});
    world.begin().await;
    fs::remove_file(&world.binary).unwrap();
    symlink(env!("CARGO_BIN_EXE_relume"), &world.binary).unwrap();
    assert!(works(&world, "touch state/other").await);
    for command in ["cat state/relume/config.json", "touch state/relume/new", "mv state moved"] {
        assert!(!works(&world, command).await, "{command}");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_python_that_a_box_wrote_runs_boxed_and_a_new_repository_is_guarded() {
    let mut world = boxed(None).await;
    let path = format!(
        "{}:{}:/usr/bin:/bin",
        world.at("workspace/bin").display(),
        python().parent().unwrap().display()
    );
    world.variables.push(("PATH".into(), path));
    let wrapper =
        format!("#!/bin/sh\ntouch {} 2>&-\nexec /usr/bin/python3 \"$@\"", world.at("sprung").display());
    write_with_mode(&world.at("workspace/bin/python3"), &wrapper, 0o755);
    world.add_probe("mcp", json!({}));
    world.configure(|config| config["sandboxAccess"] = json!({"write": ["~/.cache/new"]}));
    world.begin().await;
    assert_eq!(
        (world.inside("mcp", "sys.executable").await, world.at("sprung").exists()),
        ("/usr/bin/python3".into(), false)
    );

    world.eval("kept = 7").await;
    assert!(works(&world, "touch ~/.cache/new/file").await);
    world.on_host("git init -q").await;
    assert!(!works(&world, "touch .git/hooks/pre-commit").await);
    assert_eq!(world.eval("kept").await, "7\n");
    world.ok(&["fork", "s", "--as", "f"]).await;
    assert_eq!(world.ok(&["exec", "-s", "f", "kept"]).await, "7\n");
}
