"""The laws of x. A contrast's regimes share one, so x alone never names the regime."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from routebench_dataset.episodes.arrays import Floats, Integers
from routebench_dataset.episodes.settings import Settings


@dataclass(frozen=True)
class Inputs:
    """The points of a batch of episodes: `settings.shots` support points, then the queries.

    Args:
        x: [episodes, points, dimensions].
        basis: [episodes, dimensions, rank], where x has the covariance `basis @ basis.T`.
        cluster: [episodes, points], the cluster of each point.
        centre: [episodes, points, dimensions], the centre of each point's cluster.
    """

    x: Floats
    basis: Floats | None = None
    cluster: Integers | None = None
    centre: Floats | None = None


def isotropic(rng: Generator, episodes: int, points: int, settings: Settings) -> Inputs:
    """Draw standard Gaussian points.

    Args:
        rng: The source of all randomness.
        episodes: How many episodes to draw.
        points: The support points and the queries of each.
        settings: Gives `dimensions`.

    Returns:
        The points.
    """
    return Inputs(rng.standard_normal((episodes, points, settings.dimensions)))


def subspace(rng: Generator, episodes: int, points: int, settings: Settings) -> Inputs:
    """Draw Gaussian points in a random subspace. At full rank, 32 are too few to expose three outliers.

    Args:
        rng: The source of all randomness.
        episodes: How many episodes to draw.
        points: The support points and the queries of each.
        settings: Gives `dimensions` and `rank_fraction`.

    Returns:
        The points, with the subspace's `basis` unless it has full rank.
    """
    dimensions = settings.dimensions
    rank = max(1, round(settings.rank_fraction * dimensions))
    if rank == dimensions:
        return isotropic(rng, episodes, points, settings)
    basis = np.linalg.qr(rng.standard_normal((episodes, dimensions, rank))).Q * np.sqrt(dimensions / rank)
    return Inputs(rng.standard_normal((episodes, points, rank)) @ basis.mT, basis=basis)


def clustered(rng: Generator, episodes: int, points: int, settings: Settings) -> Inputs:
    """Draw two support points a cluster, and queries that join one. Without close neighbours kNN never wins.

    Args:
        rng: The source of all randomness.
        episodes: How many episodes to draw.
        points: The support points and the queries of each.
        settings: Gives `dimensions`, `shots` and `cluster_spread`.

    Returns:
        The points, with each one's `cluster` and `centre`.
    """
    shots, spread = settings.shots, settings.cluster_spread
    clusters = shots // 2
    support = rng.permuted(np.tile(np.arange(shots) % clusters, (episodes, 1)), axis=1)
    cluster = np.hstack([support, rng.integers(clusters, size=(episodes, points - shots))])
    centres = np.sqrt(1 - spread**2) * rng.standard_normal((episodes, clusters, settings.dimensions))
    centre = centres[np.arange(episodes)[:, None], cluster]
    return Inputs(centre + spread * rng.standard_normal(centre.shape), cluster=cluster, centre=centre)
