"""The routes that make, list, configure and describe sessions."""

from support.compare import assert_within
from support.world import KEY

from .base import ClientTest

NO_CHOICES = dict.fromkeys(["model", "effort", "approval", "sandbox", "max_steps", "max_tokens"])


class SessionRoutes(ClientTest):
    def test_a_session_is_made_once_and_deleted(self):
        body = {"workspace": str(self.world.workspace), "environment": {"GREETING": "hello"}}
        made = self.api.send("PUT", self.path, body)
        self.assertEqual((made.status, self.api.send("PUT", self.path, body).status), (201, 200))
        blank = {"state": "idle", "kernel": {"state": "none", "pid": None}, "queued": 0, "title": None}
        assert_within(made.json(), {"id": self.session, "workspace": body["workspace"], **blank})
        self.assertRegex(made.json()["created"], r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$")
        self.assert_problem(
            self.api.send("PUT", self.path, {"workspace": str(self.world.folder)}), 409, "conflict"
        )

        greeting, pid = self.world.cell(
            self.session, "import os; print(os.getenv('GREETING'), os.getpid())"
        ).split()
        self.assertEqual(greeting, "hello")
        assert_within(self.api.get(self.path)["kernel"], {"state": "attached", "pid": int(pid)})
        self.assertEqual(self.api.send("DELETE", self.path).status, 204)
        self.assert_problem(self.api.send("GET", self.path), 404, "not_found")

    def test_lists_come_in_pages_and_by_workspace(self):
        folder = self.world.folder / "listed"
        folder.mkdir()
        for name in ("older", "newer"):
            self.api.put(f"/sessions/{name}", {"workspace": str(folder)})
            self.world.chat(name, f"The {name} one.")
        listed = self.api.items(f"/sessions?workspace={folder}")
        usage = {"input_tokens": 100, "output_tokens": 7, "cache_read_tokens": 60, "cache_write_tokens": 0}
        newer = {"id": "newer", "title": "The newer one.", "model": "chat/model-1", "usage": usage}
        assert_within(listed, [{**newer, "context": {"window": 128_000}}, {"id": "older"}])
        first = self.api.get("/sessions?limit=1")
        assert_within(first["items"], [{"id": "newer"}])
        assert_within(self.api.items(f"/sessions?limit=1&after={first['next']}"), [{"id": "older"}])

    def test_the_configuration_changes_only_with_its_etag(self):
        self.world.create(self.session)
        path = f"{self.path}/configuration"
        first = self.api.send("GET", path)
        assert_within(first.json(), {**NO_CHOICES, "mcp": True})
        change = {"model": "messages/model-2", "effort": "low", "approval": "plan", "sandbox": "off"}
        change.update(max_steps=3, max_tokens=900, mcp=False)
        self.assert_problem(self.api.send("PATCH", path, change), 428, "precondition_required")
        condition = {"if-match": first.headers["etag"]}
        assert_within(self.api.ok("PATCH", path, change, condition), change)
        self.assert_problem(self.api.send("PATCH", path, {"effort": "max"}, condition), 412, "stale")
        status = {"model": "messages/model-2", "effort": "low", "approval": "plan", "is_boxed": False}
        assert_within(self.api.get(f"{self.path}/status"), {**status, "problem": None})
        self.world.choose(self.session, **NO_CHOICES)
        assert_within(self.api.get(path), {**NO_CHOICES, "mcp": False})

    def test_the_environment_brings_a_key(self):
        self.world.configure(providers={"chat": {"baseUrl": self.model.url, "apiKey": {"env": "THE_KEY"}}})
        self.world.create(self.session)
        turn = self.world.turn(self.world.say(self.session, "Hello."))
        assert_within(turn, {"state": "failed", "error_code": "configuration"})
        self.assertEqual(self.api.send("PUT", f"{self.path}/environment", {"THE_KEY": KEY}).status, 204)
        self.assertEqual(self.world.chat(self.session, "Hello.").headers["authorization"], f"Bearer {KEY}")

    def test_the_catalog_and_a_reload(self):
        self.world.create(self.session)
        self.world.write(
            ".relume/commands/fix.md", "---\ndescription: Fixes\nargument-hint: WHAT\n---\nFix $1.\n"
        )
        self.world.configure(
            mcpServers={"fake": {**self.world.fake_server("fake"), "enabledTools": ["echo"]}}
        )
        assert_within(self.api.post(f"{self.path}/reload"), {"state": "applied"})
        catalog = self.api.get(f"{self.path}/catalog?wait=30")
        tools = {(tool["server"], tool["tool"] or tool["name"]) for tool in catalog["tools"]}
        self.assertLessEqual({(None, "python"), ("relume-toolbox", "shell"), ("fake", "echo")}, tools)
        commands = {command["id"]: command for command in catalog["commands"]}
        fix = {"description": "Fixes", "argument_hint": "WHAT", "source": "file"}
        assert_within(
            commands, {"fix": fix, "research": {"source": "built_in"}, "fake:greet": {"source": "mcp"}}
        )
        self.assertIn("fake", [server["name"] for server in catalog["servers"]])
        self.world.configure(maxSteps="many")
        assert_within(self.api.post(f"{self.path}/reload"), {"state": "failed"})

    def test_models_and_paths(self):
        self.world.create(self.session)
        self.world.write("src/needle.rs", "")
        self.assertEqual(
            self.api.items(f"{self.path}/models?provider=chat"), ["chat/model-1", "chat/model-2"]
        )
        self.assertEqual(self.api.items(f"{self.path}/paths?like=needle")[0], "src/needle.rs")

    def test_schedules(self):
        self.world.create(self.session)
        path = f"{self.path}/schedules"
        once = {"prompt": "Wake up.", "at": "2999-01-01T00:00:00Z"}
        yearly = {"prompt": "Happy new year.", "cron": "0 0 1 1 *", "time_zone": "UTC"}
        statuses = [self.api.send("PUT", f"{path}/once", once).status for _ in range(2)]
        self.assertEqual(statuses, [201, 200])
        self.assertRegex(self.api.put(f"{path}/yearly", yearly)["next"], "-01-01T00:00:00Z$")
        assert_within(
            self.api.items(path), [{"id": "once", **once, "next": once["at"]}, {"id": "yearly", **yearly}]
        )
        self.assertEqual(self.api.send("DELETE", f"{path}/yearly").status, 204)
        assert_within(self.api.items(path), [{"id": "once"}])

    def test_subagents(self):
        self.world.create(self.session)
        turn = self.world.submit(
            self.session, "cell", code="print(await (await agents.spawn('Count.')).wait())"
        )
        self.model.next().answer("Seven.")
        self.assertEqual(self.world.output(turn), "Seven.\n")
        assert_within(self.api.items(f"{self.path}/subagents"), [{"parent": self.session, "title": "Count."}])
        assert_within(self.world.json("subagents", self.session)["items"], [{"parent": self.session}])
