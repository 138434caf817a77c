"""How two sets of answers to the same episodes differ in each figure of the `routing` metric."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.results.compare import Difference, Differences, PartDifference
from routebench_dataset.scoring.routing import AnsweredSplit, resampled_figures
from routebench_dataset.statistics import calibrated, with_intervals

# These describe the episodes, whoever answers them.
OF_THE_EPISODES = ("solver_nrmse", "best_fixed_nrmse", "oracle_nrmse")


def routing_differences(a: AnsweredSplit, b: AnsweredSplit) -> Differences:
    """The same rows get the same resamples, so subtracting them one by one is a paired bootstrap."""
    suite_a, suite_b = resampled_figures([a], "count"), resampled_figures([b], "count", compared=True)
    first, second = dict(_flattened(suite_a)), dict(_flattened(suite_b))
    differences = {
        name: _difference(name, first[name], second[name])
        for name in first
        if name in second and np.isfinite(first[name][0] - second[name][0])
    }
    regimes: list[PartDifference] = [
        {"name": regime, "figure": "nrmse", **difference}
        for regime in suite_a["per_regime"]
        if (difference := differences.get(f"per_regime.{regime}.nrmse")) and difference["value"]
    ]
    regimes.sort(key=lambda regime: -abs(regime["value"]))
    return {"differences": differences, "most_different": regimes}


def _flattened(figures: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Floats]]:
    for name, figure in figures.items():
        if name in OF_THE_EPISODES:
            continue
        if isinstance(figure, dict):
            yield from _flattened(figure, f"{prefix}{name}.")
        elif isinstance(figure, np.ndarray):
            yield prefix + name, figure


def _difference(name: str, a: Floats, b: Floats) -> Difference:
    difference = calibrated(b - a) if "nrmse" in name else b - a
    own = with_intervals({"a": a[:1], "b": b[:1], "value": difference})
    return {"a": own["a"], "b": own["b"], "value": own["value"], "interval": own["intervals"]["value"]}
