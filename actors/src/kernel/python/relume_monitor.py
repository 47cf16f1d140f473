"""The process that speaks to the keeper, captures output and enforces timeouts.

It is separate from the executor because a cell can hold the interpreter's lock for ever, or crash it.
"""

from __future__ import annotations

import binascii
import contextlib
import fcntl
import json
import os
import select
import signal
import sys
import time

from relume_capture import Capture
from relume_channel import READ_BYTES, Channel, write_all
from relume_executor import Executor
from relume_processes import has_descendants, rest_of_group
from relume_release import Release

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

PROTOCOL_VERSION = 1
KEEPER_IN, KEEPER_OUT = 0, 1
# A pipe holds a mebibyte at most, so this many reads get all that was written before a given moment.
DRAIN_READS = 16
BACKLOG_BYTES = 1 << 12
LAST_OUTPUT_BYTES = 500
ESCALATE_AFTER_SECONDS = 2.0
LONGEST_WAIT_SECONDS = 3600.0
RESTORE_SECONDS = 600.0
MOST_NAMES_LISTED = 40


def main() -> None:
    cells, reports, asks, answers, output, lifeline = (os.pipe() for _ in range(6))
    pid = os.fork()
    if pid == 0:
        os.setpgid(0, 0)
        die_with_writer_of(lifeline[0])
        empty = os.open(os.devnull, os.O_RDONLY)
        for source, target in ((empty, 0), (output[1], 1), (output[1], 2)):
            os.dup2(source, target)
        for descriptor in (empty, cells[1], reports[0], asks[0], answers[1], *output, lifeline[1]):
            os.close(descriptor)
        Executor(Channel(cells[0], reports[1]), Channel(answers[0], asks[1])).serve()
        return
    with contextlib.suppress(OSError):
        os.setpgid(pid, pid)
    for descriptor in (cells[0], reports[1], asks[1], answers[0], output[1], lifeline[0]):
        os.close(descriptor)
    Monitor(pid, Channel(reports[0], cells[1]), Channel(asks[0], answers[1]), output[0]).serve()


def die_with_writer_of(pipe: int) -> None:
    """Has Linux kill this process group when the monitor is gone, whatever the cell is doing."""
    if sys.platform == "linux":
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


class Cell:
    def __init__(self, request: dict[str, Any]) -> None:
        self.call: int = request["call"]
        self.capture = Capture(**request["output"])
        self.timeout_ms: int | None = request["timeout_ms"]
        self.saved: str | None = request["saved"]
        self.due_at = self.deadline()
        self.restoring = False
        self.stopped_by: str | None = None
        self.escalations = 0
        self.started = False
        self.closing = False

    def deadline(self) -> float | None:
        return time.monotonic() + self.timeout_ms / 1000 if self.timeout_ms else None


class Monitor:
    def __init__(self, pid: int, executor: Channel, asker: Channel, output: int) -> None:
        self.pid = pid
        self.executor = executor
        self.asker = asker
        self.output = output
        self.requests = bytearray()
        self.cell: Cell | None = None
        self.release: Release | None = None
        self.copy: Release | None = None
        self.is_ending = False
        self.previous: Capture | None = None
        self.backlog = b""
        self.variables: dict[str, Any] | None = None
        self.wake_reader, wake_writer = os.pipe()
        for channel in (executor, asker):
            os.set_blocking(channel.incoming, False)
            os.set_blocking(channel.outgoing, False)
        os.set_blocking(wake_writer, False)
        os.set_blocking(output, False)
        signal.set_wakeup_fd(wake_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        self.readers: dict[int, Callable[[], bool]] = {
            output: self.read_output,
            executor.incoming: self.read_executor,
            asker.incoming: self.read_asker,
            KEEPER_IN: self.read_keeper,
            self.wake_reader: lambda: bool(os.read(self.wake_reader, READ_BYTES)),
        }

    def serve(self) -> None:
        ready = {"protocol": PROTOCOL_VERSION, "pid": self.pid, "python": sys.version.split()[0]}
        # The line break ends whatever a start-up script may have printed without one.
        send({"ready": ready}, prefix="\n")
        while (ended := os.waitpid(self.pid, os.WNOHANG))[0] == 0:
            writers = [channel.outgoing for channel in (self.executor, self.asker) if channel.unsent]
            for descriptor in select.select(list(self.readers), writers, [], self.seconds_to_wait())[0]:
                if descriptor in self.readers:
                    self.readers[descriptor]()
            self.executor.flush()
            self.asker.flush()
            self.check_timers()
            self.advance_release()
        while self.read_executor():
            pass
        self.report_end(os.waitstatus_to_exitcode(ended[1]))

    def seconds_to_wait(self) -> float | None:
        due = [at for at in (self.cell.due_at, self.cell.capture.next_live_at()) if at] if self.cell else []
        if self.release and not self.cell:
            due.append(self.release.due_at)
        return min(max(0.0, min(due) - time.monotonic()), LONGEST_WAIT_SECONDS) if due else None

    def read(self, descriptor: int) -> bytes:
        """Returns what there is to read. A descriptor that has reached its end is no longer watched."""
        try:
            data = os.read(descriptor, READ_BYTES)
        except BlockingIOError:
            return b""
        if not data:
            self.readers.pop(descriptor, None)
        return data

    def read_keeper(self) -> bool:
        data = self.read(KEEPER_IN)
        if not data:
            self.end_executor()
            self.stop_cell("interrupt")
        self.requests += data
        if b"\n" in data:
            *lines, self.requests = self.requests.split(b"\n")
            for request in map(json.loads, lines):
                if not self.is_ending:
                    self.handle_request(request)
        return bool(data)

    def handle_request(self, request: dict[str, Any]) -> None:
        if "run" in request:
            self.release = self.copy = None
            self.start_cell(request["run"])
        elif "variables" in request:
            self.variables = request["variables"]
        elif "save" in request:
            number, path, timeout_ms = request["save"]
            self.copy = Release(path, timeout_ms, force=True)
            self.executor.send("copy", number, self.copy.draft, self.copy.seconds, self.copy.force)
        elif "answer" in request:
            self.asker.send(*request["answer"])
            send({"asking": {"took": request["answer"][0]}})
        elif "release" in request:
            self.release = Release(**request["release"])
            if self.release.force:
                self.stop_cell("interrupt")
        elif self.cell and request.get("interrupt") == self.cell.call:
            self.stop_cell("interrupt")

    def end_executor(self) -> None:
        """The end of its input lets an idle executor exit in order, flushing its files."""
        if not self.is_ending:
            self.is_ending = True
            self.release = None
            self.executor.unsent.clear()
            os.close(self.executor.outgoing)

    def read_output(self) -> bool:
        data = self.read(self.output)
        if self.cell:
            self.cell.capture.write(data)
        else:
            self.backlog = (self.backlog + data)[-BACKLOG_BYTES:]
        return bool(data)

    def drain_output(self) -> None:
        for _ in range(DRAIN_READS):
            if not self.read_output():
                return

    def read_executor(self) -> bool:
        data = self.read(self.executor.incoming)
        self.executor.buffer += data
        while message := self.executor.take():
            if message[0] == "save":
                if self.release and self.release.requested_at == message[1]:
                    self.finish_release(self.release, *message[2:])
            elif message[0] == "copy":
                self.finish_copy(*message[1:])
            elif self.cell:
                self.handle_cell_report(self.cell, *message)
        return bool(data)

    def read_asker(self) -> bool:
        data = self.read(self.asker.incoming)
        self.asker.buffer += data
        while message := self.asker.take():
            send({"asking": {message[0]: message[1]}})
        return bool(data)

    def handle_cell_report(self, cell: Cell, kind: str, *details: Any) -> None:
        if kind == "started":
            cell.started = True
            cell.restoring = details[0]
            if cell.stopped_by:
                self.signal_group(signal.SIGINT)
            elif cell.restoring and cell.due_at:
                cell.due_at += RESTORE_SECONDS
        elif kind == "restored":
            cell.restoring = False
            if not cell.stopped_by:
                cell.due_at = cell.deadline()
            if details[0]:
                cell.capture.write(f"[Not restored in the new kernel: {listed(details[0])}]\n".encode())
        elif kind == "closing":
            if not cell.closing:
                cell.closing = True
                self.drain_output()
                cell.capture.end_line()
            cell.capture.write(details[0])
        elif cell.escalations < 2:  # After two, the executor has been killed, and its end is the result.
            self.finish_cell(cell, *details)

    def advance_release(self) -> None:
        if self.cell or not (release := self.release) or time.monotonic() < release.due_at:
            return
        if release.requested_at:
            self.finish_release(release, "failed", "the kernel did not answer")
        elif not release.force and has_descendants(self.pid):
            self.finish_release(release, "busy", "a child process is running")
        else:
            release.mark_requested()
            self.executor.send("save", release.requested_at, release.draft, release.seconds, release.force)

    def finish_copy(self, number: int, outcome: str, detail: Any) -> None:
        if self.copy:
            outcome, detail = self.copy.finish(outcome, detail)
            if outcome == "failed":
                send({"save_failed": [number, detail]})
            else:
                send({"saved": [number, listed(detail)]})

    def finish_release(self, release: Release, outcome: str, detail: Any) -> None:
        outcome, detail = release.finish(outcome, detail)
        if outcome in ("saved", "unchanged"):
            send({"released": {"unsaved": listed(detail)}})
            self.end_executor()
        elif outcome == "busy":
            if release.postpone():
                send({"release_deferred": detail})
        else:
            # The variables are worth more than the memory, so only a forced release goes on without them.
            self.release = None
            kind = "stopped_unsaved" if release.force else "release_deferred"
            send({kind: detail})

    def start_cell(self, request: dict[str, Any]) -> None:
        # A new call means that the last result is in the journal.
        if self.previous:
            self.previous.discard_file_unless_cut()
        self.drain_output()
        self.cell = Cell(request)
        if self.backlog:
            self.cell.capture.write(b"[printed since the last cell]\n" + self.backlog)
            self.cell.capture.end_line()
            self.cell.capture.write(b"[printed by this cell]\n")
            self.backlog = b""
        self.executor.send("run", request["code"], self.cell.saved, request["workspace"], self.variables)
        self.variables = None

    def stop_cell(self, reason: str) -> None:
        if (cell := self.cell) and not cell.stopped_by:
            cell.stopped_by = reason
            cell.due_at = time.monotonic() + ESCALATE_AFTER_SECONDS
            if cell.started:
                self.signal_group(signal.SIGINT)

    def check_timers(self) -> None:
        if not (cell := self.cell):
            return
        now = time.monotonic()
        if (live_at := cell.capture.next_live_at()) and live_at <= now:
            send({"call": cell.call, "text": cell.capture.take_live()}, prefix="~")
        if cell.due_at is None or now < cell.due_at:
            return
        if not cell.stopped_by:
            self.stop_cell("timeout")
            return
        cell.escalations += 1
        cell.due_at = now + ESCALATE_AFTER_SECONDS
        if cell.escalations == 1:
            # A subprocess may be what ignores the interrupt. Ending it first can save the variables.
            for pid in rest_of_group(self.pid):
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            self.signal_group(signal.SIGINT)
        else:
            self.signal_group(signal.SIGKILL)

    def signal_group(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(os.getpgid(self.pid), number)

    def finish_cell(
        self, cell: Cell, error: str | None, images: list[tuple[str, bytes]], ended: str | None = None
    ) -> None:
        self.drain_output()
        shown = [(kind, binascii.b2a_base64(data, newline=False).decode()) for kind, data in images]
        result = {"call": cell.call, "output": cell.capture.finish(), "error": error, "images": shown}
        send({"result": {**result, "stopped_by": cell.stopped_by, "ended": ended}})
        self.cell = None
        self.previous = cell.capture

    def report_end(self, status: int) -> None:
        if self.cell and self.cell.escalations >= 2:
            how = "did not respond to the interrupt and was killed"
        elif status < 0:
            how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            how = f"exited with status {status}"
        if self.cell and self.cell.restoring and self.cell.saved:
            # The file is set aside, since it would end the next kernel too.
            how += " while it restored its saved variables"
            with contextlib.suppress(OSError):
                os.replace(self.cell.saved, self.cell.saved + ".bad")
        if self.cell and (self.cell.started or self.cell.stopped_by):
            self.finish_cell(self.cell, error=None, images=[], ended=how)
        else:
            self.drain_output()
            printed = self.cell.capture.head if self.cell else self.backlog
            last_output = printed[-LAST_OUTPUT_BYTES:].decode("utf-8", "replace").strip()
            send({"ended_idle": f"{how}, after printing: {last_output}" if last_output else how})


def listed(names: list[tuple[str, str]]) -> str:
    more = [f"{len(names) - MOST_NAMES_LISTED} more"] if len(names) > MOST_NAMES_LISTED else []
    return "; ".join([f"{name} ({why})" for name, why in names[:MOST_NAMES_LISTED]] + more)


def send(frame: dict[str, object], prefix: str = "") -> None:
    write_all(KEEPER_OUT, (prefix + json.dumps(frame) + "\n").encode())
