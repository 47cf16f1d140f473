"""Runs a command with `--url` of a real daemon's /mcp. The suite sends no token, so a relay adds one."""

import contextlib
import json
import os
import pathlib
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading


class Relay(socketserver.StreamRequestHandler):
    """One request to a connection, with every header passed on as it is."""

    def handle(self):
        first, headers = self.rfile.readline(), []
        while (line := self.rfile.readline()).strip():
            headers.append(line)
        kept = [line for line in headers if not line.lower().startswith(b"connection:")]
        added = f"Authorization: Bearer {daemon['token']}\r\nConnection: close\r\n\r\n".encode()
        with socket.create_connection(("127.0.0.1", int(daemon["url"].rsplit(":")[-1]))) as upstream:
            upstream.sendall(first + b"".join(kept) + added)
            threading.Thread(target=copy, args=(self.rfile.read1, upstream), daemon=True).start()
            copy(upstream.recv, self.connection)
            with contextlib.suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)


def copy(read, sink):
    with contextlib.suppress(OSError, ValueError):
        while data := read(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


relume, *command = sys.argv[1:]
with tempfile.TemporaryDirectory() as home, socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
    os.environ["RELUME_HOME"], relay.daemon_threads = home, True
    subprocess.run([relume, "daemon", "start"], check=True)
    try:
        daemon = json.loads((pathlib.Path(home) / "daemon.json").read_text())
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        status = subprocess.run(
            [*command, "--url", f"http://127.0.0.1:{relay.server_address[1]}/mcp"]
        ).returncode
    finally:
        subprocess.run([relume, "daemon", "stop", "--all"], check=True)
sys.exit(status)
