"""The binary under test: its daemon, its HTTP API and its `journal verify`."""

import collections
import http.client
import json
import os
import subprocess
import threading
from urllib.parse import quote, urlsplit

import seccomp

# This only makes a broken run end.
PATIENCE_SECONDS = 120
READY_LINE = "the daemon is ready"


class Failure(Exception):
    """relume broke its promise. Any other exception is a fault of the test or of its machine."""


class Binary:
    def __init__(self, path, scratch):
        self.path = path
        self.scratch = scratch

    def spawn(self, home, *arguments):
        return subprocess.Popen(
            [self.path, *arguments],
            env={"PATH": os.defpath, "HOME": self.scratch, "TMPDIR": self.scratch, "RELUME_HOME": home},
            cwd=self.scratch,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )

    def verify(self, home):
        with self.spawn(home, "journal", "verify") as process:
            try:
                output, _ = process.communicate(timeout=PATIENCE_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                raise Failure("`journal verify` does not end") from None
        if process.returncode != 0:
            raise Failure(f"`journal verify` exits with {process.returncode}: {output}")


class Daemon:
    """A daemon in the foreground. A held one waits at each sync until its `listener` is answered."""

    def __init__(self, binary, home, held=False):
        self.home = home
        self.listener = None
        if held:
            self.process, self.listener = seccomp.spawn_held(lambda: binary.spawn(home, "daemon", "run"))
        else:
            self.process = binary.spawn(home, "daemon", "run")
        self.address = None
        self.last_lines = collections.deque(maxlen=3)
        self.ready_or_ended = threading.Event()
        self.log_reader = threading.Thread(target=self.read_log, daemon=True)
        self.log_reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.log_reader.join()
        if self.listener is not None:
            os.close(self.listener)

    def read_log(self):
        with self.process.stdout as log:
            for line in log:
                self.last_lines.append(line)
                if READY_LINE in line:
                    self.address = json.loads((self.home / "daemon.json").read_text())
                    self.ready_or_ended.set()
        self.ready_or_ended.set()

    def wait_until_ready(self):
        self.ready_or_ended.wait(PATIENCE_SECONDS)
        if self.address is None:
            raise Failure(f"the daemon does not start: {''.join(self.last_lines)}")

    def stop(self):
        self.process.terminate()
        # The log ends with the process, and waiting for that needs no polling.
        self.log_reader.join(PATIENCE_SECONDS)
        if self.log_reader.is_alive() or self.process.wait() != 0:
            raise Failure(f"the daemon does not stop cleanly: {''.join(self.last_lines)}")

    def kill(self):
        self.process.kill()
        self.process.wait()


class Client:
    """One connection to a daemon that is ready."""

    def __init__(self, daemon):
        host = urlsplit(daemon.address["url"]).netloc
        self.connection = http.client.HTTPConnection(host, timeout=PATIENCE_SECONDS)
        self.headers = {
            "Authorization": f"Bearer {daemon.address['token']}",
            "Content-Type": "application/json",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def request(self, method, path, body, expected_status):
        try:
            self.connection.request(method, path, body, self.headers)
            response = self.connection.getresponse()
            content = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise Failure(f"{method} {path} gets no answer: {error!r}") from None
        if response.status != expected_status:
            raise Failure(f"{method} {path} gets {response.status}, not {expected_status}: {content[:300]}")
        return json.loads(content)

    def get(self, path):
        return self.request("GET", path, None, 200)

    def put(self, path, body, expected_status):
        return self.request("PUT", path, json.dumps(body).encode(), expected_status)

    def items(self, path):
        """Yields the items of all pages of a list."""
        page = self.get(f"{path}?limit=1000")
        yield from page["items"]
        while page["items"] and page["next"] is not None:
            page = self.get(f"{path}?limit=1000&after={quote(str(page['next']))}")
            yield from page["items"]
