"""`mcp` and `toolbox`."""

import json
import urllib.request

from support import PATIENCE_SECONDS
from support.compare import assert_within
from support.world import finish, next_line

from .base import ClientTest
from .rpc import ask, tell
from .schema import assert_fits


class McpCommands(ClientTest):
    def setUp(self):
        super().setUp()
        self.here = ["--workspace", self.world.workspace]

    def entries(self):
        return json.loads((self.world.home / "config.json").read_text())["mcpServers"]

    def test_a_program_is_added_tried_called_and_removed(self):
        fake, ok = self.world.fake_server("fake"), self.world.ok
        command = ["--", fake["command"], *fake["args"]]
        ok("mcp", "add", "fake", "--box", "--", "true")
        self.assertIn("box", self.entries()["fake"])
        self.assert_exit(2, "mcp", "add", "fake", *command)
        flags = [
            "--env",
            "COLOUR=red",
            "--cwd",
            self.world.folder,
            "--scope",
            "session",
            "--transport",
            "stdio",
        ]
        ok("mcp", "add", "fake", "--force", *flags, *command)
        assert_within(self.entries(), {"fake": {**fake, "scope": "session"}})

        for action in (["test", "fake"], ["list"]):
            listed = self.world.json("mcp", *action, *self.here)
            assert_fits(listed, "Page_ServerInfo")
            self.assertIn("fake", [server["name"] for server in listed["items"]])
        call = ["mcp", "call", "--session", self.session, *self.here]
        assert_within(json.loads(ok(*call, "fake/env")), {"COLOUR": "red", "cwd": str(self.world.folder)})
        self.assertEqual(ok(*call, "fake/huge", "count=3").strip(), "xxx")
        self.assertEqual(self.world.json(*call, "fake/echo", '{"text": "hi"}')["turn"]["output"], "hi")
        self.assert_exit(1, *call, "fake/fail")
        pid = ok(*call, "fake/pid")
        ok("mcp", "restart", "fake")
        self.assertNotEqual(ok(*call, "fake/pid"), pid)
        ok("mcp", "remove", "fake")
        self.assertEqual(self.entries(), {})

    def test_import(self):
        file = self.world.write("cursor.json", json.dumps({"mcpServers": {"docs": {"command": "true"}}}))
        self.world.configure(mcpServers={"docs": {"command": "false"}})
        self.assert_exit(1, "mcp", "import", file)
        self.world.ok("mcp", "import", file, "--force")
        assert_within(self.entries(), {"docs": {"command": "true"}})

    def test_trust(self):
        file = self.world.write(
            ".mcp.json", json.dumps({"mcpServers": {"own": self.world.fake_server("own")}})
        )
        self.addCleanup(file.unlink)
        self.assert_exit(2, "mcp", "trust")
        self.world.ok("mcp", "trust", "--yes", *self.here)
        self.assert_exit(0, "mcp", "test", "own")
        self.world.ok("mcp", "trust", "--revoke")
        self.assert_exit(1, "mcp", "test", "own")

    def test_logs(self):
        says_and_ends = {"command": "sh", "args": ["-c", "echo the last words >&2; exit 1"]}
        self.world.configure(mcpServers={"brief": says_and_ends})
        self.api.get(f"/tools?workspace={self.world.workspace}")
        self.assertIn("the last words", self.world.ok("mcp", "logs", "brief", *self.here))
        child = self.world.spawn("mcp", "logs", "brief", "--follow")
        while "the last words" not in next_line(child, child.stdout):
            pass
        self.assertIsNone(child.poll())

    def test_signing_in_and_out(self):
        url = self.world.remote_server("locked", oauth=True)["url"]
        self.world.ok("mcp", "add", "locked", url, "--header", "X-Team: blue")
        assert_within(self.entries(), {"locked": {"type": "http", "url": url, "headers": {"X-Team": "blue"}}})
        child = self.world.spawn("mcp", "login", "locked", "--no-browser", *self.here)
        while not (page := next_line(child, child.stderr).strip()).startswith("http://127.0.0.1:"):
            pass
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        browser.open(page, timeout=PATIENCE_SECONDS).close()
        self.assertEqual(finish(child).returncode, 0)
        self.assert_exit(0, "mcp", "test", "locked")
        self.world.ok("mcp", "logout", "locked", *self.here)
        self.assert_exit(1, "mcp", "test", "locked")

    def test_the_toolbox_on_stdio(self):
        self.world.write("project/.gitignore", "*.log\n")
        file, state = self.world.write("project/build.log", "one\n"), self.world.folder / "state"
        child = self.world.spawn("toolbox", "--workspace", file.parent, "--state", state, "--no-gitignore")
        client = {"name": "client", "version": "1"}
        ask(child, "initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
        tell(child, "notifications/initialized")

        def edit(command, **arguments):
            arguments.update(command=command, path="build.log")
            result = ask(child, "tools/call", {"name": "text_editor", "arguments": arguments})
            self.assertFalse(result.get("isError"), result)
            return result["content"][0]["text"]

        self.assertIn("one", edit("view", view_range=[1, 1]))
        edit("str_replace", old_str="one", new_str="two")
        edit("insert", insert_line=1, new_str="three\n")
        self.assertEqual(file.read_text(), "two\nthree\n")
        edit("write", file_text="four\n")
        self.assertEqual(file.read_text(), "four\n")
        edit("undo_edit")
        self.assertEqual(file.read_text(), "two\nthree\n")
        self.assertTrue(any(state.iterdir()))
        self.assertEqual(finish(child).returncode, 0)
