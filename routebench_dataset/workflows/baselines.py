"""Fitting and scoring the baselines."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from routebench_dataset.data.load_episodes import check_stored_seed, load_episodes, suite_splits
from routebench_dataset.episodes import CONFIGS, Settings, settings_for
from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.episodes.draw import check_whole
from routebench_dataset.episodes.scale import at_scale_of
from routebench_dataset.episodes.settings import SettingsLike
from routebench_dataset.episodes.splits import NAME
from routebench_dataset.errors import InputError, MissingExtraError, check_choice, require
from routebench_dataset.evaluation.routers import (
    ROUTER_RECIPES,
    Router,
    fit_global_mixture,
    fit_x_only_router,
)
from routebench_dataset.evaluation.split_arrays import SplitArrays
from routebench_dataset.files import StrPath, validate
from routebench_dataset.formats import Format
from routebench_dataset.progress import progress
from routebench_dataset.release import find_manifest
from routebench_dataset.results.routing import BaselinesResult, RoutingScores
from routebench_dataset.scoring.routing import resampled_figures
from routebench_dataset.statistics import RESAMPLES, with_intervals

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
    check_whole("The seed", seed, 0)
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
            results[name] = with_intervals(resampled_figures(answered, "error", resamples))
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
