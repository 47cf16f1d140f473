"""Packs a home with its workspace, and with what the released binary says of it."""

import json
import tarfile
from pathlib import PurePosixPath

from support.fixture import archive_of
from support.world import World

KEPT = [
    "home/journal",
    "home/checkpoints",
    "home/variables",
    "home/output",
    "home/salt",
    "workspace",
    "expected",
]


def close_and_pack(world, name, is_killed):
    expected = world.folder / "expected"
    expected.mkdir()
    sessions = [session["id"] for session in world.api.items("/sessions")]
    histories = {session: world.json("history", session) for session in sessions}
    said = {
        "histories.json": histories,
        "diffs.json": diffs(world, histories),
        "answers.json": answers(world, sessions),
        "requests.json": last_requests(world, sessions),
        "images.json": images(world, histories),
    }
    if is_killed:
        world.kill_daemon()
    else:
        world.ok("daemon", "stop", "--all")
    assert any((world.home / "journal/tail").read_bytes()) == is_killed

    said["verify.json"] = world.json("journal", "verify")
    said["replay.json"] = world.json("journal", "replay")
    assert said["replay.json"]["requests_of_other_versions"] == 0
    for file, content in said.items():
        (expected / file).write_text(json.dumps(content, indent=1))
    (expected / "dump.jsonl").write_text(world.ok("journal", "dump", "--json"))
    world.ok("journal", "export", expected / "backup.jsonl")
    with World(world.binary) as other:
        other.ok("journal", "import", expected / "backup.jsonl")
        added = other.dump()[said["verify.json"]["events"] :]
        (expected / "added-by-import.json").write_text(json.dumps(added, indent=1))

    with tarfile.open(archive_of(name), "x:gz") as archive:
        for path in KEPT:
            if (world.folder / path).exists():
                archive.add(world.folder / path, path, filter=anonymous)


def anonymous(member):
    if PurePosixPath(member.name).name == "ballast":
        return None
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mtime = int(member.mtime)
    return member


def diffs(world, histories):
    """Returns the diff of each turn that changed a file."""
    found = []
    for session, history in histories.items():
        for item in history["items"]:
            if item["kind"] == "user":
                done = world.run("diff", session, item["seq"], "--json")
                diff = json.loads(done.stdout) if done.returncode == 0 else {}
                if diff.get("files"):
                    found.append({"session": session, "seq": item["seq"], "diff": diff})
    return found


def answers(world, sessions):
    """Returns, by path, answers that the daemon folds from the events, and that a restart does not change."""
    paths = [f"/sessions/{session}/{part}" for session in sessions for part in ("configuration", "schedules")]
    for event in world.dump("--type", "task_finished"):
        paths.append(f"/tasks/{event['data']['id']}")
    for event in world.dump("--type", "turn_ended"):
        paths.extend(
            f"/{event['stream'].replace('session', 'sessions', 1)}/inputs/{id}"
            for id in event["data"]["inputs"]
        )
    responses = {path: world.api.send("GET", path) for path in paths}
    return {path: response.json() for path, response in responses.items() if response.status == 200}


def last_requests(world, sessions):
    last = {event["stream"]: event["seq"] for event in world.dump("--type", "request_recorded")}
    found = {}
    for session in sessions:
        if seq := last.get(f"session/{session}"):
            text = world.ok("journal", "replay", "--session", session, "--request", seq)
            found[session] = {"seq": seq, "text": text}
    return found


def images(world, histories):
    items = [item for history in histories.values() for item in history["items"]]
    ids = [image["id"] for item in items for image in item.get("images", [])]
    return {id: world.api.send("GET", f"/images/{id}").content.hex() for id in ids}
