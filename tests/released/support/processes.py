"""Finds, ends and waits for processes that are not the test's own children. It needs Linux."""

import contextlib
import os
import select
import signal
from pathlib import Path

from . import PATIENCE_SECONDS


def with_variable(name, value):
    """Returns the ids of the processes that were started with that variable."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"{name}={value}".encode() in (folder / "environ").read_bytes().split(b"\0"):
                found.append(int(folder.name))
    return found


def has_ended(pid, within_seconds=0):
    try:
        descriptor = os.pidfd_open(pid)
    except ProcessLookupError:
        return True
    try:
        return bool(select.select([descriptor], [], [], within_seconds)[0])
    finally:
        os.close(descriptor)


def wait_for_end(pid):
    assert has_ended(pid, PATIENCE_SECONDS), f"process {pid} does not end"


def kill(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    wait_for_end(pid)


def program_of(pid):
    """Returns None if the process has ended."""
    with contextlib.suppress(OSError):
        return Path(os.readlink(f"/proc/{pid}/exe"))


def command_line_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ").decode()[:200]
