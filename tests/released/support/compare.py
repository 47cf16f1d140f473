"""Compares JSON with what the released build gave. A later build may add fields, and change nothing else."""

import json


def assert_within(actual, expected, place="$"):
    """Fails unless `actual` has all that `expected` has. Lists must be of the same length."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            assert key in actual, f"{place} has no {key}: {shown(actual)}"
            assert_within(actual[key], value, f"{place}.{key}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        for index, value in enumerate(expected):
            assert_within(actual[index], value, f"{place}[{index}]")
    else:
        # Python holds that True equals 1, and JSON does not.
        is_same = actual == expected and isinstance(actual, bool) == isinstance(expected, bool)
        assert is_same, f"{place} is {shown(actual)}, and should be {shown(expected)}"


def assert_same_events(actual, expected):
    """Names the first event that differs, since a diff of two whole journals is too long to read."""
    for one, other in zip(actual, expected):
        assert json.dumps(one) == json.dumps(other), f"{shown(one)} should be {shown(other)}"
    assert len(actual) == len(expected), f"there are {len(actual)} events, and should be {len(expected)}"


def shown(value):
    return json.dumps(value)[:1500]
