"""Sorts a daemon's calls into kinds, by the call and its file's name."""

import os
import re
from pathlib import PurePath

RANDOM_INSTANT = "random instant"
END_OF_PHASE = "end of the phase"
OVERWRITTEN = " (grown, overwritten)"
# This matches a temporary file's suffix, a word of hex with a digit in it, and any other digits.
VARYING_PART = re.compile(r"(?<=\.tmp)\w{6}|(?<![^\W_])[0-9a-fA-F]*[0-9][0-9a-fA-F]*(?![^\W_])|[0-9]+")


class Classifier:
    """Follows the calls of one daemon.

    One state gets a kind of its own, since it is both brief and dangerous: a file has grown since its last
    sync, and sync_file_range has then sent an overwrite of its old part. A cut there takes back the growth
    and keeps the overwrite, so data that was moved from the old part to the new is in neither.
    """

    def __init__(self, root):
        self.root = root
        self.synced_sizes = {}
        self.overwritten = set()

    def kind_of(self, call):
        """It is None for a file that is not under `root`."""
        path = PurePath(call.path)
        if not path.is_relative_to(self.root):
            return None
        name = str(path.relative_to(self.root)).removeprefix("home/")
        kind = f"{call.name} {VARYING_PART.sub('*', name)}"

        if call.name == "sync_file_range" and path in self.synced_sizes:
            offset, length = call.arguments[1:3]
            if offset + length <= self.synced_sizes[path] < size_of(path):
                self.overwritten.add(path)
        elif call.name in ("fsync", "fdatasync"):
            self.synced_sizes[path] = size_of(path)
            if path in self.overwritten:
                self.overwritten.remove(path)
                return kind + OVERWRITTEN
        return kind


def size_of(path):
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0
