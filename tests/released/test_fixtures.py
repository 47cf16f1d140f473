"""Each home that the released build wrote reads the same, before a daemon has opened it and after."""

import unittest

from support.compare import assert_same_events, assert_within
from support.files import files_in
from support.fixture import expected, unpacked
from support.variants import VARIANTS


class Checks:
    """These run once for each fixture, which a subclass names."""

    name = ""

    def expected(self, file):
        return expected(self.name, file)

    def check_journal(self, world):
        """Returns the events that follow the recorded ones."""
        recorded, events = self.expected("dump.jsonl"), world.dump()
        assert_same_events(events[: len(recorded)], recorded)
        whole = {"events": len(events), "streams": len({event["stream"] for event in events})}
        assert_within(world.json("journal", "verify"), {**whole, "problems": [], "lost": []})
        later = events[len(recorded) :]
        requests = self.expected("replay.json")["requests"] + count(later, "request_recorded")
        replayed = {**whole, "requests": requests, "requests_of_other_versions": 0}
        assert_within(world.json("journal", "replay"), replayed)
        return later

    def test_commands_read_it_and_change_no_file(self):
        with unpacked(self.name) as world:
            before = files_in(world.home)
            self.assertEqual(self.check_journal(world), [])
            stats = world.json("journal", "stats")
            self.assertEqual(stats["total"]["events"], self.expected("verify.json")["events"])
            self.assertEqual(files_in(world.home), before)

    def test_a_daemon_opens_it_and_tells_the_same(self):
        with unpacked(self.name) as world:
            world.start()
            histories = self.expected("histories.json")
            self.assertCountEqual([own["id"] for own in world.api.items("/sessions")], histories)
            for session, history in histories.items():
                self.check_history(world.json("history", session), history, session)
            for path, answer in self.expected("answers.json").items():
                assert_within(world.api.get(path), answer, path)
            for session, request in self.expected("requests.json").items():
                path = f"/journal/request?stream=session/{session}&seq={request['seq']}"
                self.assertEqual(world.api.send("GET", path).content.decode(), request["text"])
            for image, content in self.expected("images.json").items():
                self.assertEqual(world.api.send("GET", f"/images/{image}").content.hex(), content)
            for turn in self.expected("diffs.json"):
                assert_within(world.json("diff", turn["session"], turn["seq"]), turn["diff"])
            world.ok("daemon", "stop", "--all")
            self.check_journal(world)

    def check_history(self, history, recorded, session):
        assert_within(history, recorded, session)

    def test_its_backup_imports(self):
        with unpacked(self.name) as world:
            world.variables["RELUME_HOME"] = str(world.folder / "restored")
            world.ok("journal", "import", world.folder / "expected/backup.jsonl")
            added, recorded = self.check_journal(world), self.expected("added-by-import.json")
            # An import ends the original's open work. A later build may add events of its own types to those.
            assert_within(
                [unnumbered(event) for event in added if is_of_released_type(event)],
                [unnumbered(event) for event in recorded],
            )


class Conversations(Checks, unittest.TestCase):
    name = "conversations"


class Agents(Checks, unittest.TestCase):
    name = "agents"


class Branches(Checks, unittest.TestCase):
    name = "branches"


class Kernels(Checks, unittest.TestCase):
    name = "kernels"


class Servers(Checks, unittest.TestCase):
    name = "servers"


class Imported(Checks, unittest.TestCase):
    name = "imported"


class Purged(Checks, unittest.TestCase):
    name = "purged"


class Embedded(Checks, unittest.TestCase):
    name = "embedded"


class Killed(Checks, unittest.TestCase):
    name = "killed"

    def check_history(self, history, recorded, session):
        # Its turns go on as soon as a daemon starts.
        assert_within(history["items"][: len(recorded["items"])], recorded["items"], session)


class Together(unittest.TestCase):
    def test_they_hold_every_type_of_event(self):
        released = {(kind, name) for kind, names in VARIANTS.items() for name in names.split()}
        self.assertEqual(len(released), 122)
        events = [event for own in Checks.__subclasses__() for event in expected(own.name, "dump.jsonl")]
        self.assertEqual({(event["stream"].split("/")[0], event["type"]) for event in events}, released)

    def test_they_hold_something_for_each_comparison(self):
        for file in ("answers.json", "requests.json", "images.json", "diffs.json", "added-by-import.json"):
            self.assertTrue(any(expected(own.name, file) for own in Checks.__subclasses__()), file)


def count(events, kind):
    return sum(event["type"] == kind for event in events)


def is_of_released_type(event):
    return event["type"] in VARIANTS[event["stream"].split("/")[0]].split()


def unnumbered(event):
    return {key: event[key] for key in ("stream", "type", "data")}
