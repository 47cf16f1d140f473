//! Kernels that save their variables, end, and come back.

use std::time::Duration;

use crate::support::*;

async fn released(world: &World) {
    until(async || world.kernel().await["state"] == "released").await;
}

#[tokio::test]
async fn a_released_kernel_comes_back_with_variables_imports_functions_and_classes() {
    let world = World::with_config(json!({"kernelBudgetMb": 0})).await;
    std::fs::create_dir(world.workspace.join("lib")).unwrap();
    std::fs::write(world.workspace.join("lib/mine.py"), "VALUE = 7").unwrap();
    let definitions = "
import os, sys, functools, xml.dom.minidom, xml.etree.ElementTree, json as j
from collections import namedtuple
from dataclasses import dataclass
from os import environ
sys.path.append(os.path.abspath('lib')); os.chdir('lib'); environ['MADE_HERE'] = 'yes'
import mine
rate = 2
def scale(n, by=rate): return n * by
rate = 3
@functools.lru_cache
def cached(n): return scale(n)
if rate == 3:
    def branch(): return 'taken'
else:
    def branch(): return 'not taken'
square = lambda n: n * n
Pair = namedtuple('Pair', 'a b')
@dataclass
class Point:
    x: int
class Counter:
    count = rate
    def fail(self): raise ValueError('here')
Counter.count += 1
names = []
def register(f, into=names): into.append(f.__name__); return f
@register
def handler(): pass
def replaced(): pass
replaced = 'a string now'
shared = [Point(1), Pair(1, 2), scale]; holder = {'list': shared}; pid = os.getpid()";
    world.eval(definitions).await;
    let cases = [
        ("pid == os.getpid()", "False"),
        (
            "j.dumps(xml.etree.ElementTree.Element('a').tag), xml.dom.minidom.__name__",
            "('\"a\"', 'xml.dom.minidom')",
        ),
        (
            "mine.VALUE, os.path.basename(os.getcwd()), environ['MADE_HERE'], environ is os.environ",
            "(7, 'lib', 'yes', True)",
        ),
        ("scale(5), cached(1), branch(), square(3), replaced", "(10, 2, 'taken', 9, 'a string now')"),
        (
            "shared[:2], shared[2] is scale, holder['list'] is shared",
            "([Point(x=1), Pair(a=1, b=2)], True, True)",
        ),
        ("Counter.count, names", "(4, ['handler'])"),
    ];
    for (code, value) in cases {
        released(&world).await;
        assert_eq!(world.eval(code).await, format!("{value}\n"));
    }
    assert_has(text(&world.cell("Counter().fail()").await["output"]), &["raise ValueError('here')"]);
    assert!(!world.kinds().await.contains(&"notice".into()), "nothing was lost, so nothing is said");
}

#[tokio::test]
async fn a_definition_comes_back_as_it_was_and_not_as_its_source_would_make_it_now() {
    let world = World::with_config(json!({"kernelBudgetMb": 0})).await;
    std::fs::write(world.workspace.join("conf.py"), "SETTINGS = {'rate': 1}").unwrap();
    let definitions = "
import abc, dataclasses, enum, functools, os, conf
from conf import SETTINGS
SETTINGS['rate'] = 99; del os.environ['TMPDIR']
if True:
    class Branch: name = lambda self: 'taken'
else:
    class Branch: name = lambda self: 'not taken'
@dataclasses.dataclass
class rebound: a: int = 1
rebound = 7
N = 1
def times(k): return lambda f: lambda n: f(n) * k
@times(N)
def scaled(n): return n
@dataclasses.dataclass
class Data:
    n: int = N
    def method(self, k=N): return k
N = 100
class Base(abc.ABC): registry = []
Base.registry.append(1)
class Colour(enum.Enum): RED = 1
def patch(self): return 'patched'
Data.added = patch; patch.calls = 5; red = Colour.RED
@functools.singledispatch
def kind(value): return 'other'
@kind.register(int)
def _(value): return 'int'
@kind.register(str)
def _(value): return 'str'
first = [1]; broken = [first, [2], (n for n in [])]; second = [first, broken[1]]";
    world.eval(definitions).await;
    let state = "Branch().name(), rebound, scaled(2), Data().n, Data().method(), N, Base.registry, Data().added(), patch.calls, \
        red is Colour.RED, kind(1), kind(''), conf.SETTINGS, SETTINGS is conf.SETTINGS, 'TMPDIR' in os.environ, second, second[0] is first";
    for _ in 0..2 {
        released(&world).await;
        let expected = "('taken', 7, 2, 1, 1, 100, [1], 'patched', 5, True, 'int', 'str', {'rate': 99}, True, False, [[1], [2]], True)\n";
        assert_eq!(world.eval(state).await, expected);
    }
    world.eval("import tempfile; folder = tempfile.TemporaryDirectory()\nclass A: pass\nclass B(A): pass\nclass A: pass").await;
    released(&world).await;
    let told = world.cli(&["exec", "--session", "s", "1"]).await.stderr;
    assert_has(&told, &["folder (it cleans up", "the A that B was defined with ("]);
}

#[tokio::test]
async fn the_model_is_told_what_could_not_be_saved_or_restored() {
    let world = World::with_config(json!({"kernelIdleMs": 1, "kernelSaveTimeoutMs": 2000})).await;
    std::fs::write(world.workspace.join("gone.py"), "class Thing: pass").unwrap();
    let slow = "class Slow:\n  def __reduce__(self):\n    while True: pass";
    world.eval(&format!("import gone\n{slow}\nthing = gone.Thing(); slow = Slow(); lines = [1, (n for n in [])]; kept = [1]")).await;
    released(&world).await;
    std::fs::remove_file(world.workspace.join("gone.py")).unwrap();

    world.say("go on").await;
    let request = world.model.next().await;
    assert_has(
        request.text(),
        &["variables are kept, except: slow (saving it took too long); lines (cannot pickle 'generator'"],
    );
    request.call("kept");
    assert_has(
        &world.model.next().await.last_result(),
        &["Not restored", "gone (No module", "thing (No module", "]\n[1]\n"],
    );
}

#[tokio::test]
async fn a_kernel_whose_saving_hangs_or_crashes_keeps_its_variables() {
    for (misdeed, why) in
        [("sum(range(10 ** 15))", "saving took too long"), ("__import__('os')._exit(1)", "saving crashed")]
    {
        let world = World::with_config(json!({"kernelBudgetMb": 0, "kernelSaveTimeoutMs": 500})).await;
        let pid = world
            .eval(&format!(
                "import os\nclass Bad:\n  def __reduce__(self): {misdeed}\nbad = Bad()\nos.getpid()"
            ))
            .await;
        assert_eq!(world.event("release_deferred").await["data"]["why"], why);
        assert_eq!(world.eval("del bad; os.getpid()").await, pid);
        released(&world).await;
    }
}

/// Some interpreters have imported it by the time that the kernel starts, so the cell undoes that.
#[tokio::test]
async fn a_workspace_file_named_importlib_does_not_keep_variables_from_being_saved() {
    let world = World::with_config(json!({"kernelBudgetMb": 0})).await;
    world.write("workspace/importlib.py", "raise SystemExit");
    world.eval("__import__('sys').modules.pop('importlib', None); kept = 1").await;
    released(&world).await;
    assert_eq!(world.eval("kept").await, "1\n");
}

#[tokio::test]
async fn saved_variables_that_crash_the_next_kernel_are_set_aside() {
    let world = World::with_config(json!({"kernelBudgetMb": 0})).await;
    world.eval("import os\nclass Trap:\n  def __reduce__(self): return os._exit, (5,)\ntrap = Trap()").await;
    released(&world).await;
    assert_has(text(&world.cell("1").await["output"]), &["status 5 while it restored"]);
    assert_has(&world.eval("2").await, &["Not restored in the new kernel: all saved variables", "2\n"]);
}

#[tokio::test]
async fn a_kernel_with_work_in_the_background_is_released_only_after_it() {
    let gate = Gate::new().await;
    let cases = [
        (format!("import threading; threading.Thread(target=lambda: {gate}).start()"), "a thread"),
        (format!("import os, sys; os.system(sys.executable + ''' -c \"{gate}\" &''')"), "a child process"),
        (
            format!(
                "import subprocess, sys; subprocess.Popen([sys.executable, '-c', \"{gate}\"], start_new_session=True)"
            ),
            "a child process",
        ),
        (
            format!(
                "import asyncio\nawait asyncio.sleep(0)\nasyncio.ensure_future(asyncio.to_thread(lambda: {gate})); None"
            ),
            "a task",
        ),
    ];
    for (code, work) in cases {
        let world = World::with_config(json!({"kernelBudgetMb": 0})).await;
        world.eval(&code).await;
        let at_gate = gate.reached().await;
        assert_eq!(world.event("release_deferred").await["data"]["why"], format!("{work} is running"));
        assert_eq!(world.kernel().await["state"], "attached");
        drop(at_gate);
        released(&world).await;
    }
}

#[tokio::test]
async fn an_input_during_a_release_is_neither_lost_nor_undone_even_across_a_crash() {
    let (world, gate) = (World::with_config(json!({"kernelBudgetMb": 0})).await, Gate::new().await);
    world
        .eval(&format!("class Slow:\n  def __reduce__(self): {gate}; return list, ()\nslow = Slow(); x = 1"))
        .await;
    let _saving = gate.reached().await;
    let input = world.start_cell("x += 1").await;
    assert_eq!(world.turn(&input).await["state"], "completed");

    let saving = gate.reached().await;
    let pid = world.kernel().await["pid"].as_u64().unwrap();
    world.kill_daemon().await;
    drop(saving);
    until(async || !is_alive(pid)).await;
    world.start().await;
    assert_eq!(world.eval("x, slow").await, "(2, [])\n");
}

#[tokio::test]
async fn past_the_budget_the_least_recently_used_kernel_goes() {
    let world = World::with_config(json!({"kernelBudgetMb": 290})).await;
    for (session, code) in [
        ("s", "big = b'x' * 10 ** 8"),
        ("t", "big = b'x' * 10 ** 8"),
        ("s", "1"),
        ("u", "big = b'x' * 10 ** 8"),
    ] {
        world.ok(&["exec", "--session", session, code]).await;
    }
    assert_eq!(world.event("released").await["stream"], "kernel/t");
    assert_eq!(world.dump().await.iter().filter(|entry| entry["type"] == "releasing").count(), 1);
    assert_eq!(world.ok(&["exec", "--session", "t", "len(big)"]).await, "100000000\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn after_a_reboot_the_last_saved_variables_come_back_with_an_honest_notice() {
    let world = World::with_config(json!({})).await;
    world.eval("x = 'saved'").await;
    world.ok(&["daemon", "stop", "--all"]).await;
    world.start().await;
    assert_eq!(world.eval("was = x; x = 'changed'; was").await, "'saved'\n");

    for pid in world.processes() {
        kill(pid).await;
    }
    world.start().await;
    until(async || world.kernel().await["state"] == "lost").await;
    let output = world.cli(&["exec", "--session", "s", "x"]).await;
    assert_eq!(output.stdout, "'saved'\n");
    assert_has(
        &output.stderr,
        &["the machine restarted", "variables saved at 20", "all changes since are gone"],
    );
    world.ok(&["rm", "s"]).await;
    assert!(
        ["run", "output", "variables"].iter().all(|folder| files_under(&world.home.join(folder)).is_empty())
    );
}

#[tokio::test]
async fn a_kernel_that_no_daemon_returns_to_finishes_saves_and_ends() {
    let (world, gate) = (World::with_config(json!({"kernelOrphanMs": 1})).await, Gate::new().await);
    let input = world.start_cell(&format!("x = 1\n{gate}\n'real result'")).await;
    let (at_gate, keeper) = (gate.reached().await, world.keeper());
    world.kill_daemon().await;
    drop(at_gate);
    until(async || !is_alive(keeper)).await;
    world.start().await;
    assert_eq!(world.turn(&input).await["output"], "'real result'\n");
    assert_eq!(world.eval("x").await, "1\n");
}

#[tokio::test]
async fn a_turn_found_after_long_is_paused_until_the_user_resumes_it() {
    let (mut world, gate) = (World::with_config(json!({})).await, Gate::new().await);
    let input = world.say("work").await;
    world.model.next().await.call(&format!("{gate}\n'real result'"));
    let at_gate = gate.reached().await;
    world.kill_daemon().await;
    drop(at_gate);
    world.configure(|config| config["pauseAfterMs"] = json!(1));
    world.start().await;
    let turn = world.turn(&input).await;
    assert_eq!(turn["state"], "paused");
    assert_has(text(&turn["error"]), &["was down for"]);

    world.configure(|config| config["pauseAfterMs"] = Value::Null);
    world.crash().await;
    assert!(world.turn(&input).await["state"] == "paused" && world.model.has_no_request());
    world.ok(&["resume", "s"]).await;
    assert_eq!(world.model.next().await.last_result(), "'real result'\n");
}

#[tokio::test]
async fn a_long_cell_is_not_taken_for_a_long_downtime() {
    let (world, gate) = (World::with_config(json!({"pauseAfterMs": 200})).await, Gate::new().await);
    world.say("work").await;
    world.model.next().await.call(&gate.to_string());
    let at_gate = gate.reached().await;
    let heartbeat = world.home.join("heartbeat");
    until(async || heartbeat.exists()).await;
    world.kill_daemon().await;
    // As if the last beat had come just before the restart, however long that takes.
    let later = std::time::SystemTime::now() + Duration::from_secs(600);
    std::fs::File::create(heartbeat).unwrap().set_modified(later).unwrap();
    tokio::time::sleep(Duration::from_millis(200)).await;
    world.start().await;
    drop(at_gate);
    assert_eq!(world.model.next().await.last_result(), "(no output)");
}
