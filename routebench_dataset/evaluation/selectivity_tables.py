"""Cedar/Birch scores as tables and charts: those of one model, and of several side by side in a report."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast

from routebench_dataset.charts import FRACTION, Chart, Series
from routebench_dataset.labels import model_title
from routebench_dataset.marks import marked, marks_of
from routebench_dataset.results.selectivity import (
    METRICS,
    PERPLEXITY_RATIO,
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
from routebench_dataset.rules.questions import CONDITIONS, RETRIEVAL
from routebench_dataset.statistics import Value
from routebench_dataset.tables import INTERVAL, MISSING, Cell, Number, Printout, Rows, Table

SETUP_COLUMNS = ("Model", "Categories", "Documents", "Seeds")
REVERSED = "gold_reversed"
UNDIRECTED: tuple[MetricName, ...] = ("selectivity", "selectivity_held_out")
COUNTS: dict[Literal["ties", "unanswered"], str] = {
    "ties": "Ties, given to the first choice",
    "unanswered": "Unanswered, counted as wrong",
}
LOW_MASS = 0.05
GAP_SPAN, SIGNED_SPAN = (-0.25, 0.25), (-1, 1)


def mean_score(seeds: Iterable[CategoryMeans | None], key: MetricName) -> Number | None:
    """A metric over seeds. A single seed keeps its interval."""

    def score(means: CategoryMeans | None) -> Number | None:
        if means is None or (value := means.get(key)) is None:
            return None
        return Number(value, METRICS[key].digits, means["intervals"].get(key))

    return Number.mean(list(map(score, seeds)))


def _main_metrics(crossed: bool) -> list[MetricName]:
    """The columns of a selectivity table. On the crossed set, directed selectivity comes first."""
    keys = [key for key, metric in METRICS.items() if metric.main]
    return sorted(keys, key=lambda key: crossed and key != "selectivity_directed")


def _short_name(key: MetricName) -> str:
    return METRICS[key].name.removesuffix(" selectivity")


# One model, as a command prints it.


def rules_tables(result: RulesResult) -> Printout:
    """What `eval rules` prints."""
    look_up = result["shortcuts"]["nearest_case"]
    yield from selectivity_tables(result, model_title(result["model"]), look_up, result["untrained"])
    if context := result["settings"].get("context"):
        whose = "its own category's" if context["scope"] == "own" else "each category's"
        rule = f"{context['wording']} rule line" if context["rule_line"] else "no rule line"
        yield f"Each question followed {context['docs']} of {whose} documents ({context['layout']}, {rule})."


def selectivity_tables(
    scores: SelectivityScores,
    title: str,
    nearest_case: ConditionSummary | None = None,
    untrained: SelectivityScores | None = None,
) -> Printout:
    """Every condition that was asked, with the twins, the look-up and the control where there are any."""
    conditions = conditions_of(scores)
    first, marks = next(iter(conditions.values())), marks_of(scores)
    rows: dict[str, ConditionSummary] = {**conditions}
    if nearest_case:
        rows["(nearest-case look-up)"] = nearest_case
    if is_crossed(first) and "ignores_noun" in cast(RulesResult, scores).get("shortcuts", ()):
        rows["(ignoring the noun)"] = cast(RulesResult, scores)["shortcuts"]["ignores_noun"]
    yield selectivity_table(marked(f"{title}, {first['categories']} categories", marks), "Condition", rows)
    if any(c["twins"] and c["twins"]["categories"] < c["categories"] for c in conditions.values()):
        yield selectivity_table(marked("Twins alone", marks), "Condition", conditions, twins=True)
    if untrained:
        control = marked("Untrained categories (control)", marks)
        yield selectivity_table(control, "Condition", conditions_of(untrained))
    yield from _remarks(conditions)
    yield scores["reading"]


def selectivity_table(
    title: str, label: str, conditions: Mapping[str, ConditionSummary], twins: bool = False
) -> Table:
    """A row for each condition or answerer, with the interval of its leading metric."""
    keys = _main_metrics(any(map(is_crossed, conditions.values())))
    chance_column = keys.index("accuracy_seen") + 2  # after the label and the accuracies
    rows: list[list[Cell]] = []
    for name, condition in conditions.items():
        if means := condition["twins"] if twins else condition:
            scores, lead = {key: mean_score([means], key) for key in keys}, leading_metric(name, condition)
            ends = score.ends if (score := scores[lead]) else ""
            if ends and lead != keys[0]:
                ends += f" ({_short_name(lead).lower()})"
            rows.append([name, *scores.values(), ends or None])
            rows[-1].insert(chance_column, METRICS["accuracy"].cell(condition["chance"]))
    columns = [label, *map(_short_name, keys), f"{INTERVAL} ({_short_name(keys[0]).lower()})"]
    columns.insert(chance_column, "Chance")
    return Table(title, columns, rows)


def change_table(before: SelectivityScores, after: SelectivityScores) -> Table:
    """One model before and after training."""
    keys: tuple[MetricName, ...] = (*UNDIRECTED, "accuracy", "accuracy_seen")
    rows = []
    for name, untrained in conditions_of(before).items():
        pair = untrained, conditions_of(after)[name]
        rows.append([name, *(" → ".join(str(mean_score([c], key) or MISSING) for c in pair) for key in keys)])
    return Table("Before → after training", ["Condition", *map(_short_name, keys)], rows, labels=1)


def _remarks(conditions: Mapping[str, ConditionScores]) -> Iterator[str]:
    """How the choices were made, and what weakens them."""
    methods: dict[str, list[str]] = {}
    for name, condition in conditions.items():
        methods.setdefault(condition["method"], []).append(name)
    chosen = [f"{method} ({', '.join(names)})" for method, names in methods.items()]
    yield f"Chosen on: {'; '.join(chosen)}."
    if not any(condition["intervals"]["accuracy"] for condition in conditions.values()):
        yield "There are too few categories for an interval."
    if REVERSED in conditions:
        yield "Under gold_reversed, read Directed: 1 obeys the stated rule, and -1 keeps to the trained one."
    for key, what in COUNTS.items():
        if counts := [f"{name} {c[key]} of {c['questions']}" for name, c in conditions.items() if c[key]]:
            yield f"{what}: {', '.join(counts)}."
    masses = {name: c["choice_mass"] for name, c in conditions.items() if "selectivity" in c}
    if low := [f"{name} {mass:.1%}" for name, mass in masses.items() if mass is not None and mass < LOW_MASS]:
        yield f"The model puts little probability on the queue names: {', '.join(low)}."


# Several models, as a report shows them.


@dataclass(frozen=True)
class ScoredSetup:
    """The seeds of one cell of a grid, or one model that `eval rules` or the metric scored."""

    setup: str
    categories: int | None
    docs: int | None
    scores: Sequence[Mapping[str, ConditionSummary]]
    """For each seed, by condition."""
    perplexity_ratios: Sequence[Value] = ()
    readings: Sequence[str] = ()
    """The `reading` of each seed that was asked."""
    marks: Sequence[str] = ()
    """They are in `setup` too."""
    look_up: ConditionSummary | None = None
    """What copying the nearest trained case scores on the same questions."""
    role: Literal["adapter", "model", "context"] = "model"
    """`context` is for any model that was shown the documents with each question."""
    before: "ScoredSetup | None" = None
    """An adapter's base model, on the same questions."""

    @property
    def line(self) -> str:
        """Its line in a chart. The cells that share one differ only in their number of documents."""
        return f"{self.setup}, {self.categories} categories"

    @property
    def label(self) -> str:
        return self.line + (f" × {self.docs} document{'s' * (self.docs > 1)}" if self.docs else "")

    @property
    def crossed(self) -> bool:
        return any(is_crossed(condition) for seed in self.scores for condition in seed.values())

    def score(self, condition: str, key: MetricName, twins: bool = False) -> Number | None:
        asked = (seed.get(condition) for seed in self.scores)
        return mean_score((means["twins"] if means and twins else means for means in asked), key)

    def perplexity(self) -> Number | None:
        return Number.mean(list(map(PERPLEXITY_RATIO.cell, self.perplexity_ratios)))


def lead_of(setups: Iterable[ScoredSetup]) -> MetricName:
    """One metric for all that are shown together: if any is on the crossed set, directed selectivity."""
    return "selectivity_directed" if any(setup.crossed for setup in setups) else "selectivity"


def direct_table(setups: Sequence[ScoredSetup]) -> Rows:
    keys = _main_metrics(any(setup.crossed for setup in setups))

    def scores(setup: ScoredSetup) -> list[Cell]:
        twins = (setup.score("direct", key, twins=True) for key in UNDIRECTED)
        return [*(setup.score("direct", key) for key in keys), setup.perplexity(), *twins]

    headings = [*(METRICS[key].name for key in keys), PERPLEXITY_RATIO.name]
    headings += [f"Twins’ {_short_name(key).lower()}" for key in UNDIRECTED]
    return [*SETUP_COLUMNS, *headings], [[*_setup_cells(s), *scores(s)] for s in setups if any(scores(s))]


def conditions_table(setups: Sequence[ScoredSetup]) -> Rows:
    def metrics(condition: str) -> Sequence[MetricName]:
        if condition in RETRIEVAL:
            return ("accuracy",)
        return ("selectivity_directed" if condition == REVERSED else lead_of(setups), *UNDIRECTED)

    columns = {
        condition.replace("_", " ") + f" {_short_name(key).lower()}" * (key != "selectivity"): (
            condition,
            key,
        )
        for condition in CONDITIONS
        for key in metrics(condition)
        if any(setup.score(condition, key) for setup in setups)
    }
    rows = [[*_setup_cells(setup), *(setup.score(*at) for at in columns.values())] for setup in setups]
    return [*SETUP_COLUMNS, *columns], [row for row in rows if any(row[len(SETUP_COLUMNS) :])]


def before_and_after(cells: Sequence[ScoredSetup]) -> Rows:
    """Adapters beside their base models. Of each line of a grid, the cell with the most documents."""
    pairs = [(cell.before, cell) for cell in _side_by_side(cells, []).values() if cell.before]
    shown = [
        (before, cell, condition)
        for before, cell in pairs
        for condition in CONDITIONS
        if before.score(condition, "accuracy") and cell.score(condition, "accuracy")
    ]
    directed: list[MetricName] = ["selectivity_directed"] if any(c == REVERSED for *_, c in shown) else []
    keys = dict.fromkeys(
        (lead_of(cell for _, cell in pairs), "selectivity", *directed, "accuracy", "accuracy_seen")
    )
    rows: list[list[Cell]] = [
        [
            marked(cell.label, {*before.marks} - {*cell.marks}),
            condition.replace("_", " "),
            *(setup.score(condition, key) for key in keys for setup in (before, cell)),
        ]
        for before, cell, condition in shown
    ]
    headings = [f"{METRICS[key].name} {when}" for key in keys for when in ("before", "after")]
    return ["Adapter", "Condition", *headings], rows


def selectivity_charts(cells: Sequence[ScoredSetup]) -> Iterator[Chart]:
    yield from _by_documents([cell for cell in cells if cell.crossed], "selectivity_directed", FRACTION)
    for key in UNDIRECTED:
        yield from _by_documents([cell for cell in cells if not cell.crossed], key, FRACTION)


def condition_charts(cells: Sequence[ScoredSetup], models: Sequence[ScoredSetup]) -> Iterator[Chart]:
    """Undirected selectivity is not drawn on the crossed set or under gold_reversed, where it misleads."""
    shown = _side_by_side(cells, models)
    choices = [condition for condition in CONDITIONS if condition not in RETRIEVAL]
    keys: list[MetricName] = [lead_of(shown.values()), *UNDIRECTED]
    if any(setup.score(REVERSED, "accuracy") for setup in shown.values()):
        keys.append("selectivity_directed")
    for key in dict.fromkeys(keys):
        if key in UNDIRECTED:
            uncrossed = {label: setup for label, setup in shown.items() if not setup.crossed}
            yield _by_condition(uncrossed, key, [c for c in choices if c != REVERSED], FRACTION)
        else:
            yield _by_condition(shown, key, choices, SIGNED_SPAN)
    retrieval = _by_condition(shown, "accuracy", [c for c in CONDITIONS if c in RETRIEVAL], FRACTION)
    yield replace(retrieval, name="retrieval", title="Retrieval (chance: 0.25 and 0.125)", level=None)


def order_charts(cells: Sequence[ScoredSetup], models: Sequence[ScoredSetup]) -> Iterator[Chart]:
    yield from _by_documents(cells, "order_gap", GAP_SPAN)
    chart = _by_condition(_side_by_side(cells, models), "order_gap", list(CONDITIONS), GAP_SPAN)
    yield replace(chart, name="conditions")


def perplexity_charts(cells: Sequence[ScoredSetup]) -> Iterator[Chart]:
    key = lead_of(cells)
    series = [
        Series(line, [(p.value, cell.score("direct", key)) for cell in group if (p := cell.perplexity())])
        for line, group in _grouped(cells, lambda cell: cell.line).items()
    ]
    bases = {cell.before.line: cell.before for cell in cells if cell.before}
    series += [Series(line, [(1, base.score("direct", key))]) for line, base in bases.items()]
    axes = "Perplexity on held-out text ÷ the base model’s", METRICS[key].name
    yield Chart("selectivity", "What selectivity costs", *axes, series, "dots", level=0, span=FRACTION)


def _by_condition(
    setups: Mapping[str, ScoredSetup], key: MetricName, conditions: Sequence[str], span: tuple[float, float]
) -> Chart:
    series = [
        Series(label, [(c, setup.score(c, key)) for c in conditions]) for label, setup in setups.items()
    ]
    name = METRICS[key].name
    return Chart(key, f"{name} in each condition", "Condition", name, series, "dots", level=0, span=span)


def _by_documents(
    cells: Sequence[ScoredSetup], key: MetricName, span: tuple[float, float]
) -> Iterator[Chart]:
    for setup, grid in _grouped([cell for cell in cells if cell.docs], lambda cell: cell.setup).items():
        if len(grid) == 1:  # one point shows nothing that its row does not
            continue
        series = [
            Series(label, [(cell.docs, cell.score("direct", key)) for cell in line])
            for label, line in _grouped(grid, lambda cell: f"{cell.categories} categories").items()
        ]
        axes = "Documents a category", f"{METRICS[key].name} (direct)"
        yield Chart(key, setup, *axes, series, level=0, span=span)


def _side_by_side(cells: Sequence[ScoredSetup], models: Sequence[ScoredSetup]) -> dict[str, ScoredSetup]:
    """Every model that was asked, and of each line of a grid the cell with the most documents."""
    largest = [line[-1] for line in _grouped(cells, lambda cell: cell.line).values()]
    return {setup.label: setup for setup in (*models, *largest)}


def _grouped(
    setups: Sequence[ScoredSetup], key: Callable[[ScoredSetup], str]
) -> dict[str, list[ScoredSetup]]:
    return {name: [setup for setup in setups if key(setup) == name] for name in map(key, setups)}


def _setup_cells(setup: ScoredSetup) -> list[Cell]:
    counts = setup.categories, setup.docs, len(setup.perplexity_ratios)
    return [setup.setup, *(Number(count, 0) if count else None for count in counts)]
