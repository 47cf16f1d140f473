"""Runs the client in client/, and then checks that it has called all that was released.

One part runs alone as, say, `python3 -m unittest client.turn_routes`.
"""

import unittest

PARTS = [
    "descriptions",
    "session_routes",
    "turn_routes",
    "gateway_routes",
    "daemon_routes",
    "turn_commands",
    "session_commands",
    "mcp_commands",
    "daemon_commands",
    "configuration",
    "coverage",
]


def load_tests(loader, _tests, _pattern):
    return unittest.TestSuite(loader.loadTestsFromName(f"client.{part}") for part in PARTS)
