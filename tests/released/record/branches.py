"""Checkpoints with every kind of entry, forks and rewinds."""

FIRST_TURN = """
printf 'one\\nTWO\\nthree\\n' >poem.txt
rm doomed.txt
mkdir -p deep/er && echo added >deep/er/added.txt
printf '\\0\\1\\2' >data.bin
ln -s poem.txt link
chmod 755 tool.sh
echo scratch >ignored.log
"""


def play(world):
    world.write("poem.txt", "one\ntwo\nthree\n")
    world.write("doomed.txt", "doomed\n")
    world.write("tool.sh", "echo tool\n").chmod(0o644)
    world.write(".gitignore", "*.log\n")
    world.start()
    rewind(world)
    fork(world)
    go_without_checkpoints(world)

    # These are the last changes to the workspace, so a test can take them back.
    world.create("editing")
    world.chat("editing", "Change the files.", ("shell", {"command": FIRST_TURN}))
    edit = {"command": "str_replace", "path": "poem.txt", "old_str": "three", "new_str": "THREE"}
    start = world.position()
    turn = world.say("editing", "Change them again.")
    world.model.next().call("text_editor", edit)
    world.model.next().answer("Done.")
    world.output(turn)
    second = world.event("session/editing", "turn_started", start)["position"]
    ended = world.event("session/editing", "turn_ended", second)["position"]
    world.event("session/editing", "checkpointed", ended)


def rewind(world):
    world.create("rewound")
    world.chat("rewound", "First.", ("shell", {"command": "echo first >draft.txt"}))
    world.chat("rewound", "Second.", ("shell", {"command": "echo second >draft.txt"}))
    world.ok("rewind", "rewound", "--files")
    assert world.read("draft.txt") == "first\n"
    world.chat("rewound", "Third.")
    world.ok("rewind", "rewound", "0")
    world.chat("rewound", "From the start.")


def fork(world):
    world.create("source", model="messages/model-1")
    world.chat("source", "Remember a number.", ("python", {"code": "number = 41"}))
    early = world.api.items("/sessions/source/history")[0]["seq"]
    world.ok("fork", "source", "--as", "fork")
    world.chat("fork", "Add one.", ("python", {"code": "number += 1"}))
    turn = world.submit("fork", "compact")
    world.model.next().answer("The number is 42.")
    world.output(turn)
    world.ok("fork", "fork", "--as", "fork-of-fork")
    world.chat("fork-of-fork", "Go on.")
    world.ok("fork", "source", early, "--as", "early-fork")
    world.chat("early-fork", "Start again.")


def go_without_checkpoints(world):
    world.configure(checkpointMb=1)
    large = world.write("large.bin", bytes(2 << 20))
    world.create("too-large")
    world.chat("too-large", "Work in a large folder.", ("shell", {"command": "true"}))
    world.event("session/too-large", "checkpointed", where=lambda data: data["side"] == "after")
    large.unlink()
    world.configure(checkpointMb=None)
