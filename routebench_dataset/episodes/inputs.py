"""The laws of x. A contrast's regimes share one, so x alone never names the regime."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from routebench_dataset.episodes.arrays import Floats, Integers
from routebench_dataset.episodes.settings import Settings


@dataclass(frozen=True)
class Inputs:
    """The points of a batch of episodes: `settings.shots` support points, then the queries."""

    x: Floats  # [episodes, points, dimensions]
    basis: Floats | None = None  # [episodes, dimensions, rank]: x has covariance basis @ basis.T
    cluster: Integers | None = None  # [episodes, points]
    centre: Floats | None = None  # [episodes, points, dimensions]: the centre of each point's cluster


def isotropic(rng: Generator, episodes: int, points: int, settings: Settings) -> Inputs:
    return Inputs(rng.standard_normal((episodes, points, settings.dimensions)))


def subspace(rng: Generator, episodes: int, points: int, settings: Settings) -> Inputs:
    """Gaussian in a random subspace. At full rank, 32 points are too few to expose three outliers."""
    dimensions = settings.dimensions
    rank = max(1, round(settings.rank_fraction * dimensions))
    if rank == dimensions:
        return isotropic(rng, episodes, points, settings)
    basis = np.linalg.qr(rng.standard_normal((episodes, dimensions, rank))).Q * np.sqrt(dimensions / rank)
    return Inputs(rng.standard_normal((episodes, points, rank)) @ basis.mT, basis=basis)


def clustered(rng: Generator, episodes: int, points: int, settings: Settings) -> Inputs:
    """Two support points a cluster, and each query joins one. Without close neighbours kNN never wins."""
    shots, spread = settings.shots, settings.cluster_spread
    clusters = shots // 2
    support = rng.permuted(np.tile(np.arange(shots) % clusters, (episodes, 1)), axis=1)
    cluster = np.hstack([support, rng.integers(clusters, size=(episodes, points - shots))])
    centres = np.sqrt(1 - spread**2) * rng.standard_normal((episodes, clusters, settings.dimensions))
    centre = centres[np.arange(episodes)[:, None], cluster]
    return Inputs(centre + spread * rng.standard_normal(centre.shape), cluster=cluster, centre=centre)
