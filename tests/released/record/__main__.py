"""Records what is missing from tests/fixtures/format-1/. A fixture that is there is never written again.

In tests/released/, with builds of commit 435007f and of its examples/service.rs:

    python3 -m record RELUME SERVICE

It needs bubblewrap and /usr/bin/python3, and takes about a minute.
"""

import argparse
import functools
from pathlib import Path

from support.fixture import archive_of, empty_world

from . import agents, branches, conversations, in_flight, interface, kernels, rewritten, servers, service
from .archive import close_and_pack

# This path is in the journals, so it must be one that says nothing of the machine.
PYTHON = "/usr/bin/python3"


def main():
    parser = argparse.ArgumentParser(description="Records the fixtures of format 1.")
    parser.add_argument("relume", type=Path)
    parser.add_argument("service", type=Path)
    arguments = parser.parse_args()
    binary = arguments.relume.resolve()
    scenes = {
        "conversations": conversations.play,
        "agents": agents.play,
        "branches": branches.play,
        "kernels": kernels.play,
        "servers": servers.play,
        "killed": in_flight.play,
        "imported": rewritten.play_import,
        "purged": rewritten.play_purge,
        "embedded": functools.partial(service.play, program=arguments.service.resolve()),
    }
    for name, play in scenes.items():
        if archive_of(name).exists():
            continue
        with empty_world(name, binary) as world:
            world.python = PYTHON
            world.configure(python=PYTHON)
            play(world)
            close_and_pack(world, name, is_killed=name == "killed")
        print(f"Recorded {archive_of(name).name}.")
    interface.record(binary)


main()
