"""Tables for results of the `selectivity` metric."""

from collections.abc import Iterator, Mapping

from rich.console import RenderableType
from rich.table import Table

from routebench_dataset.cli.output import Result, figure, table

COLUMNS = {
    "accuracy": "Accuracy",
    "chance": "Chance",
    "selectivity": "Selectivity",
    "selectivity_held_out": "Held out",
    "selectivity_directed": "Directed",
    "order_gap": "Order gap",
}
LOW_MASS = 0.05


def selectivity_table(title: str, label: str, rows: Mapping[str, Result]) -> Table:
    """The interval is that of selectivity or, where there is none, of accuracy."""

    def cells(figures: Result) -> list[str]:
        interval = figures["intervals"].get("selectivity" if "selectivity" in figures else "accuracy")
        ends = " to ".join(figure(end, 2) for end in interval) if interval else "–"
        return [*(figure(figures.get(key), 2) for key in COLUMNS), ends]

    return table(
        title, [label, *COLUMNS.values(), "95% interval"], [[name, *cells(row)] for name, row in rows.items()]
    )


def conditions_of(result: Result) -> dict[str, Result]:
    return {
        name: value for name, value in result.items() if isinstance(value, dict) and "per_category" in value
    }


def selectivity_tables(result: Result, title: str) -> Iterator[RenderableType]:
    """Everything that one result has to show."""
    conditions = conditions_of(result)
    lookup = {"(nearest-case look-up)": result["shortcuts"]["nearest_case"]} if "shortcuts" in result else {}
    count = next(iter(conditions.values()))["categories"]
    yield selectivity_table(f"{title}, {count} categories", "Condition", conditions | lookup)
    if twins := {
        name: own["twins"] | {"chance": own["chance"]} for name, own in conditions.items() if own["twins"]
    }:
        yield selectivity_table("Twins alone", "Condition", twins)
    if result.get("untrained"):
        yield selectivity_table(
            "Untrained categories (control)", "Condition", conditions_of(result["untrained"])
        )

    methods: dict[str, list[str]] = {}
    for name, own in conditions.items():
        methods.setdefault(own["method"], []).append(name)
    yield (
        "Chosen on: " + "; ".join(f"{method} ({', '.join(names)})" for method, names in methods.items()) + "."
    )
    for key, what in (
        ("ties", "Ties, given to the first choice"),
        ("unanswered", "Unanswered, counted as wrong"),
    ):
        if counts := [
            f"{name} {own[key]} of {own['questions']}" for name, own in conditions.items() if own[key]
        ]:
            yield f"{what}: {', '.join(counts)}."
    masses = {name: own["choice_mass"] for name, own in conditions.items() if "selectivity" in own}
    if low := [f"{name} {mass:.1%}" for name, mass in masses.items() if mass is not None and mass < LOW_MASS]:
        yield f"The model puts little probability on the queue names: {', '.join(low)}."
    yield result["reading"]
