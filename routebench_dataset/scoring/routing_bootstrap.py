"""The bootstrap behind every interval.

Each figure is a function of sums over rows. So it is computed once, on arrays whose first axis holds the
sample itself and then each resample.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from routebench_dataset.episodes.arrays import Floats, Integers, Names
from routebench_dataset.results.figures import Interval, Intervals

# Beyond this many units in a stratum, they are resampled in bundles, which bounds the memory.
MAX_BUNDLES = 1000
LEVEL = 95


class Bootstrap:
    """Resamples whole units (a row, or a pair of rows) within strata."""

    def __init__(self, units: Names | Integers, strata: Names, resamples: int, rng: Generator) -> None:
        _, first, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
        bundle_of_unit = np.empty(len(first), dtype=np.int64)
        counts: list[Floats] = []
        for stratum in np.unique(strata[first]):
            members = np.flatnonzero(strata[first] == stratum)
            bundles = min(len(members), MAX_BUNDLES)
            bundle_of_unit[members] = sum(map(len, counts)) + np.arange(len(members)) % bundles
            draws = rng.integers(bundles, size=(resamples, bundles)) + bundles * np.arange(resamples)[:, None]
            drawn = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
            counts.append(np.vstack([np.ones(bundles), drawn], dtype=np.float64).T)
        self._bundle = bundle_of_unit[unit_of_row]
        self._counts = np.ascontiguousarray(np.vstack(counts))

    def sums(self, rows: Integers, values: Floats) -> Floats:
        """The column sums of `values`, [len(rows), columns], in the sample and in each resample."""
        bundles, place = np.unique(self._bundle[rows], return_inverse=True)
        totals = np.zeros((len(bundles), values.shape[1]))
        np.add.at(totals, place, values)
        return self._counts[bundles].T @ totals

    def mean(self, rows: Integers, values: Floats) -> Floats:
        total, count = self.sums(rows, np.column_stack([values, np.ones(len(rows))])).T
        return ratio(total, count)


def ratio(top: Floats, bottom: Floats) -> Floats:
    """`top / bottom`, and NaN wherever `bottom` is not positive beyond rounding error."""
    result: Floats = top / np.where(bottom > 1e-12, bottom, np.nan)
    return result


def with_intervals(figures: Mapping[str, Any]) -> Any:
    """Turn a `Shape[Floats]` into a `Shape[Value]`, with each array's range at its place in `intervals`."""
    values, intervals = _separate(figures)
    return values | {"intervals": intervals}


def _separate(figures: Mapping[str, Any]) -> tuple[dict[str, Any], Intervals]:
    values: dict[str, Any] = {}
    intervals: Intervals = {}
    for name, figure in figures.items():
        if isinstance(figure, dict):
            values[name], intervals[name] = _separate(figure)
        elif isinstance(figure, np.ndarray):
            # Twelve digits hide summation order, so that the oracle's 100 is exactly 100.
            values[name] = float(f"{figure[0]:z.12g}") if np.isfinite(figure[0]) else None
            intervals[name] = None if values[name] is None else _interval(figure[1:])
        else:
            values[name] = figure
    return values, intervals


def _interval(resampled: Floats) -> Interval:
    """The percentile interval; None if the figure is undefined in more resamples than a tail holds."""
    defined = resampled[np.isfinite(resampled)]
    tail = (100 - LEVEL) / 2
    if len(defined) <= len(resampled) * (1 - tail / 100):
        return None
    return [float(f"{end:z.12g}") for end in np.percentile(defined, [tail, 100 - tail])]
