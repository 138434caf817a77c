"""The solver bank against a scikit-learn loop on the same paper-scale episodes.

OMP_NUM_THREADS=1 python benchmarks/solvers.py
"""

import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import HuberRegressor, Lasso, Ridge
from sklearn.neighbors import KNeighborsRegressor
from threadpoolctl import threadpool_limits

from routebench_dataset.episodes import Episodes, Settings, Stream, solve
from routebench_dataset.statistics import Floats

PEER_EPISODES = 240
OUR_EPISODES = 24_000
CHUNK = 300


def huber_scales(episodes: Episodes, settings: Settings) -> Floats:
    """`HuberRegressor` also fits a scale. Set up from this one, it has the optimum of our fixed threshold."""
    x, y = episodes.support_x, episodes.support_y
    residuals = y - solve(x, y, x, settings)["huber"]
    scales: Floats = np.sqrt(np.minimum(residuals**2, settings.huber_threshold**2).mean(axis=1))
    return scales


def sklearn_loop(
    episodes: Episodes, settings: Settings, scales: Floats, converged: bool
) -> dict[str, Floats]:
    """Fit four estimators to each episode: to convergence, or at the quicker default tolerances."""
    tight: dict[str, Any] = {"tol": 1e-10, "max_iter": 1_000_000} if converged else {}
    answers: dict[str, list[Floats]] = {name: [] for name in settings.solvers}
    for x, y, queries, scale in zip(
        episodes.support_x, episodes.support_y, episodes.query_x, scales, strict=True
    ):
        epsilon = max(1.0, settings.huber_threshold / scale)
        estimators = {
            "ridge": Ridge(settings.ridge_penalty, fit_intercept=False),
            "lasso": Lasso(settings.lasso_penalty, fit_intercept=False, **tight),
            "huber": HuberRegressor(
                epsilon=epsilon, alpha=settings.huber_penalty / scale, fit_intercept=False, **tight
            ),
            "knn": KNeighborsRegressor(settings.neighbours),
        }
        with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
            for name, estimator in estimators.items():
                answers[name].append(estimator.fit(x, y).predict(queries))
    return {name: np.array(values) for name, values in answers.items()}


def best_rate(work: Callable[[], object], items: int, repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return items / min(times)


def peer_rate() -> float:
    """Episodes a second of the loop at default tolerances, which is the harder peer to beat."""
    stream = Stream(queries=17)
    episodes = stream.take(0, PEER_EPISODES)
    scales = huber_scales(episodes, stream.settings)
    with threadpool_limits(1):
        return best_rate(lambda: sklearn_loop(episodes, stream.settings, scales, False), PEER_EPISODES)


def report(name: str, value: float, least: float = -np.inf, most: float = np.inf) -> bool:
    met = least <= value <= most
    target = f"at least {least:g}" if np.isfinite(least) else f"at most {most:g}" if np.isfinite(most) else ""
    shown = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    print(f"{name:<62}{shown:>10}  {target}{'' if met else '  MISSED'}", flush=True)
    return met


def main() -> bool:
    stream = Stream(queries=17)
    settings = stream.settings
    chunks = [stream.take(start, CHUNK) for start in range(0, OUR_EPISODES, CHUNK)]

    def ours(episodes: Episodes) -> dict[str, Floats]:
        return solve(episodes.support_x, episodes.support_y, episodes.query_x, settings)

    def our_rate(threads: int) -> float:
        with ThreadPoolExecutor(threads) as pool:
            return best_rate(lambda: list(pool.map(ours, chunks)), OUR_EPISODES, repeats=5)

    sample = chunks[0][:PEER_EPISODES]
    scales, answers = huber_scales(sample, settings), ours(sample)
    start = time.perf_counter()
    reference = sklearn_loop(sample, settings, scales, converged=True)
    report("scikit-learn, converged: episodes/s", PEER_EPISODES / (time.perf_counter() - start))
    peer, one, two = peer_rate(), our_rate(1), our_rate(2)
    report("scikit-learn, default tolerances: episodes/s", peer)
    report("solver bank, one thread: episodes/s", one)
    report("solver bank, two threads: episodes/s", two)
    met = [
        report("one thread / scikit-learn at default tolerances", one / peer, least=150),
        report("two threads / one thread", two / one, least=1.7),
    ]
    for name, values in reference.items():
        error = np.abs(values - answers[name]).max()
        met.append(report(f"{name}: largest difference from converged scikit-learn", error, most=1e-3))
    return all(met)


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(0 if main() else 1)
