"""Gives each cell working standard streams, whatever the last one did to them."""

from __future__ import annotations

import io
import os
import sys

NAMES = ("stdin", "stdout", "stderr")


class Streams:
    def __init__(self) -> None:
        self.spares = [os.dup(descriptor) for descriptor in range(len(NAMES))]

    def reopen_closed(self) -> None:
        """A stream that a cell has redirected, and that is still open, is left as it is."""
        for descriptor, name in enumerate(NAMES):
            try:
                os.fstat(descriptor)
            except OSError:
                os.dup2(self.spares[descriptor], descriptor)
            if is_closed(getattr(sys, f"__{name}__", None)):
                raw = io.FileIO(descriptor, "r" if name == "stdin" else "w", closefd=False)
                setattr(sys, f"__{name}__", io.TextIOWrapper(raw, "utf-8", "replace", write_through=True))
            if is_closed(getattr(sys, name, None)):
                setattr(sys, name, getattr(sys, f"__{name}__"))


def is_closed(stream: object) -> bool:
    try:
        return stream is None or getattr(stream, "closed", False) is True
    except Exception:
        # A stream whose buffer was detached raises this.
        return True
