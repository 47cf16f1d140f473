//! What cells can do, and what happens when they misbehave.

use crate::support::*;

async fn world() -> World {
    World::started(Protocol::Chat).await
}

#[tokio::test]
async fn cells_give_what_a_python_user_expects() {
    let world = world().await;
    assert_eq!(world.kernel().await, json!({"state": "none", "instance_id": null, "pid": null}));
    // A workspace's files are importable, and do not replace the modules that the kernel needs.
    for name in ["helper.py", "json.py", "selectors.py"] {
        std::fs::write(world.workspace.join(name), "VALUE = 7").unwrap();
    }
    let pool = "import multiprocessing\ndef square(n): return n * n\nwith multiprocessing.get_context('fork').Pool(2) as pool: r = pool.map(square, [2, 3])\nr";
    let cases = [
        ("x = 20", ""),
        ("x + 1; x + 2", "22\n"),
        ("_ * 2", "44\n"),
        ("print('no end', end='')\n'value'", "no end\n'value'\n"),
        ("", ""),
        ("import sys; 'asyncio' in sys.modules", "False\n"),
        (
            "class Soon:\n  def __await__(self): yield\nawait Soon()\nimport asyncio\nawait asyncio.sleep(0, 'awaited')",
            "'awaited'\n",
        ),
        ("async def seven(): return 7\nasyncio.run(seven())", "7\n"),
        ("await seven() + asyncio.run(seven())", "14\n"),
        ("task = asyncio.ensure_future(seven()); await asyncio.sleep(0)", ""),
        ("await asyncio.gather(task, seven())", "[7, 7]\n"),
        ("import helper; helper.VALUE, __name__", "(7, '__main__')\n"),
        ("def f(a: int): pass\nf.__annotations__", "{'a': <class 'int'>}\n"),
        ("import os; print(1); os.system('echo 2; echo 3 >&2'); print(4, file=sys.stderr)", "1\n2\n3\n4\n"),
        ("import ctypes; _ = ctypes.CDLL(None).printf(b'from C')", "from C"),
        (
            "import subprocess; subprocess.run('cat', capture_output=True).stdout, sys.stdin.read()",
            "(b'', '')\n",
        ),
        ("print('\\ud83d', '😀'); _ = os.write(1, b'\\xff\\x00')", "? 😀\n\u{fffd}\0"),
        ("print('{\"result\": {}}\\n~{}')", "{\"result\": {}}\n~{}\n"),
        (pool, "[4, 9]\n"),
        ("if os.fork(): _ = os.wait()\n'once'", "'once'\n"),
        (
            "class Plain:\n  _repr_png_ = lambda _: None\n  __repr__ = lambda _: 'no picture'\nPlain()",
            "no picture\n",
        ),
        ("sys.exit()", ""),
        ("os.close(1); os.close(2); x", "20\n"),
    ];
    for (code, output) in cases {
        assert_eq!(world.eval(code).await, output, "{code}");
    }
}

#[tokio::test]
async fn an_error_shows_source_lines_and_none_of_the_kernels_own() {
    let world = world().await;
    world.eval("def divide(n):\n    return 1 / n").await;
    let cases = [
        (
            "print('first')\ndivide(0)",
            &["first\nTraceback", "    divide(0)\n", "<cell 1>\", line 2", "    return 1 / n\n"][..],
            "ZeroDivisionError",
        ),
        ("import asyncio\nawait asyncio.sleep(0)\ndivide(None)", &["    divide(None)\n"], "TypeError"),
        ("x = (1,\ny y)", &["y y"], "SyntaxError"),
        ("input()", &[], "EOFError"),
        (
            "class Odd(Exception):\n  __getattr__ = {}.__getitem__\nraise Odd('odd')",
            &["raise Odd"],
            "Odd: odd",
        ),
        ("raise SystemExit(3)", &[], "SystemExit: 3"),
        ("raise ValueError('\\ud83d')", &[], "ValueError: ?"),
        ("def again(): again()\nagain()", &["repeated"], "RecursionError"),
    ];
    for (code, wanted, error) in cases {
        let turn = world.cell(code).await;
        let output = text(&turn["output"]);
        assert_eq!(turn["state"], "failed");
        assert_has(output, wanted);
        assert!(output.contains(error) && text(&turn["error"]).starts_with(error), "{turn}");
        assert!(!output.contains("<relume>") && !output.contains("base_events"), "{output}");
    }
    assert_eq!(world.eval("divide(2)").await, "0.5\n");
}

#[tokio::test]
async fn output_is_live_and_what_comes_between_cells_is_not_lost() {
    let (world, gate) = (world().await, Gate::new().await);
    let mut events = world.events(0).await;
    let later = format!(
        "import threading\ndef later(): {gate}; print('late'); {gate}\nthreading.Thread(target=later).start()"
    );
    let input = world.start_cell(&format!("print('early', end='')\n{gate}\n{later}")).await;
    let call = events.until("tool_call").await;
    let live = events.until("output").await;
    assert_eq!((live.id, live.data), (None, json!({"call": call.id, "text": "early"})));
    drop(gate.reached().await);
    world.turn(&input).await;
    drop(gate.reached().await);
    drop(gate.reached().await);
    assert_eq!(world.eval("1").await, "[printed since the last cell]\nlate\n[printed by this cell]\n1\n");
}

#[tokio::test]
async fn an_interrupt_keeps_the_variables_where_python_allows() {
    let (world, gate) = (world().await, Gate::new().await);
    world.eval("import asyncio, os, sys\nx = 'kept'").await;
    let deaf = format!("import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); {gate}");
    let announce = format!("asyncio.get_running_loop().run_in_executor(None, lambda: {gate})");
    let cases = [
        gate.to_string(),
        format!("{announce}\nawait asyncio.sleep(999)\nx = 'woke up'"),
        format!(
            "async def main():\n  {announce}\n  await asyncio.sleep(999)\nawait asyncio.sleep(0)\nasyncio.run(main())"
        ),
        format!("os.system(sys.executable + ''' -c \"{deaf}\"''')"),
    ];
    for code in cases {
        let input = world.start_cell(&code).await;
        let at_gate = gate.reached().await;
        world.interrupt().await;
        // A loop's threads are joined as it closes, so that one must be let go.
        let _held = Some(at_gate).filter(|_| !code.contains("asyncio.run"));
        let turn = world.turn(&input).await;
        assert_eq!(turn["state"], "interrupted", "{code}: {turn}");
        assert_has(text(&turn["output"]), &["interrupted", "variables are kept"]);
        assert_eq!(world.eval("await asyncio.sleep(0); x").await, "'kept'\n");
    }
}

#[tokio::test]
async fn a_cell_that_cannot_be_interrupted_costs_the_kernel_and_says_so() {
    let world = world().await;
    world.eval("x = 1").await;
    let before = world.kernel().await;
    let code = "print('stuck')\nsum(range(10 ** 15))";
    let turn =
        world.turn(&world.submit(json!({"kind": "cell", "code": code, "timeout_ms": 1000})).await).await;
    assert_eq!(turn["state"], "failed");
    assert_has(
        text(&turn["output"]),
        &["stuck\n", "timed out", "was killed", "variables, imports and definitions are gone"],
    );
    assert_eq!(world.eval("'x' in dir()").await, "False\n");
    assert_ne!(world.kernel().await["instance_id"], before["instance_id"]);
    assert!(!is_alive(before["pid"].as_u64().unwrap()));
}

#[tokio::test]
async fn a_timeout_holds_for_a_large_cell_that_a_blocked_kernel_never_reads() {
    let (world, gate) = (world().await, Gate::new().await);
    world.eval(&format!("import asyncio\nawait asyncio.sleep(0)\n_ = asyncio.get_running_loop().call_later(0.1, lambda: {gate})")).await;
    let _at_gate = gate.reached().await;
    let input = world.submit(json!({"kind": "cell", "code": "#".repeat(200_000), "timeout_ms": 1})).await;
    assert_has(text(&world.turn(&input).await["output"]), &["timed out", "was killed"]);
}

#[tokio::test]
async fn a_python_that_dies_before_every_cell_is_not_started_for_ever() {
    let world = World::new(Protocol::Chat).await;
    let sabotage = "import os, sys\nos.register_at_fork(after_in_child=lambda: 'relume_monitor' in sys.modules and os._exit(9))";
    std::fs::write(world.workspace.join("sitecustomize.py"), sabotage).unwrap();
    let output =
        finished(world.command(&["exec", "1"]).env("PYTHONPATH", &world.workspace).spawn().unwrap()).await;
    assert_has(&output.stderr, &["did not run", "exited with status 9"]);
    assert_eq!(world.dump().await.iter().filter(|entry| entry["type"] == "starting").count(), 2);
}

#[tokio::test]
async fn a_kernel_that_dies_is_replaced_and_the_model_is_told() {
    let world = world().await;
    let crashed = world.cell("import ctypes; print('last words'); ctypes.string_at(0)").await;
    assert_has(text(&crashed["output"]), &["last words\n", "killed by signal 11", "are gone"]);
    assert_has(text(&world.cell("import os; os._exit(3)").await["output"]), &["exited with status 3"]);

    world.eval("x = 1").await;
    kill(world.kernel().await["pid"].as_u64().unwrap()).await;
    until(async || world.kernel().await["state"] == "lost").await;
    let input = world.say("go on").await;
    let request = world.model.next().await;
    assert_has(request.text(), &["<notice>\\nThe Python kernel was killed by signal 9"]);
    request.call("2 + 2");
    let request = world.model.next().await;
    assert_eq!(request.last_result(), "4\n", "the loss is told once");
    request.answer("done");
    world.turn(&input).await;
    assert_eq!(world.kinds().await.iter().filter(|kind| *kind == "notice").count(), 1);
}

#[tokio::test]
async fn long_output_gives_its_head_its_tail_and_the_path_of_the_rest() {
    let world = world().await;
    let output = world.eval("print('a' + '😀' * 50_000 + 'z')").await;
    assert!(
        output.starts_with("a😀")
            && output.ends_with("😀z\n")
            && !output.contains('\u{fffd}')
            && output.len() < 26_000
    );
    let path = output.split("output is in ").nth(1).unwrap().split(" ]").next().unwrap();
    assert_eq!(world.eval(&format!("len(open({path:?}, encoding='utf-8').read())")).await, "50003\n");
    world.eval("None").await;
    assert_eq!(
        files_under(&world.home.join("output")),
        [std::path::PathBuf::from(path)],
        "only long output is kept"
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn gigabytes_of_output_swell_neither_the_daemon_nor_the_journal() {
    let world = world().await;
    let _stalled_client = world.events(0).await;
    let output = world.eval("import os\nfor _ in range(2048): os.write(1, b'x' * 2 ** 20)\n'the end'").await;
    assert_has(&output, &["of 2147483659 bytes omitted", "The first 67108864 bytes", "x\n'the end'\n"]);
    let size = |folder| {
        files_under(&world.home.join(folder)).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>()
    };
    assert!(size("journal/sled") < 5 << 20 && size("output") == 64 << 20);
    assert!(size("journal/log") < 5 << 20);
    for pid in world.processes() {
        // The pages of a debug build's executable alone can take 100 MB.
        let peak = status_of(pid, "VmHWM") - status_of(pid, "RssFile");
        assert!(peak < 100_000, "process {pid} had {peak} kB");
    }
}

#[tokio::test]
async fn the_kernel_has_the_clients_environment_without_provider_keys() {
    let mut world = World::new(Protocol::Chat).await;
    world.configure(|config| config["providers"]["mock"]["apiKey"] = json!("${MOCK_KEY}"));
    world.start().await;
    let code = "import os; [os.environ.get(name) for name in ('MINE', 'MOCK_KEY', 'OPENAI_API_KEY')]";
    let variables = [("MINE", "private-value"), ("MOCK_KEY", KEY), ("OPENAI_API_KEY", KEY)];
    let exec =
        world.command(&["exec", &code.replace("get(name)", "get(name, '')[:4]")]).envs(variables).spawn();
    assert_eq!(finished(exec.unwrap()).await.stdout, "['priv', '', '']\n");
    let journal = json!(world.dump().await).to_string();
    assert!(!journal.contains("private-value") && !journal.contains(KEY));
}

#[tokio::test]
async fn the_workspaces_venv_is_the_default_python() {
    let mut world = World::new(Protocol::Chat).await;
    world.configure(|config| config["python"] = Value::Null);
    let made = std::process::Command::new(python())
        .args(["-m", "venv", "--without-pip", ".venv"])
        .current_dir(&world.workspace)
        .status();
    assert!(made.unwrap().success());
    let output = world.ok(&["exec", "import shutil, sys; print(sys.prefix, shutil.which('python'))"]).await;
    assert_eq!(output, format!("{0}/.venv {0}/.venv/bin/python\n", world.workspace.display()));
}

#[tokio::test]
async fn a_missing_or_broken_python_is_named_and_can_be_mended() {
    let mut world = world().await;
    let broken = world.workspace.join("broken");
    write_with_mode(&broken, "#!/bin/sh\necho 'libpython is missing' >&2\nexit 127\n", 0o755);
    for (python, wanted) in [
        (json!("/no/such/python"), ["/no/such/python", "config.json"]),
        (json!(broken), ["127", "libpython"]),
    ] {
        world.configure(|config| config["python"] = python);
        let turn = world.cell("1").await;
        assert_eq!(turn["state"], "failed");
        assert_has(text(&turn["error"]), &wanted);
    }
    world.configure(|config| config["python"] = json!(python()));
    assert_eq!(world.eval("1").await, "1\n");
}

#[tokio::test]
async fn rm_ends_a_running_cell_and_all_it_started_and_frees_the_name() {
    let (world, gate) = (world().await, Gate::new().await);
    let deaf = "import subprocess\nchild = subprocess.Popen('trap \"\" INT TERM; sleep 999', shell=True)";
    world.start_cell(&format!("x = 1\nprint('y' * 99999)\n{deaf}\n{gate}")).await;
    let _at_gate = gate.reached().await;
    let mut events = world.events(0).await;
    world.ok(&["rm", "s"]).await;
    while events.next().await.is_some() {}
    assert!(
        files_under(&world.home.join("run")).is_empty() && files_under(&world.home.join("output")).is_empty()
    );
    if cfg!(target_os = "linux") {
        assert_eq!(world.processes(), [world.daemon_pid()]);
    }
    assert_eq!(world.cli(&["rm", "s"]).await.code, Some(1));

    world.create("s").await;
    assert_eq!(world.kernel().await["state"], "none");
    assert_eq!(world.eval("'x' in dir()").await, "False\n");
    assert_eq!(world.kinds().await, ["tool_call", "tool_result"]);
}
