#!/usr/bin/env python3
"""What the official conformance suite runs as its client: a user at relume's command line.

Usage: conformance_client.py RELUME URL. It holds no protocol code. It configures the server, lists and
calls its tools, signs in when relume says to, and accepts a question's defaults. With a URL alone, it is
the user's browser.
"""

import json
import os
import subprocess
import sys
import tempfile
import urllib.request

MOST_LOGINS = 3
BROWSE = """
for resource in await mcp.resources("server"): await mcp.read("server", resource.uri)
for prompt in await mcp.prompts("server"): await mcp.prompt("server/" + prompt.name)
"""


class User:
    def __init__(self, binary, home):
        self.binary, self.home, self.logins = binary, home, 0

    def run(self, *arguments):
        environment = {**os.environ, "RELUME_HOME": self.home, "BROWSER": os.path.abspath(__file__)}
        done = subprocess.run(
            [self.binary, *arguments],
            env=environment,
            cwd=self.home,
            input="",
            text=True,
            capture_output=True,
        )
        print(arguments, done.returncode, done.stdout, done.stderr, file=sys.stderr)
        return done

    def must(self, *arguments):
        """Runs a command, and again after each login that it asks for."""
        while (
            done := self.run(*arguments)
        ).returncode == 1 and "relume mcp login" in done.stdout + done.stderr:
            self.logins += 1
            if self.logins > MOST_LOGINS:
                break
            self.run("mcp", "login", "server").check_returncode()
        if done.returncode == 3:
            self.run("answer", "s", "--accept").check_returncode()
            return self.must("exec", "-s", "s", "None")
        done.check_returncode()
        return done.stdout


def main(binary, url):
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    oauth = {"clientId": context.get("client_id"), "clientSecret": context.get("client_secret")}
    if scenario == "auth/basic-cimd":
        oauth["clientMetadataUrl"] = "https://conformance-test.local/client-metadata.json"
    with tempfile.TemporaryDirectory() as home:
        with open(os.path.join(home, "config.json"), "w") as config:
            json.dump(
                {"python": sys.executable, "mcpServers": {"server": {"url": url, "oauth": oauth}}}, config
            )
        user = User(binary, home)
        try:
            tools = json.loads(user.must("mcp", "test", "server", "--json"))["items"][0]["tools"]
            if scenario == "json-schema-ref-no-deref":
                return  # Its server takes no calls.
            calls = [{"name": tool["tool"], "arguments": arguments_for(tool, tools)} for tool in tools]
            for call in context.get("toolCalls", calls):
                user.must("mcp", "call", "-s", "s", "server/" + call["name"], json.dumps(call["arguments"]))
            if scenario == "http-standard-headers":
                user.must("exec", "-s", "s", BROWSE)
        finally:
            user.run("daemon", "stop", "--all")


def arguments_for(tool, tools):
    if tool["tool"] == "json_schema_echo":
        return {"schema": next(other["schema"] for other in tools if other is not tool)}
    samples = {"number": 2, "integer": 2, "boolean": True}
    fields = tool["schema"].get("properties", {})
    return {
        name: samples.get(fields[name].get("type"), "text") for name in tool["schema"].get("required", [])
    }


if len(sys.argv) == 2:
    urllib.request.urlopen(sys.argv[1])
else:
    main(*sys.argv[1:])
