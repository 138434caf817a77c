"""Summaries of episodes, for the baseline routers and for the search for leaks.

Each takes `support_x`, `support_y` and one query an episode. None depends on the order of the support.
"""

import numpy as np

from routebench_dataset.episodes.registry import SOLVERS
from routebench_dataset.episodes.settings import Settings
from routebench_dataset.statistics import Floats

PURSUIT_STEPS = (1, 2, 4)


def input_statistics(x: Floats, query: Floats) -> Floats:
    """What x alone shows: its moments, how far it is from full rank, and how tightly it clusters."""
    gram = x @ x.mT / x[0].size
    nearest = _distances(x).min(axis=2)
    to_query = np.mean((x - query[:, None]) ** 2, axis=2)
    return np.column_stack(
        [
            _log(nearest.mean(axis=1)),
            _log(nearest.max(axis=1)),
            _log(to_query.min(axis=1)),
            _log(np.mean(query**2, axis=1)),
            _log(np.mean(x**2, axis=(1, 2))),
            _log(np.sum(gram**2, axis=(1, 2))),
            _kurtosis(x.reshape(len(x), -1)),
            x.mean(axis=(1, 2)),
        ]
    )


def episode_statistics(x: Floats, y: Floats, query: Floats) -> Floats:
    """Everyday summaries that fit no model: those of x, the moments of y, and their correlations."""
    correlations = np.abs(np.vecmat(y, x)) / x.shape[1]
    quantiles = [np.quantile(values, (0.25, 0.5, 1), axis=1).T for values in (np.abs(y), correlations)]
    moments = [y.mean(axis=1), _kurtosis(y), _kurtosis(correlations), np.linalg.norm(correlations, axis=1)]
    return np.column_stack([input_statistics(x, query), *quantiles, *moments])


def privileged_statistics(x: Floats, y: Floats, settings: Settings) -> Floats:
    """Summaries built around the benchmark's axes: sparsity, tails and locality."""
    left_out = left_out_residuals(x, y, settings)
    robust = np.sort(np.abs(y - SOLVERS["huber"](x.copy(), y.copy(), x.copy(), settings)), axis=1)
    distances = _distances(x)
    neighbour = y - np.take_along_axis(y, distances.argmin(axis=2), axis=1)
    return np.column_stack(
        [
            _log(np.mean(left_out**2, axis=1)),
            _kurtosis(left_out),
            _log(robust[:, -2:]),
            _log(np.quantile(robust, (0.5, 0.75), axis=1).T),
            _log(np.mean(neighbour**2, axis=1)),
            _log(np.median(neighbour**2, axis=1)),
            _log(distances.min(axis=2).mean(axis=1)),
            _log(_pursuit(x, y)),
        ]
    )


def left_out_residuals(x: Floats, y: Floats, settings: Settings) -> Floats:
    """Each y less what ridge predicts of it from the other points, [episodes, shots]."""
    inverse = np.linalg.inv(x @ x.mT + settings.ridge_penalty * np.eye(x.shape[1]))
    residuals: Floats = np.matvec(inverse, y) / np.diagonal(inverse, axis1=1, axis2=2)
    return residuals


def point_features(x: Floats, y: Floats, query: Floats) -> Floats:
    """Each support point as it relates to the others and to the query, [episodes, shots, features]."""
    distances, norms = _distances(x), np.mean(x**2, axis=2)
    from_others = np.matvec(x, np.vecmat(y, x)) / x[0].size - norms * y / x.shape[1]
    features = [
        y,
        np.take_along_axis(y, distances.argmin(axis=2), axis=1),
        from_others,
        norms,
        _log(distances.min(axis=2)),
        _log(np.mean((x - query[:, None]) ** 2, axis=2)),
    ]
    return np.stack(features, axis=2)


def column_features(x: Floats, y: Floats, query: Floats) -> Floats:
    """Each column of x as it relates to y, [episodes, dimensions, features]."""
    return np.stack([np.vecmat(y, x) / x.shape[1], np.mean(x**2, axis=1), query], axis=2)


def _distances(x: Floats) -> Floats:
    """Mean squared differences between support points; infinite from a point to itself."""
    norms = np.sum(x**2, axis=2)
    squares = (norms[:, :, None] + norms[:, None, :] - 2 * x @ x.mT) / x.shape[2]
    # Rounded, so that summation order never settles a tie.
    return np.where(np.eye(x.shape[1], dtype=bool), np.inf, squares.round(10))


def _pursuit(x: Floats, y: Floats) -> Floats:
    """The mean squared residual after each of `PURSUIT_STEPS` steps of greedy forward selection."""
    errors = []
    for _ in range(max(PURSUIT_STEPS)):
        units = x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-6)
        best = units[np.arange(len(x)), :, np.abs(np.vecmat(y, units)).argmax(axis=1)]
        y = y - best * np.vecdot(best, y)[:, None]
        x = x - best[:, :, None] * np.vecmat(best, x)[:, None, :]
        errors.append(np.mean(y**2, axis=1))
    return np.column_stack([errors[step - 1] for step in PURSUIT_STEPS])


def _kurtosis(values: Floats) -> Floats:
    squares = values**2
    return _log(np.mean(squares**2, axis=1) / (squares.mean(axis=1) ** 2 + 1e-12))


def _log(values: Floats) -> Floats:
    return np.log(values + 1e-4)
