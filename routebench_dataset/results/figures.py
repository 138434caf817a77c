"""The three forms that a figure takes, on its way from scoring to a table.

A shape that is generic in `Figure` is declared once, and mypy checks it in all three:

- `Shape[Floats]` while it is scored. Each figure is an array: the sample's value, then each resample's.
- `Shape[Value]` in a result, where `intervals` mirrors it.
- `Shape[Estimate | None]` in a table, with each value beside its interval.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

Figure = TypeVar("Figure")

Value = float | None
"""None if the rows do not allow the figure."""
Interval = list[float] | None
"""The low and the high end, at 95%."""
Intervals = dict[str, Any]
"""Nested as the result is, with an `Interval` in the place of each figure."""


class Estimate(NamedTuple):
    value: float
    interval: Interval = None


def estimate(value: Value, interval: Interval = None) -> Estimate | None:
    return None if value is None else Estimate(value, interval)


def join_intervals(values: Mapping[str, Any], intervals: Mapping[str, Any]) -> Any:
    """Turn a `Shape[Value]` and its intervals into a `Shape[Estimate | None]`."""
    joined = dict(values)
    for name in values.keys() & intervals.keys():
        if isinstance(values[name], dict):
            joined[name] = join_intervals(values[name], intervals[name] or {})
        elif isinstance(values[name], float):
            joined[name] = Estimate(values[name], intervals[name])
    return joined
