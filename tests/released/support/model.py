"""A model server on loopback whose every answer the test gives, when it chooses."""

import contextlib
import json
import queue
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from . import PATIENCE_SECONDS
from .wire import Reply, stream

PROTOCOLS = {
    "/v1/chat/completions": "chat_completions",
    "/v1/responses": "responses",
    "/v1/messages": "messages",
}


class Request:
    def __init__(self, protocol, headers, text):
        self.protocol = protocol
        self.headers = headers
        self.text = text
        self.body = json.loads(text)
        self.response = queue.Queue()

    def reply(self, reply):
        self.response.put((200, "text/event-stream", stream(self.protocol, reply)))

    def answer(self, text, **details):
        self.reply(Reply(text=text, **details))

    def call(self, tool, arguments, **details):
        self.reply(Reply(calls=[(f"call_{uuid.uuid4().hex[:8]}", tool, json.dumps(arguments))], **details))

    def refuse(self, status, message):
        self.response.put((status, "application/json", json.dumps({"error": {"message": message}})))

    def results(self):
        """Returns the tool results in a request for Chat Completions."""
        return [message["content"] for message in self.body["messages"] if message["role"] == "tool"]

    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body["tools"]]

    def mcp_tool(self, server, tool):
        """Returns the name under which the model is offered a server's tool, which ends in a hash."""
        (name,) = [name for name in self.tools() if name.startswith(f"mcp_{server}_{tool}_")]
        return name


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.respond(200, "application/json", json.dumps({"data": [{"id": "model-1"}, {"id": "model-2"}]}))

    def do_POST(self):
        text = self.rfile.read(int(self.headers["content-length"])).decode()
        request = Request(PROTOCOLS[self.path], self.headers, text)
        self.server.requests.put(request)
        self.respond(*request.response.get())

    def respond(self, status, media_type, text):
        # The daemon that asked may have been killed since.
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-type", media_type)
            self.send_header("retry-after", "0")
            self.end_headers()
            self.wfile.write(text.encode())


class Model:
    def __init__(self):
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.requests = queue.Queue()
        self.url = f"http://127.0.0.1:{self.server.server_port}/v1"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def next(self):
        try:
            return self.server.requests.get(timeout=PATIENCE_SECONDS)
        except queue.Empty:
            raise AssertionError("the model got no request") from None

    def has_no_request(self):
        return self.server.requests.empty()

    def close(self):
        self.server.shutdown()
        self.server.server_close()
