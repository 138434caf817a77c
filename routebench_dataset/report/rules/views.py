"""The Cedar/Birch tables and charts."""

from collections.abc import Callable, Iterator, Sequence

from routebench_dataset.report.chart import FRACTION, Chart, Series
from routebench_dataset.report.rules.entries import ScoredSetup
from routebench_dataset.report.table import Cell, Number, Rows
from routebench_dataset.results.selectivity import FigureName
from routebench_dataset.rules.questions import CONDITIONS, RETRIEVAL

GAP = (-0.25, 0.25)
PLACE = ("Model", "Categories", "Documents", "Seeds")
SELECTIVITY: dict[FigureName, str] = {
    "selectivity": "Selectivity",
    "selectivity_held_out": "Held-out selectivity",
}
DIRECT: dict[FigureName, str] = {
    **SELECTIVITY,
    "selectivity_directed": "Directed selectivity",
    "accuracy": "Accuracy",
    "order_gap": "Order gap",
}
# What each condition's columns hold, and how their headings end.
CHOICE_COLUMNS: dict[FigureName, str] = {"selectivity": "", "selectivity_held_out": " held-out"}
RETRIEVAL_COLUMNS: dict[FigureName, str] = {"accuracy": " accuracy"}
# Only the direction tells a model that obeys the stated rule from one that keeps to the taught one.
COLUMNS: dict[str, dict[FigureName, str]] = {
    **dict.fromkeys(RETRIEVAL, RETRIEVAL_COLUMNS),
    "gold_reversed": {**CHOICE_COLUMNS, "selectivity_directed": " directed"},
}


def direct_table(scored: Sequence[ScoredSetup]) -> Rows:
    def figures(own: ScoredSetup) -> list[Cell]:
        twins = (own.figure("direct", key, twins=True) for key in SELECTIVITY)
        return [*(own.figure("direct", key) for key in DIRECT), own.perplexity(), *twins]

    rows = [[*_place(own), *figures(own)] for own in scored if any(figures(own))]
    return [*PLACE, *DIRECT.values(), "Perplexity ratio", "Twins’ selectivity", "Twins’ held-out"], rows


def conditions_table(scored: Sequence[ScoredSetup]) -> Rows:
    columns = {
        f"{condition.replace('_', ' ')}{suffix}": (condition, key)
        for condition in CONDITIONS
        for key, suffix in COLUMNS.get(condition, CHOICE_COLUMNS).items()
        if any(own.figure(condition, key) for own in scored)
    }
    rows = [[*_place(own), *(own.figure(*at) for at in columns.values())] for own in scored]
    return [*PLACE, *columns], [row for row in rows if any(row[len(PLACE) :])]


def before_and_after(cells: Sequence[ScoredSetup]) -> Rows:
    """Of each line of a grid, the cell with the most documents."""
    keys: tuple[FigureName, ...] = ("selectivity", "accuracy")
    rows: list[list[Cell]] = [
        [
            cell.label,
            condition.replace("_", " "),
            *(own.figure(condition, key) for key in keys for own in (cell.before, cell)),
        ]
        for cell in _side_by_side(cells, []).values()
        for condition in CONDITIONS
        if cell.before and all(own.figure(condition, "accuracy") for own in (cell.before, cell))
    ]
    headings = [f"{DIRECT[key]} {when}" for key in keys for when in ("before", "after")]
    return ["Adapter", "Condition", *headings], rows


def selectivity_charts(cells: Sequence[ScoredSetup]) -> Iterator[Chart]:
    for key, heading in SELECTIVITY.items():
        yield from _by_documents(cells, key, heading, FRACTION)


def condition_charts(cells: Sequence[ScoredSetup], models: Sequence[ScoredSetup]) -> Iterator[Chart]:
    shown = _side_by_side(cells, models)
    choices = [condition for condition in CONDITIONS if condition not in RETRIEVAL]
    for key, heading in SELECTIVITY.items():
        series = [Series(label, [(c, own.figure(c, key)) for c in choices]) for label, own in shown.items()]
        yield Chart(
            key, f"{heading} in each condition", "Condition", heading, series, "dots", level=0, span=FRACTION
        )
    series = [
        Series(label, [(c, own.figure(c, "accuracy")) for c in CONDITIONS if c in RETRIEVAL])
        for label, own in shown.items()
    ]
    yield Chart(
        "retrieval",
        "Retrieval (chance: 0.25 and 0.125)",
        "Condition",
        "Accuracy",
        series,
        "dots",
        span=FRACTION,
    )


def order_charts(cells: Sequence[ScoredSetup], models: Sequence[ScoredSetup]) -> Iterator[Chart]:
    yield from _by_documents(cells, "order_gap", "Order gap", GAP)
    series = [
        Series(label, [(condition, own.figure(condition, "order_gap")) for condition in CONDITIONS])
        for label, own in _side_by_side(cells, models).items()
    ]
    yield Chart(
        "conditions",
        "Order gap in each condition",
        "Condition",
        "Order gap",
        series,
        "dots",
        level=0,
        span=GAP,
    )


def perplexity_charts(cells: Sequence[ScoredSetup]) -> Iterator[Chart]:
    series = [
        Series(
            line, [(p.value, own.figure("direct", "selectivity")) for own in group if (p := own.perplexity())]
        )
        for line, group in _grouped(cells, lambda own: own.line).items()
    ]
    bases = {own.before.line: own.before for own in cells if own.before}
    series += [Series(line, [(1, base.figure("direct", "selectivity"))]) for line, base in bases.items()]
    axis = "Perplexity on held-out text ÷ the base model’s"
    yield Chart(
        "selectivity", "What selectivity costs", axis, "Selectivity", series, "dots", level=0, span=FRACTION
    )


def _by_documents(
    cells: Sequence[ScoredSetup], key: FigureName, heading: str, span: tuple[float, float]
) -> Iterator[Chart]:
    for setup, own in _grouped([cell for cell in cells if cell.docs], lambda cell: cell.setup).items():
        if len(own) == 1:  # one point shows nothing that its row does not
            continue
        series = [
            Series(label, [(cell.docs, cell.figure("direct", key)) for cell in line])
            for label, line in _grouped(own, lambda cell: f"{cell.categories} categories").items()
        ]
        yield Chart(key, setup, "Documents a category", f"{heading} (direct)", series, level=0, span=span)


def _side_by_side(cells: Sequence[ScoredSetup], models: Sequence[ScoredSetup]) -> dict[str, ScoredSetup]:
    """Every model that was asked, and of each line of a grid the cell with the most documents."""
    largest = [line[-1] for line in _grouped(cells, lambda own: own.line).values()]
    return {own.label: own for own in (*models, *largest)}


def _grouped(
    scored: Sequence[ScoredSetup], key: Callable[[ScoredSetup], str]
) -> dict[str, list[ScoredSetup]]:
    return {name: [own for own in scored if key(own) == name] for name in dict.fromkeys(map(key, scored))}


def _place(own: ScoredSetup) -> list[Cell]:
    counts = own.categories, own.docs, len(own.perplexity_ratios)
    return [own.setup, *(Number(count, 0) if count else None for count in counts)]
