"""The bootstrap behind every Cedar/Birch interval. It resamples categories."""

from collections.abc import Iterable

import numpy as np

from routebench_dataset.results.figures import Interval

RESAMPLES = 2000


def interval_of_mean(per_category: Iterable[float]) -> Interval:
    """At 95%, whatever the order of the categories. One category gives none."""
    values = sorted(per_category)
    if len(values) < 2:
        return None
    means = np.random.default_rng(0).choice(values, (RESAMPLES, len(values))).mean(axis=1)
    return [float(bound) for bound in np.quantile(means, [0.025, 0.975])]
