"""Runs last, and fails if the client has left out a released route, parameter, command or flag."""

import unittest

from support.interface import released

from .base import CALLED_COMMANDS, CALLED_ROUTES


class Coverage(unittest.TestCase):
    def test_every_route_was_called_with_each_of_its_parameters(self):
        wanted = set()
        for path, operations in released("openapi.json")["paths"].items():
            for method, operation in operations.items():
                route = f"{method.upper()} {path}"
                names = [own["name"] for own in operation.get("parameters", []) if own["in"] == "query"]
                wanted.update([route, *(f"{route} ?{name}" for name in names)])
        self.assertEqual(sorted(wanted - CALLED_ROUTES), [])

    def test_every_command_was_run_with_each_of_its_flags(self):
        commands, wanted = released("commands.json"), set()
        for command, flags in commands.items():
            is_group = any(other.startswith(f"{command} ") for other in commands)
            if not is_group:
                wanted.update([command, *(f"{command} {flag}" for flag in flags)])
        self.assertEqual(sorted(wanted - CALLED_COMMANDS), [])
