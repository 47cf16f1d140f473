//! Commands in a terminal, and output as a terminal would leave it.

use crate::support::*;

/// Has the model call the shell, and go on reading job 1 until its output has `wanted`.
async fn until_shown(
    world: &World,
    mut request: Request,
    mut arguments: Value,
    wanted: &str,
) -> (Request, String) {
    let mut shown = String::new();
    while !shown.contains(wanted) {
        assert!(!shown.contains("exit code"), "no {wanted:?} in {shown:?}");
        request.call_tool("shell", arguments);
        request = world.model.next().await;
        shown += &request.last_result();
        arguments = json!({"action": "read", "job": 1, "timeout_ms": 20_000});
    }
    (request, shown)
}

fn typing(input: &str) -> Value {
    json!({"action": "write", "job": 1, "input": input})
}

#[tokio::test]
async fn pdb_is_driven_through_a_kill_and_each_line_is_typed_once() {
    let (world, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    world.write("workspace/a.py", "n = 41\nbreakpoint()\nprint('n is', n)\n");
    let input = world.say("debug").await;
    let start = json!({"command": "python3 a.py", "tty": true});
    let (request, _) = until_shown(&world, world.model.next().await, start, "(Pdb)").await;
    request.call_tool("shell", typing(&format!("!n += 1; {gate}\n")));
    let at_gate = gate.reached().await;
    world.crash().await;
    drop(at_gate);
    let (request, shown) = until_shown(&world, world.model.next().await, typing("c\n"), "exit code 0").await;
    assert_has(&shown, &["n is 42\n"]);
    request.answer("done");
    world.turn(&input).await;
    assert_eq!(world.notices().await, [""; 0], "the model has seen the end, so no notice wakes it");
}

#[tokio::test]
#[ignore = "needs git"]
async fn real_git_takes_answers_and_nothing_waits_on_a_pager_or_an_editor() {
    let mut world = World::new(Protocol::Chat).await;
    world.variables = ["PAGER", "GIT_EDITOR", "EDITOR"].map(|name| (name.into(), "sleep 999;".into())).into();
    world.begin().await;
    world.commit_all().await;
    world.on_host("git config core.pager 'sleep 999;' && echo four >>a.txt").await;
    let input = world.say("stage it").await;
    let start = json!({"command": "git add -p && git commit --amend && git log --stat", "tty": true});
    let (request, _) = until_shown(&world, world.model.next().await, start, "Stage this hunk").await;
    let (request, shown) = until_shown(&world, request, typing("y\n"), "exit code 0").await;
    assert!(shown.contains("4 insertions") && !shown.contains(['\x1b', '\r']), "{shown:?}");
    request.answer("done");
    world.turn(&input).await;
    let edits = "git commit -q --amend && git rebase -q -i --root && echo went on";
    assert_has(&world.shell(edits).await, &["went on"]);
    assert_has(&world.eval(&format!("!{edits}")).await, &["went on"]);
}

#[tokio::test]
async fn what_the_user_types_is_neither_stored_nor_shown_to_the_model() {
    let world = World::started(Protocol::Chat).await;
    let command = "read -p 'Name: ' name; read -sp 'Password: ' word; echo \"${#name} ${#word}\"";
    assert_has(&world.step("shell", json!({"command": command, "tty": true})).await, &["job 1: running"]);
    world.crash().await;
    for (prompt, typed, is_hidden) in [("Name:", "lovelace\n", false), ("Password:", "hunter2-x\n", true)] {
        let job = async || world.items("/sessions/s/jobs").await.remove(0);
        until(async || text(&job().await["screen"]).contains(prompt)).await;
        assert_eq!(job().await["hides_input"], is_hidden);
        assert_eq!(world.post("/sessions/s/jobs/1/input", json!({"input": typed})).await.0, 200);
    }
    world.model.next().await.call_tool("shell", json!({"action": "read", "job": 1}));
    let request = world.model.next().await;
    assert_has(&request.last_result(), &["[typed by the user]\nPassword", "8 9\n"]);
    request.answer("done");
    let dump = json!(world.dump().await).to_string();
    let files = files_under(&world.home).into_iter().filter_map(|file| std::fs::read(file).ok());
    for stored in files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).chain([dump]) {
        assert!(!stored.contains("lovelace") && !stored.contains("hunter2"));
    }
    for (job, wanted) in [(1, "has ended"), (7, "job")] {
        let (status, problem) =
            world.post(&format!("/sessions/s/jobs/{job}/input"), json!({"input": "x"})).await;
        assert!(status >= 400 && text(&problem["detail"]).contains(wanted), "{problem}");
    }
}

#[tokio::test]
async fn what_the_model_types_is_judged_by_the_rules() {
    let rules = json!({"allow": ["shell(bash)", "shell(ls)"], "deny": ["shell(rm)"]});
    let world = World::with_config(json!({"approval": "ask", "rules": rules})).await;
    world.step("shell", json!({"command": "bash --norc", "tty": true})).await;
    assert_has(&world.step("shell", typing("rm -r .\n")).await, &["denies it"]);
    assert_has(
        &tokio::join!(world.step("shell", typing("pwd")), world.decide("allow")).0,
        &["No Enter was sent"],
    );
    world.say("go on").await;
    world.model.next().await.call_tool("shell", typing("ls\n"));
    assert_eq!(world.held().await["arguments"]["input"], "ls\n");
}

#[tokio::test]
async fn the_user_sends_a_command_to_the_background() {
    let (world, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    assert_eq!(world.post("/sessions/s/background", json!({})).await.1["items"], json!([]));
    let (mut events, input) = (world.events(0).await, world.say("build").await);
    world.model.next().await.shell(&format!("echo begun; {}; echo ended", gate.command()));
    let at_gate = gate.reached().await;
    events.until("output").await;
    assert_eq!(world.post("/sessions/s/background", json!({})).await.1["items"][0]["job"], 1);
    let request = world.model.next().await;
    assert_has(&request.last_result(), &["begun\n", "sent it to the background"]);
    request.answer("I will wait");
    world.turn(&input).await;
    world.kill_daemon().await;
    drop(at_gate);
    world.start().await;
    world.model.next().await.call_tool("shell", json!({"action": "read", "job": 1}));
    assert_eq!(world.model.next().await.last_result(), "ended\n[job 1: exit code 0]");
}

#[tokio::test]
async fn a_read_waits_for_what_a_python_server_prints() {
    let (world, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    let command = format!("python3 -c \"{gate}; print('listening'); {gate}\"");
    world.step("shell", json!({"command": command, "background": true})).await;
    let read = world.step("shell", json!({"action": "read", "job": 1, "timeout_ms": 80_000}));
    let (result, ()) = tokio::join!(read, async {
        let at_gate = gate.reached().await;
        until(async || world.kinds().await.iter().filter(|kind| *kind == "tool_call").count() == 2).await;
        drop(at_gate);
    });
    assert_eq!(result, "listening\n[job 1: running]");
}

#[tokio::test]
async fn a_warning_between_thousands_of_redraws_reaches_the_model() {
    let world = World::started(Protocol::Chat).await;
    let bar = "for n in range(1500): print(f'\\r\\x1b[32m{n:4} of 1499 [##########]\\x1b[0m', end='')";
    let code = format!("{bar}\nprint('\\nwarning: low disk')\n{bar}\nprint()");
    world.write("workspace/bars.py", &code);
    let left = "1499 of 1499 [##########]\nwarning: low disk\n1499 of 1499 [##########]\n";
    assert_eq!(world.command_step("python3 bars.py").await, format!("{left}[exit code 0]"));
    assert_eq!(world.step("python", json!({"code": code})).await, left);
}
