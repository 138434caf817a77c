"""The Cedar/Birch tables and charts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from routebench_dataset.charts import FRACTION, Chart, Series
from routebench_dataset.labels import flattened, told_apart
from routebench_dataset.marks import marked
from routebench_dataset.report.selectivity import ScoredSetup
from routebench_dataset.results.selectivity import MetricName
from routebench_dataset.rules.questions import CONDITIONS, RETRIEVAL
from routebench_dataset.tables import Cell, Number, Rows, number
from routebench_dataset.training.results import PocketResult

GAP, SIGNED = (-0.25, 0.25), (-1, 1)
PLACE = ("Model", "Categories", "Documents", "Seeds")
REVERSED = "gold_reversed"
PLAIN: tuple[MetricName, ...] = ("selectivity", "selectivity_held_out")
HEADINGS: dict[MetricName, str] = {
    "selectivity": "Selectivity",
    "selectivity_held_out": "Held-out selectivity",
    "selectivity_directed": "Directed selectivity",
    "accuracy": "Accuracy",
    "order_gap": "Order gap",
}
# How the heading of a condition's column ends.
SUFFIXES: dict[MetricName, str] = {
    "selectivity": "",
    "selectivity_held_out": " held-out",
    "selectivity_directed": " directed",
    "accuracy": " accuracy",
}


def lead_of(scored: Iterable[ScoredSetup]) -> MetricName:
    """One metric for all that are shown together: if any is on the crossed set, directed selectivity."""
    return "selectivity_directed" if any(own.crossed for own in scored) else "selectivity"


def direct_table(scored: Sequence[ScoredSetup]) -> Rows:
    keys = dict.fromkeys((lead_of(scored), *HEADINGS))

    def figures(own: ScoredSetup) -> list[Cell]:
        twins = (own.figure("direct", key, twins=True) for key in PLAIN)
        return [*(own.figure("direct", key) for key in keys), own.perplexity(), *twins]

    rows = [[*_place(own), *figures(own)] for own in scored if any(figures(own))]
    headings = [HEADINGS[key] for key in keys]
    return [*PLACE, *headings, "Perplexity ratio", "Twins’ selectivity", "Twins’ held-out"], rows


def conditions_table(scored: Sequence[ScoredSetup]) -> Rows:
    def metrics(condition: str) -> Sequence[MetricName]:
        if condition in RETRIEVAL:
            return ("accuracy",)
        return ("selectivity_directed" if condition == REVERSED else lead_of(scored), *PLAIN)

    columns = {
        condition.replace("_", " ") + SUFFIXES[key]: (condition, key)
        for condition in CONDITIONS
        for key in metrics(condition)
        if any(own.figure(condition, key) for own in scored)
    }
    rows = [[*_place(own), *(own.figure(*at) for at in columns.values())] for own in scored]
    return [*PLACE, *columns], [row for row in rows if any(row[len(PLACE) :])]


def before_and_after(cells: Sequence[ScoredSetup]) -> Rows:
    """Of each line of a grid, the cell with the most documents."""
    pairs = [(cell.before, cell) for cell in _side_by_side(cells, []).values() if cell.before]
    shown = [
        (before, cell, condition)
        for before, cell in pairs
        for condition in CONDITIONS
        if all(own.figure(condition, "accuracy") for own in (before, cell))
    ]
    directed: list[MetricName] = ["selectivity_directed"] if any(c == REVERSED for *_, c in shown) else []
    keys = dict.fromkeys((lead_of(cell for _, cell in pairs), "selectivity", *directed, "accuracy"))
    rows: list[list[Cell]] = [
        [
            marked(cell.label, {*before.marks} - {*cell.marks}),
            condition.replace("_", " "),
            *(own.figure(condition, key) for key in keys for own in (before, cell)),
        ]
        for before, cell, condition in shown
    ]
    headings = [f"{HEADINGS[key]} {when}" for key in keys for when in ("before", "after")]
    return ["Adapter", "Condition", *headings], rows


def selectivity_charts(cells: Sequence[ScoredSetup]) -> Iterator[Chart]:
    yield from _by_documents([cell for cell in cells if cell.crossed], "selectivity_directed", FRACTION)
    for key in PLAIN:
        yield from _by_documents([cell for cell in cells if not cell.crossed], key, FRACTION)


def condition_charts(cells: Sequence[ScoredSetup], models: Sequence[ScoredSetup]) -> Iterator[Chart]:
    """Plain selectivity is not drawn on the crossed set or under gold_reversed, where it misleads."""
    shown = _side_by_side(cells, models)
    choices = [condition for condition in CONDITIONS if condition not in RETRIEVAL]
    plain = {label: own for label, own in shown.items() if not own.crossed}
    keys: list[MetricName] = [lead_of(shown.values()), *PLAIN]
    if any(own.figure(REVERSED, "accuracy") for own in shown.values()):
        keys.append("selectivity_directed")
    for key in dict.fromkeys(keys):
        series = [
            Series(label, [(c, own.figure(c, key)) for c in choices if key not in PLAIN or c != REVERSED])
            for label, own in (plain if key in PLAIN else shown).items()
        ]
        heading, span = HEADINGS[key], FRACTION if key in PLAIN else SIGNED
        yield Chart(
            key, f"{heading} in each condition", "Condition", heading, series, "dots", level=0, span=span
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
    yield from _by_documents(cells, "order_gap", GAP)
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
    key = lead_of(cells)
    series = [
        Series(line, [(p.value, own.figure("direct", key)) for own in group if (p := own.perplexity())])
        for line, group in _grouped(cells, lambda own: own.line).items()
    ]
    bases = {own.before.line: own.before for own in cells if own.before}
    series += [Series(line, [(1, base.figure("direct", key))]) for line, base in bases.items()]
    axis = "Perplexity on held-out text ÷ the base model’s"
    yield Chart(
        "selectivity", "What selectivity costs", axis, HEADINGS[key], series, "dots", level=0, span=FRACTION
    )


def _by_documents(
    cells: Sequence[ScoredSetup], key: MetricName, span: tuple[float, float]
) -> Iterator[Chart]:
    for setup, own in _grouped([cell for cell in cells if cell.docs], lambda cell: cell.setup).items():
        if len(own) == 1:  # one point shows nothing that its row does not
            continue
        series = [
            Series(label, [(cell.docs, cell.figure("direct", key)) for cell in line])
            for label, line in _grouped(own, lambda cell: f"{cell.categories} categories").items()
        ]
        yield Chart(
            key, setup, "Documents a category", f"{HEADINGS[key]} (direct)", series, level=0, span=span
        )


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


PRETRAINING_CONDITIONS: tuple[Literal["direct", "cloze", "gold"], ...] = ("direct", "cloze", "gold")


def pretraining_table(runs: Sequence[PocketResult]) -> Rows:
    labels = told_apart([(run["name"], flattened(run["settings"])) for run in runs])
    rows: list[list[Cell]] = [
        [
            label,
            number(run["parameters"], 0),
            number(run["perplexity"], 3),
            *(
                Number.mean([number(own[name], 3) for own in run["untaught"]])
                for name in PRETRAINING_CONDITIONS
            ),
        ]
        for label, run in zip(labels, runs, strict=True)
    ]
    return [
        "Model",
        "Parameters",
        "Perplexity",
        *(f"{name} selectivity" for name in PRETRAINING_CONDITIONS),
    ], rows
