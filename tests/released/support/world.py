"""A folder with a home and a workspace, and the commands that run in it."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

from . import PATIENCE_SECONDS, REPOSITORY, processes
from .api import Api
from .gate import Gate
from .model import Model

KEY = "sk-scripted-model"
PROVIDERS = {"chat": "chat_completions", "responses": "responses", "messages": "messages"}
LAST_BREATH_SECONDS = 5


def binary_under_test():
    return Path(os.environ.get("RELUME_BINARY", REPOSITORY / "target/debug/relume")).resolve(strict=True)


class World:
    """Closing it stops everything, fails if a process is left, and removes the folder."""

    def __init__(self, binary=None, folder=None):
        self.binary = binary or binary_under_test()
        self.folder = folder or Path(tempfile.mkdtemp(prefix="relume-test-")).resolve()
        self.home = self.folder / "home"
        self.workspace = self.folder / "workspace"
        for own in (self.home, self.workspace):
            own.mkdir(parents=True, exist_ok=True)
        self.api = Api(self.home)
        self.model = Model()
        self.cleanups = contextlib.ExitStack()
        self.python = sys.executable
        self.variables = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(self.folder),
            "TMPDIR": str(self.folder),
            "RELUME_HOME": str(self.home),
        }
        providers = {
            name: {"protocol": protocol, "baseUrl": self.model.url, "apiKey": KEY}
            for name, protocol in PROVIDERS.items()
        }
        self.config = {}
        self.configure(model="chat/model-1", providers=providers, approval="auto", python=self.python)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        stopped = self.run("daemon", "stop", "--all") if self.processes() else None
        self.cleanups.close()
        self.model.close()
        left = [pid for pid in self.processes() if not processes.has_ended(pid, LAST_BREATH_SECONDS)]
        commands = [processes.command_line_of(pid) for pid in left]
        for pid in left:
            processes.kill(pid)
        shutil.rmtree(self.folder)
        assert not left, f"processes were left behind: {commands}; {stopped}"

    def processes(self):
        """Returns those that descend from this world's commands, since all of them inherit its HOME."""
        return processes.with_variable("HOME", self.folder)

    def configure(self, **keys):
        """Sets keys of config.json, and takes out those that are None."""
        self.config = {key: value for key, value in {**self.config, **keys}.items() if value is not None}
        (self.home / "config.json").write_text(json.dumps(self.config))

    def fake_server(self, name, **options):
        """Returns an entry for mcpServers. The server notes all that it gets in NAME.log, in the folder."""
        script = shutil.copy(REPOSITORY / "tests/servers/fake.py", self.folder)
        options = {"log": str(self.folder / f"{name}.log"), **options}
        return {"command": self.python, "args": [script, json.dumps(options)]}

    def remote_server(self, name, **options):
        """As `fake_server`, for a server on loopback that runs until the world is closed."""
        _, options = self.fake_server(name, **options)["args"]
        script = shutil.copy(REPOSITORY / "tests/servers/fake_http.py", self.folder)
        port = int(self.spawn(script, options, program=self.python).stdout.readline())
        return {"url": f"http://127.0.0.1:{port}/mcp", "enabledTools": ["echo"]}

    def write(self, name, content):
        path = self.workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def read(self, name):
        return (self.workspace / name).read_text()

    def gate(self):
        return self.cleanups.enter_context(contextlib.closing(Gate()))

    def spawn(self, *arguments, program=None, variables=None, **streams):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        child = subprocess.Popen(
            [str(word) for word in (program or self.binary, *arguments)],
            cwd=self.workspace,
            env={**self.variables, **(variables or {})},
            encoding="utf-8",
            **{**pipes, **streams},
        )
        self.cleanups.enter_context(child)
        self.cleanups.callback(child.kill)
        return child

    def run(self, *arguments, stdin="", **options):
        return finish(self.spawn(*arguments, **options), stdin)

    def ok(self, *arguments, **options):
        """Returns the stdout of a command that must succeed."""
        done = self.run(*arguments, **options)
        assert done.returncode == 0, done
        return done.stdout

    def json(self, *arguments):
        return json.loads(self.ok(*arguments, "--json"))

    def dump(self, *flags):
        return json_lines(self.ok("journal", "dump", "--json", *flags))

    def start(self):
        self.ok("daemon", "start")

    def kill_daemon(self):
        processes.kill(self.api.address()["pid"])

    def create(self, session, **choices):
        self.api.put(f"/sessions/{session}", {"workspace": str(self.workspace)})
        if choices:
            self.choose(session, **choices)

    def choose(self, session, **choices):
        path = f"/sessions/{session}/configuration"
        self.api.ok("PATCH", path, choices, {"if-match": self.api.send("GET", path).headers["etag"]})

    def submit(self, session, kind, **fields):
        """Returns the input's path, for `turn`."""
        path = f"/sessions/{session}/inputs/{uuid.uuid4().hex[:8]}"
        self.api.put(path, {"kind": kind, **fields})
        return path

    def say(self, session, text, **fields):
        return self.submit(session, "message", text=text, **fields)

    def turn(self, path):
        """Returns an input's turn, once that is neither queued nor running."""
        return self.api.get(f"{path}?wait={PATIENCE_SECONDS - 5}")["turn"]

    def output(self, path):
        turn = self.turn(path)
        assert turn["state"] == "completed", turn
        return turn["output"]

    def chat(self, session, text, *calls, answer="Done."):
        """Runs a turn in which the model makes those calls one by one. Returns its last request."""
        path = self.say(session, text)
        for tool, arguments in calls:
            self.model.next().call(tool, arguments)
        request = self.model.next()
        request.answer(answer)
        assert self.output(path) == answer
        return request

    def cell(self, session, code):
        return self.output(self.submit(session, "cell", code=code))

    def position(self):
        last = self.api.items("/journal?before=end&limit=1")
        return last[-1]["position"] if last else 0

    def event(self, stream, kind, after=0, where=lambda data: True):
        """Waits for an event past the position `after`, in a stream whose name starts with `stream`."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            for event in self.api.items(f"/journal?after={after}&wait=10"):
                if event["stream"].startswith(stream) and event["type"] == kind and where(event["data"]):
                    return event
                after = event["position"]
        raise AssertionError(f"no {kind} came in {stream}")

    def session_when(self, session, holds):
        """Waits until a session is as `holds` wants it, and returns it."""
        with self.api.events(f"/sessions/{session}/events?state=true") as events:
            for event in events:
                if event["event"] == "session" and holds(event["data"]):
                    return event["data"]
        raise AssertionError(f"the events of {session} ended")

    def in_state(self, session, state):
        return self.session_when(session, lambda now: now["state"] == state)


def finish(child, stdin=""):
    stdout, stderr = child.communicate(stdin, timeout=PATIENCE_SECONDS)
    return subprocess.CompletedProcess(child.args, child.returncode, stdout, stderr)


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def next_line(child, stream):
    """Reads from one of a child's streams. A child that stays silent is killed, so that the test ends."""
    watchdog = threading.Timer(PATIENCE_SECONDS, child.kill)
    watchdog.start()
    line = stream.readline()
    watchdog.cancel()
    assert line, f"{child.args} printed no more"
    return line
