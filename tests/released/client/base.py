"""A world that checks each response against the released document, and notes what it has called."""

import copy
import re
import unittest
from urllib.parse import parse_qs, urlsplit

from support.api import Api
from support.interface import released
from support.world import World

from .schema import assert_fits

# These hold "GET /journal" and "GET /journal ?after", or "run" and "run --json", for coverage.py.
CALLED_ROUTES = set()
CALLED_COMMANDS = set()


def operation_of(method, path):
    """Returns the route's name and its description, or None twice if the document does not have it."""
    for template, operations in released("openapi.json")["paths"].items():
        if method.lower() in operations and re.fullmatch(re.sub(r"{\w+}", "[^/]+", template), path):
            return f"{method} {template}", operations[method.lower()]
    return None, None


def note_call(method, url):
    route, _ = operation_of(method, urlsplit(url).path)
    CALLED_ROUTES.update([route, *(f"{route} ?{name}" for name in parse_qs(urlsplit(url).query))])


class CheckedApi(Api):
    def send(self, method, path, body=None, headers=None):
        response = super().send(method, path, body, headers)
        route, operation = operation_of(method, urlsplit(path).path)
        if operation and response.status < 400:
            described = operation["responses"].get(str(response.status))
            assert described is not None, f"{route} answers with {response.status}"
            if content := described.get("content", {}).get("application/json"):
                assert response.headers.get_content_type() == "application/json", route
                assert_fits(response.json(), content["schema"], route)
            note_call(method, path)
        return response

    def events(self, path, headers=None):
        note_call("GET", path)
        return super().events(path, headers)


class CheckedWorld(World):
    def __init__(self):
        super().__init__()
        self.api = CheckedApi(self.home)

    def spawn(self, *arguments, **options):
        if "program" not in options and "--help" not in arguments:
            words = [str(word) for word in arguments]
            names = (" ".join(words[:length]) for length in (2, 1, 0))
            command = next(name for name in names if name in released("commands.json"))
            CALLED_COMMANDS.update([command, *(f"{command} {word}" for word in words)])
        return super().spawn(*arguments, **options)


class ClientTest(unittest.TestCase):
    """A class's tests share a daemon, to save time. Each has the usual config.json, and a session's name."""

    maxDiff = None

    @classmethod
    def setUpClass(cls):
        cls.world = CheckedWorld()
        cls.addClassCleanup(cls.world.close)
        cls.api, cls.model = cls.world.api, cls.world.model
        cls.usual_config = copy.deepcopy(cls.world.config)
        cls.world.start()

    def setUp(self):
        self.world.config = copy.deepcopy(self.usual_config)
        self.world.configure()
        self.session = self._testMethodName[-48:].strip("_")
        self.path = f"/sessions/{self.session}"

    def tearDown(self):
        self.assertTrue(self.model.has_no_request(), "the model has a request that the test did not expect")

    def assert_problem(self, response, status, code):
        self.assertEqual(response.headers.get_content_type(), "application/problem+json")
        problem = response.json()
        self.assertEqual((response.status, problem["status"], problem["code"]), (status, status, code))
        self.assertTrue(problem["detail"] and problem["title"])

    def assert_exit(self, status, *arguments, **options):
        done = self.world.run(*arguments, **options)
        self.assertEqual(done.returncode, status, done)
        return done
