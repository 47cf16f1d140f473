"""The other processes of the kernel's Unix session."""

from __future__ import annotations

import contextlib
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def parents(is_wanted: Callable[[int], bool]) -> dict[int, int]:
    """Returns the parent of each wanted process that lives. A machine may have too many to read them all."""
    found = {}
    if not os.path.isdir("/proc/self"):
        with os.popen("exec /bin/ps -A -o pid=,ppid=,stat=") as listing:
            rows = [line.split() for line in listing]
        for pid, parent, state in rows:
            with contextlib.suppress(OSError):
                if not state.startswith("Z") and is_wanted(int(pid)):
                    found[int(pid)] = int(parent)
        return found
    for number in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, ValueError):
            if is_wanted(number):
                state, parent = read(f"/proc/{number}/stat").rpartition(") ")[2].split()[:2]
                if state != "Z":
                    found[number] = int(parent)
    return found


def children_of(pid: int) -> set[int] | None:
    """Returns None where the system does not list them."""
    try:
        lists = [read(f"/proc/{pid}/task/{thread}/children") for thread in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return None
    return {int(child) for children in lists for child in children.split()}


def read(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def rest_of_group(executor: int) -> list[int]:
    return list(parents(lambda pid: pid != executor and os.getpgid(pid) == executor))


def has_descendants(executor: int) -> bool:
    """Whether anything that a cell started still runs, even if its own parent has gone."""
    session = os.getsid(0)
    kernel = {executor, os.getpid(), os.getppid(), session}
    children = children_of(executor)
    candidates = parents(lambda pid: children is None or pid in children or os.getsid(pid) == session)
    for pid, parent in candidates.items():
        with contextlib.suppress(OSError):
            if pid not in kernel and (parent == executor or os.getsid(pid) == session):
                return True
    return False
