"""An upgrade in mid-call: the binary under test takes over from the released one, whose processes live on.

It needs a build of commit 435007f, so discovery does not find it:

    RELUME_RELEASED_BINARY=PATH python3 -m unittest upgrade
"""

import json
import os
import unittest
from pathlib import Path

from support import processes
from support.files import files_in
from support.world import World, binary_under_test

CALLS = ["cell", "shell", "server"]


class Upgrade(unittest.TestCase):
    def setUp(self):
        released = os.environ.get("RELUME_RELEASED_BINARY")
        self.assertTrue(released, "set RELUME_RELEASED_BINARY to a build of commit 435007f")
        self.released = Path(released).resolve(strict=True)
        self.world = World(self.released)
        self.addCleanup(self.world.close)

    def test_after_a_kill(self):
        self.hold_calls()
        self.world.kill_daemon()
        # This result comes while no daemon runs, so the released keeper must hold it for the new one.
        self.gates.pop("shell").open()
        self.world.binary = binary_under_test()
        self.world.start()
        self.check_the_takeover()

    def test_by_a_restart(self):
        self.hold_calls()
        self.world.binary = binary_under_test()
        self.world.ok("daemon", "restart")
        self.check_the_takeover()

    def hold_calls(self):
        world = self.world
        world.configure(mcpServers={"fake": world.fake_server("fake")})
        world.start()
        self.gates = {name: world.gate() for name in CALLS}
        self.turns = {}
        for name in CALLS:
            world.create(name)
        world.cell("cell", "before = 41")
        world.write("seen.txt", "one\n")
        world.chat("shell", "Look.", ("text_editor", {"command": "view", "path": "seen.txt"}))

        code = (
            f"open('cell.runs', 'a').write('x')\n{self.gates['cell'].python}\nprint('the real', before + 1)"
        )
        self.begin("cell").call("python", {"code": code})
        command = f"printf x >>shell.runs; echo begun; {self.gates['shell'].bash}; echo the real end"
        self.begin("shell").call("shell", {"command": command})
        request = self.begin("server")
        request.call(
            request.mcp_tool("fake", "wait"), {"port": self.gates["server"].port, "text": "the real text"}
        )
        for gate in self.gates.values():
            gate.reached()

        self.daemon = world.api.address()["pid"]
        self.pids = self.listed_pids()
        self.assertEqual(sorted(stream.split("/")[0] for stream in self.pids), ["kernel", "mcp", "mcp"])
        self.released_programs = self.running(self.released) - {self.daemon}
        # There is a keeper for each of the three, and the toolbox itself.
        self.assertEqual(len(self.released_programs), 4)

    def begin(self, name):
        self.turns[name] = self.world.say(name, f"Begin the call of {name}.")
        return self.world.model.next()

    def listed_pids(self):
        return {own["stream"]: own["pid"] for own in self.world.api.items("/processes") if own["pid"]}

    def running(self, binary):
        return {pid for pid in self.world.processes() if processes.program_of(pid) == binary}

    def check_the_takeover(self):
        daemon = self.world.api.address()["pid"]
        self.assertNotEqual(daemon, self.daemon)
        self.assertEqual(processes.program_of(daemon), binary_under_test())
        self.finish_the_calls()
        self.use_the_kernel_and_the_server()
        listed = self.listed_pids()
        self.assertEqual({stream: listed.get(stream) for stream in self.pids}, self.pids)
        self.assertLessEqual(self.released_programs, self.running(self.released))
        self.use_the_toolbox()
        self.release_the_kernel()
        self.assertEqual(self.world.json("journal", "verify")["problems"], [])
        self.assertEqual(self.world.json("journal", "replay")["requests_of_other_versions"], 0)

    def finish_the_calls(self):
        world = self.world
        for gate in self.gates.values():
            gate.open()
        results = []
        for _ in CALLS:
            request = world.model.next()
            results.append(request.results()[-1])
            request.answer("Done.")
        self.assertCountEqual(
            results, ["the real 42\n", "begun\nthe real end\n[exit code 0]", "the real text"]
        )
        self.assertEqual([world.output(turn) for turn in self.turns.values()], ["Done."] * 3)

        self.assertEqual((world.read("cell.runs"), world.read("shell.runs")), ("x", "x"))
        noted = [json.loads(line) for line in (world.folder / "fake.log").read_text().splitlines()]
        self.assertEqual(sum("started" in entry for entry in noted), 1)
        for method in ("initialize", "tools/call"):
            self.assertEqual(sum(entry.get("method") == method for entry in noted), 1, method)

    def use_the_kernel_and_the_server(self):
        code = "import os\nprint(before, os.getpid(), (await mcp.call('fake/pid')).content[0].text)"
        (server,) = [pid for stream, pid in self.pids.items() if stream.startswith("mcp/fake")]
        printed = self.world.chat("cell", "Go on.", ("python", {"code": code})).results()[-1]
        self.assertEqual(printed, f"41 {self.pids['kernel/cell']} {server}\n")

    def use_the_toolbox(self):
        """The released toolbox has finished its call. The next turn gets the new one."""
        edits = [
            {"command": "write", "path": "seen.txt", "file_text": "two\n"},
            {"command": "write", "path": "new.txt", "file_text": "first\n"},
            {"command": "str_replace", "path": "new.txt", "old_str": "first", "new_str": "second"},
            {"command": "view", "path": "new.txt"},
        ]
        calls = [("text_editor", edit) for edit in edits] + [("shell", {"command": "echo $PPID"})]
        *_, viewed, parent = self.world.chat("shell", "Go on.", *calls).results()
        self.assertEqual((self.world.read("seen.txt"), self.world.read("new.txt")), ("two\n", "second\n"))
        self.assertIn("second", viewed)
        toolbox = int(parent.split()[0])
        self.assertEqual(processes.program_of(toolbox), binary_under_test())

    def release_the_kernel(self):
        """The released kernel saves the variables, and one of the new build loads them."""
        world = self.world
        start = world.position()
        world.configure(kernelIdleMs=1)
        world.cell("cell", "after = before + 2")
        world.event("kernel/cell", "released", start)
        processes.wait_for_end(self.pids["kernel/cell"])
        world.configure(kernelIdleMs=None)
        self.assertEqual(world.cell("cell", "before, after"), "(41, 43)\n")

    def test_the_released_binary_then_refuses_the_journal_and_harms_nothing(self):
        world = self.world
        world.ok("exec", "--session", "s", "kept = 42")
        world.ok("journal", "export", world.folder / "backup.jsonl")
        world.ok("daemon", "stop", "--all")
        world.binary = binary_under_test()
        world.start()
        world.ok("daemon", "stop")

        before = files_in(world.home / "journal")
        readers = ["journal dump", "journal verify", "journal replay", "journal stats", "journal export -"]
        for command in [
            *readers,
            "daemon start",
            "ls",
            "daemon stop --all",
            "journal salvage",
            "journal purge",
        ]:
            self.assertIn("newer build", self.refusal_of(*command.split()), command)
            self.assertEqual(files_in(world.home / "journal"), before, command)
        self.refusal_of("journal", "import", world.folder / "backup.jsonl")
        self.assertEqual(files_in(world.home / "journal"), before)
        self.assertEqual(world.ok("exec", "--session", "s", "kept"), "42\n")

    def refusal_of(self, *arguments):
        done = self.world.run(*arguments, program=self.released)
        self.assertNotEqual(done.returncode, 0, f"the released binary ran {arguments}")
        return done.stderr
