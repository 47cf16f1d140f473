"""An MCP server whose one tool runs Python, so that a test can ask what its box allows."""

import json
import os
import socket
import sys
import threading
import time

START = os.urandom(8).hex()


def read(path):
    with open(path) as file:
        return file.read()


def write(path, text="x"):
    with open(path, "a") as file:
        return file.write(text)


def connect(port):
    return socket.create_connection(("127.0.0.1", port))


def threads(most):
    """How many can run at once."""
    done, started = threading.Event(), []
    try:
        while len(started) < most:
            thread = threading.Thread(target=done.wait)
            thread.start()
            started.append(thread)
    except RuntimeError:
        pass
    done.set()
    for thread in started:
        thread.join()
    return len(started)


def spin(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


def answer(method, params):
    if method == "initialize":
        about = {"name": "probe", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": [{"name": "run", "inputSchema": {"type": "object"}}]}
    if method == "tools/call":
        try:
            said = str(eval(params["arguments"]["code"]))
        except Exception as error:
            said = f"{type(error).__name__}: {error}"
        return {"content": [{"type": "text", "text": said}]}
    return None


def main():
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            result = answer(message["method"], message.get("params"))
            reply = (
                {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
            )
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
    if "STUBBORN" in os.environ:
        time.sleep(600)


if __name__ == "__main__":
    main()
