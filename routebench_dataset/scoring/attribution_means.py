"""From each query's figures to means with intervals: within a category, and then across categories.

A figure is an array of queries × samples. The first sample is the data, and each other resamples the subsets.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.results.attribution import FIGURE_HEADINGS, MethodFigures, Summary
from routebench_dataset.results.figures import Value
from routebench_dataset.scoring.lds import ceiling_of_mean
from routebench_dataset.scoring.routing_bootstrap import with_intervals

RESAMPLES = 1000
SUBSETS_SEED, CATEGORIES_SEED = 0, 1

PerQuery = Mapping[str, Floats]
"""By figure. One that does not depend on the subsets has a single column."""


def draws(count: int, seed: int) -> Floats:
    """Units × samples: how often the data, and then each resample, holds each unit."""
    resampled = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return np.column_stack([np.ones(count), resampled.T])


@dataclass(frozen=True)
class QueryFigures:
    categories: Sequence[str]
    """Each query's."""
    method: PerQuery
    baselines: Mapping[str, PerQuery]
    agreement: Floats | None
    shuffles: int

    def summary(self, chosen: NDArray[np.bool_]) -> Summary:
        """Of some of the queries."""
        groups = list(self._groups(chosen).values())
        weights = draws(len(groups), CATEGORIES_SEED) / len(groups)
        if len(groups) == 1:
            weights[:, 1:] = np.nan  # one category gives no interval

        def mean(figure: Floats | None) -> Floats:
            if figure is None:
                return np.full(1 + RESAMPLES, np.nan)
            return np.asarray((weights * [figure[group].mean(axis=0) for group in groups]).sum(axis=0))

        def means(figures: PerQuery) -> dict[str, Floats]:
            return {name: mean(figures.get(name)) for name in FIGURE_HEADINGS}

        method, baselines = means(self.method), {name: means(own) for name, own in self.baselines.items()}
        ceiling = mean(self.agreement)
        of_mean = ceiling_of_mean(ceiling, self.shuffles)
        comparison = {
            **method,
            "ceiling": ceiling,
            "ceiling_of_mean": of_mean,
            "own_documents_shortfall": of_mean - mean(self.baselines.get("own_documents", {}).get("lds")),
            "baselines": baselines,
            "lead_over": {
                baseline: {name: _difference(method[name], own[name]) for name in method}
                for baseline, own in baselines.items()
            },
        }
        return cast(
            Summary, with_intervals(comparison) | {"queries": int(chosen.sum()), "categories": len(groups)}
        )

    def per_category(self) -> dict[str, MethodFigures[Value]]:
        def means(group: list[int]) -> Any:
            known = {name: float(f"{figure[group, 0].mean():z.12g}") for name, figure in self.method.items()}
            return dict.fromkeys(FIGURE_HEADINGS) | known

        return {
            name: means(group) for name, group in self._groups(np.ones(len(self.categories), bool)).items()
        }

    def _groups(self, chosen: NDArray[np.bool_]) -> dict[str, list[int]]:
        groups: dict[str, list[int]] = {}
        for query in np.flatnonzero(chosen).tolist():
            groups.setdefault(self.categories[query], []).append(query)
        return dict(sorted(groups.items()))


def _difference(one: Floats, other: Floats) -> Floats:
    """Without the rounding error that would pass for a lead."""
    return (one - other).round(12)
