"""Turns, variables and checkpoints can be taken up from the homes that the released build wrote."""

import json
import os
import re
import unittest

from support.fixture import expected, unpacked
from support.world import PROVIDERS

AWAITING_THE_MODEL = [*PROVIDERS, "compacting", "child"]
AWAITING_A_CALL = ["cell", "shell", "errand"]


def next_requests(world, names):
    """Takes one request from each of those sessions, whose first messages name them."""
    requests = [world.model.next() for _ in names]
    by_name = {re.search(r"I am (\w+)\.", request.text)[1]: request for request in requests}
    assert sorted(by_name) == sorted(names), f"requests came from {sorted(by_name)}"
    return by_name


def last_said(world, session):
    world.session_when(session, lambda now: now["state"] == "idle" and now["queued"] == 0)
    return world.api.items(f"/sessions/{session}/history")[-1]["text"]


class Turns(unittest.TestCase):
    def test_turns_that_were_in_flight_at_a_kill_go_on_to_their_ends(self):
        with unpacked("killed") as world:
            world.start()
            requests = next_requests(world, AWAITING_THE_MODEL + AWAITING_A_CALL)
            sent = [request["text"] for request in expected("killed", "requests.json").values()]
            for name in AWAITING_THE_MODEL:
                self.assertIn(requests[name].text, sent, f"{name} must send the same bytes again")
            # The processes are not in the fixture, so this is as after a reboot.
            for name in AWAITING_A_CALL:
                self.assertIn("outcome unknown", requests[name].results()[-1])
            for name, request in requests.items():
                request.answer(f"The end of {name}.")

            requests = next_requests(world, ["chat", "parent"])
            self.assertIn("This waits in the queue.", requests["chat"].text)
            self.assertIn("The end of child.", requests["parent"].text)
            for name, request in requests.items():
                request.answer(f"The end of {name}.")

            world.ok("approve", "approval")
            request = world.model.next()
            self.assertIn("allowed", request.results()[-1])
            request.answer("The end of approval.")
            world.ok("resume", "limit")
            world.model.next().answer("The end of limit.")

            for name in [*PROVIDERS, *AWAITING_A_CALL, "compacting", "parent", "approval", "limit"]:
                self.assertIn(f"The end of {name}.", last_said(world, name))
            self.assertIn("outcome unknown", json.dumps(world.api.get("/tasks/running?wait=30")["result"]))
            for name in ("cell", "shell", "task", "approval"):
                self.assertEqual(world.read(f"{name}.runs"), "x", f"{name} must run once")
            self.assertEqual(world.cell("cell", "saved"), "'before the kill'\n")
            self.assertEqual(world.json("journal", "replay")["requests_of_other_versions"], 0)

    def test_a_turn_that_an_import_paused_can_be_resumed(self):
        with unpacked("imported") as world:
            world.start()
            self.assertEqual(world.api.get("/sessions/shell")["state"], "paused")
            world.ok("resume", "shell")
            request = world.model.next()
            self.assertIn("outcome unknown", request.results()[-1])
            request.answer("The end.")
            self.assertEqual(last_said(world, "shell"), "The end.")

    def test_a_compacted_conversation_goes_on_from_its_summary(self):
        with unpacked("conversations") as world:
            world.start()
            for protocol in PROVIDERS:
                request = world.chat(protocol, "And now?")
                self.assertEqual(request.protocol, PROVIDERS[protocol])
                self.assertIn("The number is 42.", request.text)
                self.assertIn("Go on from the summary.", request.text)
                self.assertNotIn("Mind the folder lib too.", request.text)

    def test_forks_and_rewound_sessions_go_on_from_what_they_kept(self):
        with unpacked("branches") as world:
            world.start()
            request = world.chat("rewound", "And now?")
            self.assertIn("From the start.", request.text)
            self.assertNotIn("Third.", request.text)
            request = world.chat("early-fork", "And now?")
            self.assertIn("Remember a number.", request.text)
            self.assertNotIn("number = 41", request.text)
            self.assertIn("The number is 42.", world.chat("fork-of-fork", "And now?").text)


class Variables(unittest.TestCase):
    def test_values_and_definitions_come_back(self):
        values = (
            "double(point.x), triple(2), Point.made, table['left'] is shared, counts['l'], codec.dumps(None)"
        )
        with unpacked("kernels") as world:
            world.start()
            printed = world.cell("saved", f"print({values})").splitlines()[-1]
            self.assertEqual(printed, "42 6 1 True 2 null")
            printed = world.cell("saved", "[table[key] for key in ('text', 'bytes', 'half')]")
            self.assertEqual(printed, "['Grüße', b'\\x00\\xff', Fraction(1, 2)]\n")
            self.assertEqual(world.cell("released", "kept"), "7\n")

    def test_each_fork_has_its_own(self):
        with unpacked("branches") as world:
            world.start()
            numbers = [world.cell(session, "number") for session in ("source", "fork", "fork-of-fork")]
            self.assertEqual(numbers, ["41\n", "42\n", "42\n"])


class Checkpoints(unittest.TestCase):
    def test_old_turns_can_be_taken_back_with_their_files(self):
        with unpacked("branches") as world:
            self.assertEqual(world.read("poem.txt"), "one\nTWO\nTHREE\n")
            world.ok("rewind", "editing", "--files")
            self.assertEqual(world.read("poem.txt"), "one\nTWO\nthree\n")
            world.ok("rewind", "editing", "0", "--files")
            self.assertEqual(world.read("poem.txt"), "one\ntwo\nthree\n")
            self.assertEqual(world.read("doomed.txt"), "doomed\n")
            self.assertFalse(os.access(world.workspace / "tool.sh", os.X_OK))
            for added in ("deep/er/added.txt", "data.bin", "link"):
                self.assertFalse(os.path.lexists(world.workspace / added), added)
            self.assertEqual(world.read("ignored.log"), "scratch\n")
