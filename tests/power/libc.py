"""The system calls that Python's standard library lacks."""

import ctypes
import os

_library = ctypes.CDLL(None, use_errno=True)


def call(name, *arguments):
    """Calls a function of the C library, and raises OSError if it fails."""
    result = getattr(_library, name)(*arguments)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result
