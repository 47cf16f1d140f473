"""Approvals in every mode, and subagents."""


def play(world):
    world.write("file.txt", "one\n")
    world.write(".relume/note.txt", "kept\n")
    world.configure(approval="ask", rules={"allow": ["shell(echo)", "docs/*"], "deny": ["shell(git push)"]})
    world.start()
    approve(world)
    delegate(world)
    cancel(world)


def decide(world, session, decision, **more):
    (held,) = world.session_when(session, lambda now: now["approvals"])["approvals"]
    world.api.put(f"/sessions/{session}/approvals/{held['id']}", {"decision": decision, **more})


def approve(world):
    world.create("asking")
    turn = world.say("asking", "Ask for everything.")
    world.model.next().call("shell", {"command": "echo allowed by a rule"})
    world.model.next().call("shell", {"command": "git push"})
    world.model.next().call("text_editor", {"command": "view", "path": "file.txt"})
    world.model.next().call("text_editor", {"command": "view", "path": ".relume/note.txt"})
    world.model.next().call("text_editor", {"command": "view", "path": "../elsewhere.txt"})
    decide(world, "asking", "deny", reason="That is not yours.")
    world.model.next().call("shell", {"command": "true"})
    decide(world, "asking", "allow")
    world.model.next().call("python", {"code": "1"})
    decide(world, "asking", "always")
    world.model.next().answer("Done.")
    world.output(turn)

    write = ("text_editor", {"command": "write", "path": "new.txt", "file_text": "new\n"})
    for mode in ("plan", "edits"):
        world.choose("asking", approval=mode)
        world.chat("asking", f"Write in the mode {mode}.", write)


def delegate(world):
    world.create("parent")
    world.chat("parent", "Hello.")
    world.cell("parent", "child = await agents.spawn('Count.', model='messages/model-2')")
    world.model.next().call("python", {"code": "print('counted')"})
    decide(world, "parent", "always")
    world.model.next().answer("Seven.")
    world.model.next().answer("The subagent says seven.")
    world.in_state("parent", "idle")

    turn = world.submit("parent", "cell", code="await child.send('Again.')\nprint(await child.wait())")
    world.model.next().answer("Still seven.")
    assert world.output(turn) == "Still seven.\n"

    turn = world.submit("parent", "cell", code="await child.send('Fail.')\nawait child.wait()")
    world.model.next().refuse(400, "no such model")
    assert world.turn(turn)["state"] == "failed"

    # A subagent that pauses at a limit tells its parent, and does not wake it.
    world.create("strict", approval="auto", max_steps=1)
    turn = world.submit("strict", "cell", code="await (await agents.spawn('Work.', approval='auto')).wait()")
    world.model.next().call("python", {"code": "await agents.send('parent', 'Half way.')"})
    assert world.turn(turn)["state"] == "failed"


def cancel(world):
    world.create("fickle")
    world.cell("fickle", "child = await agents.spawn('Dig.')")
    world.model.next()
    world.cell("fickle", "await child.cancel()")
    (child,) = world.api.items("/sessions/fickle/subagents")
    world.ok("rm", child["id"])
    world.event("session/fickle", "child_gone")
