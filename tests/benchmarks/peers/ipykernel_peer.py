"""Starts ipykernel, runs `1+1` as often as the argument says, and prints the figures as JSON."""

import json
import sys
import time
from pathlib import Path

from jupyter_client.manager import start_new_kernel


def timed_cell(client):
    outputs = []
    began = time.perf_counter()
    client.execute_interactive("1+1", output_hook=outputs.append)
    took = time.perf_counter() - began
    assert any(output["content"].get("data") == {"text/plain": "2"} for output in outputs)
    return took


began = time.perf_counter()
manager, client = start_new_kernel()
timed_cell(client)
start = time.perf_counter() - began
cells = [timed_cell(client) for _ in range(int(sys.argv[1]))]
memory = Path(f"/proc/{manager.provisioner.pid}/smaps_rollup").read_text().split()
manager.shutdown_kernel(now=True)
print(json.dumps({"start": start, "cells": cells, "bytes": int(memory[memory.index("Pss:") + 1]) * 1024}))
