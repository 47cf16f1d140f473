"""Journals that `journal import` and `journal purge` wrote, with the events that only those make."""

import shutil

from . import in_flight


def play_import(world):
    in_flight.play(world)
    backup = world.folder / "backup.jsonl"
    world.ok("journal", "export", backup)
    world.ok("daemon", "stop", "--all")
    shutil.rmtree(world.home)
    world.home.mkdir()
    world.configure()
    world.ok("journal", "import", backup)
    world.start()


def play_purge(world):
    world.configure(mcpServers={"fake": {**world.fake_server("fake"), "enabledTools": ["echo"]}})
    world.start()
    for session in ("reused", "source", "gone"):
        world.create(session)
        world.chat(session, "Keep a number.", ("python", {"code": "await mcp.call('fake/echo'); number = 1"}))
    world.ok("fork", "source", "--as", "orphan")
    world.chat("source", "This comes after the fork.")
    world.ok("rm", "reused", "source", "gone")
    world.create("reused")
    world.chat("reused", "Keep another.", ("python", {"code": "number = 2"}))
    world.ok("daemon", "stop")
    world.ok("journal", "purge")
    world.start()
    world.chat("orphan", "Go on after the purge.")
