"""Baseline routers: what each may see, and the two that need no gradients.

A router weighs the solvers once an episode. It is fitted to the squared error of its answer, and
`ObservedEpisodes` holds no regime or route, so it cannot see a label.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.optimize import nnls

from routebench_dataset.episodes import Settings, statistics
from routebench_dataset.episodes.arrays import Floats

CHUNK = 500
TREE_DEPTH = 2  # enough to tell three laws of x apart
MIN_GAIN = 0.03  # the share of the loss that a split must remove, so that none fits noise


@dataclass(frozen=True)
class ObservedEpisodes:
    """Episodes of one shape, as a router sees them."""

    x: Floats
    y: Floats
    query: Floats
    outputs: Floats  # [episodes, solvers]: each solver's answer to the query
    settings: Settings

    @cached_property
    def output_statistics(self) -> Floats:
        first, second = np.triu_indices(self.outputs.shape[1], k=1)
        gaps = np.abs(self.outputs[:, first] - self.outputs[:, second])
        return np.column_stack([self.outputs, np.log(gaps + 1e-3)])

    @cached_property
    def input_statistics(self) -> Floats:
        return self._in_chunks(lambda x, _, query: statistics.input_statistics(x, query))

    @cached_property
    def episode_statistics(self) -> Floats:
        return self._in_chunks(statistics.episode_statistics)

    @cached_property
    def privileged_statistics(self) -> Floats:
        return self._in_chunks(lambda x, y, _: statistics.privileged_statistics(x, y, self.settings))

    @cached_property
    def sets(self) -> tuple[Floats, Floats]:
        """The support as a set of points and as a set of columns, for a network to summarise."""
        return self._in_chunks(statistics.point_features), self._in_chunks(statistics.column_features)

    def _in_chunks(self, summarise: Callable[[Floats, Floats, Floats], Floats]) -> Floats:
        chunks = (slice(start, start + CHUNK) for start in range(0, len(self.x), CHUNK))
        return np.concatenate([summarise(self.x[rows], self.y[rows], self.query[rows]) for rows in chunks])


Router = Callable[[ObservedEpisodes], Floats]
"""Gives each episode's weights on the solvers, [episodes, solvers]."""


@dataclass(frozen=True)
class RouterRecipe:
    """`mix` blends the solvers' answers. `gumbel` and `gate` pick one: they learn from the loss of a sampled
    pick, with straight-through gradients, and from the expected loss of a pick."""

    inputs: Callable[[ObservedEpisodes], Sequence[Floats]]
    mode: Literal["mix", "gumbel", "gate"]


ROUTER_RECIPES = {
    "conditioned_mixture": RouterRecipe(lambda seen: seen.sets, "mix"),
    "gumbel_router": RouterRecipe(lambda seen: seen.sets, "gumbel"),
    "solver_output_gate": RouterRecipe(lambda seen: [seen.output_statistics], "gate"),
    "episode_stat_gate": RouterRecipe(lambda seen: [seen.episode_statistics], "gate"),
    "solver_stat_gate": RouterRecipe(lambda seen: [seen.output_statistics, seen.episode_statistics], "gate"),
    "privileged_stat_router": RouterRecipe(lambda seen: [seen.privileged_statistics], "gate"),
}


def fit_global_mixture(train: ObservedEpisodes, target: Floats) -> Router:
    """The one convex mix of the solvers with the least squared error."""
    errors = (train.outputs - target[:, None]) / np.sqrt(len(target))
    # Over w >= 0, |errors @ w|² + (sum(w) - 1)² is least along the ray of the best convex mix.
    weights = nnls(np.vstack([errors, np.ones(errors.shape[1])]), np.append(np.zeros(len(errors)), 1))[0]
    return lambda episodes: np.tile(weights / weights.sum(), (len(episodes.outputs), 1))


def fit_x_only_router(train: ObservedEpisodes, target: Floats) -> Router:
    """A decision tree on statistics of x, with a solver at each leaf. It never reads y."""
    tree = _grow(train.input_statistics, (train.outputs - target[:, None]) ** 2, TREE_DEPTH)
    return lambda episodes: tree(episodes.input_statistics)


def _grow(features: Floats, losses: Floats, depth: int) -> Callable[[Floats], Floats]:
    totals = losses.sum(axis=0)
    order = np.argsort(features, axis=0)
    below = np.cumsum(losses[order], axis=0)  # [cut, feature, solver]
    split_loss = below.min(axis=2) + (totals - below).min(axis=2)
    cut, column = np.unravel_index(split_loss.argmin(), split_loss.shape)
    threshold = features[order[cut : cut + 2, column], column].mean()
    low = features[:, column] <= threshold
    if not depth or low.all() or split_loss.min() > (1 - MIN_GAIN) * totals.min():
        return lambda values: np.tile(np.eye(len(totals))[totals.argmin()], (len(values), 1))
    left, right = (_grow(features[side], losses[side], depth - 1) for side in (low, ~low))
    return lambda values: np.where(values[:, [column]] <= threshold, left(values), right(values))
