"""The recorded homes in tests/fixtures/format-1/, and the one place where each can be opened."""

import contextlib
import fcntl
import json
import os
import shutil
import tarfile
from pathlib import Path

from . import REPOSITORY
from .world import World, json_lines

FIXTURES = REPOSITORY / "tests/fixtures/format-1"
# A journal names its workspaces by absolute path, and checkpoints are filed under a hash of that path.
PLACE = Path("/tmp/relume-fixture")


@contextlib.contextmanager
def empty_world(name, binary=None):
    """Yields a world in the fixture's place. Another run on this machine waits for its turn."""
    with contextlib.suppress(FileExistsError):
        PLACE.mkdir()
        PLACE.chmod(0o1777)
    lock = os.open(PLACE, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        folder = PLACE / name
        # A run that was killed leaves its folder behind.
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        with World(binary, folder) as world:
            yield world
    finally:
        os.close(lock)


def archive_of(name):
    return FIXTURES / f"{name}.tar.gz"


@contextlib.contextmanager
def unpacked(name):
    """Yields a world with the fixture's home and workspace, which no daemon has opened yet."""
    with empty_world(name) as world:
        with tarfile.open(archive_of(name)) as archive:
            # Newer versions of Python change modes unless they are told that the archive is trusted.
            archive.extraction_filter = lambda member, _: member
            for member in archive:
                member.uid, member.gid = os.getuid(), os.getgid()
                archive.extract(member, world.folder)
        # Without this, the daemon would take the fixture's age for its downtime, and pause each turn.
        (world.home / "heartbeat").touch()
        yield world


def expected(name, file):
    """Returns what the released binary printed, from the fixture's expected/ folder."""
    with tarfile.open(archive_of(name)) as archive:
        text = archive.extractfile(f"expected/{file}").read().decode()
    return json_lines(text) if file.endswith(".jsonl") else json.loads(text)
