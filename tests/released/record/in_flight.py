"""Turns that stand at every kind of wait, for a daemon that is then killed.

Each session's first message names the session, by which a test tells their requests apart.
"""

import base64

from support.images import png
from support.world import PROVIDERS


def play(world):
    world.configure(
        mcpServers={"fake": {**world.fake_server("fake", stateless=True), "enabledTools": ["wait", "ask"]}}
    )
    world.start()
    # A clean stop puts all so far into sled. What follows is in the tail alone.
    world.create("cell", mcp=False)
    world.chat("cell", "I am cell.", ("python", {"code": "saved = 'before the kill'"}))
    world.ok("daemon", "stop", "--all")
    world.start()

    wait_for_the_model(world)
    wait_for_calls(world)
    wait_for_the_user(world)


def begin(world, session, mcp=False, **choices):
    world.create(session, mcp=mcp, **choices)
    world.say(session, f"I am {session}.")
    return world.model.next()


def wait_for_the_model(world):
    for provider in PROVIDERS:
        request = begin(world, provider, model=f"{provider}/model-1")
        request.call("shell", {"command": "echo first step"}, reasoning="One step first.")
        world.model.next()
    world.say("chat", "This waits in the queue.", images=[base64.b64encode(png(40)).decode()])

    begin(world, "compacting").answer("Noted.")
    world.submit("compacting", "compact")
    world.model.next()

    begin(world, "parent").answer("Noted.")
    world.cell("parent", "child = await agents.spawn('I am child.')")
    world.model.next()


def wait_for_calls(world):
    gate = world.gate()
    world.say("cell", "Run a long cell.")
    world.model.next().call("python", {"code": f"open('cell.runs', 'a').write('x')\n{gate.python}"})
    gate.reached()

    gate = world.gate()
    begin(world, "shell").call("shell", {"command": f"printf x >>shell.runs; {gate.bash}"})
    gate.reached()

    gate = world.gate()
    begin(world, "errand", mcp=True).call(
        "python", {"code": f"await mcp.call('fake/wait', port={gate.port})"}
    )
    gate.reached()

    gate = world.gate()
    task = {"tool": "shell", "arguments": {"command": f"printf x >>task.runs; {gate.bash}"}}
    world.api.put("/tasks/running", {**task, "workspace": str(world.workspace)})
    gate.reached()


def wait_for_the_user(world):
    begin(world, "approval", approval="ask").call(
        "shell", {"command": "printf x >>approval.runs; echo allowed"}
    )
    world.in_state("approval", "awaiting_approval")

    begin(world, "limit", max_steps=1).call("shell", {"command": "true"})
    world.in_state("limit", "paused")
