"""Tables for results of the `selectivity` metric."""

from collections.abc import Iterator, Mapping
from typing import Literal, cast

from rich.console import RenderableType
from rich.table import Table

from routebench_dataset.cli.output import figure, interval_text, table
from routebench_dataset.marks import marked, marks_of
from routebench_dataset.results.selectivity import (
    CategoryMeans,
    ConditionScores,
    ConditionSummary,
    MetricName,
    RulesResult,
    SelectivityScores,
    conditions_of,
    is_crossed,
    leading_metric,
)

FLIPS: dict[MetricName, str] = {
    "selectivity": "Selectivity",
    "selectivity_held_out": "Held out",
    "selectivity_directed": "Directed",
}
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
    first, marks = next(iter(conditions.values())), marks_of(scores)
    rows: dict[str, ConditionSummary] = {**conditions}
    if nearest_case:
        rows["(nearest-case look-up)"] = nearest_case
    if is_crossed(first) and "shortcuts" in scores:
        rows["(ignoring the noun)"] = cast(RulesResult, scores)["shortcuts"]["ignores_noun"]
    yield selectivity_table(marked(f"{title}, {first['categories']} categories", marks), "Condition", rows)
    if any(own["twins"] and own["twins"]["categories"] < own["categories"] for own in conditions.values()):
        yield selectivity_table(marked("Twins alone", marks), "Condition", conditions, twins=True)
    if untrained:
        control = marked("Untrained categories (control)", marks)
        yield selectivity_table(control, "Condition", conditions_of(untrained))
    yield from _remarks(conditions)
    yield scores["reading"]


def selectivity_table(
    title: str, label: str, rows: Mapping[str, ConditionSummary], twins: bool = False
) -> Table:
    """A row's interval is that of its leading metric. On the crossed set, directed selectivity is first."""
    flips = list(FLIPS)
    if any(map(is_crossed, rows.values())):
        flips.sort(key=lambda metric: metric != "selectivity_directed")

    def row(name: str, condition: ConditionSummary, means: CategoryMeans) -> list[str]:
        values = (
            means["accuracy"],
            condition["chance"],
            *(means.get(key) for key in flips),
            means["order_gap"],
        )
        lead = leading_metric(name, condition)
        interval = means["intervals"].get(lead)
        of = f" ({FLIPS.get(lead, lead).lower()})" if interval and lead != flips[0] else ""
        return [name, *(figure(value, 2) for value in values), interval_text(interval, 2) + of]

    headings = [FLIPS[metric] for metric in flips]
    return table(
        title,
        [label, "Accuracy", "Chance", *headings, "Order gap", f"95% interval ({headings[0].lower()})"],
        [row(name, own, means) for name, own in rows.items() if (means := own["twins"] if twins else own)],
    )


def _remarks(conditions: Mapping[str, ConditionScores]) -> Iterator[str]:
    """How the choices were made, and what weakens them."""
    methods: dict[str, list[str]] = {}
    for name, own in conditions.items():
        methods.setdefault(own["method"], []).append(name)
    chosen = [f"{method} ({', '.join(names)})" for method, names in methods.items()]
    yield f"Chosen on: {'; '.join(chosen)}."
    if not any(own["intervals"]["accuracy"] for own in conditions.values()):
        yield "There are too few categories for an interval."
    if "gold_reversed" in conditions:
        yield "Under gold_reversed, read Directed: 1 obeys the stated rule, and -1 keeps to the taught one."
    for key, what in COUNTS.items():
        if counts := [
            f"{name} {own[key]} of {own['questions']}" for name, own in conditions.items() if own[key]
        ]:
            yield f"{what}: {', '.join(counts)}."
    masses = {name: own["choice_mass"] for name, own in conditions.items() if "selectivity" in own}
    if low := [f"{name} {mass:.1%}" for name, mass in masses.items() if mass is not None and mass < LOW_MASS]:
        yield f"The model puts little probability on the queue names: {', '.join(low)}."
