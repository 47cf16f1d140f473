"""MCP servers of both eras with their faults, the toolbox's jobs, and the gateway's tasks."""

import json

ABANDONED_CALL = """
import asyncio
call = asyncio.ensure_future(mcp.call("old/wait", port={port}))
await mcp.call("old/wait", port={other_port})
call.cancel()
"""


def play(world):
    world.configure(mcpRetryMs=10)
    world.start()
    # Its last listing is put off for 30 s, so it goes first.
    start_with(world, "restless", restless=world.fake_server("restless", restless=True))
    shake_hands(world)
    call(world)
    ask(world)
    go_remote(world)
    run_jobs(world)
    run_tasks(world)
    world.event("mcp/restless", "listing_due")


def start_with(world, session, **servers):
    """Makes a session that has just these servers."""
    world.configure(mcpServers=servers)
    world.create(session)
    world.api.get(f"/sessions/{session}/catalog")


def shake_hands(world):
    gate = world.gate()
    world.configure(mcpServers={"late": world.fake_server("late", stateless=True, start_gate=gate.port)})
    world.create("late")
    gate.reached()
    world.event("mcp/late", "requested", where=lambda purpose: "initialize" in json.dumps(purpose))
    gate.open()
    world.event("mcp/late", "page_listed")

    box = {"network": "off", "readOnlyRootfs": True, "startupTimeoutSec": 60}
    # Its terms are stored whether or not this machine can enforce them.
    limited = {"cpus": 0.5, "memoryMb": 512, "pidsLimit": 64}
    world.write(".mcp.json", json.dumps({"mcpServers": {"untrusted": {"command": "true"}}}))
    start_with(
        world,
        "odd",
        frail=world.fake_server("frail", probe="exit"),
        ancient=world.fake_server("ancient", version="1999-01-01"),
        unprobed={**world.fake_server("unprobed", stateless=True), "probe": False, "enabledTools": ["echo"]},
        boxed={**world.fake_server("boxed", log="/tmp/boxed.log"), "box": box, "enabledTools": ["pid"]},
        limited={**world.fake_server("limited", log="/tmp/limited.log"), "box": limited, "enabledTools": []},
    )
    world.chat("odd", "Use what there is.")
    (world.workspace / ".mcp.json").unlink()


def call(world):
    reading = {"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    old = world.fake_server("old", instructions="Be gentle.", tools=[reading])
    new = {**world.fake_server("new", stateless=True), "scope": "session", "disabledTools": ["huge"]}
    start_with(world, "calling", old=old, new=new)
    turn = world.say("calling", "Call the servers.")
    for tool in ("echo", "image", "fail", "refuse", "grow", "crash"):
        request = world.model.next()
        request.call(request.mcp_tool("old", tool), {})
    world.model.next().answer("Done.")
    world.output(turn)
    world.output(world.submit("calling", "tool", name="old/huge", arguments={"count": 40_000}))
    world.cell("calling", "await mcp.read('new', 'note://1')")
    turn = world.submit("calling", "command", command_id="old:greet", arguments="Ada")
    world.model.next().answer("Hello, Ada.")
    world.output(turn)

    first, second = world.gate(), world.gate()
    turn = world.submit(
        "calling", "cell", code=ABANDONED_CALL.format(port=first.port, other_port=second.port)
    )
    first.reached()
    second.reached()
    second.open()
    world.output(turn)
    world.event("session/calling", "errand_cancelled")

    world.ok("reload", "calling")
    start = world.position()
    world.ok("mcp", "restart", "old")
    world.event("mcp/old", "connected", start)


def ask(world):
    for server in ("old", "new"):
        turn = world.submit("calling", "tool", name=f"{server}/ask")
        world.in_state("calling", "awaiting_approval")
        world.ok("answer", "calling", "name=Ada")
        world.in_state("calling", "idle")
        assert "Ada" in world.output(turn)
    world.submit("calling", "tool", name="new/ask")
    world.in_state("calling", "awaiting_approval")
    world.ok("interrupt", "calling")
    world.event("mcp/new", "withdrawn")
    world.in_state("calling", "idle")


def go_remote(world):
    start_with(
        world,
        "remote",
        remote=world.remote_server("remote"),
        locked=world.remote_server("locked", oauth=True),
    )
    world.output(world.submit("remote", "tool", name="remote/echo"))
    assert world.turn(world.submit("remote", "tool", name="locked/echo"))["state"] == "failed"
    world.kill_daemon()
    world.start()
    world.event("mcp/remote", "disconnected", where=lambda data: data["cause"] == "severed")


def run_jobs(world):
    gate = world.gate()
    start_with(world, "jobs")
    world.chat("jobs", "Start a job.", ("shell", {"command": gate.bash, "background": True}))
    gate.reached()
    gate.open()
    world.model.next().answer("The job has ended.")
    world.in_state("jobs", "idle")


def run_tasks(world):
    world.configure(mcpServers={"guest": world.fake_server("guest")}, taskConcurrency=1)
    gate, place = world.gate(), str(world.workspace)
    held = {"command": f"echo begun; {gate.bash}"}
    world.api.put("/tasks/held", {"tool": "shell", "arguments": held, "workspace": place})
    gate.reached()
    world.api.put("/tasks/never", {"tool": "guest/echo", "workspace": place})
    world.api.put("/tasks/queued", {"tool": "guest/echo", "arguments": {"text": "hi"}, "workspace": place})
    world.api.ok("DELETE", "/tasks/never")
    world.api.ok("DELETE", "/tasks/held")
    assert world.api.get("/tasks/queued?wait=30")["state"] == "completed"
    # A stream gets a snapshot after 256 KiB.
    world.api.post("/tools/guest%2Fpid/invoke", {"text": "long " * 54_000})
    for tool in ("refuse", "crash"):
        world.api.post(f"/tools/guest%2F{tool}/invoke")
    world.ok("mcp", "remove", "guest")
    world.event("mcp/guest", "guest_leaving")
