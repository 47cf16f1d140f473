"""Kernels that save their variables, are released, die, and move into a sandbox."""

import os
import signal

from support import processes

# The file holds pickles of protocol 3 and source text, so any Python from 3.9 on can load these.
VARIABLES = """
import collections, json as codec
from fractions import Fraction

class Point:
    made = 0
    def __init__(self, x):
        self.x = x
        Point.made += 1

def double(number, factor=2):
    return number * factor

triple = lambda number: 3 * number
point = Point(21)
shared = [1, 2]
table = {"left": shared, "right": shared, "text": "Grüße", "bytes": b"\\0\\xff", "half": Fraction(1, 2)}
counts = collections.Counter("hello")
lines = (line for line in [])
"""
CRASHES_THE_SAVER = """
import os
class Fatal:
    def __reduce__(self):
        os._exit(1)
fatal = Fatal()
"""


def play(world):
    world.start()
    die(world)
    release(world)
    confine(world)
    # A stream gets a snapshot after 256 KiB.
    world.cell("released", "# A long cell.\n" * 18_000)
    world.create("saved")
    world.cell("saved", VARIABLES)


def die(world):
    world.create("dying")
    assert world.turn(world.submit("dying", "cell", code="import os; os._exit(3)"))["state"] == "failed"
    assert (
        world.turn(world.submit("dying", "cell", code="while True: pass", timeout_ms=20))["state"] == "failed"
    )

    # The kernel dies with a cell that it has not begun, so the cell goes to the next one.
    pid = int(world.cell("dying", "import os; os.getpid()"))
    os.kill(pid, signal.SIGSTOP)
    start = world.position()
    turn = world.submit("dying", "cell", code="import os; os.getpid()")
    world.event("kernel/dying", "cell_sent", start)
    processes.kill(pid)
    pid = int(world.output(turn).split()[-1])

    start = world.position()
    processes.kill(pid)
    world.event("kernel/dying", "reaped", start)
    world.chat("dying", "Hear of the loss.")

    world.cell("dying", CRASHES_THE_SAVER)
    world.ok("fork", "dying", "--as", "empty-fork")
    world.ok("rm", "dying")


def release(world):
    gate = world.gate()
    world.configure(kernelIdleMs=1)
    world.create("released")
    world.cell(
        "released", f"import threading\nthreading.Thread(target=lambda: {gate.python}).start()\nkept = 7"
    )
    gate.reached()
    world.event("kernel/released", "release_deferred")
    gate.open()
    world.event("kernel/released", "reaped")
    world.configure(kernelIdleMs=None)


def confine(world):
    access = {"network": "on", "write": ["out"], "read": ["~/.npmrc"], "hide": [".env"], "env": ["NPM_TOKEN"]}
    world.write("out/.keep", "")
    world.configure(sandboxAccess=access)
    world.create("boxed")
    world.chat("boxed", "Run outside.", ("python", {"code": "where = 'outside'"}))
    world.choose("boxed", sandbox="workspace")
    world.chat(
        "boxed", "Run inside.", ("python", {"code": "where = 'inside'"}), ("shell", {"command": "true"})
    )
    world.ok("fork", "boxed", "--as", "boxed-fork")
