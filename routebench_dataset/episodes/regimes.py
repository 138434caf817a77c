"""The distributions of x, and the regimes, which say how y depends on x.

A regime takes a batch of inputs. It returns the signal at every point, [episodes, points], which has unit
variance, and the noise on the support, [episodes, shots].
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from routebench_dataset.episodes.settings import Settings
from routebench_dataset.errors import InputError
from routebench_dataset.statistics import Floats, Integers

WEIGHT_SIZES, OUTLIER_SIZES = (0.5, 1.5), (1.0, 3.0)
TAIL_SCALE = 0.5
"""Of heavy-tailed noise, which is Student's t with three degrees of freedom, against `Settings.noise`."""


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
    dimensions, rank = settings.dimensions, subspace_rank(settings)
    if rank == dimensions:
        return isotropic(rng, episodes, points, settings)
    basis = np.linalg.qr(rng.standard_normal((episodes, dimensions, rank))).Q * np.sqrt(dimensions / rank)
    return Inputs(rng.standard_normal((episodes, points, rank)) @ basis.mT, basis=basis)


def subspace_rank(settings: Settings) -> int:
    return max(1, round(settings.rank_fraction * settings.dimensions))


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


def sparse(rng: Generator, inputs: Inputs, settings: Settings) -> tuple[Floats, Floats]:
    episodes, _, dimensions = inputs.x.shape
    weights = _spikes(rng, (episodes, dimensions), settings.nonzeros, WEIGHT_SIZES)
    return _linear(inputs, weights), _uniform_noise(rng, episodes, settings)


def dense(rng: Generator, inputs: Inputs, settings: Settings) -> tuple[Floats, Floats]:
    """Also `clean` and `global`, which differ from it only in their law of x."""
    episodes, _, dimensions = inputs.x.shape
    weights = rng.standard_normal((episodes, dimensions))
    return _linear(inputs, weights), _uniform_noise(rng, episodes, settings)


def heavy_tail(rng: Generator, inputs: Inputs, settings: Settings) -> tuple[Floats, Floats]:
    signal, light = dense(rng, inputs, settings)
    tails = TAIL_SCALE * settings.noise * rng.standard_t(3, light.shape)
    return signal, tails + _spikes(rng, light.shape, settings.outliers, OUTLIER_SIZES)


def contaminated(rng: Generator, inputs: Inputs, settings: Settings) -> tuple[Floats, Floats]:
    """`clean` plus outliers and nothing else, so that `transitions` grades one thing."""
    signal, noise = dense(rng, inputs, settings)
    return signal, noise + _spikes(rng, noise.shape, settings.outliers, OUTLIER_SIZES)


def local(rng: Generator, inputs: Inputs, settings: Settings) -> tuple[Floats, Floats]:
    """Each cluster is a separate linear function, with a random level and slope."""
    if inputs.cluster is None or inputs.centre is None:
        raise InputError("The local regime needs clusters: give its contrast `inputs=clustered`.")
    episodes, _, dimensions = inputs.x.shape
    clusters = inputs.cluster.max() + 1
    levels = np.sqrt(1 - settings.cluster_spread**2) * rng.standard_normal((episodes, clusters))
    slopes = rng.standard_normal((episodes, clusters, dimensions))
    slopes /= np.linalg.norm(slopes, axis=-1, keepdims=True)
    of_point = np.arange(episodes)[:, None], inputs.cluster
    signal = levels[of_point] + np.vecdot(slopes[of_point], inputs.x - inputs.centre)
    return signal, _uniform_noise(rng, episodes, settings)


def _linear(inputs: Inputs, weights: Floats) -> Floats:
    seen = weights if inputs.basis is None else np.vecmat(weights, inputs.basis)
    signal: Floats = np.matvec(inputs.x, weights / np.linalg.norm(seen, axis=1, keepdims=True))
    return signal


def _uniform_noise(rng: Generator, episodes: int, settings: Settings) -> Floats:
    return settings.noise * rng.uniform(-(3**0.5), 3**0.5, (episodes, settings.shots))


def _spikes(
    rng: Generator, shape: tuple[int, ...], count: tuple[int, int], size: tuple[float, float]
) -> Floats:
    """Rows of zeros but for `count` entries at random places, each of `size` and a random sign."""
    places = rng.permuted(np.tile(np.arange(shape[1]), (shape[0], 1)), axis=1)
    chosen = places < rng.integers(*count, endpoint=True, size=(shape[0], 1))
    spikes: Floats = chosen * rng.uniform(*size, shape) * rng.choice([-1.0, 1.0], shape)
    return spikes
