"""Tables for results of the `selectivity` metric."""

from collections.abc import Iterator, Mapping
from typing import Literal

from rich.console import RenderableType
from rich.table import Table

from routebench_dataset.cli.output import figure, interval_text, table
from routebench_dataset.results.selectivity import (
    CategoryMeans,
    ConditionScores,
    ConditionSummary,
    SelectivityScores,
    conditions_of,
)

COLUMNS = ("Accuracy", "Chance", "Selectivity", "Held out", "Directed", "Order gap", "95% interval")
COUNTS: dict[Literal["ties", "unanswered"], str] = {
    "ties": "Ties, given to the first choice",
    "unanswered": "Unanswered, counted as wrong",
}
LOW_MASS = 0.05


def selectivity_tables(
    scores: SelectivityScores,
    title: str,
    nearest_case: ConditionSummary | None = None,
    untrained: SelectivityScores | None = None,
) -> Iterator[RenderableType]:
    """All that the scores have to show. Only `eval rules` measures the look-up and the control."""
    conditions = conditions_of(scores)
    count = next(iter(conditions.values()))["categories"]
    look_up = {"(nearest-case look-up)": nearest_case} if nearest_case else {}
    yield selectivity_table(f"{title}, {count} categories", "Condition", {**conditions, **look_up})
    if twins := [_row(name, own["twins"], own["chance"]) for name, own in conditions.items() if own["twins"]]:
        yield table("Twins alone", ["Condition", *COLUMNS], twins)
    if untrained:
        yield selectivity_table("Untrained categories (control)", "Condition", conditions_of(untrained))
    yield from _remarks(conditions)
    yield scores["reading"]


def selectivity_table(title: str, label: str, rows: Mapping[str, ConditionSummary]) -> Table:
    return table(title, [label, *COLUMNS], [_row(name, own, own["chance"]) for name, own in rows.items()])


def _row(name: str, means: CategoryMeans, chance: float) -> list[str]:
    """The interval is that of selectivity or, where there is none, of accuracy."""
    flips = means.get("selectivity"), means.get("selectivity_held_out"), means.get("selectivity_directed")
    values = means["accuracy"], chance, *flips, means["order_gap"]
    interval = means["intervals"].get("selectivity", means["intervals"]["accuracy"])
    return [name, *(figure(value, 2) for value in values), interval_text(interval, 2)]


def _remarks(conditions: Mapping[str, ConditionScores]) -> Iterator[str]:
    """How the choices were made, and what weakens them."""
    methods: dict[str, list[str]] = {}
    for name, own in conditions.items():
        methods.setdefault(own["method"], []).append(name)
    chosen = [f"{method} ({', '.join(names)})" for method, names in methods.items()]
    yield f"Chosen on: {'; '.join(chosen)}."
    for key, what in COUNTS.items():
        if counts := [
            f"{name} {own[key]} of {own['questions']}" for name, own in conditions.items() if own[key]
        ]:
            yield f"{what}: {', '.join(counts)}."
    masses = {name: own["choice_mass"] for name, own in conditions.items() if "selectivity" in own}
    if low := [f"{name} {mass:.1%}" for name, mass in masses.items() if mass is not None and mass < LOW_MASS]:
        yield f"The model puts little probability on the queue names: {', '.join(low)}."
