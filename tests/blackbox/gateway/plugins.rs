use crate::support::*;

const SHAPES: &str = r#"
import dataclasses, enum, os, sys
from pathlib import Path
from typing import Annotated, Literal, Optional
from relume import tool
from _shared import GREETING

print("this is not a message")

class Unit(enum.Enum):
    METRE = "m"

@dataclasses.dataclass
class Point:
    x: float
    y: float = 0

@tool
def greet(name: Annotated[str, "Whom"], times: int = 1) -> str:
    """Greets someone."""
    return f"{GREETING} {name}" * times

@tool(name="measure")
async def _measure(points: list[Point], unit: Unit, mode: Literal["sum"] = "sum", file: Optional[Path] = None):
    return {"total": sum(point.x for point in points), "unit": unit, "file": file and file.name}

@tool
def leave(how: str) -> None:
    sys.exit(how) if how else 1 / 0

@tool("give")
def _give(what: "Later") -> "OnlyForTheChecker":
    return eval(what["code"])

class Later(__import__("typing").TypedDict):
    code: str
"#;

fn install(world: &World, name: &str, source: &str) {
    write_with_mode(&world.home.join("plugins").join(name), source, 0o644);
}

fn versioned(version: u32, gate: &Gate) -> String {
    format!(
        "from relume import tool\n@tool\ndef version(wait: bool = False):\n  if wait: {gate}\n  return {version}\n"
    )
}

async fn reload(world: &World) -> Value {
    answer(world.request(Method::POST, "/plugins/reload")).await.1["items"].take()
}

#[tokio::test]
async fn typed_functions_become_tools_for_programs_and_the_model() {
    let mut world = World::started(Protocol::Chat).await;
    install(&world, "shapes.py", SHAPES);
    install(&world, "_shared.py", "GREETING = 'hello'");
    std::fs::write(world.workspace.join("json.py"), "raise SystemExit('the workspace was imported')")
        .unwrap();
    let plugins = world.items("/plugins").await;
    let properties = json!({"name": {"type": "string", "description": "Whom"}, "times": {"type": "integer", "default": 1}});
    assert_eq!(
        (plugins.len(), &plugins[0]["tools"][1]["description"]),
        (1, &json!("Greets someone.")),
        "{plugins:?}"
    );
    assert_eq!(
        plugins[0]["tools"][1]["schema"],
        json!({"type": "object", "properties": properties, "required": ["name"]})
    );

    let measured =
        world.invoke("measure", json!({"points": [{"x": 1}, {"x": 0.5}], "unit": "m", "file": "a/b"})).await;
    assert_eq!(measured["structuredContent"], json!({"total": 1.5, "unit": "m", "file": "b"}));
    for (tool, arguments, why) in [
        ("greet", json!({}), "\"name\" is required"),
        ("greet", json!({"name": "x", "times": true}), "\"times\" must be of type integer"),
        ("greet", json!({"name": "x", "tims": 1}), "no argument \"tims\""),
        ("measure", json!({"points": [{"x": "1"}], "unit": "m"}), "\"points[0].x\" must be of type number"),
        ("measure", json!({"points": [], "unit": "km"}), "\"unit\" must be one of [\"m\"]"),
        ("give", json!({"what": {"code": "b'x'"}}), "a bytes, which has no form in JSON"),
        ("leave", json!({"how": "bye"}), "SystemExit: bye"),
        ("leave", json!({"how": ""}), "shapes.py\", line 29"),
    ] {
        assert_has(&world.refused(tool, arguments).await, &[why]);
    }
    let code = "[(n for n in (1, 2)), __import__('datetime').datetime(2030, 1, 2), os.environ['KEY']]";
    world.configure(|config| config["plugins"] = json!({"shapes": {"env": {"KEY": "given"}}}));
    assert_eq!(
        world.done("give", json!({"what": {"code": code}})).await,
        r#"[[1, 2], "2030-01-02T00:00:00", "given"]"#
    );
    world.say("work").await;
    world.model.next().await.call_tool("mcp_plugin-shapes_greet", json!({"name": "you"}));
    assert_eq!(world.model.next().await.last_result(), "hello you");
}

#[tokio::test]
async fn a_reload_swaps_a_plugin_reports_the_broken_and_keeps_the_rest() {
    let (world, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    install(&world, "good.py", &versioned(1, &gate));
    assert_eq!(world.done("version", json!({})).await, "1");
    install(&world, "good.py", &versioned(2, &gate));
    install(&world, "a.py", "def (");
    install(&world, "b.py", "from relume import tool\n@tool\ndef f(x): pass");
    install(&world, "c.py", "x = 1");
    let plugins = reload(&world).await;
    for (index, why) in ["SyntaxError", "the parameter x has no type", "no function marked with @tool"]
        .into_iter()
        .enumerate()
    {
        assert_has(text(&plugins[index]["error"]), &[why]);
    }
    assert_eq!((&plugins[3]["state"], world.done("version", json!({})).await), (&json!("ready"), "2".into()));

    install(&world, "a.py", &versioned(3, &gate));
    std::fs::remove_file(world.home.join("plugins/good.py")).unwrap();
    assert_eq!(reload(&world).await[0]["state"], "ready");
    assert_eq!(world.done("version", json!({})).await, "3");
    until(async || world.server("plugin-good").await.is_null()).await;
}

#[tokio::test]
async fn a_plugins_call_survives_a_kill_and_a_reload() {
    let (world, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    install(&world, "p.py", &versioned(1, &gate));
    world
        .put(
            "/tasks/t",
            json!({"tool": "version", "arguments": {"wait": true}, "workspace": world.workspace}),
        )
        .await;
    let at_gate = gate.reached().await;
    world.crash().await;
    install(&world, "p.py", &versioned(2, &gate));
    reload(&world).await;
    assert_eq!(world.done("version", json!({})).await, "2");
    drop(at_gate);
    assert_eq!(said(&world.task("t").await["result"]), "1");
    let path = format!("/servers?workspace={}", world.workspace.display());
    until(async || world.items(&path).await.len() == 1).await;
}

#[tokio::test]
async fn one_that_hangs_as_it_starts_is_waited_for_once() {
    let (mut world, gate) = (World::started(Protocol::Chat).await, Gate::new().await);
    install(&world, "good.py", &versioned(1, &gate));
    install(&world, "hangs.py", &gate.to_string());
    world.configure(|config| config["plugins"] = json!({"hangs": {"startupTimeoutMs": 1000}}));
    // Waiting each time would outlast the tests' patience.
    soon(async {
        for _ in 0..100 {
            assert_eq!(world.done("version", json!({})).await, "1");
        }
    })
    .await;
    assert_eq!(world.server("plugin-hangs").await["state"], "starting");
}
