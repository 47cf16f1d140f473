"""Reads the commands and their flags from `--help`."""

import re

COMMAND = re.compile(r"^  ([a-z-]+) ", re.MULTILINE)
FLAG = re.compile(r"^ +(?:(-\w), )?(--[a-z-]+)( <[^>]+>)?(.*)", re.MULTILINE)
VALUES = re.compile(r"\[possible values: ([^]]+)\]")


def commands_of(world, words=()):
    """Returns the flags of each command, by the command's words. Those of `relume` itself are under ""."""
    text = world.ok(*words, "--help")
    found = {" ".join(words): flags_in(section(text, "Options"))}
    for name in COMMAND.findall(section(text, "Commands")):
        if name != "help":
            found.update(commands_of(world, (*words, name)))
    return found


def section(text, title):
    return text.partition(f"\n{title}:\n")[2]


def flags_in(text):
    flags = {}
    for short, name, value, rest in FLAG.findall(text):
        values = VALUES.search(rest)
        if name != "--help":
            flags[name] = {
                "short": short,
                "takes_value": bool(value),
                "values": values[1].split(", ") if values else [],
            }
    return flags
