"""The released binary's own descriptions of its routes, commands and tools."""

import functools
import json

from .fixture import FIXTURES

INTERFACE = FIXTURES / "interface"


@functools.cache
def released(file):
    return json.loads((INTERFACE / file).read_text())
