"""The compiled loops of the Bayesian reference: a search over subsets, and annealed importance sampling.

The generator draws weights of unit length, and then divides y by an unknown scale. In terms of the weights
`v` that fit the divided y, the noise is the generator's times |v|, and the prior says nothing of |v|.
"""

from functools import partial
from math import atan, exp, lgamma, log, pi, sqrt

import numpy as np
from numpy.random import Generator

from routebench_dataset.episodes.kernels import compiled
from routebench_dataset.episodes.regimes import OUTLIER_SIZES, TAIL_SCALE, WEIGHT_SIZES
from routebench_dataset.statistics import Floats, Integers, Mask

EDGE = 0.003
"""How far rounding y to two decimals blurs the bounds of the uniform noise."""
STRIDE = 0.8
"""A move redraws this share of a coordinate's spread."""
FLOOR = 1e-8
"""Of a prior density that is 0, so that a chain which starts there can still move."""
REORDERED = {"reassoc", "contract", "arcp", "nsz", "nnan"}
"""Sums may be reordered, and so vectorised. That changes a result by far less than sampling does."""


@compiled
def subset_gains(gram: Floats, moments: Floats, subsets: Integers) -> tuple[Floats, Floats]:
    """For each subset S: log det gram[S, S], and moments[S] @ inv(gram[S, S]) @ moments[S]."""
    count, size = subsets.shape
    log_dets, gains = np.zeros(count), np.zeros(count)
    factor, solved = np.empty((size, size)), np.empty(size)
    for s in range(count):
        determinant = 1.0
        for i in range(size):  # Cholesky's factor, a row at a time
            solved[i] = moments[subsets[s, i]]
            for j in range(i + 1):
                rest = gram[subsets[s, i], subsets[s, j]]
                for k in range(j):
                    rest -= factor[i, k] * factor[j, k]
                if j < i:
                    factor[i, j] = rest / factor[j, j]
                    solved[i] -= factor[i, j] * solved[j]
                else:
                    factor[i, i], determinant = sqrt(rest), determinant * rest
            solved[i] /= factor[i, i]
            gains[s] += solved[i] ** 2
        log_dets[s] = log(determinant)
    return log_dets, gains


@compiled
def _student_cdf(t: float) -> float:
    """With three degrees of freedom, less one half. `t` is in units of √3."""
    return (atan(t) + t / (1 + t * t)) / pi


@partial(compiled, fastmath=REORDERED, inline="always")
def _log_density(
    v: Floats, residuals: Floats, outliers: Mask, sparse: bool, heavy: bool, noise: float
) -> tuple[float, float]:
    """The generator's density of the weights and y, and apart from it the penalty for passing a bound."""
    size, shots = len(v), len(residuals)
    squares = 0.0
    for weight in v:
        squares += weight * weight
    length = sqrt(squares)
    if sparse:  # the drawn weights are t × v, for any t that keeps them all within their sizes
        least, most = np.inf, 0.0
        for weight in v:
            least, most = min(least, abs(weight)), max(most, abs(weight))
        low, high = (WEIGHT_SIZES[0] / least) ** size, (WEIGHT_SIZES[1] / most) ** size
        width = 2 * (WEIGHT_SIZES[1] - WEIGHT_SIZES[0])
        density = log(max(high - low, FLOOR * high) / (size * width**size))
    else:
        density = -size * log(length)  # the constant is in `anneal`
    if not heavy:
        bound, excess = sqrt(3.0) * noise * length, 0.0
        for residual in residuals:
            excess += max(abs(residual) - bound, 0.0) ** 2
        return density - shots * log(2 * bound + sqrt(2 * pi) * EDGE), excess / (2 * EDGE**2)
    unit, product = sqrt(3.0) * TAIL_SCALE * noise, 1.0
    low, high = OUTLIER_SIZES
    for row in range(shots):
        t = abs(residuals[row]) / (length * unit)
        if outliers[row]:
            near = _student_cdf(t - low / unit) - _student_cdf(t - high / unit)
            far = _student_cdf(t + high / unit) - _student_cdf(t + low / unit)
            product *= (near + far) / (2 * (high - low))
        else:
            product *= 2 / (pi * unit * (1 + t * t) ** 2)
        if not 1e-200 < product < 1e200:
            density, product = density + log(product), 1.0
    return density + log(product) - shots * log(length), 0.0


@partial(compiled, fastmath=REORDERED)
def anneal(
    x: Floats,
    y: Floats,
    centre: Floats,
    axes: Floats,
    directions: Floats,
    outliers: Mask,
    sparse: bool,
    heavy: bool,
    noise: float,
    sweeps: int,
    rng: Generator,
) -> tuple[float, Floats]:
    """One chain from a Gaussian to the true posterior (Neal, 2001): its log weight, and its mean weights.

    The Gaussian is `centre + z @ axes` for a standard `z`, which moves along each of the unit `directions` in
    turn. The log weight lacks the log determinant of `axes`.
    """
    size, moves = len(centre), directions @ axes
    z, effects = rng.standard_normal(size), moves @ x.T
    v = centre + z @ axes
    residuals = y - x @ v
    new_v, new_residuals, mean = v.copy(), residuals.copy(), np.zeros(size)
    density, penalty = _log_density(v, residuals, outliers, sparse, heavy, noise)
    sphere = 0.0 if sparse else log(2.0) + size / 2 * log(pi) - lgamma(size / 2)
    log_weight, share, tightness, averaged = size / 2 * log(2 * pi) - sphere, 0.0, 0.0, sweeps // 2
    for sweep in range(1, sweeps + averaged + 1):
        log_weight -= share * (density + np.sum(z * z) / 2) - tightness * penalty
        share = min(sweep / sweeps, 1.0)
        # The bounds start as soft as the noise is wide, since a Gaussian draw is well outside them.
        tightness = (EDGE / (EDGE + noise * (1 - share) / share / 2)) ** 2
        log_weight += share * (density + np.sum(z * z) / 2) - tightness * penalty
        for axis in range(len(directions)):
            current = 0.0
            for k in range(size):
                current += z[k] * directions[axis, k]
            proposed = sqrt(1 - STRIDE**2) * current + STRIDE * rng.standard_normal()
            step = proposed - current
            for k in range(size):
                new_v[k] = v[k] + step * moves[axis, k]
            for row in range(len(residuals)):
                new_residuals[row] = residuals[row] - step * effects[axis, row]
            new_density, new_penalty = _log_density(new_v, new_residuals, outliers, sparse, heavy, noise)
            gain = share * (new_density - density + (proposed**2 - current**2) / 2)
            if rng.random() < exp(min(gain - tightness * (new_penalty - penalty), 0.0)):
                for k in range(size):
                    v[k], z[k] = new_v[k], z[k] + step * directions[axis, k]
                for row in range(len(residuals)):
                    residuals[row] = new_residuals[row]
                density, penalty = new_density, new_penalty
        if sweep > sweeps:
            mean += v / averaged
    return log_weight, mean
