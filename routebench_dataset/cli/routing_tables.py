"""Tables for results of the `routing` metric."""

from collections.abc import Iterator, Mapping

from rich.console import RenderableType
from rich.table import Table

from routebench_dataset.cli.output import figure, interval_text, table
from routebench_dataset.marks import marked, marks_of
from routebench_dataset.results.routing import (
    MetricName,
    RoutingScores,
    Summary,
    metric_named,
    routing_estimates,
)
from routebench_dataset.statistics import Estimate, Value

# key: (heading, digits)
MAIN: dict[MetricName, tuple[str, int]] = {
    "nrmse": ("NRMSE", 3),
    "nrmse_ood": ("OOD NRMSE", 3),
    "route_f1": ("Route F1", 1),
    "route_f1_multi": ("Multi F1", 1),
    "gap_closed": ("Gap closed", 1),
    "gap_closed_within": ("Gap within", 1),
    "nuisance_consistency": ("Consistency", 1),
    "regime_sensitivity": ("Sensitivity", 1),
}
FURTHER: dict[MetricName, tuple[str, int]] = {
    "oracle_agreement": ("Oracle agreement", 1),
    "surface_shift_gap_closed": ("Surface-shift gap closed", 1),
    "prior_shift_gap_closed": ("Prior-shift gap closed", 1),
    "ood_composite": ("OOD composite", 1),
}


def solver_table(result: RoutingScores, model: str | None = None) -> Table:
    """NRMSE by regime and solver, from any routing result. `model` heads a column for the result's own."""

    def row(
        name: str, solvers: Mapping[str, Value], route: str | None, oracle: Value, own: Value
    ) -> list[str]:
        marked = ["* " * (solver == route) + figure(value) for solver, value in solvers.items()]
        return [name, *marked, figure(oracle), *([figure(own)] if model else [])]

    rows = []
    for name, regime in result["per_regime"].items():
        solvers, route = regime["solver_nrmse"], regime["oracle_route"]
        rows.append(row(name, solvers, route, solvers[route], regime["nrmse"]))
    rows.append(row("mean", result["solver_nrmse"], None, result["oracle_nrmse"], result["nrmse"]))
    columns = ["Regime", *result["solver_nrmse"], "oracle", *([model] if model else [])]
    title = f"NRMSE on {result['scored_on']} (* the regime's route)"
    return table(marked(title, marks_of(result)), columns, rows)


def oracle_gap(result: Summary[Value]) -> str:
    """The best fixed solver against the oracle router, in a line."""
    return (
        f"Best fixed solver ({result['best_fixed'] or '–'}): NRMSE {figure(result['best_fixed_nrmse'])}. "
        f"Oracle router: {figure(result['oracle_nrmse'])}."
    )


def comparison_table(results: Mapping[str, Summary[Value]], title: str, label: str = "Predictor") -> Table:
    """One row for each routing result, and a column for each figure that any of them has."""
    keys = [key for key in MAIN if any(metric_named(result, key) is not None for result in results.values())]
    rows = [
        [name, *(figure(metric_named(result, key), MAIN[key][1]) for key in keys)]
        for name, result in results.items()
    ]
    return table(title, [label, *(MAIN[key][0] for key in keys)], rows)


def routing_tables(result: RoutingScores, model: str = "model") -> Iterator[RenderableType]:
    """Everything that one result has to show."""
    estimates = routing_estimates(result)
    rows = [
        _with_interval(heading, estimate, digits)
        for key, (heading, digits) in (MAIN | FURTHER).items()
        if (estimate := estimates[key])
    ]
    rows += [
        _with_interval(f"ΔNRMSE, {shift} shift", estimate, 3)
        for shift, estimate in estimates["delta_nrmse"].items()
        if estimate
    ]
    marks = marks_of(result)
    yield table(marked(f"{model} on {result['scored_on']}", marks), ["Figure", "Value", "95% interval"], rows)
    yield solver_table(result, "model")
    if len(result["per_contrast"]) > 1:
        yield comparison_table(result["per_contrast"], marked("By contrast", marks), "Contrast")
    if result["per_variant"]:
        yield comparison_table(result["per_variant"], marked("By variant", marks), "Variant")
    yield from _warnings(result)


def _warnings(result: RoutingScores) -> Iterator[str]:
    if result["nrmse"] is None:
        yield "NRMSE needs at least two rows of each regime."
    if count := result["unparseable"]:
        yield f"{count:,} of {result['rows']:,} answers were unparseable, and are scored as misses."
    if count := result["unparseable_extra"]:
        yield f"{count:,} rows had an unparseable further answer, so no Multi route."
    if count := result["unpaired_rows"]:
        yield f"{count:,} rows lack their partner, and count in no paired figure."


def _with_interval(heading: str, estimate: Estimate, digits: int) -> list[str]:
    return [heading, figure(estimate.value, digits), interval_text(estimate.interval, digits)]
