"""fake.py on loopback: streamable HTTP at /mcp, the older transport at /sse, and an OAuth server.

It prints its port, and ends with its input. A POST to /forget ends its sessions, and one to /revoke
its tokens.
"""

import json
import os
import queue
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from fake import Server

options = json.loads(sys.argv[1])
server = Server(options)
sessions = set()
older_stream = queue.Queue()
tokens = {}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        if body is not None:
            self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(b"" if body is None else json.dumps(body).encode())

    def event(self, message):
        self.wfile.write(f"data: {json.dumps(message)}\n\n".encode())

    def origin(self):
        return f"http://127.0.0.1:{self.server.server_port}"

    def is_authorized(self):
        if not options.get("oauth") or self.headers["authorization"] == f"Bearer {tokens.get('access')}":
            return True
        self.reply(401, www_authenticate=f'Bearer resource_metadata="{self.origin()}/resource"')
        return False

    def do_GET(self):
        url, origin = urlsplit(self.path), self.origin()
        if url.path == "/sse":
            self.reply(200, content_type="text/event-stream")
            self.wfile.write(b"event: endpoint\ndata: /messages?session=1\n\n")
            while message := older_stream.get():
                self.event(message)
        elif url.path == "/resource":
            self.reply(200, {"resource": f"{origin}/mcp", "authorization_servers": [origin]})
        elif url.path == "/.well-known/oauth-authorization-server":
            about = {
                f"{name}_endpoint": f"{origin}/{name}" for name in ("authorization", "token", "registration")
            }
            self.reply(200, {**about, "issuer": origin, "code_challenge_methods_supported": ["S256"]})
        elif url.path == "/authorization":
            query = dict(parse_qsl(url.query))
            self.reply(302, location=f"{query['redirect_uri']}?code=granted&state={query['state']}")
        else:
            self.reply(405)

    def do_DELETE(self):
        server.note({"deleted": self.headers["mcp-session-id"]})
        self.reply(200)

    def do_POST(self):
        path, body = urlsplit(self.path).path, self.rfile.read(int(self.headers["content-length"] or 0))
        if path == "/forget":
            sessions.clear()
            older_stream.put(None)
            self.reply(200)
        elif path == "/revoke":
            tokens["access"] = "none"
            self.reply(200)
        elif path == "/registration":
            self.reply(201, {**json.loads(body), "client_id": "client", "client_secret": "client-secret"})
        elif path == "/token":
            self.issue_token(dict(parse_qsl(body.decode())))
        elif path == "/moved":
            self.reply(307, location="/mcp")
        elif path == "/messages":
            server.note(message := json.loads(body))
            self.reply(202)
            threading.Thread(target=server.handle, args=(message, older_stream.put), daemon=True).start()
        elif path != "/mcp":
            self.reply(405)
        elif self.is_authorized():
            self.serve(json.loads(body))

    def issue_token(self, form):
        server.note({"grant": form["grant_type"]})
        is_granted = form.get("code") == "granted" or form.get("refresh_token") == tokens.get("refresh")
        if not is_granted or not self.headers["authorization"]:
            return self.reply(400, {"error": "invalid_grant"})
        tokens.update(access="access-" + os.urandom(8).hex(), refresh="refresh-" + os.urandom(8).hex())
        self.reply(
            200,
            {"access_token": tokens["access"], "refresh_token": tokens["refresh"], "token_type": "Bearer"},
        )

    def serve(self, message):
        method, session = message.get("method"), self.headers["mcp-session-id"]
        if method == "initialize" and not server.is_stateless:
            sessions.add(session := os.urandom(4).hex())
        elif not server.is_stateless and session not in sessions:
            return self.reply(404 if session else 400)
        server.note({**message, "headers": {name.lower(): value for name, value in self.headers.items()}})
        tool = message.get("params", {}).get("name")
        if not method or "id" not in message:
            server.handle(message, None)
            return self.reply(202)
        if tool in ("400", "404"):
            error = {"code": -32603, "message": "the browser session crashed"}
            return self.reply(int(tool), {"id": message["id"], "error": error})
        if tool == "bad_gateway":
            return self.reply(502)
        self.reply(200, content_type="text/event-stream", **({"mcp_session_id": session} if session else {}))
        if tool == "hang":
            self.rfile.read(1)
            server.note({"hung_up": True})
        elif tool != "hang_up":
            server.handle(message, self.event)
        if method == "subscriptions/listen":
            self.rfile.read(1)


http = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
http.request_queue_size = 128
http.server_bind()
http.server_activate()
threading.Thread(target=http.serve_forever, daemon=True).start()
print(http.server_port, flush=True)
sys.stdin.read()
