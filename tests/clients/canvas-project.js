// The small project that the pictures' sessions work on, as its files by path.

const RETRY = `"""When a failed webhook is sent again."""

from random import uniform

BASE_S, CAP_S = 2, 60


def poll_interval():
    return uniform(0.5, 1.5)


def delay(attempt):
    """Seconds until the next try."""
    wait = BASE_S * 2**attempt
    return min(CAP_S, wait)
`;

const SIMULATE = `"""Retries in each second after an outage that fails every delivery."""

import random


def load(delay, clients=2000, seconds=64):
    random.seed(7)
    counts = [0] * seconds
    for _ in range(clients):
        now = random.gauss(1.5, 0.6)
        for attempt in range(5):
            now += delay(attempt)
            if 0 <= now < seconds:
                counts[int(now)] += 1
    return counts
`;

const CHART = `"""Bar charts as PNG, with the standard library alone."""

import struct
import zlib

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 860, 300, 74, 22, 262
COLOURS = [(242, 163, 60), (11, 114, 133)]
# Three dots across and five down, a row to each octal digit.
DIGITS = "75557 26227 71747 71717 55711 74717 74757 71111 75757 75717".split()


def bars(*series):
    rows = [bytearray(b"\\xff" * 3 * WIDTH) for _ in range(HEIGHT)]

    def box(x, y, width, height, colour):
        for row in rows[y : y + height]:
            row[3 * x : 3 * (x + width)] = bytes(colour) * width

    def label(number, right, y):
        for place, digit in enumerate(reversed(str(number)), 1):
            for dot in range(15):
                if int(DIGITS[int(digit)], 8) >> (14 - dot) & 1:
                    box(right - 12 * place + dot % 3 * 3, y + dot // 3 * 3, 3, 3, (140, 134, 124))

    most = -(-max(map(max, series)) // 500) * 500
    scale, step = (BOTTOM - TOP) / most, (WIDTH - LEFT - 12) // len(series[0])
    for value in range(0, most + 1, 500):
        y = BOTTOM - round(value * scale)
        box(LEFT, y, WIDTH - LEFT - 16, 2, (234, 230, 222))
        label(value, LEFT - 10, y - 7)
    for index, values in enumerate(zip(*series)):
        for value, colour in sorted(zip(values, COLOURS), reverse=True):
            height = round(value * scale)
            box(LEFT + index * step, BOTTOM - height, step - 2, height, colour)
        if index % 10 == 0:
            label(index, LEFT + index * step + 16, BOTTOM + 12)

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 2, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\\0" + row for row in rows))
    return b"\\x89PNG\\r\\n\\x1a\\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
`;

const TESTS = `import unittest

import retry


class Delays(unittest.TestCase):
    def test_never_negative(self):
        self.assertGreaterEqual(retry.delay(0), 0)

    def test_capped(self):
        self.assertLessEqual(retry.delay(30), retry.CAP_S)
`;

export const PROJECT = {
  "retry.py": RETRY,
  "simulate.py": SIMULATE,
  "chart.py": CHART,
  "test_retry.py": TESTS,
  "send.py": "from retry import delay\n\n\ndef failed(job):\n    job.due += delay(job.tries)\n",
  "eta.py": "from retry import delay\n\n\ndef eta(tries):\n    return sum(delay(n) for n in tries)\n",
  CHANGES: "add: signed payloads\nadd: replay by date\nfix: redirects lost the body\ndrop: Python 3.8\n",
};
