"""The routes of the daemon itself: access, errors, the journal, audits, metrics and the canvas."""

import base64
import json
import socket
from urllib.parse import parse_qs, urlsplit

from support import PATIENCE_SECONDS, processes
from support.compare import assert_within

from .base import ClientTest, note_call
from .schema import assert_fits

ANONYMOUS = {"authorization": None}
FORM = {"content-type": "application/x-www-form-urlencoded"}


class DaemonRoutes(ClientTest):
    def test_health_and_errors(self):
        assert_within(self.api.ok("GET", "/health", headers=ANONYMOUS), {"status": "ok"})
        send = self.api.send
        self.assert_problem(send("GET", "/sessions", headers=ANONYMOUS), 401, "unauthorized")
        self.assert_problem(send("GET", "/sessions", headers={"host": "example.com"}), 403, "foreign_host")
        self.assert_problem(
            send("GET", "/sessions", headers={"origin": "https://example.com"}), 403, "foreign_origin"
        )
        self.assert_problem(send("GET", "/nowhere"), 404, "no_route")
        self.assert_problem(send("DELETE", "/sessions"), 405, "method_not_allowed")
        self.assert_problem(send("PUT", "/sessions/no.dots", {"workspace": "/"}), 400, "invalid_request")
        self.assert_problem(send("PUT", self.path, b"{"), 400, "invalid_request")
        self.world.create(self.session)
        too_long = {"kind": "cell", "code": "1" * ((1 << 20) + 1)}
        self.assert_problem(send("PUT", f"{self.path}/inputs/long", too_long), 413, "too_large")

    def test_tokens_and_roles(self):
        clients = {
            role: {"secret": f"the-{role}-secret", "role": role}
            for role in ("observer", "developer", "admin")
        }
        clients["admin"]["tokenTtlSec"] = 60
        self.world.configure(clients=clients)
        bearers = {}
        for role, client in clients.items():
            basic = base64.b64encode(f"{role}:{client['secret']}".encode()).decode()
            token = self.api.ok(
                "POST",
                "/oauth/token",
                b"grant_type=client_credentials",
                {**FORM, "authorization": f"Basic {basic}"},
            )
            assert_within(
                token, {"token_type": "Bearer", "scope": role, "expires_in": client.get("tokenTtlSec", 3600)}
            )
            bearers[role] = {"authorization": f"Bearer {token['access_token']}"}
        form = b"grant_type=client_credentials&client_id=admin&client_secret="
        self.api.ok("POST", "/oauth/token", form + b"the-admin-secret", {**FORM, **ANONYMOUS})
        refused = self.api.send("POST", "/oauth/token", form + b"wrong", {**FORM, **ANONYMOUS})
        self.assertEqual((refused.status, refused.json()["error"]), (401, "invalid_client"))

        session = {"workspace": str(self.world.workspace)}
        self.api.ok("GET", "/sessions", headers=bearers["observer"])
        self.assert_problem(self.api.send("PUT", self.path, session, bearers["observer"]), 403, "forbidden")
        self.api.ok("PUT", self.path, session, bearers["developer"])
        self.assert_problem(self.api.send("PATCH", "/rules", {}, bearers["developer"]), 403, "forbidden")
        self.api.ok("PATCH", "/rules", {"allow": ["python"]}, bearers["admin"])

    def test_rules(self):
        rules = {"allow": ["shell(cargo test)", "docs/*"], "deny": ["shell(git push)"]}
        assert_within(self.api.ok("PATCH", "/rules", rules), rules)
        self.api.ok("PATCH", "/rules", {"remove": ["docs/*"]})
        assert_within(self.api.get("/rules"), {**rules, "allow": ["shell(cargo test)"]})

    def test_the_journal_audits_and_metrics(self):
        start, stream = self.world.position(), f"session/{self.session}"
        self.world.create(self.session)
        self.world.chat(
            self.session, "Find the needle.", ("shell", {"command": "true"}), ("python", {"code": "1 / 0"})
        )
        created = {"position": start + 1, "stream": stream, "seq": 1, "type": "created"}
        assert_within(self.api.items(f"/journal?after={start}&limit=1&wait=1"), [created])
        assert_within(self.api.items(f"/journal?before={start + 2}&limit=1"), [created])
        found = self.api.items(f"/journal?stream={stream}&type=user_said,replied&text=NEEDLE")
        assert_within(found, [{"type": "user_said", "data": {"text": "Find the needle."}}])

        shell = {"tool": "shell", "by": "model", "client": "owner", "state": "completed", "error": None}
        python = {
            "tool": "python",
            "session": self.session,
            "state": "failed",
            "arguments": '{"code": "1 / 0"}',
        }
        path = f"/audits?session={self.session}"
        first = self.api.get(f"{path}&client=owner&limit=1")
        assert_within(first["items"] + self.api.items(f"{path}&after={first['next']}"), [shell, python])
        assert_within(self.api.items(f"{path}&tool=python"), [python])

        metrics = self.api.send("GET", "/metrics").content.decode()
        for name in ("turns", "model_requests", "tool_calls", "tokens"):
            self.assertRegex(metrics, rf"(?m)^relume_{name}_total{{.*}} [1-9]")
        self.assertIn("relume_model_request_duration_seconds_bucket{", metrics)

    def test_the_websocket(self):
        path = f"/ws/events?after={self.world.position()}&stream=session/"
        self.world.create(self.session)
        address = self.api.address()
        url = urlsplit(address["url"])
        lines = [f"GET {path} HTTP/1.1", f"Host: {url.netloc}", f"Authorization: Bearer {address['token']}"]
        lines += ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"]
        lines += [f"Sec-WebSocket-Key: {base64.b64encode(bytes(16)).decode()}", "", ""]
        with socket.create_connection((url.hostname, url.port), PATIENCE_SECONDS) as connection:
            connection.sendall("\r\n".join(lines).encode())
            with connection.makefile("rb") as incoming:
                self.assertIn(b" 101 ", incoming.readline())
                while incoming.readline().strip():
                    pass
                event = json.loads(text_frame(incoming))
        assert_fits(event, "Entry")
        assert_within(event, {"stream": f"session/{self.session}", "type": "created"})
        note_call("GET", path)

    def test_the_canvas(self):
        self.assertIn(b"<html", self.api.send("GET", "/", headers=ANONYMOUS).content)
        self.assertEqual(self.api.send("PUT", "/layout", {"panels": [1]}).status, 204)
        self.assertEqual(self.api.get("/layout"), {"panels": [1]})
        texts = [{"text": "*so* <script>"}, {"text": "a < b", "language": "python"}]
        prose, code = self.api.post("/markdown", {"texts": texts})["items"]
        self.assertEqual(("<em>so</em>" in prose, "<script>" in prose, "<pre>" in code), (True, False, True))

        link = self.api.post("/links", {"environment": {"GREETING": "hello"}})["path"]
        signed_in = self.api.send("GET", link, headers=ANONYMOUS).headers
        (key,) = parse_qs(urlsplit(signed_in["location"]).fragment)["key"]
        browser = {**ANONYMOUS, "cookie": signed_in["set-cookie"].split(";")[0], "x-relume-key": key}
        self.assertEqual(self.api.ok("GET", "/layout", headers=browser), {"panels": [1]})
        self.assertIsNone(self.api.send("GET", link, headers=ANONYMOUS).headers["set-cookie"])

    def test_a_shutdown_and_a_crash(self):
        first = self.api.address()
        self.assertEqual(self.api.send("POST", "/shutdown").status, 202)
        processes.wait_for_end(first["pid"])
        self.world.start()
        self.world.kill_daemon()
        self.world.start()
        last = self.api.address()
        self.assertEqual(last["token"], first["token"])
        starts = [
            {"pid": first["pid"]},
            {"follows_crash": False},
            {"pid": last["pid"], "follows_crash": True},
        ]
        assert_within(self.api.items("/journal/starts"), starts)


def text_frame(incoming):
    """Reads one frame of under 64 KiB, which a server sends unmasked."""
    kind, length = incoming.read(2)
    assert kind == 0x81, f"the frame's first byte is {kind:#x}"
    return incoming.read(int.from_bytes(incoming.read(2), "big") if length == 126 else length)
