"""The charts of behaviour. Each function takes the entries of one split."""

from collections.abc import Iterator, Sequence

from routebench_dataset.report.chart import PERCENT, Chart, Series
from routebench_dataset.report.episodes.entries import MODEL, ScoredPredictor, pick
from routebench_dataset.report.episodes.tables import GROUNDING, HEADINGS, SHIFTS, figure, repeated_runs

GRADES = {"nonzeros": "Non-zero weights", "outlier_fraction": "Outlier fraction"}


def scaling(entries: Sequence[ScoredPredictor]) -> Iterator[Chart]:
    """A line joins the sizes of one group and encoding, if it has one run of each size."""
    families: dict[tuple[str, ...], list[ScoredPredictor]] = {}
    for entry in (entry for entry in entries if entry.is_main and entry.settings):
        name = entry.setup.removeprefix(f"{entry.source['cell']['size']} ")
        families.setdefault((name, entry.sample), []).append(entry)
    if all(len(own) < 2 for own in families.values()):
        return
    for key in ("nrmse", "route_f1", "gap_closed_within", *GROUNDING):
        series = [
            Series(name, [(e.source["model"]["parameters"], figure(e.figures, key)) for e in own])
            for (name, _), own in families.items()
        ]
        yield Chart(key, f"{HEADINGS[key]} by size", "Parameters", HEADINGS[key], series, log_x=True)


def transitions(entries: Sequence[ScoredPredictor]) -> Iterator[Chart]:
    for entry in pick(entries, MODEL):
        scores = entry.on("transitions")
        for grade, axis in GRADES.items():
            shares = {
                float(variant.partition("=")[2]): own["route_shares"]
                for variant, own in scores["per_variant"].items()
                if variant.startswith(f"{grade}=")
            }
            series = [
                Series(solver, [(x, own[solver].number()) for x, own in shares.items()])
                for solver, _ in scores["route_shares"].items()
            ]
            yield Chart(grade, entry.label, axis, "Answers nearest the solver (%)", series, span=PERCENT)


def per_seed(entries: Sequence[ScoredPredictor]) -> Iterator[Chart]:
    for key in ("route_f1", "nuisance_consistency"):
        series = [
            Series(setup, [(str(entry.source["seed"]), figure(entry.figures, key)) for entry in own])
            for setup, own in repeated_runs(entries).items()
        ]
        yield Chart(key, f"{HEADINGS[key]} of each seed", "Seed", HEADINGS[key], series, "dots")


def shifts(entries: Sequence[ScoredPredictor]) -> Iterator[Chart]:
    shown = pick(entries, "global_mixture", MODEL, "privileged_stat_router")
    series = [Series(e.label, [(s, e.figures["delta_nrmse"][s].number(3)) for s in SHIFTS]) for e in shown]
    yield Chart("surface", "Cost of each surface shift", "Shift", "ΔNRMSE", series, "dots", level=0)
    keys = (*GROUNDING, "ood_composite")
    series = [Series(e.label, [(HEADINGS[key], figure(e.figures, key)) for key in keys]) for e in shown]
    yield Chart("response", "Invariance and response", "", "Percent", series, "dots", span=PERCENT)
