"""The `routing` metric. docs/routing-metric.md defines each figure.

Splits are never pooled. Each is scored alone, the main one gives the headline figures, and those that need
several splits are worked out from the parts.
"""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.episodes.configs import CONFIGS, SHIFTS
from routebench_dataset.episodes.draw import check_whole
from routebench_dataset.episodes.scale import at_scale_of
from routebench_dataset.errors import InputError
from routebench_dataset.formats import Format
from routebench_dataset.results.routing import (
    RoutingResult,
    RoutingScores,
    ShiftFigures,
    SplitFigures,
    SuiteFigures,
)
from routebench_dataset.scoring.routing_answers import Answers, Unparseable, read_answers
from routebench_dataset.scoring.routing_split import SplitScorer
from routebench_dataset.statistics import RESAMPLES, calibrated, with_intervals

MAX_RESAMPLES = 10_000
SPLITS = ("test", "validation", "train", "test_ood")
# The name of rows whose id does not say where they come from.
UNNAMED = "rows"

AnsweredSplit = tuple[Any, Any, Any]
"""The `predictions`, `references` and `extra_predictions` of `score_routing`."""
FiguresBySplit = dict[str, SplitFigures[Floats]]


def score_routing(
    predictions: Iterable[float | None],
    references: Any,
    extra_predictions: Iterable[Iterable[float | None]] | None = None,
    *,
    unparseable: Unparseable = "error",
    resamples: int = RESAMPLES,
) -> RoutingResult:
    """Score one answer a row.

    Args:
        predictions: One number a row, as a list, an array, a tensor, or a mapping from the rows' ids.
        references: The rows of any splits: a `Dataset`, a slice of one, a `DataFrame` or dicts.
        extra_predictions: Each row's answers to its further queries.
        unparseable: "error" refuses None, NaN and infinity, and "count" charges them as misses.
        resamples: How many bootstrap resamples make the intervals. 0 skips them.

    Returns:
        The figures of the main split, and the rest under `others`. One that the rows do not allow is None.

    Raises:
        InputError: The references are not RouteBench rows, or the predictions are not one number for each.
    """
    answered = [(predictions, references, extra_predictions)]
    return score_suite(answered, unparseable=unparseable, resamples=resamples)


def score_suite(
    answered: Iterable[AnsweredSplit], *, unparseable: Unparseable = "error", resamples: int = RESAMPLES
) -> RoutingResult:
    """Score splits that are kept apart, as `score_routing` scores them concatenated.

    Args:
        answered: A `(predictions, references, extra_predictions)` for each split.
        unparseable: "error" refuses None, NaN and infinity, and "count" charges them as misses.
        resamples: How many bootstrap resamples make the intervals. 0 skips them.

    Returns:
        The figures of the main split, and the rest under `others`. One that the rows do not allow is None.

    Raises:
        InputError: As `score_routing` does, and if a split is given twice or none is given.
    """
    scores: RoutingScores = with_intervals(resampled_figures(answered, unparseable, resamples))
    return {**Format.ROUTING.tag, **scores}


def resampled_figures(
    answered: Iterable[AnsweredSplit],
    unparseable: Unparseable,
    resamples: int = RESAMPLES,
    *,
    compared: bool = False,
) -> SuiteFigures[Floats]:
    """Every metric as an array: its value in the sample, then in each resample.

    `compared` is for the second of two models whose arrays will be subtracted.
    """
    scorers = _scorers(answered, unparseable, resamples)
    for scorer in scorers.values() if compared else ():
        scorer.bootstrap.for_comparison()
    figures = {name: scorers[name].figures() for name in sorted(scorers, key=_precedence)}
    main = next(iter(figures))
    shifts = _shift_figures(main, scorers, figures)
    nuisance, swaps = (_paired_split(config, main, figures) for config in ("nuisance", "regime_swap"))
    return {
        "scored_on": main,
        **figures[main],
        "rows": sum(split["rows"] for split in figures.values()),
        "unparseable": sum(split["unparseable"] for split in figures.values()),
        "unparseable_extra": sum(split["unparseable_extra"] for split in figures.values()),
        "unpaired_rows": sum(split["unpaired_rows"] for split in figures.values()),
        "nuisance_consistency": nuisance["nuisance_consistency"],
        "nuisance_consistency_multi": nuisance["nuisance_consistency_multi"],
        "regime_sensitivity": swaps["regime_sensitivity"],
        "regime_sensitivity_multi": swaps["regime_sensitivity_multi"],
        **shifts,
        "ood_composite": _composite(
            shifts["surface_shift_gap_closed"],
            shifts["prior_shift_gap_closed"],
            nuisance["nuisance_consistency"],
            swaps["regime_sensitivity"],
        ),
        "others": {name: split for name, split in figures.items() if name != main},
    }


def _scorers(
    answered: Iterable[AnsweredSplit], unparseable: Unparseable, resamples: int
) -> dict[str, SplitScorer]:
    check_whole("resamples", resamples, 0, MAX_RESAMPLES)
    scorers: dict[str, SplitScorer] = {}
    for predictions, references, extra_predictions in answered:
        answers = read_answers(predictions, references, extra_predictions, unparseable)
        for name, own in _by_split(answers).items():
            if name in scorers:
                raise InputError(f"Rows of {name} come in two parts. Give each split once.")
            scorers[name] = SplitScorer(own, resamples, np.random.default_rng(zlib.crc32(name.encode())))
    if not scorers:
        raise InputError("There is nothing to score.")
    return scorers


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


def _paired_split(config: str, main: str, figures: FiguresBySplit) -> SplitFigures[Floats]:
    """The figures of a paired config at the main split's scale, or else the main split's own."""
    paired = figures.get(f"{at_scale_of(main.partition('/')[0], config)}/test", figures[main])
    # Pairs of the pairwise contrasts say nothing about `four_way`.
    return paired if paired["per_contrast"].keys() <= figures[main]["per_contrast"].keys() else figures[main]


def _shift_figures(
    main: str, scorers: dict[str, SplitScorer], figures: FiguresBySplit
) -> ShiftFigures[Floats]:
    """The figures that join the main split to its `test_ood`."""
    shifts: ShiftFigures[Floats] = {
        "nrmse_ood": None,
        "surface_shift_gap_closed": None,
        "prior_shift_gap_closed": None,
        "delta_nrmse": dict.fromkeys(shift.name for shift in SHIFTS),
    }
    name = f"{main.partition('/')[0]}/test_ood"
    if name not in scorers:
        return shifts
    ood = scorers[name]
    shifts["nrmse_ood"] = figures[name]["nrmse"]
    surface = ood.all[np.isin(ood.answers.variant, list(shifts["delta_nrmse"]))]
    prior = ood.all[ood.answers.variant == "prior"]
    if len(surface):
        shifts["surface_shift_gap_closed"] = ood.summary(ood.cells(surface))["gap_closed"]
    if len(prior):  # an equal weight for each regime would undo the shift
        shifts["prior_shift_gap_closed"] = ood.summary(ood.cells(prior), by_frequency=True)["gap_closed"]
    for shift in shifts["delta_nrmse"]:
        rows = ood.all[ood.answers.variant == shift]
        # With a regime on one side only, the difference would measure that instead.
        if name != main and set(ood.stratum[rows]) == set(scorers[main].stratum):
            shifted = ood.summary(ood.cells(rows))["nrmse"]
            shifts["delta_nrmse"][shift] = calibrated(shifted - figures[main]["nrmse"])
    return shifts


def _composite(*terms: Floats | None) -> Floats | None:
    measured = [term for term in terms if term is not None]
    return np.clip(measured, 0, 100).mean(axis=0) if len(measured) == len(terms) else None
