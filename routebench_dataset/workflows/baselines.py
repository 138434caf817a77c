"""Fitting and scoring the baselines."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from routebench_dataset.data.load_episodes import load_episodes, suite_splits
from routebench_dataset.episodes import CONFIGS, Settings, settings_for
from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.episodes.draw import check_whole
from routebench_dataset.episodes.scale import at_scale_of
from routebench_dataset.episodes.settings import SettingsLike
from routebench_dataset.episodes.splits import NAME
from routebench_dataset.errors import MissingExtraError, check_choice, require
from routebench_dataset.evaluation.routers import (
    ROUTER_RECIPES,
    ObservedEpisodes,
    Router,
    fit_global_mixture,
    fit_x_only_router,
)
from routebench_dataset.files import StrPath, validate
from routebench_dataset.formats import Format
from routebench_dataset.progress import progress
from routebench_dataset.release import find_manifest
from routebench_dataset.scoring.routing import RESAMPLES, score_suite

if TYPE_CHECKING:
    from datasets import Dataset

NOISY = {f"noisy_oracle_{noise}": noise for noise in (0.01, 0.05)}
REFERENCES = ("oracle_router", *NOISY, "x_only_router", "true_target")


class SplitArrays:
    """A split as arrays. The first query of `targets` and `answers` is the prompt's."""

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


def baselines(
    config: str = "pairwise",
    data: StrPath | None = None,
    *,
    only: Sequence[str] | None = None,
    limit: int | None = None,
    seed: int = 0,
    settings: SettingsLike = None,
    resamples: int = RESAMPLES,
) -> dict[str, Any]:
    """Each baseline's `routing` result on a config's test splits, under `baselines`.

    `only` names the baselines to run, and `limit` caps the rows of each split. Without torch, those that need
    it are listed under `skipped`.
    """
    check_choice("config", config, CONFIGS)
    check_whole("The seed", seed, 0)
    resolved = settings_for(config, settings) if data is None else _stored_settings(config, data)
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

    splits = [
        SplitArrays(load_episodes(*at, data, limit, seed, settings), resolved)
        for at in suite_splits(config, data)
    ]
    fitted = set(names) & {"global_mixture", "x_only_router", *ROUTER_RECIPES}
    train = _training_rows(config, data, limit, seed, resolved) if fitted else None
    results = {}
    with progress("baselines", len(names), " baselines") as bar:
        for name in names:
            if train is not None and name in fitted:
                answer: Callable[[SplitArrays], Floats] = partial(
                    SplitArrays.routed, router=_fit(name, train, seed)
                )
            else:
                answer = _unfitted(name, resolved.solvers, np.random.default_rng(seed))
            answered = [(a[:, 0], rows.references, a[:, 1:]) for rows in splits for a in [answer(rows)]]
            results[name] = score_suite(answered, resamples=resamples)
            bar.update(1)
    train_rows = 0 if train is None else len(train.targets)
    return {
        "kind": "baselines",
        "format_version": Format.BASELINES.version,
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


def _training_rows(
    config: str, data: StrPath | None, limit: int | None, seed: int, settings: Settings
) -> SplitArrays:
    """A config without `train` uses that of `pairwise`: from `data` if the settings agree, else afresh."""
    if "train" not in CONFIGS[config].splits:
        config = at_scale_of(config, "pairwise")
    if (
        data is not None
        and config in find_manifest(data, NAME).configs
        and _stored_settings(config, data) == settings
    ):
        return SplitArrays(load_episodes(config, "train", data, limit), settings)
    return SplitArrays(load_episodes(config, "train", None, limit, seed, settings), settings)


def _stored_settings(config: str, data: StrPath) -> Settings:
    configs = find_manifest(data, NAME).configs
    check_choice(f"config of {NAME} in {data}:", config, configs)
    return validate(Settings, configs[config].parameters["settings"], f"The manifest's {config}")


def _dense(column: pa.ChunkedArray) -> Floats:
    """A column of equal-sized nested lists as one array."""
    values, shape = column.combine_chunks(), [len(column)]
    while pa.types.is_list(values.type):
        shape.append(len(values[0]))
        values = values.flatten()
    return np.array(values, dtype=np.float64).reshape(shape)
