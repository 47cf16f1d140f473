"""What the released binary says of its own routes, commands and tools."""

import json

from support.help import commands_of
from support.interface import INTERFACE
from support.world import World


def record(binary):
    if INTERFACE.exists():
        return
    with World(binary) as world:
        world.start()
        described = {
            "openapi.json": world.api.get("/openapi.json"),
            "commands.json": commands_of(world),
            "toolbox.json": json.loads(world.ok("toolbox", "--schema")),
        }
    INTERFACE.mkdir()
    for file, content in described.items():
        (INTERFACE / file).write_text(json.dumps(content, separators=(",", ":")) + "\n")
    print("Recorded the interface.")
