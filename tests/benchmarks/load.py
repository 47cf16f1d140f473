"""Measures the daemon under load. usage: load.py RELUME [commits] [storage] [waits] [memory]"""

import contextlib
import http.client
import http.server
import json
import multiprocessing
import os
import random
import resource
import socket
import string
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

GIGABYTE = 10**9
STEPS = 500
ENTRY_HEADER_BYTES = 38


class Model(http.server.BaseHTTPRequestHandler):
    """Answers every request at once, except that it holds one which ends in "hold", and works on "work"."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if str(body["messages"][-1]["content"]).endswith("hold"):
            threading.Event().wait()
        choice = {"index": 0, "delta": {"content": "ok"}, "finish_reason": "stop"}
        results = sum(message["role"] == "tool" for message in body["messages"])
        if results < STEPS and {"role": "user", "content": "work"} in body["messages"]:
            function = {"name": "shell", "arguments": json.dumps({"command": f"echo {results}"})}
            choice["delta"] = {"tool_calls": [{"index": 0, "id": f"call{results}", "function": function}]}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, *_):
        pass


class Client:
    def __init__(self, address):
        self.headers = {"Authorization": "Bearer " + address["token"]}
        self.host = address["url"].removeprefix("http://")
        self.connection = http.client.HTTPConnection(self.host)

    def ask(self, method, path, body=None, statuses=(200, 201, 202)):
        self.connection.request(method, path, body and json.dumps(body), self.headers)
        response = self.connection.getresponse()
        text = response.read()
        assert response.status in statuses, text
        return text

    def give(self, session, wait=80, statuses=(202,), **body):
        self.ask("PUT", f"/sessions/{session}/inputs/{os.urandom(8).hex()}?wait={wait}", body, statuses)


class Daemon:
    def __init__(self, folder, model):
        self.home, self.workspace = folder / "home", folder / "workspace"
        self.home.mkdir()
        self.workspace.mkdir()
        url = f"http://127.0.0.1:{model.server_port}/v1"
        provider = {"protocol": "chat_completions", "baseUrl": url, "apiKey": "key", "contextWindow": 10**7}
        config = {"model": "mock/model", "providers": {"mock": provider}, "python": sys.executable}
        config["approval"] = "auto"
        (self.home / "config.json").write_text(json.dumps(config))

    def run(self, *words):
        environment = {**os.environ, "RELUME_HOME": str(self.home)}
        return subprocess.run([sys.argv[1], *words], env=environment, check=True, capture_output=True).stdout

    def start(self):
        began = time.monotonic()
        self.run("daemon", "start")
        self.address = json.loads((self.home / "daemon.json").read_text())
        return time.monotonic() - began

    def create(self, client, session):
        client.ask("PUT", f"/sessions/{session}", {"workspace": str(self.workspace)})

    def journal_bytes(self):
        total = 0
        for folder, _, names in os.walk(self.home / "journal"):
            for name in set(names) - {"ballast"}:
                with contextlib.suppress(FileNotFoundError):
                    total += Path(folder, name).stat().st_blocks * 512
        return total

    def megabytes(self, figure="VmRSS"):
        status = Path(f"/proc/{self.address['pid']}/status").read_text()
        return int(status.split(figure + ":")[1].split()[0]) * 1024 / 1e6


@contextlib.contextmanager
def started():
    model = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(Path(folder), model)
        daemon.start()
        try:
            yield daemon, Client(daemon.address)
        finally:
            daemon.run("daemon", "stop", "--all")
            model.shutdown()


def noise(length):
    """Lines of random letters, digits and marks, which hardly compress."""
    alphabet = (string.ascii_letters + string.digits + string.punctuation + " \n").encode()
    return random.randbytes(length).translate((alphabet * 3)[:256]).decode()


def commits():
    """Each entry of the log is one sync. A tracer would count more, as it slows the daemon."""
    with started() as (daemon, client):
        daemon.create(client, "s")
        client.give("s", kind="message", text="work")
        log, offset, entries = (daemon.home / "journal/log/0000000000000000.log").read_bytes(), 0, 0
        while log.startswith(b"\xff\xa8", offset):
            offset += ENTRY_HEADER_BYTES + sum(struct.unpack_from("<QQ", log, offset + 10))
            entries += 1
        print(f"{entries / STEPS:.2f} commits for each shell step")


def storage():
    inputs = {
        "cells": lambda text: {"kind": "cell", "code": "#" + text.replace("\n", " ")},
        "messages": lambda text: {"kind": "message", "text": text.replace("@", "a")},
    }

    def stored_bytes(make, length, count):
        with started() as (daemon, client):
            for number in range(count):
                daemon.create(client, f"s{number // 50}")
                client.give(f"s{number // 50}", **make(noise(length)))
            return daemon.journal_bytes()

    for name, make in inputs.items():
        for length, count in [(100_000, 300), (20_000, 1000)]:
            total, bare = stored_bytes(make, length, count), stored_bytes(make, 20, count)
            print(f"{count} {name} of {length} bytes take {total / length / count:.2f} times their size")
            print(f"as many of 20 bytes take {bare / 1e6:.1f} MB")


def write_until(address, stop, length):
    client = Client(address)
    while not stop.is_set():
        client.give("busy", kind="cell", code="#" + noise(length).replace("\n", " "))


def waits():
    """One client writes large cells and one small ones, while a third reads every 2 ms."""
    with started() as (daemon, client):
        for session in ["busy", "idle"]:
            daemon.create(client, session)
        client.give("idle", kind="cell", code="1")
        stop, times = multiprocessing.Event(), []
        writers = [
            multiprocessing.Process(target=write_until, args=(daemon.address, stop, length), daemon=True)
            for length in [200_000, 900]
        ]
        for writer in writers:
            writer.start()
        while len(times) % 500 or daemon.journal_bytes() < 1.1 * GIGABYTE:
            assert all(writer.is_alive() for writer in writers)
            began = time.monotonic()
            client.ask("GET", "/sessions/idle/history" if len(times) % 2 else "/health")
            times.append((time.monotonic() - began) * 1e3)
            time.sleep(0.002)
        stop.set()
        for writer in writers:
            writer.join()
        times.sort()
        median, rare, slow = (
            times[len(times) // 2],
            times[len(times) * 999 // 1000],
            sum(ms > 50 for ms in times),
        )
        print(f"{len(times)} reads, {slow} over 50 ms")
        print(f"median {median:.1f} ms, p99.9 {rare:.1f}, most {times[-1]:.1f}")
        os.kill(daemon.address["pid"], 9)
        print(f"a start after a kill takes {daemon.start():.2f} s")
        events = json.loads(Client(daemon.address).ask("GET", "/journal?before=end&limit=1"))["items"][0][
            "position"
        ]
        daemon.run("daemon", "stop")
        (daemon.home / "journal/sled/state").unlink()
        print(f"a start that rebuilds sled from {events} events takes {daemon.start():.2f} s")


def memory():
    with started() as (daemon, client):
        client.ask(
            "POST", "/markdown", {"texts": [{"text": "*a* " * 32_000}] * 55 + [{"text": "*a* " * 200_000}]}
        )
        print(f"8 MB of Markdown: at most {daemon.megabytes('VmHWM'):.0f} MB")
    with started() as (daemon, client):
        daemon.create(client, "s")
        client.give("s", wait=0, kind="message", text="hold")
        for _ in range(256):
            client.give("s", wait=0, statuses=(202, 429), kind="message", text=noise(10**6).replace("@", "a"))
        print(f"256 messages of 1 MB for one queue: at most {daemon.megabytes('VmHWM'):.0f} MB")
    with started() as (daemon, client):
        fresh = daemon.megabytes()
        for number in range(3000):
            daemon.create(client, f"s{number}")
        created = daemon.megabytes()
        time.sleep(135)
        print(f"3,000 new sessions: from {fresh:.0f} MB to {created:.0f}, and idle {daemon.megabytes():.0f}")
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        for path in ["/sessions/s{}/events", "/sessions/s{}/events?state=true", "/events"]:
            daemon.run("daemon", "stop")
            daemon.start()
            before, streams = daemon.megabytes(), []
            for number in range(2000):
                streams.append(socket.create_connection(client.host.split(":")))
                head = f"GET {path.format(number)} HTTP/1.1\r\nHost: localhost\r\n"
                streams[-1].sendall(
                    f"{head}Authorization: {client.headers['Authorization']}\r\n\r\n".encode()
                )
                assert b"200 OK" in streams[-1].recv(65536)
            each = (daemon.megabytes() - before) * 1e6 / 1024 / len(streams)
            print(f"{path.format('')}: {each:.0f} KiB for each idle stream")
            for stream in streams:
                stream.close()


if __name__ == "__main__":
    for part in [commits, storage, waits, memory]:
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part()
