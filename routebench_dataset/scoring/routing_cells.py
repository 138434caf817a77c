"""The sums of one regime, and the figures that are made from several regimes' sums."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from routebench_dataset.episodes.arrays import Floats, Integers
from routebench_dataset.statistics import ratio


@dataclass(frozen=True)
class RegimeCell:
    """Some rows of one regime of one contrast."""

    contrast: str
    regime: str
    oracle: int
    rows: Integers
    count: Floats
    errors: Floats  # squared and summed, [samples, the model and then each solver]
    spread: Floats  # of the targets
    routes: Floats  # how many rows went to each solver
    multi_routes: Floats


def by_contrast(cells: Sequence[RegimeCell]) -> dict[str, list[RegimeCell]]:
    return {cell.contrast: [c for c in cells if c.contrast == cell.contrast] for cell in cells}


def share(cells: Sequence[RegimeCell], counts: Sequence[Floats]) -> Floats:
    return ratio(np.sum(counts, axis=0), np.sum([cell.count for cell in cells], axis=0)[:, None])


def macro_f1(cells: Sequence[RegimeCell], readout: str) -> Floats:
    """The mean F1 over one contrast's true routes."""
    scores = []
    for route in {cell.oracle for cell in cells}:
        chosen = np.array([getattr(cell, readout)[:, route] for cell in cells])
        own = np.array([cell.oracle == route for cell in cells])
        true = np.array([cell.count for cell in cells])[own].sum(axis=0)
        f1 = ratio(2 * chosen[own].sum(axis=0), true + chosen.sum(axis=0))
        scores.append(np.where(true > 0, f1, np.nan))
    return mean_of_defined(scores)


def mean_of_defined(scores: Sequence[Floats]) -> Floats:
    return ratio(np.nansum(scores, axis=0), np.sum(~np.isnan(scores), axis=0))
