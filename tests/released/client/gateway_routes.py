"""The routes by which programs call tools with no session, and those of servers and plugins."""

import json
import os

from support.api import events_in
from support.compare import assert_within

from .base import ClientTest, note_call

PLUGIN = '''
from relume import tool

@tool
def count_words(text: str) -> int:
    """Counts the words in a text."""
    print("counting", flush=True)
    return len(text.split())
'''


class GatewayRoutes(ClientTest):
    def setUp(self):
        super().setUp()
        self.here = f"workspace={self.world.workspace}"
        self.world.configure(mcpServers={"fake": self.world.fake_server("fake")})

    def test_tools_and_servers(self):
        tools = {(tool["server"], tool["tool"]): tool for tool in self.api.items(f"/tools?{self.here}")}
        echo = tools["fake", "echo"]
        assert_within(echo, {"description": "Does echo.", "schema": {"type": "object"}})
        assert_within(
            tools["relume-toolbox", "shell"], {"name": "shell", "annotations": {"readOnlyHint": False}}
        )
        self.assertEqual(self.api.items(f"/tools?{self.here}&after=1"), list(tools.values())[1:])
        for name in (echo["name"], "fake%2Fecho", "echo"):
            result = self.api.post(f"/tools/{name}/invoke?{self.here}", {"text": "hi"})
            assert_within(result, {"content": [{"type": "text", "text": "hi"}]})
        assert_within(self.api.post(f"/tools/fail/invoke?{self.here}"), {"isError": True})

        pid = int(self.api.post(f"/tools/pid/invoke?{self.here}")["content"][0]["text"])
        (server,) = [own for own in self.api.items(f"/servers?{self.here}") if own["name"] == "fake"]
        assert_within(server, {"state": "ready", "pid": pid, "software": "fake 1", "protocol": "2025-06-18"})
        self.assertNotIn(server, self.api.items(f"/servers?{self.here}&after={server['id']}"))
        (process,) = [own for own in self.api.items("/processes") if own["pid"] == pid]
        assert_within(
            process, {"stream": f"mcp/{server['id']}", "name": "fake", "tools": len(server["tools"])}
        )
        self.assertGreater(process["memory_bytes"], 1 << 20)
        assert_within(self.api.post("/servers/fake/restart"), {"changed": True})
        self.assertNotEqual(self.api.post(f"/tools/pid/invoke?{self.here}")["content"][0]["text"], str(pid))

    def test_tasks(self):
        place, gate = str(self.world.workspace), self.world.gate()
        body = {"tool": "shell", "arguments": {"command": "pwd; exit 3"}, "workspace": place}
        done = self.api.send("PUT", "/tasks/failing?wait=30", body)
        self.assertEqual((done.status, self.api.send("PUT", "/tasks/failing", body).status), (202, 200))
        content = [{"type": "text", "text": f"{place}\n[exit code 3]"}]
        meta = {"relume/exitCode": 3, "relume/ending": "exit code 3"}
        assert_within(
            done.json(), {"id": "failing", "state": "failed", "result": {"content": content, "_meta": meta}}
        )

        self.api.put("/tasks/held", {**body, "arguments": {"command": gate.bash}})
        gate.reached()
        assert_within(self.api.get("/tasks/held"), {"state": "running", "result": None})
        self.api.ok("DELETE", "/tasks/held")
        self.assertEqual(self.api.get("/tasks/held?wait=30")["state"], "interrupted")

    def test_plugins(self):
        file = self.world.home / "plugins/words.py"
        file.parent.mkdir()
        file.write_text(PLUGIN)
        self.addCleanup(os.remove, file)
        plugin = {"name": "words", "server": "plugin-words", "file": str(file), "error": None}
        assert_within(
            self.api.post("/plugins/reload")["items"], [{**plugin, "tools": [{"tool": "count_words"}]}]
        )
        assert_within(
            self.api.post("/tools/count_words/invoke", {"text": "a b c"}), {"content": [{"text": "3"}]}
        )
        assert_within(self.api.items("/plugins"), [{**plugin, "state": "ready"}])

    def test_a_servers_log(self):
        says_and_ends = {"command": "sh", "args": ["-c", "echo the last words >&2; exit 1"]}
        self.world.configure(mcpServers={"brief": says_and_ends})
        self.api.get(f"/tools?{self.here}")
        (server,) = [own for own in self.api.items(f"/servers?{self.here}") if own["name"] == "brief"]
        self.assertIn("the last words", self.api.get(f"/logs/mcp/{server['id']}")["text"])

    def test_the_mcp_endpoint(self):
        path, headers = f"/mcp?{self.here}", {"accept": "application/json, text/event-stream"}

        def ask(method, params):
            response = self.api.send(
                "POST", path, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers
            )
            (message,) = events_in(response.content.splitlines(keepends=True))
            return response, message["data"]["result"]

        client = {"name": "client", "version": "1"}
        response, result = ask(
            "initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        )
        assert_within(result, {"protocolVersion": "2025-06-18", "serverInfo": {"name": "relume"}})
        headers["mcp-session-id"] = response.headers["mcp-session-id"]
        with self.api.open(
            "POST", path, {"jsonrpc": "2.0", "method": "notifications/initialized"}, headers
        ) as told:
            self.assertEqual(told.status, 202)
        self.assertIn("text_editor", [tool["name"] for tool in ask("tools/list", {})[1]["tools"]])
        _, result = ask("tools/call", {"name": "shell", "arguments": {"command": "pwd"}})
        self.assertIn(str(self.world.workspace), json.dumps(result["content"]))
        with self.api.open("GET", path, headers=headers) as stream:
            self.assertEqual((stream.status, stream.headers.get_content_type()), (200, "text/event-stream"))
            note_call("GET", path)
        self.assertEqual(self.api.send("DELETE", path, headers=headers).status, 200)
