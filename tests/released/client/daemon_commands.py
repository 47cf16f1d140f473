"""The commands of the daemon, the journal and the set-up."""

import json
import stat
from urllib.parse import urlsplit

from support.compare import assert_within
from support.world import finish, json_lines, next_line

from .base import ClientTest
from .schema import assert_fits


class DaemonCommands(ClientTest):
    def test_the_daemon_stops_restarts_and_runs_in_the_foreground(self):
        world, cell = self.world, ["exec", "--session", self.session]
        kernel = world.ok(*cell, "import os; kept = 42; os.getpid()")
        first = world.json("daemon", "status")
        assert_within(
            first, {"running": True, "pid": self.api.address()["pid"], "url": self.api.address()["url"]}
        )
        self.assertEqual(world.ok("--version").split()[1], first["version"])
        world.ok("daemon", "restart")
        self.assertNotEqual(world.json("daemon", "status")["pid"], first["pid"])
        world.ok("daemon", "stop")
        assert_within(
            json.loads(self.assert_exit(1, "daemon", "status", "--json").stdout), {"running": False}
        )

        child = world.spawn("daemon", "run")
        while "ready" not in next_line(child, child.stderr):
            pass
        self.assertEqual(self.api.address()["pid"], child.pid)
        self.assertEqual(world.ok(*cell, "os.getpid()"), kernel)
        world.ok("daemon", "stop", "--all")
        self.assertEqual(finish(child).returncode, 0)
        # A command that needs the daemon starts it.
        self.assertEqual(world.ok(*cell, f"kept, os.getpid() == {kernel}"), "(42, False)\n")

    def test_dump_and_replay(self):
        start, stream = self.world.position(), f"session/{self.session}"
        self.world.create(self.session)
        request = self.world.chat(self.session, "Hello.")
        first = self.world.dump("--since", start + 1)[0]
        assert_fits(first, "Entry")
        assert_within(first, {"position": start + 1, "stream": stream, "seq": 1, "type": "created"})
        recorded, _ = self.world.dump("--stream", stream, "--type", "request_recorded", "--type", "replied")
        self.assertEqual(
            {event["stream"].split("/")[0] for event in self.world.dump("--stream", "session")}, {"session"}
        )
        self.assertIn("user_said", self.world.ok("journal", "dump", "--since", "15m"))

        replay = ["journal", "replay", "--session", self.session]
        assert_within(self.world.json(*replay), {"streams": 1, "requests": 1, "snapshots": 0})
        self.assertEqual(self.world.ok(*replay, "--request", recorded["seq"]), request.text)
        self.assertIsInstance(json.loads(self.world.ok(*replay, "--at", 1)), dict)

        child = self.world.spawn(
            "journal", "dump", "--follow", "--json", "--stream", stream, "--type", "user_said"
        )
        self.assertEqual(json.loads(next_line(child, child.stdout))["data"]["text"], "Hello.")
        self.world.chat(self.session, "Again.")
        self.assertEqual(json.loads(next_line(child, child.stdout))["data"]["text"], "Again.")
        child.kill()

    def test_backups_purge_and_salvage(self):
        world, stream = self.world, f"session/{self.session}"
        world.create(self.session)
        world.create("doomed")
        world.ok("rm", "doomed")
        self.assert_exit(1, "journal", "purge")
        world.ok("daemon", "stop")
        self.addCleanup(world.start)
        events = world.dump()
        stats = world.json("journal", "stats")
        assert_within(
            stats, {"total": {"events": len(events)}, "deleted_sessions": 1, "first": events[0]["time"]}
        )
        assert_within(stats, {"last": events[-1]["time"], "types": {"deleted": {"events": 1}}})
        for number in (
            stats["disk_bytes"],
            stats["sessions"],
            stats["total"]["bytes"],
            stats["streams"][stream]["bytes"],
        ):
            self.assertGreater(number, 0)

        backup = world.ok("journal", "export", "-")
        header, *lines, end = json_lines(backup)
        assert_within(header, {"relume_export": 1, "events": len(events)})
        self.assertEqual((lines, list(end)), (events, ["end"]))
        restored = {"RELUME_HOME": str(world.folder / "restored")}
        self.assert_exit(1, "journal", "import", "-", stdin=backup[:-100], variables=restored)
        world.ok("journal", "import", "-", stdin=backup, variables=restored)

        world.ok("journal", "purge")
        world.ok("journal", "salvage")
        streams = {event["stream"] for event in world.dump()}
        self.assertEqual((stream in streams, "session/doomed" in streams), (True, False))
        assert_within(world.json("journal", "verify"), {"streams": len(streams), "problems": [], "lost": []})

    def test_login(self):
        self.world.ok("login", "chat", stdin="sk-from-login\n")
        file = self.world.home / "creds.json"
        self.addCleanup(file.unlink)
        assert_within(json.loads(file.read_text()), {"providers": {"chat": {"apiKey": "sk-from-login"}}})
        self.assertEqual(stat.S_IMODE(file.stat().st_mode), 0o600)
        self.world.create(self.session)
        self.assertEqual(
            self.world.chat(self.session, "Hello.").headers["authorization"], "Bearer sk-from-login"
        )

    def test_doctor(self):
        # With no PATH it finds no container engine, which is slow to ask and may leave a process of its own.
        no_programs = {"PATH": str(self.world.folder)}
        self.assertIn("chat/model-1", self.world.ok("doctor", variables=no_programs))
        self.world.configure(maxSteps="many")
        self.assertIn("maxSteps", self.assert_exit(1, "doctor", variables=no_programs).stdout)

    def test_web(self):
        link = urlsplit(self.world.ok("web", "--no-open").strip())
        self.assertEqual(f"{link.scheme}://{link.netloc}", self.api.address()["url"])
        self.assertIn(
            "set-cookie",
            self.api.send("GET", f"{link.path}?{link.query}", headers={"authorization": None}).headers,
        )

    def test_completions(self):
        for shell in ("bash", "zsh", "fish", "elvish", "powershell"):
            self.assertIn("rewind", self.world.ok("completions", shell))

    def test_demo(self):
        self.assertIn("step 9", self.world.ok("demo"))
