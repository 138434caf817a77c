"""The four solvers as compiled kernels: exact, free of the GIL, and the same on every CPU.

Everything rests on the sweep operator, a rank-one update that moves one variable into or out of a
least-squares fit. Ridge sweeps every variable. Lasso follows its piecewise-linear path, one sweep a
knot. Huber is ridge plus a lasso on one outlier term for each point, so it reuses both.

There is no fastmath and no BLAS, since either reorders sums from one CPU to the next. Inner loops
add one row to another, which vectorises without reordering anything.
"""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np

from routebench_dataset.statistics import Floats

P = ParamSpec("P")
R = TypeVar("R")


def compiled(function: Callable[P, R], **options: Any) -> Callable[P, R]:
    try:
        kernel = numba.njit(nogil=True, error_model="numpy", cache=True, **options)(function)
    except RuntimeError:  # neither the package nor the user's cache folder is writable
        kernel = numba.njit(nogil=True, error_model="numpy", **options)(function)
    return cast(Callable[P, R], kernel)


@compiled
def _product(left: Floats, right: Floats) -> Floats:
    """Return `left.T @ right`."""
    depth, columns = right.shape
    out = np.zeros((left.shape[1], columns))
    whole = depth - depth % 4
    for i in range(len(out)):
        for k in range(0, whole, 4):  # four rows a pass saves three loads and stores of `out`
            a, b, c, d = left[k, i], left[k + 1, i], left[k + 2, i], left[k + 3, i]
            for j in range(columns):
                out[i, j] += (a * right[k, j] + b * right[k + 1, j]) + (
                    c * right[k + 2, j] + d * right[k + 3, j]
                )
        for k in range(whole, depth):
            a = left[k, i]
            for j in range(columns):
                out[i, j] += a * right[k, j]
    return out


@compiled
def _combine(weights: Floats, rows: Floats) -> Floats:
    """Return `weights @ rows`."""
    out = np.zeros(rows.shape[1])
    for k in range(len(weights)):
        weight = weights[k]
        if weight != 0:
            for j in range(len(out)):
                out[j] += weight * rows[k, j]
    return out


@compiled
def _transposed(matrix: Floats) -> Floats:
    out = np.empty((matrix.shape[1], matrix.shape[0]))
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            out[j, i] = matrix[i, j]
    return out


@compiled
def _sweep(table: Floats, k: int, direction: float, row: Floats) -> None:
    """Sweep variable `k` into (+1) or out of (-1) the fit. `row` is scratch space."""
    inverse = 1.0 / table[k, k]
    for j in range(len(row)):
        row[j] = table[k, j] * inverse
    for i in range(len(table)):
        factor = table[i, k]
        for j in range(len(row)):
            table[i, j] -= factor * row[j]
        table[i, k] = direction * factor * inverse
    for j in range(len(row)):
        table[k, j] = direction * row[j]
    table[k, k] = -inverse


@compiled
def _ridge_inverse(x: Floats, penalty: float) -> Floats:
    """Return the inverse of `x.T @ x + penalty * I`."""
    table = _product(x, x)
    row = np.empty(len(table))
    for k in range(len(table)):
        table[k, k] += penalty
    for k in range(len(table)):
        _sweep(table, k, 1.0, row)
    for i in range(len(table)):
        for j in range(len(table)):
            table[i, j] = -table[i, j]
    return table


@compiled
def _lasso_path(gram: Floats, moments: Floats, penalty: float) -> Floats:
    """Minimise `w @ gram @ w / 2 - moments @ w + penalty * |w|`; NaN if the path never ends.

    At penalty t, `level + t * slope` is the weight of each variable in the fit and the correlation
    of each one outside it. A knot is where a weight reaches 0 or a correlation reaches ±t.
    """
    size = len(moments)
    table = np.empty((size + 1, size))
    for i in range(size):
        for j in range(size):
            table[i, j] = gram[i, j]
        table[size, i] = moments[i]
    level, signs, row = table[size], np.zeros(size), np.empty(size)
    for _ in range(50 * size):
        slope = _combine(signs, table)
        knot, moved = penalty, -1
        for j in range(size):
            if signs[j] == 0:
                # A variable that the fit already spans has nothing to add.
                if table[j, j] <= 1e-11 * gram[j, j]:
                    continue
                height, rate = abs(level[j]), 1.0 - np.copysign(1.0, level[j]) * slope[j]
            else:
                height, rate = -signs[j] * level[j], signs[j] * slope[j]
            if rate > 0 and height > knot * rate:
                knot, moved = height / rate, j
        if moved < 0:
            for j in range(size):
                row[j] = abs(signs[j]) * (level[j] + penalty * slope[j])
            return row
        entering = signs[moved] == 0
        signs[moved] = np.copysign(1.0, level[moved]) if entering else 0.0
        _sweep(table, moved, 1.0 if entering else -1.0, row)
    return np.full(size, np.nan)


@compiled
def _predict(queries: Floats, weights: Floats, out: Floats) -> None:
    for q in range(len(queries)):
        total = 0.0
        for j in range(len(weights)):
            total += queries[q, j] * weights[j]
        out[q] = total


@compiled
def ridge(x: Floats, y: Floats, queries: Floats, penalty: float) -> Floats:
    """Minimise `|r|² + penalty * |w|²` in each episode, and answer its queries."""
    out = np.empty(queries.shape[:2])
    for e in range(len(x)):
        weights = _combine(_combine(y[e], x[e]), _ridge_inverse(x[e], penalty))
        _predict(queries[e], weights, out[e])
    return out


@compiled
def lasso(x: Floats, y: Floats, queries: Floats, penalty: float) -> Floats:
    """Minimise `|r|² / 2n + penalty * |w|₁` in each episode, and answer its queries."""
    out = np.empty(queries.shape[:2])
    for e in range(len(x)):
        weights = _lasso_path(_product(x[e], x[e]), _combine(y[e], x[e]), penalty * x.shape[1])
        _predict(queries[e], weights, out[e])
    return out


@compiled
def huber(x: Floats, y: Floats, queries: Floats, threshold: float, penalty: float) -> Floats:
    """Minimise `Σ huber(r) + penalty * |w|²` in each episode, and answer its queries.

    `huber(r)` is the least `(r - o)² + 2 * threshold * |o|` over an outlier term `o`. Ridge
    eliminates `w`, which leaves a lasso in `o` whose Gram matrix turns y into ridge's residuals.
    """
    out = np.empty(queries.shape[:2])
    shots = x.shape[1]
    for e in range(len(x)):
        columns, inverse = _transposed(x[e]), _ridge_inverse(x[e], penalty)
        residuals = _product(columns, _product(inverse, columns))
        for i in range(shots):
            for j in range(shots):
                residuals[i, j] = -residuals[i, j]
            residuals[i, i] += 1.0
        cleaned = _lasso_path(residuals, _combine(y[e], residuals), threshold)
        for i in range(shots):
            cleaned[i] = y[e, i] - cleaned[i]
        _predict(queries[e], _combine(_combine(cleaned, x[e]), inverse), out[e])
    return out


@compiled
def knn(x: Floats, y: Floats, queries: Floats, neighbours: int) -> Floats:
    """Average y over each query's nearest points. The lower y wins a tie, whatever the order."""
    out = np.zeros(queries.shape[:2])
    distances = np.empty(x.shape[1])
    for e in range(len(x)):
        columns = _transposed(x[e])
        for q in range(queries.shape[1]):
            distances[:] = 0.0
            for j in range(len(columns)):
                coordinate = queries[e, q, j]
                for i in range(len(distances)):
                    distances[i] += (columns[j, i] - coordinate) ** 2
            for _ in range(neighbours):
                nearest, least = 0, np.inf
                for i in range(len(distances)):
                    if distances[i] < least or (distances[i] == least and y[e, i] < y[e, nearest]):
                        nearest, least = i, distances[i]
                out[e, q] += y[e, nearest]
                distances[nearest] = np.inf
            out[e, q] /= neighbours
    return out
