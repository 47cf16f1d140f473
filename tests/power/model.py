"""A model on loopback with one short answer. It calls no tool, so the daemon spawns nothing."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CHUNK = {"choices": [{"index": 0, "delta": {"content": "Noted."}, "finish_reason": "stop"}]}
ANSWER = f"data: {json.dumps(CHUNK)}\n\ndata: [DONE]\n\n".encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        head = f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: {len(ANSWER)}\r\n\r\n"
        self.wfile.write(head.encode() + ANSWER)


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        """Daemons are killed in mid-request all the time."""


def serve():
    """Starts the model, and returns the content of a config.json that uses it."""
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    # The window is so wide that no conversation is summarised.
    provider = {"baseUrl": f"http://127.0.0.1:{server.server_port}/v1", "contextWindow": 10_000_000}
    return {"model": "scripted/model", "providers": {"scripted": provider}, "checkpointMb": 0}
