"""Tables for results of the `routing` metric."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import RenderableType
from rich.table import Table

from routebench_dataset.cli.output import Result, figure, table

# key: (heading, digits)
MAIN = {
    "nrmse": ("NRMSE", 3),
    "nrmse_ood": ("OOD NRMSE", 3),
    "route_f1": ("Route F1", 1),
    "route_f1_multi": ("Multi F1", 1),
    "gap_closed": ("Gap closed", 1),
    "gap_closed_within": ("Gap within", 1),
    "nuisance_consistency": ("Consistency", 1),
    "regime_sensitivity": ("Sensitivity", 1),
}
FURTHER = {
    "oracle_agreement": ("Oracle agreement", 1),
    "surface_shift_gap_closed": ("Surface-shift gap closed", 1),
    "prior_shift_gap_closed": ("Prior-shift gap closed", 1),
    "ood_composite": ("OOD composite", 1),
}

WARNINGS = {
    "unparseable": "{unparseable:,} of {rows:,} answers were unparseable, and are scored as misses.",
    "unparseable_extra": "{unparseable_extra:,} rows had an unparseable further answer, so no Multi route.",
    "unpaired_rows": "{unpaired_rows:,} rows lack their partner, and count in no paired figure.",
}


def solver_table(result: Result, model: str | None = None) -> Table:
    """NRMSE by regime and solver, from any routing result. `model` heads a column for the result's own."""

    def row(name: str, figures: Result) -> list[str]:
        route = figures.get("oracle_route")
        solvers = ["* " * (key == route) + figure(value) for key, value in figures["solver_nrmse"].items()]
        oracle = figures["solver_nrmse"][route] if route else figures["oracle_nrmse"]
        return [name, *solvers, figure(oracle), *([figure(figures["nrmse"])] if model else [])]

    rows = [row(name, figures) for name, figures in (*result["per_regime"].items(), ("mean", result))]
    columns = ["Regime", *result["solver_nrmse"], "oracle", *([model] if model else [])]
    return table(f"NRMSE on {result['scored_on']} (* the regime's route)", columns, rows)


def oracle_gap(result: Result) -> str:
    """The best fixed solver against the oracle router, in a line."""
    return (
        f"Best fixed solver ({result['best_fixed'] or '–'}): NRMSE {figure(result['best_fixed_nrmse'])}. "
        f"Oracle router: {figure(result['oracle_nrmse'])}."
    )


def comparison_table(results: Mapping[str, Result], title: str, label: str = "Predictor") -> Table:
    """One row for each routing result, and a column for each figure that any of them has."""
    keys = [key for key in MAIN if any(result.get(key) is not None for result in results.values())]
    rows = [[name, *(figure(r.get(key), MAIN[key][1]) for key in keys)] for name, r in results.items()]
    return table(title, [label, *(MAIN[key][0] for key in keys)], rows)


def routing_tables(result: Result, model: str = "model") -> Iterator[RenderableType]:
    """Everything that one result has to show."""
    intervals = result["intervals"]
    rows = [
        _with_interval(heading, result[key], intervals.get(key), digits)
        for key, (heading, digits) in (MAIN | FURTHER).items()
        if result[key] is not None
    ]
    rows += [
        _with_interval(f"ΔNRMSE, {shift} shift", value, intervals["delta_nrmse"][shift], 3)
        for shift, value in result["delta_nrmse"].items()
        if value is not None
    ]
    yield table(f"{model} on {result['scored_on']}", ["Figure", "Value", "95% interval"], rows)
    yield solver_table(result, "model")
    if len(result["per_contrast"]) > 1:
        yield comparison_table(result["per_contrast"], "By contrast", "Contrast")
    if result["per_variant"]:
        yield comparison_table(result["per_variant"], "By variant", "Variant")
    if result["nrmse"] is None:
        yield "NRMSE needs at least two rows of each regime."
    yield from (warning.format_map(result) for count, warning in WARNINGS.items() if result[count])


def _with_interval(heading: str, value: float, interval: Any, digits: int) -> list[str]:
    ends = " to ".join(figure(end, digits) for end in interval) if interval else "–"
    return [heading, figure(value, digits), ends]
