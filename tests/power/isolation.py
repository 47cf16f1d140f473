"""Runs the test in mount and PID namespaces of its own.

When the first process of those ends, however it ends, Linux kills the rest, drops the mounts and frees their
loop devices. A daemon in there also cannot signal a stranger whose pid it finds in an old journal.
"""

import os
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import libc

CLONE_NEWNS = 0x20000
CLONE_NEWPID = 0x20000000
MS_REC = 0x4000
MS_PRIVATE = 0x40000
PR_SET_PDEATHSIG = 1
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run(function):
    """Calls `function` with an empty folder on tmpfs, and returns the exit status that it returns."""
    with tempfile.TemporaryDirectory(prefix="relume-power-") as folder:
        libc.call("unshare", CLONE_NEWPID)
        child = os.fork()
        if child == 0:
            run_as_first_process(function, Path(folder).resolve())
        for number in ENDING_SIGNALS:
            signal.signal(number, lambda *_: os.kill(child, signal.SIGKILL))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return 130 if status < 0 else status


def run_as_first_process(function, folder):
    status = 1
    try:
        # The parent answers Ctrl-C for all of them.
        os.setsid()
        libc.call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        libc.call("unshare", CLONE_NEWNS)
        libc.call("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)
        libc.call("mount", b"proc", b"/proc", b"proc", 0, None)
        libc.call("mount", b"tmpfs", bytes(folder), b"tmpfs", 0, b"mode=700")
        status = function(folder)
        sys.stdout.flush()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
