"""How a regime shows in an episode's examples. The rows keep no true weights or noise, so these are fits."""

from dataclasses import dataclass
from typing import Self, TypedDict

import numpy as np

from routebench_dataset.episodes import Settings
from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.episodes.registry import SOLVERS
from routebench_dataset.episodes.statistics import left_out_residuals


class TypicalSigns(TypedDict):
    """Medians over a regime's episodes."""

    weights: float
    """The largest weight's share of all the weights' sizes."""
    residuals: float
    """The size of the largest."""
    linear: float
    """The root mean square of y less its prediction."""


@dataclass(frozen=True)
class Signs:
    weights: Floats
    """The lasso's, [episodes, dimensions]. A sparse regime has few."""
    residuals: Floats
    """Huber's, [episodes, shots]. It leaves outliers standing."""
    linear: Floats
    """Each y as ridge predicts it from the other points, [episodes, shots]. It fails on a local regime."""
    typical: TypicalSigns

    @classmethod
    def of(cls, x: Floats, y: Floats, settings: Settings) -> Self:
        episodes, _, dimensions = x.shape
        # With no intercept, a linear solver's answer at a unit vector is its weight there.
        weights = SOLVERS["lasso"](x, y, np.tile(np.eye(dimensions), (episodes, 1, 1)), settings)
        residuals = y - SOLVERS["huber"](x, y, x, settings)
        missed = left_out_residuals(x, y, settings)
        sizes = np.abs(weights)
        typical = TypicalSigns(
            weights=float(np.median(sizes.max(axis=1) / np.maximum(sizes.sum(axis=1), 1e-12))),
            residuals=float(np.median(np.abs(residuals).max(axis=1))),
            linear=float(np.median(np.sqrt(np.mean(missed**2, axis=1)))),
        )
        return cls(weights, residuals, y - missed, typical)
