"""`routebench baselines`: the fixed solvers, mixtures and routers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
from scipy.optimize import nnls

from routebench_dataset.episodes import CONFIGS, Settings, settings_for
from routebench_dataset.episodes import features as statistics
from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.episodes.settings import SettingsLike, at_scale_of
from routebench_dataset.episodes.splits import NAME, check_stored_seed, load_episodes, suite_splits
from routebench_dataset.errors import InputError, MissingExtraError, check_choice, check_integer, require
from routebench_dataset.files import StrPath, validate
from routebench_dataset.formats import Format
from routebench_dataset.progress import progress
from routebench_dataset.release import find_manifest
from routebench_dataset.results.routing import BaselinesResult, RoutingScores
from routebench_dataset.scoring.routing import resampled_metrics
from routebench_dataset.statistics import RESAMPLES, with_intervals

if TYPE_CHECKING:
    from datasets import Dataset

# Baseline routers: what each may see, and the two that need no gradients.
#
# A router weighs the solvers once an episode. It is fitted to the squared error of its answer, and
# `ObservedEpisodes` holds no regime or route, so it cannot see a label.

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


class SplitArrays:
    """The first query of `targets` and `answers` is the prompt's."""

    def __init__(self, dataset: "Dataset", settings: Settings) -> None:
        table = dataset.with_format("arrow")[:]
        self.references = table.drop_columns(["prompt", "extra_query_x"])
        self.targets = np.column_stack([_dense(table["target"]), _dense(table["extra_targets"])])
        banks = [pa.Table.from_struct_array(table[f"{kind}solver_predictions"]) for kind in ("", "extra_")]
        answers = [np.column_stack([_dense(bank[name]) for bank in banks]) for name in settings.solvers]
        self.answers = np.stack(answers, axis=2)  # [rows, queries, solvers]
        self.oracle = np.array([settings.solvers.index(name) for name in table["oracle_route"].to_pylist()])

        # The `shots` config mixes support sizes, and an array holds only one.
        shots = table["support_y"].combine_chunks().value_lengths().to_numpy()
        self.shapes = []
        for rows in (np.flatnonzero(shots == count) for count in np.unique(shots)):
            x, y, query = (_dense(table[name].take(rows)) for name in ("support_x", "support_y", "query_x"))
            self.shapes.append((rows, ObservedEpisodes(x, y, query, self.answers[rows, 0], settings)))

    def routed(self, router: Router) -> Floats:
        """A router's answers. The weights that it gives an episode serve the further queries too."""
        answers = np.empty_like(self.targets)
        for rows, episodes in self.shapes:
            answers[rows] = np.matvec(self.answers[rows], router(episodes))
        return answers

    def fixed(self, solver: int) -> Floats:
        return self.answers[:, :, solver]

    def by_oracle(self) -> Floats:
        return self.answers[np.arange(len(self.oracle)), :, self.oracle]


def _dense(column: pa.ChunkedArray) -> Floats:
    """A column of equal-sized nested lists as one array."""
    values, shape = column.combine_chunks(), [len(column)]
    while pa.types.is_list(values.type):
        shape.append(len(values[0]))
        values = values.flatten()
    return np.array(values, dtype=np.float64).reshape(shape)


NOISY = {f"noisy_oracle_{noise}": noise for noise in (0.01, 0.05)}
REFERENCES = ("oracle_router", *NOISY, "x_only_router", "true_target")


def baselines(
    config: str = "pairwise",
    data: StrPath | None = None,
    *,
    only: Sequence[str] | None = None,
    limit: int | None = None,
    seed: int = 0,
    settings: SettingsLike = None,
    resamples: int = RESAMPLES,
) -> BaselinesResult:
    """Score the fixed solvers, mixtures, routers and reference rows on a config's test splits.

    Args:
        config: The RouteBench config to score on.
        data: The folder that `build` wrote, or a Hub namespace. By default, the rows are made as needed.
        only: The baselines to run. By default, all.
        limit: Use at most this many rows of each split.
        seed: The seed of the rows that are made, of the learned routers and of the noise.
        settings: A TOML file of generator and solver settings. In Python, also a `Settings`.
        resamples: How many bootstrap resamples make the intervals. 0 skips them.

    Returns:
        Each baseline's `routing` result, under `baselines`. Without torch, those that need it are `skipped`.

    Raises:
        InputError: A name is unknown, the seed or the settings have no effect, or `only` names a baseline
            that needs torch, and it is not installed.
    """
    check_choice("config", config, CONFIGS)
    check_integer("The seed", seed, 0)
    resolved = settings_for(config, settings) if data is None else _stored_settings(config, data)
    own = CONFIGS[config].contrasts
    # Elsewhere they are at least the contrasts of the training rows.
    if (
        data is None
        and own
        and "train" in CONFIGS[config].splits
        and resolved.contrasts not in (own, Settings().contrasts)
    ):
        raise InputError(f"The settings' contrasts have no effect: {config} always has its own.")
    offered = [*resolved.solvers, "global_mixture", *ROUTER_RECIPES, *REFERENCES]
    for name in only or ():
        check_choice("baseline", name, offered)
    names, skipped = [name for name in offered if not only or name in only], {}
    try:
        if set(names) & set(ROUTER_RECIPES):
            require("train")
    except MissingExtraError as error:
        if only:
            raise
        names, skipped = (
            [name for name in names if name not in ROUTER_RECIPES],
            dict.fromkeys(ROUTER_RECIPES, str(error)),
        )

    fitted = set(names) & {"global_mixture", "x_only_router", *ROUTER_RECIPES}
    train_config, train_data = _training_source(config, data, resolved)
    if not set(names) & {*NOISY, *ROUTER_RECIPES} and not (fitted and train_data is None):
        check_stored_seed(config, data, seed)

    splits = [
        SplitArrays(load_episodes(*at, data, limit, seed, settings), resolved)
        for at in suite_splits(config, data)
    ]
    train = None
    if fitted:
        made_with = resolved if train_data is None else None
        train = SplitArrays(
            load_episodes(train_config, "train", train_data, limit, seed, made_with), resolved
        )
    results: dict[str, RoutingScores] = {}
    with progress("baselines", len(names), " baselines") as bar:
        for name in names:
            if train is not None and name in fitted:
                answer: Callable[[SplitArrays], Floats] = partial(
                    SplitArrays.routed, router=_fit(name, train, seed)
                )
            else:
                answer = _unfitted(name, resolved.solvers, np.random.default_rng(seed))
            answered = [(a[:, 0], rows.references, a[:, 1:]) for rows in splits for a in [answer(rows)]]
            results[name] = with_intervals(resampled_metrics(answered, "error", resamples))
            bar.update(1)
    train_rows = 0 if train is None else len(train.targets)
    return {
        **Format.BASELINES.tag,
        "config": config,
        "seed": seed,
        "train_rows": train_rows,
        "baselines": results,
        "skipped": skipped,
    }


def _unfitted(
    name: str, solvers: tuple[str, ...], rng: np.random.Generator
) -> Callable[[SplitArrays], Floats]:
    if name in solvers:
        return partial(SplitArrays.fixed, solver=solvers.index(name))
    if name in NOISY:
        return lambda rows: rng.normal(rows.by_oracle(), NOISY[name] * rows.targets.std())
    return SplitArrays.by_oracle if name == "oracle_router" else lambda rows: rows.targets


def _fit(name: str, train: SplitArrays, seed: int) -> Router:
    ((_, episodes),), target = train.shapes, train.targets[:, 0]
    if name not in ROUTER_RECIPES:
        return (fit_global_mixture if name == "global_mixture" else fit_x_only_router)(episodes, target)
    from routebench_dataset.evaluation.routers_learned import fit_router

    return fit_router(ROUTER_RECIPES[name], episodes, target, seed)


def _training_source(config: str, data: StrPath | None, settings: Settings) -> tuple[str, StrPath | None]:
    """A config without `train` uses that of `pairwise`: from `data` if the settings agree, else afresh."""
    if "train" not in CONFIGS[config].splits:
        config = at_scale_of(config, "pairwise")
    stored = data is not None and config in find_manifest(data, NAME).configs
    return config, data if data is not None and stored and _stored_settings(
        config, data
    ) == settings else None


def _stored_settings(config: str, data: StrPath) -> Settings:
    configs = find_manifest(data, NAME).configs
    check_choice(f"config of {NAME} in {data}:", config, configs)
    return validate(Settings, configs[config].parameters["settings"], f"The manifest's {config}")
