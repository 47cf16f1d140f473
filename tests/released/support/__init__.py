"""A real binary in a throw-away home, with a scripted model. Everything here waits on events, not on time."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
# This is only so that a broken test ends.
PATIENCE_SECONDS = 60
