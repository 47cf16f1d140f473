"""What a daemon has acknowledged, and the check that all of it is there after a cut."""

from dataclasses import dataclass, field

from daemon import Client, Daemon, Failure

REPEATED_INPUTS = 8


@dataclass
class Acknowledged:
    sessions: dict = field(default_factory=dict)  # The workspace of each session.
    inputs: dict = field(default_factory=dict)  # The text of each (session, input).
    history: dict = field(default_factory=dict)  # The item that was shown for each (session, seq).
    events: dict = field(default_factory=dict)  # The event that was shown for each position.

    def copy(self):
        """Clients may add to it meanwhile, since the copy of a dict is atomic."""
        return Acknowledged(self.sessions.copy(), self.inputs.copy(), self.history.copy(), self.events.copy())


def message(text):
    return {"kind": "message", "text": text}


def check(binary, home, acknowledged):
    """Raises Failure unless a daemon starts on `home` unaided, has lost nothing, and works."""
    with Daemon(binary, home) as daemon:
        daemon.wait_until_ready()
        with Client(daemon) as client:
            check_journal(client, acknowledged)
            check_sessions(client, acknowledged)
            check_history(client, acknowledged)
            check_repeats(client, acknowledged)
            client.put("/sessions/after-the-cut", {"workspace": str(binary.scratch)}, 201)
        daemon.stop()
    binary.verify(home)


def check_journal(client, acknowledged):
    events = {event["position"]: event for event in client.items("/journal")}
    compare("journal events", acknowledged.events, events)

    # An input that is still queued is in no history, so the journal is the one place that has them all.
    accepted = {}
    for event in events.values():
        if event["type"] == "input_accepted" and "message" in event["data"]["input"]:
            session = event["stream"].removeprefix("session/")
            accepted[session, event["data"]["id"]] = event["data"]["input"]["message"]["text"]
    compare("inputs", acknowledged.inputs, accepted)


def check_sessions(client, acknowledged):
    found = {session["id"]: session["workspace"] for session in client.items("/sessions")}
    compare("sessions", acknowledged.sessions, found)


def check_history(client, acknowledged):
    found = {}
    for session in {session for session, _ in acknowledged.history}:
        for item in client.items(f"/sessions/{session}/history"):
            found[session, item["seq"]] = item
    compare("history items", acknowledged.history, found)


def check_repeats(client, acknowledged):
    """A client may send its last input again after a cut. 200 says that it will not run twice."""
    for (session, input_id), text in list(acknowledged.inputs.items())[-REPEATED_INPUTS:]:
        client.put(f"/sessions/{session}/inputs/{input_id}", message(text), 200)


def compare(what, expected, found):
    wrong = [key for key, value in expected.items() if found.get(key) != value]
    if wrong:
        how = "changed" if wrong[0] in found else "lost"
        raise Failure(f"{len(wrong)} of {len(expected)} {what} are lost or changed; {wrong[0]} is {how}")
