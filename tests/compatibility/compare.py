"""Comparing what today's code returns with what a release stored. Today's may hold more."""

import json
import re

import pytest

from tests.compatibility.calls import read_json

# Version 1's intervals covered less than 95%. They have changed, and so have the reading and the warnings
# that rest on them. tests/test_statistics.py checks today's.
MENDED = re.compile(r"interval|/reading$|^/warnings/|/format_version$")


def leaves(value, path=""):
    """Nested data as one flat mapping, from each path to the value at its end."""
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {end: leaf for key, inner in items for end, leaf in leaves(inner, f"{path}/{key}").items()}


def assert_holds(result, stored_file):
    """Every stored value is in the result, to within the rounding of another CPU."""
    released, today = leaves(read_json(stored_file)), leaves(json.loads(json.dumps(result)))
    for path, value in released.items():
        if MENDED.search(path):
            continue
        expected = pytest.approx(value, rel=1e-4, abs=1e-6) if isinstance(value, float) else value
        assert today[path] == expected, f"{path} is {today[path]!r}, and the release stored {value!r}"
