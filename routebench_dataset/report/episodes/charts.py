"""The charts of behaviour. Each function takes the entries of one split."""

from collections.abc import Iterator, Sequence

from routebench_dataset.report.chart import PERCENT, Chart, Series
from routebench_dataset.report.episodes.entries import MODEL, ScoredPredictor, pick
from routebench_dataset.report.episodes.tables import (
    GROUNDING,
    HEADINGS,
    SHIFTS,
    FigureNames,
    figure,
    repeated_runs,
    size_families,
)
from routebench_dataset.report.table import number

BY_SIZE: FigureNames = ("nrmse", "route_f1", "gap_closed_within", *GROUNDING)
BY_SEED: FigureNames = ("route_f1", "nuisance_consistency")
RESPONSES: FigureNames = (*GROUNDING, "ood_composite")
GRADES = {"nonzeros": "Non-zero weights", "outlier_fraction": "Outlier fraction"}


def by_regime(entry: ScoredPredictor) -> Chart:
    """A model's error beside each solver's."""
    regimes = entry.figures["per_regime"]
    series = [Series(entry.label, [(name, number(own["nrmse"], 3)) for name, own in regimes.items()])]
    series += [
        Series(solver, [(name, number(own["solver_nrmse"][solver], 3)) for name, own in regimes.items()])
        for solver in entry.figures["solver_nrmse"]
    ]
    caption = (
        "The error of the model and of each solver, in each regime. Lower is better. "
        "A model that routes keeps up with the lowest solver, though that changes from regime to regime."
    )
    return Chart("regimes", "Error in each regime", "Regime", "NRMSE", series, "dots", caption=caption)


def scaling(entries: Sequence[ScoredPredictor]) -> Iterator[Chart]:
    for key in BY_SIZE:
        series = [
            Series(name, [(e.model["parameters"], figure(e.figures, key)) for e in own])
            for (name, _), own in size_families(entries).items()
        ]
        yield Chart(key, f"{HEADINGS[key]} by size", "Parameters", HEADINGS[key], series, log_x=True)


def transitions(entries: Sequence[ScoredPredictor]) -> Iterator[Chart]:
    for entry in pick(entries, MODEL):
        if (scores := entry.on("transitions")) is None:
            continue
        for grade, axis in GRADES.items():
            shares = {
                float(variant.partition("=")[2]): own["route_shares"]
                for variant, own in scores["per_variant"].items()
                if variant.startswith(f"{grade}=")
            }
            series = [
                Series(solver, [(x, number(own[solver])) for x, own in shares.items()])
                for solver in scores["route_shares"]
            ]
            yield Chart(grade, entry.label, axis, "Answers nearest the solver (%)", series, span=PERCENT)


def per_seed(entries: Sequence[ScoredPredictor]) -> Iterator[Chart]:
    for key in BY_SEED:
        series = [
            Series(setup, [(str(e.run["seed"]), figure(e.figures, key)) for e in own if e.run])
            for setup, own in repeated_runs(entries).items()
        ]
        yield Chart(key, f"{HEADINGS[key]} of each seed", "Seed", HEADINGS[key], series, "dots")


def shifts(entries: Sequence[ScoredPredictor]) -> Iterator[Chart]:
    shown = pick(entries, "global_mixture", MODEL, "privileged_stat_router")
    series = [Series(e.label, [(s, number(e.figures["delta_nrmse"][s], 3)) for s in SHIFTS]) for e in shown]
    yield Chart("surface", "Cost of each surface shift", "Shift", "ΔNRMSE", series, "dots", level=0)
    series = [Series(e.label, [(HEADINGS[key], figure(e.figures, key)) for key in RESPONSES]) for e in shown]
    yield Chart("response", "Invariance and response", "", "Percent", series, "dots", span=PERCENT)
