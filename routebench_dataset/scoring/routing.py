"""The `routing` metric. docs/routing-metric.md defines each figure.

Splits are never pooled. Each is scored alone, the main one gives the headline figures, and those that need
several splits are worked out from the parts.
"""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from routebench_dataset.episodes.configs import CONFIGS, SHIFTS
from routebench_dataset.episodes.draw import check_whole
from routebench_dataset.episodes.scale import at_scale_of
from routebench_dataset.errors import InputError
from routebench_dataset.scoring.routing_answers import Answers, Unparseable, read_answers
from routebench_dataset.scoring.routing_bootstrap import with_intervals
from routebench_dataset.scoring.routing_split import Figures, SplitScores

RESAMPLES = 1000
MAX_RESAMPLES = 10_000
SPLITS = ("test", "validation", "train", "test_ood")
# The name of rows whose id does not say where they come from.
UNNAMED = "rows"


def score_routing(
    predictions: Iterable[float | None],
    references: Any,
    extra_predictions: Iterable[Iterable[float | None]] | None = None,
    *,
    unparseable: Unparseable = "error",
    resamples: int = RESAMPLES,
) -> dict[str, Any]:
    """Score one answer a row. `references` are rows of any splits, as a `Dataset` or as dicts.

    `extra_predictions` answers each row's further queries. None and NaN are errors, unless
    `unparseable="count"` has them charged as misses. A figure that the rows do not allow is None.
    `resamples=0` skips the intervals.
    """
    answered = [(predictions, references, extra_predictions)]
    return score_suite(answered, unparseable=unparseable, resamples=resamples)


def score_suite(
    answered: Iterable[tuple[Any, Any, Any]],
    *,
    unparseable: Unparseable = "error",
    resamples: int = RESAMPLES,
) -> dict[str, Any]:
    """`score_routing` for splits kept apart: a (predictions, references, extra_predictions) for each."""
    check_whole("resamples", resamples, 0, MAX_RESAMPLES)
    splits: dict[str, SplitScores] = {}
    for predictions, references, extra_predictions in answered:
        answers = read_answers(predictions, references, extra_predictions, unparseable)
        for name, own in _by_split(answers).items():
            if name in splits:
                raise InputError(f"Rows of {name} come in two parts. Give each split once.")
            splits[name] = SplitScores(own, resamples, np.random.default_rng(zlib.crc32(name.encode())))
    if not splits:
        raise InputError("There is nothing to score.")

    figures = {name: splits[name].figures() for name in sorted(splits, key=_precedence)}
    main = next(iter(figures))
    counts = ("rows", "unparseable", "unparseable_extra", "unpaired_rows")
    return with_intervals(
        {"scored_on": main}
        | figures[main]
        | {count: sum(split[count] for split in figures.values()) for count in counts}
        | _across_splits(main, splits, figures)
        | {"others": {name: split for name, split in figures.items() if name != main}}
    )


def _by_split(answers: Answers) -> dict[str, Answers]:
    """Rows by `config/split`, in the dataset's own order, so that shuffling them changes no interval."""
    places: dict[str, list[tuple[int, int, int]]] = {}
    for row, name in enumerate(answers.id.tolist()):
        match name.split("/"):
            case [config, split, seed, index] if seed.isdecimal() and index.isdecimal():
                places.setdefault(f"{config}/{split}", []).append((int(seed), int(index), row))
            case _:
                places.setdefault(UNNAMED, []).append((0, 0, row))
    return {name: answers[np.array([row for *_, row in sorted(own)])] for name, own in places.items()}


def _precedence(name: str) -> tuple[int, int, int]:
    config, _, split = name.partition("/")
    if config not in CONFIGS or split not in SPLITS:
        return 2, 0, 0
    return int("train" not in CONFIGS[config].splits), SPLITS.index(split), list(CONFIGS).index(config)


def _across_splits(main: str, splits: dict[str, SplitScores], figures: dict[str, Figures]) -> Figures:
    """The figures that join the main split to its `test_ood` and to the paired configs of its scale."""
    config = main.partition("/")[0]
    result: Figures = dict.fromkeys(("nrmse_ood", "surface_shift_gap_closed", "prior_shift_gap_closed"))
    result["delta_nrmse"] = dict.fromkeys(shift.name for shift in SHIFTS)
    for figure, source in (("nuisance_consistency", "nuisance"), ("regime_sensitivity", "regime_swap")):
        paired = figures.get(f"{at_scale_of(config, source)}/test", figures[main])
        # Pairs of the pairwise contrasts say nothing about `four_way`.
        if not paired["per_contrast"].keys() <= figures[main]["per_contrast"].keys():
            paired = figures[main]
        result |= {key: paired[key] for key in (figure, f"{figure}_multi")}

    name = f"{config}/test_ood"
    if name in splits:
        ood = splits[name]
        result["nrmse_ood"] = figures[name]["nrmse"]
        surface = ood.all[np.isin(ood.answers.variant, list(result["delta_nrmse"]))]
        prior = ood.all[ood.answers.variant == "prior"]
        if len(surface):
            result["surface_shift_gap_closed"] = ood.summary(ood.cells(surface))["gap_closed"]
        if len(prior):  # an equal weight for each regime would undo the shift
            result["prior_shift_gap_closed"] = ood.summary(ood.cells(prior), by_frequency=True)["gap_closed"]
        for shift in result["delta_nrmse"]:
            rows = ood.all[ood.answers.variant == shift]
            # With a regime on one side only, the difference would measure that instead.
            if name != main and set(ood.stratum[rows]) == set(splits[main].stratum):
                result["delta_nrmse"][shift] = ood.summary(ood.cells(rows))["nrmse"] - figures[main]["nrmse"]

    keys = (
        "surface_shift_gap_closed",
        "prior_shift_gap_closed",
        "nuisance_consistency",
        "regime_sensitivity",
    )
    terms = [result[key] for key in keys]
    complete = all(term is not None for term in terms)
    return result | {"ood_composite": np.clip(terms, 0, 100).mean(axis=0) if complete else None}
