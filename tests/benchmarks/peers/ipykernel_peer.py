"""Starts ipykernel, runs `1+1` so many times, prints the figures as JSON, and leaves the kernel running."""

import json
import sys
import time
from subprocess import DEVNULL

from jupyter_client.manager import start_new_kernel


def timed_cell(client):
    outputs = []
    began = time.perf_counter()
    client.execute_interactive("1+1", output_hook=outputs.append)
    took = time.perf_counter() - began
    assert any(output["content"].get("data") == {"text/plain": "2"} for output in outputs)
    return took


began = time.perf_counter()
manager, client = start_new_kernel(independent=True, stdout=DEVNULL, stderr=DEVNULL)
timed_cell(client)
start = time.perf_counter() - began
cells = [timed_cell(client) for _ in range(int(sys.argv[1]))]
print(json.dumps({"start": start, "cells": cells, "pid": manager.provisioner.pid}))
