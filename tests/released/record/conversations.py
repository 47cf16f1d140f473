"""Turns in all three protocols, with images, long texts, failures, limits, compactions and schedules."""

import base64
import random

from support.images import png
from support.world import KEY, PROVIDERS

EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]


def play(world):
    world.write("AGENTS.md", "Keep answers short.\n")
    world.write("lib/AGENTS.md", "This folder is generated.\n")
    world.write("notes.txt", "Grüße, 世界 🦀\n")
    world.write("mentioned.png", png(10))
    world.write(".relume/commands/fix.md", "Fix $1.\n")
    world.write(".relume/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies up.\n---\nSort it.\n")
    world.write(".relume/skills/broken/SKILL.md", "There is no front matter here.\n")
    world.start()
    for provider in PROVIDERS:
        converse(world, provider)
    send_long_texts(world)
    change_models(world)
    fail_and_interrupt(world)
    pause(world)
    compact(world)
    schedule(world)


def converse(world, provider):
    session = provider
    world.create(session, model=f"{provider}/model-1", effort="high")
    image = base64.b64encode(png(20)).decode()
    turn = world.say(session, "Look at @notes.txt and @mentioned.png", images=[image])
    world.model.next().refuse(503, "overloaded")
    world.model.next().call("python", {"code": f"show({png(30)!r})\n6 * 7"}, reasoning="A cell will tell.")
    request = world.model.next()
    world.say(session, "Mind the folder lib too.", steer=True)
    request.call("shell", {"command": "ls lib/"}, text="Looking.")
    world.model.next().call("skill", {"name": "tidy"})
    world.model.next().call("no_such_tool", {})
    world.model.next().answer("It is 42.", reasoning="That was all.")
    world.output(turn)

    turn = world.submit(session, "command", command_id="fix", arguments="everything")
    if provider != "chat":
        world.model.next().refuse(400, "the signature is not valid")
    world.model.next().refuse(400, "this model takes no image")
    world.model.next().answer("Fixed.")
    world.output(turn)


def send_long_texts(world):
    """A text that does not compress is stored in several chunks, and one that is repeated is stored once."""
    noise = base64.b64encode(random.Random(1).randbytes(15_000)).decode()
    world.create("long")
    world.chat("long", noise, ("python", {"code": "print('a line of output\\n' * 5000)"}))
    world.chat("long", "word " * 14_000, answer="answer " * 400)
    world.chat("long", 'Control characters: \0 \x1b[0m \u2028 \\ "', answer="answer " * 400)


def change_models(world):
    world.create("efforts")
    for number, effort in enumerate(EFFORTS):
        world.choose("efforts", effort=effort, model=f"{list(PROVIDERS)[number % 3]}/model-2")
        world.chat("efforts", f"Think with the effort {effort}.")
    world.choose("efforts", sandbox="off", mcp=False, max_tokens=5_000_000_000)


def fail_and_interrupt(world):
    world.create("failures")
    turn = world.say("failures", "Be refused.")
    world.model.next().refuse(400, "no such model")
    assert world.turn(turn)["error_code"] == "provider"
    assert world.turn(world.submit("failures", "cell", code="1 / 0"))["error_code"] == "cell"

    gate = world.gate()
    turn = world.say("failures", "Be interrupted.")
    world.model.next().call("python", {"code": gate.python})
    gate.reached()
    world.ok("interrupt", "failures")
    assert world.turn(turn)["state"] == "interrupted"

    world.choose("failures", model="anthropic/no-key")
    assert world.turn(world.say("failures", "Have no key."))["error_code"] == "configuration"


def pause(world):
    world.create("limited", max_steps=1)
    turn = world.say("limited", "Take two steps.")
    world.model.next().call("shell", {"command": "true"})
    world.in_state("limited", "paused")
    world.ok("resume", "limited")
    world.model.next().answer("Done.")
    world.output(turn)

    # A key that only a client has is gone after a restart.
    borrowed = {"baseUrl": world.model.url, "apiKey": {"env": "BORROWED_KEY"}}
    world.configure(providers={**world.config["providers"], "borrowed": borrowed})
    world.create("keyless", model="borrowed/model-1")
    world.api.put("/sessions/keyless/environment", {"BORROWED_KEY": KEY})
    turn = world.say("keyless", "Outlast the key.")
    world.model.next()
    world.kill_daemon()
    world.start()
    world.in_state("keyless", "paused")
    world.ok("resume", "keyless", variables={"BORROWED_KEY": KEY})
    world.model.next().answer("Done.")
    world.session_when("keyless", lambda session: session["state"] == "idle")


def compact(world):
    for provider in PROVIDERS:
        turn = world.submit(provider, "compact", focus="the number")
        world.model.next().answer("The number is 42.")
        world.output(turn)
        world.chat(provider, "Go on from the summary.")

    # The request is too long, and so is the first request for its summary.
    turn = world.say("long", "Overflow.")
    world.model.next().refuse(400, "prompt is too long")
    world.model.next().refuse(400, "prompt is too long")
    world.model.next().answer("Much was said.")
    world.model.next().answer("Done.")
    world.output(turn)

    # The call and its result are too long to be kept, so the summary comes after the user's last message.
    small = {"baseUrl": world.model.url, "contextWindow": 5000, "maxOutputTokens": 1000}
    world.configure(providers={**world.config["providers"], "small": small}, maxSteps=300, maxTokens=70_000)
    world.create("full", model="small/model-1")
    turn = world.say("full", "Fill the window.")
    world.model.next().call("shell", {"command": "seq 1000"}, input_tokens=4500)
    world.model.next().answer("The window was filled.")
    world.model.next().answer("Done.")
    world.output(turn)


def schedule(world):
    """What stays scheduled is far off, since it would fire in every test."""
    world.create("scheduled")
    path = "/sessions/scheduled/schedules"
    world.api.put(f"{path}/far", {"prompt": "Wake up.", "at": "2999-01-01T00:00:00Z"})
    start = world.position()
    world.api.put(
        f"{path}/often", {"prompt": "See @notes.txt", "cron": "* * * * * *", "time_zone": "Asia/Tokyo"}
    )
    request = world.model.next()
    world.event("session/scheduled", "ticked", start, lambda tick: tick["input"] is None)
    world.api.ok("DELETE", f"{path}/often")
    request.answer("Seen.")
    world.ok("schedule", "add", "scheduled", "--at", "1s", "Once.")
    world.model.next().answer("Once it is.")
    world.in_state("scheduled", "idle")
