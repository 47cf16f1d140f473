"""The commands that list, decide for, branch and schedule sessions."""

import json

from support.compare import assert_within
from support.world import finish

from .base import ClientTest
from .schema import assert_fits


class SessionCommands(ClientTest):
    def setUp(self):
        super().setUp()
        self.world.create(self.session)

    def test_ls_history_and_rm(self):
        self.world.chat(self.session, "Hello.", answer="Hello to you.")
        for flags in ([], ["--all"]):
            listed = self.world.json("ls", *flags)
            assert_fits(listed, "Page_SessionInfo")
            self.assertEqual(listed["items"][0]["id"], self.session)
        self.assertRegex(self.world.ok("ls"), rf"(?m)^{self.session} +idle ")
        history = self.world.json("history", self.session)
        assert_fits(history, "Page_HistoryItem")
        assert_within(history["items"], [{"text": "Hello."}, {"text": "Hello to you."}])
        self.assertIn("Hello to you.", self.world.ok("history", self.session))
        self.world.ok("rm", self.session)
        for command in ("history", "rm", "interrupt", "resume"):
            self.assert_exit(1, command, self.session)

    def test_approve(self):
        self.world.choose(self.session, approval="ask")
        turn = self.world.say(self.session, "Run them.")
        self.model.next().call("shell", {"command": "echo one"})
        (held,) = self.world.in_state(self.session, "awaiting_approval")["approvals"]
        self.assertIn("echo one", self.world.ok("approve", self.session, "--show"))
        self.world.ok("approve", self.session, held["id"], "--deny", "--reason", "Not today.")
        for command, flags in (
            ("echo two", []),
            ("git status", ["--remember"]),
            ("echo three", ["--always"]),
        ):
            self.model.next().call("shell", {"command": command})
            self.world.in_state(self.session, "awaiting_approval")
            self.world.ok("approve", self.session, *flags)
        self.model.next().call("shell", {"command": "echo unasked"})
        request = self.model.next()
        request.answer("Done.")
        self.world.output(turn)
        denied, allowed, _, always, unasked = request.results()
        self.assertIn("Not today.", denied)
        self.assertEqual(
            [text.split()[0] for text in (allowed, always, unasked)], ["two", "three", "unasked"]
        )
        (remembered,) = self.world.json("rules")["allow"]
        self.assertRegex(remembered, r"^shell\(git")
        self.assert_exit(1, "approve", self.session)

    def test_rules(self):
        self.world.ok("rules", "--allow", "python", "--allow", "docs/*", "--deny", "shell(git push)")
        rules = {"allow": ["docs/*"], "deny": ["shell(git push)"]}
        assert_within(self.world.json("rules", "--remove", "python"), rules)
        assert_within(json.loads((self.world.home / "config.json").read_text())["rules"], rules)

    def test_answer(self):
        self.world.configure(mcpServers={"fake": self.world.fake_server("fake")})
        answers = [
            (["name=Ada", "age=36"], {"action": "accept", "content": {"name": "Ada", "age": 36}}),
            (["--accept", "name=Bo"], {"action": "accept", "content": {"name": "Bo", "age": 30}}),
            (["--decline"], {"action": "decline"}),
        ]
        for words, answer in answers:
            self.assert_exit(3, "mcp", "call", "--session", self.session, "fake/ask")
            (question,) = self.api.get(self.path)["questions"]
            self.world.ok("answer", self.session, "--question", question["id"], *words)
            self.world.in_state(self.session, "idle")
            assert_within(json.loads(self.api.items(f"{self.path}/history")[-1]["text"]), answer)

    def test_diff_fork_rewind_and_compact(self):
        self.world.chat(self.session, "First.", ("shell", {"command": "echo one >made.txt"}))
        self.assertIn("+++ b/made.txt\n@@ -0,0 +1 @@\n+one\n", self.world.ok("diff", self.session))
        diff = self.world.json("diff", self.session)
        assert_fits(diff, "Diff")
        assert_within(diff["files"], [{"path": "made.txt", "status": "added"}])

        self.assertEqual(self.world.ok("fork", self.session, "--as", "whole"), "whole\n")
        empty = self.world.ok("fork", self.session, "0").strip()
        self.assertNotIn("First.", self.world.chat(empty, "Hello.").text)
        child = self.world.spawn("compact", "whole", "the file's name")
        request = self.model.next()
        self.assertTrue("First." in request.text and "the file's name" in request.text)
        request.answer("The summary.")
        self.assertEqual(finish(child).returncode, 0)

        self.world.chat(self.session, "Second.", ("shell", {"command": "echo two >made.txt"}))
        self.world.ok("rewind", self.session, "--files")
        self.assertEqual(self.world.read("made.txt"), "one\n")
        self.world.ok("rewind", self.session, "0")
        self.assertEqual(self.world.read("made.txt"), "one\n")
        self.assertNotIn("First.", self.world.chat(self.session, "Third.").text)

    def test_schedule(self):
        add = ["schedule", "add", self.session]
        once = self.world.ok(*add, "--at", "2999-01-01T09:00", "--time-zone", "UTC", "Wake up.").strip()
        self.assertEqual(self.world.ok(*add, "--name", "yearly", "--cron", "0 0 1 1 *", "Again."), "yearly\n")
        listed = self.world.json("schedule", "list", self.session)
        assert_fits(listed, "Page_Schedule")
        schedules = [{"id": once, "next": "2999-01-01T09:00:00Z"}, {"id": "yearly", "cron": "0 0 1 1 *"}]
        assert_within(listed["items"], schedules)
        self.world.ok("schedule", "remove", self.session, once)
        self.world.ok("schedule", "rm", self.session, "yearly")
        self.assertEqual(self.world.json("schedule", "ls", self.session)["items"], [])

    def test_commands_and_reload(self):
        self.world.write(".relume/commands/fix.md", "Fix issue $1.\n")
        listed = self.world.json("commands", "--session", self.session, "--workspace", self.world.workspace)
        (fix,) = [command for command in listed["items"] if command["id"] == "fix"]
        assert_fits(fix, "CommandInfo")
        self.world.ok("run", "--session", self.session, "--detach", "/fix 7")
        request = self.model.next()
        self.assertIn("Fix issue 7.", request.text)
        request.answer("Fixed.")
        self.world.ok("reload", self.session)
        self.world.configure(maxSteps="many")
        self.assertIn("maxSteps", self.assert_exit(2, "reload", self.session).stderr)
