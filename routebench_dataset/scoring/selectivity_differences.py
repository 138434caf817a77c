"""How two sets of answers to the same questions differ in each figure of the `selectivity` metric."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from routebench_dataset.results.compare import Difference, Differences, PartDifference
from routebench_dataset.results.selectivity import FIGURE_NAMES, FigureName, conditions_of
from routebench_dataset.scoring.selectivity import SCALES, score_selectivity
from routebench_dataset.statistics import paired_interval

LISTED_CATEGORIES = 5

Choices = Mapping[str, str | None]
"""By the question's id."""
Pairs = dict[str, tuple[float, float]]
"""A figure of A and of B, by category."""


def selectivity_differences(rows: Sequence[Mapping[str, Any]], a: Choices, b: Choices) -> Differences:
    """Each category is compared with itself. Twins and the untrained control have figures of their own."""
    result: Differences = {"differences": {}, "most_different": []}
    for prefix, untrained in (("", False), ("untrained.", True)):
        part = [row for row in rows if bool(row.get("untrained")) == untrained]
        asked = {row["category_id"] for row in part}
        twins = {row["category_id"] for row in part if row.get("twin_id") in asked}
        for condition, figure, pairs in _paired_figures(part, a, b) if part else ():
            result["differences"][f"{prefix}{condition}.{figure}"] = _difference(figure, pairs)
            if of_twins := {name: pair for name, pair in pairs.items() if name in twins}:
                result["differences"][f"{prefix}{condition}.twins.{figure}"] = _difference(figure, of_twins)
            if figure == "accuracy" and not untrained:
                result["most_different"] += _most_different(f"{condition}.{figure}", pairs)
    return result


def _paired_figures(
    rows: Sequence[Mapping[str, Any]], a: Choices, b: Choices
) -> Iterator[tuple[str, FigureName, Pairs]]:
    first, second = (
        conditions_of(score_selectivity([own[row["id"]] for row in rows], rows, allow_unanswered=True))
        for own in (a, b)
    )
    for condition in first:
        before, after = first[condition]["per_category"], second[condition]["per_category"]
        for figure in FIGURE_NAMES:
            pairs = {
                name: (of_a, of_b)
                for name in before
                if (of_a := before[name].get(figure)) is not None
                if (of_b := after[name].get(figure)) is not None
            }
            if pairs:
                yield condition, figure, pairs


def _difference(figure: FigureName, pairs: Pairs) -> Difference:
    of_a, of_b = zip(*pairs.values(), strict=True)
    a, b, interval = fmean(of_a), fmean(of_b), paired_interval(of_a, of_b, SCALES[figure])
    return {"a": a, "b": b, "value": b - a, "interval": interval}


def _most_different(figure: str, pairs: Pairs) -> list[PartDifference]:
    parts: list[PartDifference] = [
        {"name": name, "figure": figure, "a": a, "b": b, "value": b - a, "interval": None}
        for name, (a, b) in pairs.items()
        if a != b
    ]
    return sorted(parts, key=lambda part: (-abs(part["value"]), part["name"]))[:LISTED_CATEGORIES]
