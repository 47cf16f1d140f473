"""What the binary says of its routes, flags and tools still has all that the released one said.

This reaches what calls alone do not: each short flag, each value of an enum, and each optional field.
"""

import json

from support.help import commands_of
from support.interface import released

from .base import ClientTest
from .schema import resolved, types_of


class Descriptions(ClientTest):
    def test_the_openapi_document(self):
        self.old, self.new = released("openapi.json"), self.api.get("/openapi.json")
        for path, operations in self.old["paths"].items():
            for method, old in operations.items():
                with self.subTest(f"{method} {path}"):
                    self.check_operation(old, self.new["paths"][path][method])

    def check_operation(self, old, new):
        parameters = {(own["in"], own["name"]): own for own in new.get("parameters", [])}
        for own in old.get("parameters", []):
            kept = parameters.pop((own["in"], own["name"]))
            self.assertLessEqual(kept["required"], own["required"], own["name"])
            self.check_schema(own["schema"], kept["schema"], own["name"], is_input=True)
        self.assertEqual([name for name, own in parameters.items() if own["required"]], [])
        self.check_content(old.get("requestBody", {}), new.get("requestBody", {}), is_input=True)
        for status, response in old["responses"].items():
            self.check_content(response, new["responses"][status], is_input=False)

    def check_content(self, old, new, is_input):
        for media_type, content in old.get("content", {}).items():
            kept = new["content"][media_type]
            self.check_schema(content.get("schema", {}), kept.get("schema", {}), media_type, is_input)

    def check_schema(self, old, new, place, is_input):
        """An input may take more than it did, and an output may promise more."""
        old, new = resolved(old, self.old), resolved(new, self.new)
        if "oneOf" in old:
            choices = {self.label(own, self.new): own for own in new.get("oneOf", [new])}
            for own in old["oneOf"]:
                self.check_schema(own, choices[self.label(own, self.old)], place, is_input)
            return
        narrow, wide = (old, new) if is_input else (new, old)
        self.assertLessEqual(set(types_of(narrow)), set(types_of(wide)), place)
        self.assertLessEqual(set(wide.get("required", [])), set(narrow.get("required", [])), place)
        if "enum" in old:
            self.assertLessEqual(set(old["enum"]), set(new["enum"]), place)
        if "items" in old:
            self.check_schema(old["items"], new["items"], f"{place}[]", is_input)
        for name, own in old.get("properties", {}).items():
            self.assertIn(name, new["properties"], place)
            self.check_schema(own, new["properties"][name], f"{place}.{name}", is_input)

    def label(self, choice, document):
        """Tells a choice from the others: by its tag if it has one, and else by its type."""
        choice = resolved(choice, document)
        for tag in ("kind", "action"):
            if tag in choice.get("properties", {}):
                return choice["properties"][tag]["enum"][0]
        return choice["type"]

    def test_the_toolboxs_schemas(self):
        self.old = self.new = {}
        tools = {tool["name"]: tool for tool in json.loads(self.world.ok("toolbox", "--schema"))["tools"]}
        for old in released("toolbox.json")["tools"]:
            self.check_schema(
                old["inputSchema"], tools[old["name"]]["inputSchema"], old["name"], is_input=True
            )

    def test_the_help(self):
        commands = commands_of(self.world)
        for command, flags in released("commands.json").items():
            for flag, old in flags.items():
                with self.subTest(f"{command} {flag}"):
                    new = commands[command][flag]
                    self.assertEqual(new["takes_value"], old["takes_value"])
                    self.assertIn(old["short"], ("", new["short"]))
                    self.assertLessEqual(set(old["values"]), set(new["values"]))
