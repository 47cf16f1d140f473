"""Standard modules that the kernel imports late, to start quickly and stay small."""

from __future__ import annotations

import sys


def import_standard(name: str) -> None:
    """Imports `name` so that no file in the workspace can stand in for it or for what it needs."""
    path = sys.path[:]
    sys.path[:] = [entry for entry in path if entry]
    try:
        __import__(name)
    finally:
        sys.path[:] = path
