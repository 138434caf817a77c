"""The regimes: how y depends on x.

Each takes a batch of inputs and returns the signal at every point, [episodes, points], and the noise on the
support, [episodes, shots]. The signal has unit variance.
"""

import numpy as np
from numpy.random import Generator

from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.episodes.inputs import Inputs
from routebench_dataset.episodes.settings import Settings
from routebench_dataset.errors import InputError


def sparse(rng: Generator, inputs: Inputs, settings: Settings) -> tuple[Floats, Floats]:
    episodes, _, dimensions = inputs.x.shape
    weights = _spikes(rng, (episodes, dimensions), settings.nonzeros, (0.5, 1.5))
    return _linear(inputs, weights), _uniform_noise(rng, episodes, settings)


def dense(rng: Generator, inputs: Inputs, settings: Settings) -> tuple[Floats, Floats]:
    """Also `clean` and `global`, which differ from it only in their law of x."""
    episodes, _, dimensions = inputs.x.shape
    weights = rng.standard_normal((episodes, dimensions))
    return _linear(inputs, weights), _uniform_noise(rng, episodes, settings)


def heavy_tail(rng: Generator, inputs: Inputs, settings: Settings) -> tuple[Floats, Floats]:
    signal, light = dense(rng, inputs, settings)
    tails = 0.5 * settings.noise * rng.standard_t(3, light.shape)
    return signal, tails + _spikes(rng, light.shape, settings.outliers, (1, 3))


def contaminated(rng: Generator, inputs: Inputs, settings: Settings) -> tuple[Floats, Floats]:
    """`clean` plus outliers and nothing else, so that `transitions` grades one thing."""
    signal, noise = dense(rng, inputs, settings)
    return signal, noise + _spikes(rng, noise.shape, settings.outliers, (1, 3))


def local(rng: Generator, inputs: Inputs, settings: Settings) -> tuple[Floats, Floats]:
    """Each cluster has a level and a slope of its own."""
    if inputs.cluster is None or inputs.centre is None:
        raise InputError("The local regime needs clusters: give its contrast `inputs=clustered`.")
    episodes, _, dimensions = inputs.x.shape
    clusters = inputs.cluster.max() + 1
    levels = np.sqrt(1 - settings.cluster_spread**2) * rng.standard_normal((episodes, clusters))
    slopes = rng.standard_normal((episodes, clusters, dimensions))
    slopes /= np.linalg.norm(slopes, axis=-1, keepdims=True)
    own = np.arange(episodes)[:, None], inputs.cluster
    signal = levels[own] + np.vecdot(slopes[own], inputs.x - inputs.centre)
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
