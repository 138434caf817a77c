"""Regimes, contrasts and solvers by name: the built-in ones, and those that users register.

Registering changes no data by itself. A contrast or a solver takes part once the settings name it.
"""

import os
import re
import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.random import Generator

from routebench_dataset.episodes import regimes
from routebench_dataset.episodes.regimes import Inputs, clustered, isotropic, subspace
from routebench_dataset.episodes.settings import Settings
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.statistics import Floats

Law = Callable[[Generator, int, int, Settings], Inputs]
Rule = Callable[[Generator, Inputs, Settings], tuple[Floats, Floats]]
Solver = Callable[[Floats, Floats, Floats, Settings], Floats]

PLUGINS = "ROUTEBENCH_PLUGINS"


@dataclass(frozen=True)
class Regime:
    name: str
    rule: Rule
    route: str


@dataclass(frozen=True)
class Contrast:
    name: str
    regimes: tuple[str, ...]
    inputs: Law
    favoured: tuple[str, ...]
    """The regimes that the prior shift makes three times as common as the others."""


def _kernels() -> ModuleType:
    from routebench_dataset.episodes import kernels  # numba takes a while to import

    return kernels


SOLVERS: dict[str, Solver] = {
    "ridge": lambda x, y, queries, s: _kernels().ridge(x, y, queries, s.ridge_penalty),
    "lasso": lambda x, y, queries, s: _kernels().lasso(x, y, queries, s.lasso_penalty),
    "huber": lambda x, y, queries, s: _kernels().huber(x, y, queries, s.huber_threshold, s.huber_penalty),
    "knn": lambda x, y, queries, s: _kernels().knn(x, y, queries, s.neighbours),
}
REGIMES = {
    regime.name: regime
    for regime in (
        Regime("sparse", regimes.sparse, "lasso"),
        Regime("dense", regimes.dense, "ridge"),
        Regime("clean", regimes.dense, "ridge"),
        Regime("heavy_tail", regimes.heavy_tail, "huber"),
        Regime("global", regimes.dense, "ridge"),
        Regime("local", regimes.local, "knn"),
    )
}
CONTRASTS = {
    contrast.name: contrast
    for contrast in (
        Contrast("sparse_dense", ("sparse", "dense"), isotropic, ("sparse",)),
        Contrast("clean_heavy", ("clean", "heavy_tail"), subspace, ("heavy_tail",)),
        Contrast("global_local", ("global", "local"), clustered, ("local",)),
        Contrast("four_way", ("sparse", "dense", "heavy_tail", "local"), clustered, ("heavy_tail", "local")),
    )
}
_BUILT_IN = {"solver": set(SOLVERS), "regime": set(REGIMES), "contrast": set(CONTRASTS)}


def register_solver(name: str, solver: Solver) -> None:
    """Offer a solver to `Settings.solvers`.

    Args:
        name: Lower-case letters, digits and underscores.
        solver: `solver(support_x, support_y, query_x, settings)`. It gets a batch, [episodes, shots,
            dimensions], [episodes, shots] and [episodes, queries, dimensions], and returns [episodes,
            queries]. Several threads may call it at once.

    Raises:
        InputError: The name is malformed, or is that of a built-in solver.
    """
    _check_name("solver", name)
    SOLVERS[name] = solver


def register_regime(name: str, rule: Rule, *, route: str) -> None:
    """Offer a regime to contrasts.

    Args:
        name: Lower-case letters, digits and underscores.
        rule: `rule(rng, inputs, settings)`. It returns the signal, [episodes, points], and the noise on the
            support, [episodes, shots]. All of its randomness must come from `rng`.
        route: The solver that should win on it.

    Raises:
        InputError: The name is malformed or built in, or the solver is not registered.
    """
    _check_name("regime", name)
    check_choice("route", route, SOLVERS)
    REGIMES[name] = Regime(name, rule, route)


def register_contrast(name: str, regimes: Sequence[str], *, inputs: Law = isotropic) -> None:
    """Offer regimes that share a law of x to `Settings.contrasts`.

    Args:
        name: Lower-case letters, digits and underscores.
        regimes: Two or more, each with another route. The prior shift favours the last.
        inputs: The law of x: `isotropic`, `subspace`, `clustered` or a function with their arguments.

    Raises:
        InputError: The name is malformed or built in, a regime is unknown, or the routes do not all differ.
    """
    _check_name("contrast", name)
    for regime in regimes:
        check_choice("regime", regime, REGIMES)
    if len(regimes) < 2 or len({REGIMES[regime].route for regime in regimes}) < len(regimes):
        raise InputError(f"Contrast {name!r} needs two or more regimes, each with another route.")
    CONTRASTS[name] = Contrast(name, tuple(regimes), inputs, (regimes[-1],))


def check_registered(contrasts: Sequence[str], solvers: Sequence[str]) -> None:
    """Refuse an unknown name, and a regime whose route is not in the bank."""
    for path in filter(None, os.environ.get(PLUGINS, "").split(os.pathsep)):
        _run_plugin(path)
    try:
        for name in solvers:
            check_choice("solver", name, SOLVERS)
        for name in contrasts:
            check_choice("contrast", name, CONTRASTS)
    except InputError as error:
        raise InputError(f"{error} To add one, set {PLUGINS} to the file that registers it.") from None
    for name in (regime for contrast in contrasts for regime in CONTRASTS[contrast].regimes):
        if REGIMES[name].route not in solvers:
            raise InputError(f"Regime {name} routes to {REGIMES[name].route}: add that to `solvers`.")


def solve(support_x: Floats, support_y: Floats, query_x: Floats, settings: Settings) -> dict[str, Floats]:
    """Run the solver bank on a batch.

    Args:
        support_x: [episodes, shots, dimensions].
        support_y: [episodes, shots].
        query_x: [episodes, queries, dimensions].
        settings: The solvers and their penalties. `settings_for(config)` gives those of a config's rows.

    Returns:
        Each solver's answers, [episodes, queries], by its name.

    Raises:
        InputError: The arrays disagree in shape or are not finite, a solver is unknown, or it returns
            anything but one finite number a query.
    """
    check_registered((), settings.solvers)
    arrays = [np.asarray(array, dtype=np.float64) for array in (support_x, support_y, query_x)]
    x, y, queries = arrays
    # The kernels check no bounds.
    if x.ndim != 3 or y.shape != x.shape[:2] or queries.ndim != 3 or queries.shape[::2] != x.shape[::2]:
        raise InputError(
            "The solvers need [episodes, shots, dimensions], [episodes, shots] and "
            f"[episodes, queries, dimensions], not {x.shape}, {y.shape} and {queries.shape}."
        )
    if x.shape[1] < settings.neighbours:
        raise InputError(f"{x.shape[1]} shots are too few for {settings.neighbours} neighbours.")
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError("The solvers need finite numbers.")

    answers = {}
    for name in settings.solvers:
        # Copies, so that a user's solver that works in place cannot change the episodes.
        answer = np.asarray(SOLVERS[name](x.copy(), y.copy(), queries.copy(), settings), dtype=np.float64)
        if answer.shape != queries.shape[:2] or not np.isfinite(answer).all():
            raise InputError(
                f"Solver {name} must return finite numbers of shape {queries.shape[:2]}, one for each query. "
                f"It returned shape {answer.shape}, with {np.sum(~np.isfinite(answer))} not finite."
            )
        answers[name] = answer
    return answers


@cache
def _run_plugin(path: str) -> None:
    # Only the environment names code to run. A settings file or a manifest may come from a stranger.
    if not Path(path).is_file():
        raise InputError(f"{PLUGINS} names {path}, which is not a file.")
    runpy.run_path(path)


def _check_name(kind: str, name: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise InputError(f"A {kind}'s name is lower-case letters, digits and underscores, not {name!r}.")
    if name in _BUILT_IN[kind]:
        raise InputError(f"{name!r} is a built-in {kind}. Choose another name.")
