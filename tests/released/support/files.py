"""Tells whether a folder has changed."""

import hashlib


def files_in(folder):
    """Returns the hash of each file by its path, and False for each folder."""
    return {
        str(path.relative_to(folder)): path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("*")
    }
