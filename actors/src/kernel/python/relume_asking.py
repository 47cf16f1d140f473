"""Requests from cells to the daemon, from any thread or event loop.

A thread does the reading and writing, where no interrupt can cut a message in two. It ends soon after the
last request, since a kernel with a thread is never released.
"""

from __future__ import annotations

import _thread
import collections
import contextlib
import os
import select

from relume_channel import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import Future

# The rest wait here, so that a large `gather` is not refused by a server's limit.
MOST_IN_FLIGHT = 64
# So that calls in a loop do not each pay for a thread.
LINGER_SECONDS = 0.01


class Asker:
    def __init__(self, monitor: Channel) -> None:
        self.monitor = monitor
        self.pid = os.getpid()
        self.lock = _thread.allocate_lock()
        self.waiting: collections.deque[tuple[str, Future[str]]] = collections.deque()
        self.in_flight: dict[int, Future[str]] = {}
        self.cancelled: set[int] = set()
        self.count = 0
        self.is_running = False
        self.woken, self.wake = os.pipe()
        for descriptor in (self.wake, monitor.outgoing):
            os.set_blocking(descriptor, False)

    async def ask(self, request: str) -> str:
        import asyncio
        import threading

        if os.getpid() != self.pid:
            raise RuntimeError("this works only in the kernel's own process")
        answer: Future[str] = asyncio.get_running_loop().create_future()
        try:
            with self.lock:
                self.waiting.append((request, answer))
                if self.is_running:
                    self.nudge()
                else:
                    threading.Thread(target=self.serve, name="mcp", daemon=True).start()
                    self.is_running = True
            return await answer
        except BaseException:
            answer.cancel()
            self.nudge()
            raise

    def nudge(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self.wake, b".")

    def serve(self) -> None:
        is_quiet = False
        while self.send_what_is_due(is_quiet):
            writers = [self.monitor.outgoing] if self.monitor.unsent else []
            patience = None if self.in_flight or writers else LINGER_SECONDS
            readable = select.select([self.monitor.incoming, self.woken], writers, [], patience)[0]
            is_quiet = not readable
            self.monitor.flush()
            if self.woken in readable:
                os.read(self.woken, 4096)
            if self.monitor.incoming in readable and not self.monitor.fill():
                return
            while message := self.monitor.take():
                self.deliver(*message)

    def send_what_is_due(self, is_quiet: bool) -> bool:
        """False once nothing is open."""
        for number, answer in self.in_flight.items():
            if answer.cancelled() and number not in self.cancelled:
                self.cancelled.add(number)
                self.monitor.send("cancel", number)
        with self.lock:
            while self.waiting and len(self.in_flight) < MOST_IN_FLIGHT:
                request, answer = self.waiting.popleft()
                if not answer.cancelled():
                    self.count += 1
                    self.in_flight[self.count] = answer
                    self.monitor.send("ask", [self.count, request])
            self.is_running = bool(self.in_flight or self.monitor.unsent or not is_quiet)
            return self.is_running

    def deliver(self, number: int, text: str) -> None:
        self.cancelled.discard(number)
        answer = self.in_flight.pop(number)
        # The loop of an `asyncio.run` that has ended is closed.
        with contextlib.suppress(RuntimeError):
            answer.get_loop().call_soon_threadsafe(lambda: None if answer.done() else answer.set_result(text))
