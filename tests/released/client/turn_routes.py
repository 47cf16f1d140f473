"""The routes that give a session work, steer it, and follow it."""

import base64
import json

from support.compare import assert_within
from support.images import png

from .base import ClientTest
from .schema import assert_fits


class TurnRoutes(ClientTest):
    def setUp(self):
        super().setUp()
        self.world.create(self.session)

    def history(self, query=""):
        return self.api.items(f"{self.path}/history?{query}")

    def test_a_message_its_history_and_its_past(self):
        path, image = f"{self.path}/inputs/one", png(1)
        body = {"kind": "message", "text": "Hello.", "images": [base64.b64encode(image).decode()]}
        self.assertEqual([self.api.send("PUT", path, body).status for _ in range(2)], [202, 200])
        self.assert_problem(self.api.send("PUT", path, {**body, "text": "Other."}), 409, "conflict")
        request = self.model.next()
        assert_within(self.api.get(path), {"id": "one", "turn": {"state": "running", "end_seq": None}})
        steering = self.world.say(self.session, "Be brief.", steer=True)
        request.call("python", {"code": "1 / 0"})
        request = self.model.next()
        request.answer("Done.", reasoning="Hm.")
        turn = self.world.turn(path)
        assert_within(turn, {"state": "completed", "output": "Done.", "usage": {"input_tokens": 200}})
        self.assertEqual(self.world.output(steering), "Done.")

        said, call, result, _, answer = items = self.history()
        assert_within(
            said, {"kind": "user", "text": "Hello.", "input": "one", "images": [{"media_type": "image/png"}]}
        )
        assert_within(
            call, {"kind": "tool_call", "tool": "python", "text": "1 / 0", "arguments": '{"code": "1 / 0"}'}
        )
        assert_within(
            result,
            {"kind": "tool_result", "call": call["seq"], "error": "ZeroDivisionError: division by zero"},
        )
        assert_within(answer, {"kind": "assistant", "text": "Done.", "reasoning": "Hm."})
        self.assertTrue(turn["after_seq"] < said["seq"] < answer["seq"] <= turn["end_seq"])
        self.assertEqual(self.history(f"after={said['seq']}&limit=2"), [call, result])
        last = self.api.get(f"{self.path}/history?before=end&limit=2")
        self.assertEqual(self.history(f"before={last['next']}") + last["items"], items)
        shown = self.api.send("GET", f"/images/{said['images'][0]['id']}")
        self.assertEqual((shown.content, shown.headers["content-type"]), (image, "image/png"))

        past = self.api.get(f"{self.path}/past?seq={call['seq']}")
        assert_within(
            past,
            {"seq": call["seq"], "next_seq": result["seq"], "last_seq": answer["seq"], "items": [said, call]},
        )
        event = self.api.get(f"{self.path}/past")["request"]
        sent = self.api.send("GET", f"/journal/request?stream={event['stream']}&seq={event['seq']}")
        self.assertEqual(sent.content.decode(), request.text)

    def test_cells_tools_and_commands(self):
        def run(input_id, **body):
            return self.api.put(f"{self.path}/inputs/{input_id}?wait=30", body)["turn"]

        assert_within(run("cell", kind="cell", code="6 * 7"), {"state": "completed", "output": "42\n"})
        slow = run("slow", kind="cell", code=self.world.gate().python, timeout_ms=20)
        assert_within(slow, {"state": "failed", "error_code": "cell"})
        self.world.configure(toolbox={"tools": "all"})
        step = {"step_description": "Sort the socks.", "step_number": 1, "total_steps": 1}
        self.assertEqual(run("tool", kind="tool", name="workflow", arguments=step)["state"], "completed")
        self.assertIn("Sort the socks.", self.api.get(self.path)["plan"])

        turn = self.world.submit(self.session, "command", command_id="research", arguments="why socks vanish")
        request = self.model.next()
        self.assertIn("why socks vanish", request.text)
        request.refuse(400, "no such model")
        assert_within(self.world.turn(turn), {"state": "failed", "error_code": "provider"})

    def test_interrupts(self):
        running = self.world.say(self.session, "First.")
        self.model.next()
        queued = self.api.put(f"{self.path}/inputs/second", {"kind": "message", "text": "Second."})
        self.assertEqual((queued["turn"]["state"], self.api.get(self.path)["queued"]), ("queued", 1))
        assert_within(self.api.post(f"{self.path}/interrupt", {"input": "second"}), {"changed": True})
        self.assertEqual(self.api.get(running)["turn"]["state"], "running")
        assert_within(self.api.ok("POST", f"{self.path}/interrupt"), {"changed": True})
        for path in (running, f"{self.path}/inputs/second"):
            self.assertEqual(self.world.turn(path)["state"], "interrupted")
        assert_within(self.api.post(f"{self.path}/interrupt"), {"changed": False})

    def test_approvals_and_a_pause(self):
        self.world.choose(self.session, approval="ask", max_steps=1)
        turn = self.world.say(self.session, "Run it.")
        self.model.next().call("shell", {"command": "echo ran"})
        self.assertEqual(self.world.turn(turn)["state"], "awaiting_approval")
        (held,) = self.api.get(self.path)["approvals"]
        assert_within(
            held, {"tool": "shell", "name": "shell", "arguments": {"command": "echo ran"}, "subagent": None}
        )
        decided = self.api.put(
            f"{self.path}/approvals/{held['id']}", {"decision": "deny", "reason": "Not today."}
        )
        assert_within(decided, {"changed": True})
        self.assertIn("limit", self.world.in_state(self.session, "paused")["paused_because"])
        assert_within(self.api.post(f"{self.path}/resume"), {"changed": True})
        request = self.model.next()
        self.assertIn("Not today.", request.results()[-1])
        request.answer("Done.")
        self.assertEqual(self.world.output(turn), "Done.")

    def test_a_servers_question(self):
        self.world.configure(mcpServers={"fake": self.world.fake_server("fake")})
        for answer in (
            {"action": "accept", "content": {"name": "Ada"}},
            {"action": "decline"},
            {"action": "cancel"},
        ):
            turn = self.world.submit(self.session, "tool", name="fake/ask")
            self.assertEqual(self.world.turn(turn)["state"], "awaiting_approval")
            (question,) = self.api.get(self.path)["questions"]
            assert_within(
                question, {"server": "fake", "message": "Who are you?", "schema": {"required": ["name"]}}
            )
            self.api.put(f"{self.path}/questions/{question['id']}", answer)
            self.world.in_state(self.session, "idle")
            assert_within(json.loads(self.world.output(turn)), answer)

    def test_diff_fork_and_rewind(self):
        self.world.chat(self.session, "First.", ("shell", {"command": "echo one >rewound.txt"}))
        first, *_, kept = self.history()
        self.world.chat(self.session, "Second.", ("shell", {"command": "echo two >rewound.txt"}))
        patch = "--- a/rewound.txt\n+++ b/rewound.txt\n@@ -1 +1 @@\n-one\n+two\n"
        change = {"path": "rewound.txt", "status": "modified", "patch": patch}
        assert_within(self.api.get(f"{self.path}/diff"), {"files": [change], "is_cut": False})
        assert_within(self.api.get(f"{self.path}/diff?seq={first['seq']}")["files"], [{"status": "added"}])

        point = {"session": self.session, "seq": kept["seq"]}
        assert_within(self.api.put("/sessions/forked", {"fork": point})["fork"], point)
        self.assertEqual(self.api.items("/sessions/forked/history")[0], first)

        body = {"id": "back", "seq": kept["seq"], "files": True}
        rewound = self.api.send("POST", f"{self.path}/rewind?wait=30", body)
        self.assertEqual(rewound.status, 200)
        assert_within(rewound.json(), {"id": "back", "turn": {"state": "completed"}})
        self.assertEqual(self.world.read("rewound.txt"), "one\n")
        assert_within(self.history()[-1], {"kind": "notice", "rewound_to": kept["seq"]})
        self.assertNotIn("Second.", self.world.chat(self.session, "Third.").text)

    def test_compaction(self):
        self.world.chat(self.session, "A long story.")
        assert_within(
            self.api.post(f"{self.path}/compact?wait=0", {"id": "short", "focus": "the moral"}),
            {"id": "short"},
        )
        request = self.model.next()
        self.assertIn("the moral", request.text)
        request.answer("The summary.")
        self.world.output(f"{self.path}/inputs/short")
        text = self.world.chat(self.session, "Go on.").text
        self.assertEqual(("The summary." in text, "A long story." in text), (True, False))

    def test_a_sessions_events(self):
        gate = self.world.gate()
        with self.api.events(f"{self.path}/events?state=true") as events:
            assert_fits(next_of(events, "session")["data"], "SessionInfo")
            turn = self.world.say(self.session, "Hello.")
            self.model.next().call(
                "shell", {"command": f"echo live; {gate.bash}"}, text="Look.", reasoning="Hm."
            )
            assert_within(next_of(events, "reasoning")["data"], {"text": "Hm."})
            assert_within(next_of(events, "text")["data"], {"text": "Look."})
            output = next_of(events, "output")["data"]
            gate.reached()
            gate.open()
            self.model.next().answer("Done.")
            self.world.output(turn)
        said, answer, call, *_ = self.history()
        assert_within(output, {"call": call["seq"], "text": "live\n"})
        for query, headers in ((f"?after={said['seq']}", {}), ("", {"last-event-id": str(said["seq"])})):
            with self.api.events(f"{self.path}/events{query}", headers) as events:
                assert_within(next_of(events, "item"), {"id": str(answer["seq"]), "data": answer})

    def test_the_events_of_all_sessions(self):
        start = self.world.position()
        with self.api.events("/events") as events:
            assert_within(next(events), {"event": "ready", "data": {"is_fresh": True}})
            self.world.chat(self.session, "Hello.")
            assert_within(next_of(events, "item")["data"], {"session": self.session, "text": "Hello."})
            self.assertGreater(int(next_of(events, "position")["id"]), start)
        with self.api.events(f"/events?after={start}") as events:
            assert_within(next(events), {"event": "ready", "data": {"is_fresh": False}})
            assert_within(next_of(events, "item")["data"], {"session": self.session, "text": "Hello."})
            self.api.ok("DELETE", self.path)
            assert_within(next_of(events, "removed")["data"], {"session": self.session})


def next_of(events, name):
    return next(event for event in events if event["event"] == name)
