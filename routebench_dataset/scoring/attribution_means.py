"""From each query's metrics to means with intervals: within a category, and then across categories.

A metric is an array of queries × samples. The first sample is the data, and each other resamples the subsets.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.results.attribution import FIGURE_HEADINGS, MethodFigures, Summary
from routebench_dataset.results.figures import Estimate, Value
from routebench_dataset.scoring.lds import ceiling_of_mean
from routebench_dataset.statistics import (
    bounded_interval,
    paired_interval,
    rounded,
    two_way_interval,
    with_intervals,
)

PerQuery = Mapping[str, Floats]
"""By metric. One that does not depend on the subsets has a single column."""

MISSING = Estimate(np.nan)
# How these rank a category's documents follows from their definition, so there is no luck in it.
EXACT_BASELINES = ("random", "own_documents")


@dataclass(frozen=True)
class QueryFigures:
    categories: Sequence[str]
    """Each query's."""
    method: PerQuery
    baselines: Mapping[str, PerQuery]
    agreement: Floats | None
    subsets: int
    shuffles: int

    def summary(self, chosen: NDArray[np.bool_]) -> Summary:
        """Of some of the queries."""
        groups = list(self._groups(chosen).values())

        def by_category(metric: Floats) -> Floats:
            return np.array([metric[group].mean(axis=0) for group in groups])

        method = {name: by_category(metric) for name, metric in self.method.items()}
        baselines = {
            baseline: {name: by_category(metric) for name, metric in metrics.items()}
            for baseline, metrics in self.baselines.items()
        }
        ceilings = dict.fromkeys(("ceiling", "ceiling_of_mean", "own_documents_shortfall"), MISSING)
        if self.agreement is not None:
            ceilings = self._ceilings(by_category(self.agreement), baselines["own_documents"]["lds"])
        comparison = {
            **self._means(method),
            **ceilings,
            "baselines": {
                name: self._means(means, name in EXACT_BASELINES) for name, means in baselines.items()
            },
            "lead_over": {name: self._leads(method, means) for name, means in baselines.items()},
        }
        return cast(
            Summary, with_intervals(comparison) | {"queries": int(chosen.sum()), "categories": len(groups)}
        )

    def per_category(self) -> dict[str, MethodFigures[Value]]:
        def means(group: list[int]) -> Any:
            known = {name: rounded(figure[group, 0].mean()) for name, figure in self.method.items()}
            return dict.fromkeys(FIGURE_HEADINGS) | known

        return {
            name: means(group) for name, group in self._groups(np.ones(len(self.categories), bool)).items()
        }

    def _means(self, metrics: Mapping[str, Floats], exact: bool = False) -> dict[str, Estimate]:
        means: dict[str, Estimate] = dict.fromkeys(FIGURE_HEADINGS, MISSING)
        for name, metric in metrics.items():
            if name == "lds":
                means[name] = self._correlation(metric)
            else:
                scale = (metric.min(), metric.max()) if exact else (0, 1)
                means[name] = Estimate(metric.mean(), bounded_interval(metric[:, 0], scale))
        return means

    def _leads(self, method: Mapping[str, Floats], baseline: Mapping[str, Floats]) -> dict[str, Estimate]:
        leads: dict[str, Estimate] = dict.fromkeys(FIGURE_HEADINGS, MISSING)
        for name in method:
            lead = (method[name] - baseline[name]).round(12)  # rounding error would pass for a lead
            if name == "lds":
                leads[name] = self._correlation(lead)
            else:
                interval = paired_interval(baseline[name][:, 0], method[name][:, 0])
                leads[name] = Estimate(round(lead.mean(), 12), interval)
        return leads

    def _correlation(self, metric: Floats, no_effect: float = 0) -> Estimate:
        return Estimate(metric[:, 0].mean(), two_way_interval(metric, self.subsets, no_effect))

    def _ceilings(self, agreement: Floats, own_documents: Floats) -> dict[str, Estimate]:
        ceiling = self._correlation(agreement)
        of_mean, ends, slope = ceiling_of_mean(ceiling.value, self.shuffles), None, 0.0
        if ceiling.interval:
            low, high = ceiling.interval
            ends = ceiling_of_mean(np.minimum(ceiling.interval, 1), self.shuffles).tolist()
            # The delta method, with the slope across the interval, since the slope at 0 is infinite.
            slope = (ends[1] - ends[0]) / (high - low) if high > low else 0
        intercept = of_mean - slope * ceiling.value
        return {
            "ceiling": ceiling,
            "ceiling_of_mean": Estimate(of_mean, ends),
            "own_documents_shortfall": self._correlation(
                intercept + slope * agreement - own_documents, intercept
            ),
        }

    def _groups(self, chosen: NDArray[np.bool_]) -> dict[str, list[int]]:
        groups: dict[str, list[int]] = {}
        for query in np.flatnonzero(chosen).tolist():
            groups.setdefault(self.categories[query], []).append(query)
        return dict(sorted(groups.items()))
