"""A plain HTTP client for the daemon of one home."""

import contextlib
import http.client
import json
import time
from urllib.parse import urlsplit

from . import PATIENCE_SECONDS


class Response:
    def __init__(self, response):
        self.status = response.status
        self.headers = response.headers
        self.content = response.read()

    def json(self):
        return json.loads(self.content) if self.content else None


class Api:
    def __init__(self, home):
        self.home = home

    def address(self):
        return json.loads((self.home / "daemon.json").read_text())

    @contextlib.contextmanager
    def open(self, method, path, body=None, headers=None):
        """Yields the response unread. A body is JSON unless it is bytes. A header of None is left out."""
        address = self.address()
        usual = {"authorization": f"Bearer {address['token']}", "content-type": "application/json"}
        headers = {name: value for name, value in {**usual, **(headers or {})}.items() if value is not None}
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        connection = http.client.HTTPConnection(urlsplit(address["url"]).netloc, timeout=PATIENCE_SECONDS)
        with contextlib.closing(connection):
            connection.request(method, path, body, headers)
            with connection.getresponse() as response:
                yield response

    def send(self, method, path, body=None, headers=None):
        with self.open(method, path, body, headers) as response:
            return Response(response)

    def ok(self, method, path, body=None, headers=None):
        response = self.send(method, path, body, headers)
        assert response.status < 300, f"{method} {path}: {response.status} {response.content}"
        return response.json()

    def get(self, path):
        return self.ok("GET", path)

    def put(self, path, body):
        return self.ok("PUT", path, body)

    def post(self, path, body=None):
        return self.ok("POST", path, body or {})

    def items(self, path):
        return self.get(path)["items"]

    @contextlib.contextmanager
    def events(self, path, headers=None):
        """Yields an iterator of server-sent events, each with its `event`, `data` and perhaps `id`."""
        with self.open("GET", path, headers=headers) as response:
            assert response.status == 200, f"GET {path}: {response.status} {response.read()}"
            yield events_in(response)


def events_in(response):
    # The daemon's keep-alive comments would keep the socket's own timeout from ever passing.
    deadline = time.monotonic() + PATIENCE_SECONDS
    fields = {}
    for line in response:
        assert time.monotonic() < deadline, "the event that was waited for did not come"
        name, _, value = line.decode().rstrip("\r\n").partition(":")
        if name:
            fields[name] = value.lstrip(" ")
        elif fields.get("data"):
            yield {**fields, "data": json.loads(fields["data"])}
            fields = {}
