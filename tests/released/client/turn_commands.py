"""`run`, `exec`, `configure`, the terminal and `acp`, with their choices and their exit statuses."""

import json
import os
import pty
import select
import signal

from support import PATIENCE_SECONDS
from support.compare import assert_within
from support.images import png
from support.world import finish

from .base import ClientTest
from .rpc import ask
from .schema import assert_fits

CHOICE_FLAGS = ["--model", "messages/model-2", "--effort", "low", "--max-steps", "5", "--max-tokens", "9000"]
CHOSEN = {"model": "messages/model-2", "effort": "low", "max_steps": 5, "max_tokens": 9000}


class TurnCommands(ClientTest):
    def setUp(self):
        super().setUp()
        self.folder = self.world.folder / self.session
        self.folder.mkdir()

    def choices(self, session=None):
        return self.api.get(f"/sessions/{session or self.session}/configuration")

    def answered(self, *arguments):
        """Returns the model's request, and what `run` printed."""
        child = self.world.spawn("run", *arguments)
        request = self.model.next()
        request.answer("The answer.")
        done = finish(child)
        self.assertEqual(done.returncode, 0, done)
        return request, done.stdout

    def test_run_prints_the_answer_and_continues(self):
        image = self.world.write("image.png", png(1))
        flags = [
            "--session",
            self.session,
            "--workspace",
            self.folder,
            "--image",
            image,
            "--approval",
            "plan",
        ]
        request, printed = self.answered(*flags, *CHOICE_FLAGS, "First.")
        self.assertEqual((printed, request.body["model"]), ("The answer.\n", "model-2"))
        self.assertIn("image/png", request.text)
        assert_within(self.choices(), {**CHOSEN, "approval": "plan"})

        request, printed = self.answered(
            "--continue", "--workspace", self.folder, "--auto", "--json", "Second."
        )
        self.assertIn("First.", request.text)
        assert_fits(json.loads(printed), "InputAnswer")
        assert_within(json.loads(printed), {"session": self.session, "turn": {"output": "The answer."}})
        self.assertEqual(self.choices()["approval"], "auto")

    def test_run_detaches_and_steers(self):
        session = self.world.ok("run", "--detach", stdin="From stdin.").strip()
        request = self.model.next()
        self.assertIn("From stdin.", request.text)
        self.world.ok("run", "--session", session, "--steer", "--detach", "Go left.")
        request.call("python", {})
        request = self.model.next()
        self.assertIn("Go left.", request.text)
        self.world.ok("interrupt", session)
        self.assertEqual(self.world.in_state(session, "idle")["queued"], 0)

    def test_the_exit_statuses_of_run(self):
        child = self.world.spawn("run", "Fail.")
        self.model.next().refuse(400, "no such model")
        done = finish(child)
        self.assertEqual((done.returncode, done.stdout, "no such model" in done.stderr), (1, "", True))

        self.assert_exit(2, "run", "--no-such-flag")
        self.assert_exit(2, "run", "--model", "nobody/model", "Hello.")
        child = self.world.spawn("run", "--session", self.session, "--max-steps", "1", "Pause.")
        self.model.next().call("python", {})
        self.assertEqual(finish(child).returncode, 2)
        self.world.ok("resume", self.session)
        self.model.next().answer("Done.")

        child = self.world.spawn("run", "--approval", "ask", "Wait.")
        self.model.next().call("shell", {"command": "true"})
        self.assertEqual(finish(child).returncode, 3)

        child = self.world.spawn("run", "Be interrupted.")
        self.model.next()
        child.send_signal(signal.SIGINT)
        self.assertEqual(finish(child).returncode, 130)

    def test_exec(self):
        self.assertEqual(self.world.ok("exec", "--workspace", self.folder, "-", stdin="kept = 6 * 7"), "")
        printed = self.world.json("exec", "--workspace", self.folder, "kept")
        assert_fits(printed, "InputAnswer")
        self.assertEqual(printed["turn"]["output"], "42\n")
        in_session = ["exec", "--session", printed["session"]]
        self.assertIn("ZeroDivisionError", self.assert_exit(1, *in_session, "1 / 0").stdout)
        self.assertIn(
            "timed out", self.assert_exit(1, *in_session, "--timeout-ms", "20", "while True: pass").stderr
        )

    def test_the_flag_for_the_sandbox(self):
        """The choice is kept even if the turn fails, as it does on a machine that cannot make a box."""
        self.world.run("exec", "--session", "boxed-cell", "--sandbox", "1")
        self.world.run("run", "--session", "boxed-turn", "--sandbox", "--model", "openai/no-key", "Hello.")
        for session in ("boxed-cell", "boxed-turn"):
            self.assertEqual(self.choices(session)["sandbox"], "workspace")

    def test_configure(self):
        self.world.create(self.session)
        printed = self.world.json(
            "configure", self.session, *CHOICE_FLAGS, "--approval", "edits", "--sandbox"
        )
        assert_fits(printed, "Configuration")
        assert_within(printed, {**CHOSEN, "approval": "edits", "sandbox": "workspace"})
        printed = self.world.json("configure", self.session, "--reset", "--auto")
        assert_within(printed, {**dict.fromkeys(CHOSEN), "approval": "auto"})

    def test_the_terminal(self):
        self.assert_exit(2)
        self.api.put(self.path, {"workspace": str(self.folder)})
        self.world.chat(self.session, "Hello.")
        for opening in (["--continue"], ["attach"]):
            self.world.ok("configure", self.session, "--reset")
            self.open_and_leave(*opening, "--workspace", self.folder, *CHOICE_FLAGS, "--approval", "plan")
            assert_within(self.choices(), {**CHOSEN, "approval": "plan"})
            self.open_and_leave(*opening, "--workspace", self.folder, "--auto", "--sandbox")
            assert_within(self.choices(), {"approval": "auto", "sandbox": "workspace"})

    def open_and_leave(self, *arguments):
        """Runs the command on a terminal until that shows the model's last answer, and then types Ctrl-D."""
        screen, device = pty.openpty()
        self.addCleanup(os.close, screen)
        child = self.world.spawn(*arguments, stdin=device, stdout=device, variables={"TERM": "xterm"})
        os.close(device)
        shown = b""
        while b"Done." not in shown:
            self.assertTrue(select.select([screen], [], [], PATIENCE_SECONDS)[0], shown)
            shown += os.read(screen, 1 << 16)
        os.write(screen, b"\x04")
        self.assertEqual(finish(child, None).returncode, 0)

    def test_acp(self):
        child = self.world.spawn("acp")
        params = {"protocolVersion": 1, "clientCapabilities": {}}
        self.assertEqual(ask(child, "initialize", params)["protocolVersion"], 1)
        session = ask(child, "session/new", {"cwd": str(self.folder), "mcpServers": []})["sessionId"]
        self.assertEqual(self.api.get(f"/sessions/{session}")["workspace"], str(self.folder))
        self.assertEqual(finish(child).returncode, 0)
