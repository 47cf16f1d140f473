"""A place at which a cell, a command or a tool says that it is there, and waits to be let through."""

import socket

from . import PATIENCE_SECONDS


class Gate:
    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(PATIENCE_SECONDS)
        self.port = self.listener.getsockname()[1]
        self.python = f"__import__('socket').create_connection(('127.0.0.1', {self.port})).recv(1)"
        self.bash = f"cat </dev/tcp/127.0.0.1/{self.port}"
        self.waiting = None

    def reached(self):
        self.waiting, _ = self.listener.accept()

    def open(self):
        self.waiting.close()

    def close(self):
        if self.waiting:
            self.waiting.close()
        self.listener.close()
