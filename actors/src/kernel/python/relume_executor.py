"""The process in which cells run. It has no thread of its own, and no part in the daemon's protocol."""

from __future__ import annotations

import ast
import builtins
import contextlib
import faulthandler
import linecache
import os
import signal
import sys
import tokenize  # noqa: F401 (linecache would import it late, when a workspace file could stand in for it)
import traceback
import types
import warnings

from relume_awaiting import EventLoop
from relume_channel import Channel
from relume_images import Images, is_picture

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OWN_FILE = "<relume>"
CO_COROUTINE = 0x80
PIECE_CHARACTERS = 1 << 18
SUMMARY_CHARACTERS = 300


class Executor:
    def __init__(self, monitor: Channel) -> None:
        self.monitor = monitor
        self.pid = os.getpid()
        # A real module, so that pickle and multiprocessing find what cells define.
        self.main = sys.modules["__main__"] = types.ModuleType("__main__")
        self.images = Images()
        self.event_loop: EventLoop | None = None
        self.cell_count = 0
        self.interruptible = False

    def serve(self) -> None:
        sys.argv[:] = [""]
        sys.path.insert(0, "")
        vars(builtins)["show"] = self.images.show
        vars(self.main)["__builtins__"] = builtins
        for stream in (sys.stdout, sys.stderr):
            # A start-up script may have put in streams of its own.
            with contextlib.suppress(Exception):
                stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
        faulthandler.enable(2)
        warnings.filterwarnings("ignore", message=".*non-interactive, and thus cannot be shown")
        signal.signal(signal.SIGINT, self.on_interrupt)
        while (code := self.next_cell()) is not None:
            self.run_cell(code)

    def next_cell(self) -> str | None:
        while (message := self.monitor.take()) is None:
            if self.event_loop and not self.event_loop.loop.is_closed():
                self.event_loop.run_until_readable(self.monitor.incoming)
            if not self.monitor.fill():
                return None
        return str(message[0])

    def on_interrupt(self, _signal: int, _frame: object) -> None:
        if self.interruptible:
            raise KeyboardInterrupt

    def run_cell(self, code: str) -> None:
        closing_text, error = "", None
        try:
            try:
                self.interruptible = True
                self.monitor.send("started")
                closing_text = self.describe(self.evaluate(code))
                self.images.show_open_figures()
            finally:
                self.interruptible = False
        except BaseException as raised:
            closing_text, error = describe_error(raised)
        if os.getpid() != self.pid:
            os._exit(0)  # The cell forked, and only the original may answer.
        signal.signal(signal.SIGINT, self.on_interrupt)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        # Not printed, because the cell may have closed or redirected its streams.
        for start in range(0, len(closing_text), PIECE_CHARACTERS):
            piece = closing_text[start : start + PIECE_CHARACTERS]
            self.monitor.send("closing", piece.encode("utf-8", "replace"))
        self.monitor.send("done", error, self.images.take())

    def evaluate(self, code: str) -> object:
        """Runs the statements, and returns the value of the last if it is an expression."""
        self.cell_count += 1
        name = f"<cell {self.cell_count}>"
        linecache.cache[name] = (len(code), None, [line + "\n" for line in code.split("\n")], name)
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        tree: Any = compile(code, name, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        last = tree.body.pop().value if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        parts = [compile(tree, name, "exec", flags, dont_inherit=True)]
        if last is not None:
            parts.append(compile(ast.Expression(last), name, "eval", flags, dont_inherit=True))
        if not any(part.co_flags & CO_COROUTINE for part in parts):
            return [eval(part, vars(self.main)) for part in parts][-1]
        if self.event_loop is None or self.event_loop.loop.is_closed():
            self.event_loop = EventLoop()
        return self.event_loop.run(self.evaluate_in_loop(parts))

    async def evaluate_in_loop(self, parts: list[types.CodeType]) -> object:
        for part in parts:
            value = eval(part, vars(self.main))
            if part.co_flags & CO_COROUTINE:
                value = await value
        return value

    def describe(self, value: object) -> str:
        if value is None:
            return ""
        vars(builtins)["_"] = value
        if is_picture(value):
            # Many such values have no picture to give, and their text is result enough.
            with contextlib.suppress(Exception):
                self.images.show(value)
        return repr(value) + "\n"


def describe_error(error: BaseException) -> tuple[str, str | None]:
    """The traceback without the kernel's own frames, and one line that sums it up."""
    if isinstance(error, SystemExit) and error.code in (None, 0):
        return "", None
    try:
        report = traceback.TracebackException.from_exception(error)
        report.stack = cells_part(report.stack)
        text = "".join(report.format())
        summary = next(line for line in report.format_exception_only() if not line.startswith(" "))
    except BaseException:
        # An exception's own methods can break the formatting, which must not cost the kernel.
        summary = type(error).__name__
        with contextlib.suppress(BaseException):
            summary += f": {error}"
        stack = "".join(cells_part(traceback.extract_tb(error.__traceback__)).format())
        text = f"Traceback (most recent call last):\n{stack}{summary}\n"
    return text, summary.strip()[:SUMMARY_CHARACTERS].encode("utf-8", "replace").decode()


def cells_part(stack: traceback.StackSummary) -> traceback.StackSummary:
    frames = [frame for frame in stack if frame.filename != OWN_FILE]
    while frames and not frames[0].filename.startswith("<cell "):
        frames.pop(0)
    return traceback.StackSummary(frames)
