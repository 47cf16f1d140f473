"""JSON-RPC on a child's stdio, as `acp` and `toolbox` speak it."""

import json

from support.world import next_line


def tell(child, method, **fields):
    print(json.dumps({"jsonrpc": "2.0", "method": method, **fields}), file=child.stdin, flush=True)


def ask(child, method, params):
    tell(child, method, id=method, params=params)
    while True:
        message = json.loads(next_line(child, child.stdout))
        if message.get("id") == method:
            assert "result" in message, message
            return message["result"]
