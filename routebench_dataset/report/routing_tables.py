"""The counterparts of the RouteBench paper's tables and charts of behaviour."""

from collections.abc import Iterable, Iterator, Sequence

from routebench_dataset.charts import PERCENT, Chart, Series
from routebench_dataset.report.routing import MODEL, ScoredPredictor, pick
from routebench_dataset.results.routing import MetricName, Summary, VariantMetrics, metric_named
from routebench_dataset.statistics import Estimate
from routebench_dataset.tables import Cell, Number, Rows, number
from routebench_dataset.training.results import DenseResult

MetricNames = tuple[MetricName, ...]

HEADINGS: dict[MetricName, str] = {
    "nrmse": "NRMSE",
    "nrmse_ood": "OOD NRMSE",
    "route_f1": "Route F1",
    "route_f1_multi": "Multi-query F1",
    "gap_closed": "Gap closed",
    "gap_closed_within": "Gap closed within contrasts",
    "nuisance_consistency": "Consistency",
    "regime_sensitivity": "Sensitivity",
    "prior_shift_gap_closed": "Prior-shift gap closed",
    "ood_composite": "OOD composite",
}
RECOVERY: MetricNames = ("nrmse", "route_f1", "route_f1_multi")
ACCURACY: MetricNames = (
    "nrmse",
    "nrmse_ood",
    "route_f1",
    "route_f1_multi",
    "gap_closed",
    "gap_closed_within",
)
GROUNDING: MetricNames = ("nuisance_consistency", "regime_sensitivity")
SHIFTS = ("format", "order", "lexical")
ADAPTIVE = ("global_mixture", "conditioned_mixture", "gumbel_router")
CEILINGS = ("privileged_stat_router", "oracle_router")
REFERENCES = ("x_only_router", "noisy_oracle_0.01", "noisy_oracle_0.05", "true_target")
GATES = ("solver_output_gate", "episode_stat_gate", "solver_stat_gate")
RENDERINGS = {
    "prose": "Prose",
    "prose_shuffled": "Prose, shuffled",
    "prose_paraphrased": "Prose, paraphrased",
}


def figure(figures: Summary[Estimate | None] | None, name: MetricName) -> Number | None:
    return None if figures is None else number(metric_named(figures, name), 3 if "nrmse" in name else 1)


def variants(entry: ScoredPredictor, config: str) -> dict[str, VariantMetrics[Estimate | None]]:
    """Empty if the entry was not scored on that config."""
    figures = entry.on(config)
    return figures["per_variant"] if figures else {}


def aggregate(entries: Sequence[ScoredPredictor]) -> Rows:
    shown = pick(entries, "best_fixed", *ADAPTIVE, MODEL, *CEILINGS, *REFERENCES)
    return _listing(shown, *ACCURACY, *(GROUNDING if entries[0].config.startswith("pairwise") else ()))


def by_contrast(entries: Sequence[ScoredPredictor]) -> Rows:
    contrasts = _keys(entry.figures["per_contrast"] for entry in entries)
    totals: MetricNames = ("nrmse", "route_f1", "gap_closed", "nuisance_consistency")
    rows = []
    for entry in pick(entries, "solvers", "global_mixture", MODEL, *CEILINGS, "true_target"):
        row: list[Cell] = [entry.label]
        ood = entry.figures["others"].get(f"{entry.config}/test_ood")
        for name in contrasts:
            own = entry.figures["per_contrast"].get(name)
            shifted = ood["per_contrast"].get(name) if ood else None
            row += [figure(own, "nrmse"), figure(shifted, "nrmse"), figure(own, "route_f1")]
        rows.append([*row, *_figures(entry.figures, totals)])
    headings = [f"{name.replace('_', ' / ')} {kind}" for name in contrasts for kind in ("NRMSE", "OOD", "F1")]
    return ["Predictor", *headings, *_headings(totals)], rows


def perturbations(entries: Sequence[ScoredPredictor]) -> Rows:
    keys: MetricNames = ("prior_shift_gap_closed", *GROUNDING, "ood_composite")
    rows = [
        [
            e.label,
            *(number(e.figures["delta_nrmse"][shift], 3) for shift in SHIFTS),
            *_figures(e.figures, keys),
        ]
        for e in pick(entries, "global_mixture", MODEL, *CEILINGS, "true_target")
    ]
    headings = [f"{shift.capitalize()} shift ΔNRMSE" for shift in SHIFTS]
    return ["Predictor", *headings, *_headings(keys)], [row for row in rows if any(row[1:])]


def renderings(entries: Sequence[ScoredPredictor]) -> Rows:
    keys: MetricNames = (*RECOVERY, "nuisance_consistency")
    rows: list[list[Cell]] = []
    for entry in pick(entries, MODEL, "oracle_router", "true_target"):
        if prose := variants(entry, "natural_language"):
            own = {"Numeric": entry.on("pairwise")} | {
                title: prose.get(key) for key, title in RENDERINGS.items()
            }
            rows += [
                [entry.label, title, *_figures(figures, keys)] for title, figures in own.items() if figures
            ]
    return ["Predictor", "Rendering", *_headings(keys)], rows


def routers(entries: Sequence[ScoredPredictor]) -> Rows:
    shown = pick(entries, *GATES, *CEILINGS, "x_only_router")
    return _listing(shown if pick(entries, *GATES, "privileged_stat_router") else [], *ACCURACY)


def experts(entries: Sequence[ScoredPredictor]) -> Rows:
    runs = [(entry, entry.run) for entry in pick(entries, MODEL) if entry.run]
    keys: MetricNames = (*RECOVERY, "nuisance_consistency")
    rows = []
    for entry, run in runs if any(run["settings"]["experts"] for _, run in runs) else []:
        purity: list[Cell] = [None] * 3
        if own := run["experts"].get(entry.config):
            purity = [number(own["expert_purity"]), number(own["chance_purity"]), number(own["expert_mi"], 2)]
        rows.append([entry.label, *_figures(entry.figures, keys), *purity])
    return ["Model", *_headings(keys), "Expert purity", "Chance purity", "Expert MI"], rows


def by_regime(entries: Sequence[ScoredPredictor]) -> Rows:
    routes = {
        regime: own["oracle_route"]
        for entry in entries
        for regime, own in entry.figures["per_regime"].items()
    }
    rows: list[list[Cell]] = []
    for entry in pick(entries, "solvers", "global_mixture", MODEL, "oracle_router"):
        errors = {regime: own["nrmse"] for regime, own in entry.figures["per_regime"].items()}
        rows.append([entry.label, *(number(errors.get(regime), 3) for regime in routes)])
    return ["Predictor", *(f"{regime} ({route})" for regime, route in routes.items())], rows


def ablations(entries: Sequence[ScoredPredictor]) -> Rows:
    def model(run: DenseResult) -> tuple[object, ...]:
        return run["settings"]["size"], run["settings"]["encoding"], run["settings"]["experts"]

    models = [(entry, model(entry.run)) for entry in entries if entry.run and entry.first_seed]
    ablated = {own for entry, own in models if not entry.is_main}
    shown = [entry for entry, own in models if own in ablated]
    return _listing(sorted(shown, key=lambda entry: not entry.is_main), *RECOVERY, *GROUNDING)


def shots(entries: Sequence[ScoredPredictor]) -> Rows:
    keys: MetricNames = ("nrmse", "route_f1")
    shown = [(e.label, variants(e, "shots")) for e in pick(entries, MODEL, "oracle_router", "true_target")]
    sizes = _keys(own for _, own in shown)
    rows = [
        [label, *(figure(own.get(size), key) for size in sizes for key in keys)]
        for label, own in shown
        if own
    ]
    headings = [f"{size.partition('=')[2]} shots {HEADINGS[key]}" for size in sizes for key in keys]
    return ["Predictor", *headings], rows


def sizes(entries: Sequence[ScoredPredictor]) -> Rows:
    keys: MetricNames = (*RECOVERY, "gap_closed_within", *GROUNDING)
    rows: list[list[Cell]] = [
        [entry.label, Number(entry.model["parameters"], 0), *_figures(entry.figures, keys)]
        for family in size_families(entries).values()
        for entry in family
    ]
    return ["Model", "Parameters", *_headings(keys)], rows


def size_families(entries: Sequence[ScoredPredictor]) -> dict[tuple[str, str], list[ScoredPredictor]]:
    """The runs of each group, encoding and sample, unless none of these has several sizes."""
    families: dict[tuple[str, str], list[ScoredPredictor]] = {}
    for entry in entries:
        if entry.is_main and entry.run:
            name = entry.setup.removeprefix(f"{entry.run['cell']['size']} ")
            families.setdefault((name, entry.sample), []).append(entry)
    return families if any(len(own) > 1 for own in families.values()) else {}


def seeds(entries: Sequence[ScoredPredictor]) -> Rows:
    keys: MetricNames = (*RECOVERY, "gap_closed_within", *GROUNDING)
    rows: list[list[Cell]] = [
        [setup, Number(len(own), 0), *(Number.mean([figure(e.figures, key) for e in own]) for key in keys)]
        for setup, own in repeated_runs(entries).items()
    ]
    return ["Model", "Seeds", *_headings(keys)], rows


def repeated_runs(entries: Sequence[ScoredPredictor]) -> dict[str, list[ScoredPredictor]]:
    """The runs that differ from another in their seed alone."""
    groups: dict[str, list[ScoredPredictor]] = {}
    for entry in entries:
        if entry.run:
            groups.setdefault(entry.setup, []).append(entry)
    return {setup: own for setup, own in groups.items() if len(own) > 1}


def _listing(entries: Sequence[ScoredPredictor], *keys: MetricName) -> Rows:
    return ["Predictor", *_headings(keys)], [
        [entry.label, *_figures(entry.figures, keys)] for entry in entries
    ]


def _figures(figures: Summary[Estimate | None], keys: MetricNames) -> list[Cell]:
    return [figure(figures, key) for key in keys]


def _headings(keys: MetricNames) -> list[str]:
    return [HEADINGS[key] for key in keys]


def _keys(parts: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(key for part in parts for key in part))


BY_SIZE: MetricNames = ("nrmse", "route_f1", "gap_closed_within", *GROUNDING)
BY_SEED: MetricNames = ("route_f1", "nuisance_consistency")
RESPONSES: MetricNames = (*GROUNDING, "ood_composite")
GRADES = {"nonzeros": "Non-zero weights", "outlier_fraction": "Outlier fraction"}


def regime_chart(entry: ScoredPredictor) -> Chart:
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
