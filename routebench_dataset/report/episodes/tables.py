"""The counterparts of the paper's tables of behaviour. Each function takes the entries of one split."""

from collections.abc import Iterator, Sequence

from routebench_dataset.report.episodes.entries import MODEL, ScoredPredictor, pick
from routebench_dataset.report.table import Cell, Figures, Number, Rows

HEADINGS = {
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
    "delta_nrmse": "ΔNRMSE",
}
RECOVERY = ("nrmse", "route_f1", "route_f1_multi")
ACCURACY = ("nrmse", "nrmse_ood", "route_f1", "route_f1_multi", "gap_closed", "gap_closed_within")
GROUNDING = ("nuisance_consistency", "regime_sensitivity")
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


def figure(figures: Figures, key: str) -> Number | None:
    return figures[key].number(3 if "nrmse" in key else 1)


def aggregate(entries: Sequence[ScoredPredictor]) -> Rows:
    shown = pick(entries, "best_fixed", *ADAPTIVE, MODEL, *CEILINGS, *REFERENCES)
    return _listing(shown, *ACCURACY, *(GROUNDING if entries[0].config.startswith("pairwise") else ()))


def by_contrast(entries: Sequence[ScoredPredictor]) -> Rows:
    contrasts = _keys(entry.figures["per_contrast"] for entry in entries)
    totals = ("nrmse", "route_f1", "gap_closed", "nuisance_consistency")
    rows = []
    for entry in pick(entries, "solvers", "global_mixture", MODEL, *CEILINGS, "true_target"):
        row: list[Cell] = [entry.label]
        for name in contrasts:
            own, shifted = (
                f["per_contrast"][name]
                for f in (entry.figures, entry.figures["others"][f"{entry.config}/test_ood"])
            )
            row += [figure(own, "nrmse"), figure(shifted, "nrmse"), figure(own, "route_f1")]
        rows.append([*row, *_figures(entry.figures, totals)])
    headings = [f"{name.replace('_', ' / ')} {kind}" for name in contrasts for kind in ("NRMSE", "OOD", "F1")]
    return ["Predictor", *headings, *_headings(totals)], rows


def perturbations(entries: Sequence[ScoredPredictor]) -> Rows:
    keys = ("prior_shift_gap_closed", *GROUNDING, "ood_composite")
    rows = [
        [
            e.label,
            *(e.figures["delta_nrmse"][shift].number(3) for shift in SHIFTS),
            *_figures(e.figures, keys),
        ]
        for e in pick(entries, "global_mixture", MODEL, *CEILINGS, "true_target")
    ]
    headings = [f"{shift.capitalize()} shift ΔNRMSE" for shift in SHIFTS]
    return ["Predictor", *headings, *_headings(keys)], [row for row in rows if any(row[1:])]


def renderings(entries: Sequence[ScoredPredictor]) -> Rows:
    keys = (*RECOVERY, "nuisance_consistency")
    rows: list[list[Cell]] = []
    for entry in pick(entries, MODEL, "oracle_router", "true_target"):
        if prose := entry.on("natural_language")["per_variant"]:
            own = {"Numeric": entry.on("pairwise")} | {title: prose[key] for key, title in RENDERINGS.items()}
            rows += [
                [entry.label, title, *_figures(figures, keys)] for title, figures in own.items() if figures
            ]
    return ["Predictor", "Rendering", *_headings(keys)], rows


def routers(entries: Sequence[ScoredPredictor]) -> Rows:
    shown = pick(entries, *GATES, *CEILINGS, "x_only_router")
    return _listing(shown if pick(entries, *GATES, "privileged_stat_router") else [], *ACCURACY)


def experts(entries: Sequence[ScoredPredictor]) -> Rows:
    runs = [entry for entry in pick(entries, MODEL) if entry.settings]
    keys = (*RECOVERY, "nuisance_consistency")
    rows = []
    for entry in runs if any(entry.settings["experts"] for entry in runs) else []:
        own = Figures(entry.source["experts"])[entry.config]
        purity = own["expert_purity"].number(), own["chance_purity"].number(), own["expert_mi"].number(2)
        rows.append([entry.label, *_figures(entry.figures, keys), *purity])
    return ["Model", *_headings(keys), "Expert purity", "Chance purity", "Expert MI"], rows


def by_regime(entries: Sequence[ScoredPredictor]) -> Rows:
    routes = {
        regime: own["oracle_route"].values
        for entry in entries
        for regime, own in entry.figures["per_regime"].items()
        if own["oracle_route"]
    }
    rows = [
        [entry.label, *(figure(entry.figures["per_regime"][regime], "nrmse") for regime in routes)]
        for entry in pick(entries, "solvers", "global_mixture", MODEL, "oracle_router")
    ]
    return ["Predictor", *(f"{regime} ({route})" for regime, route in routes.items())], rows


def ablations(entries: Sequence[ScoredPredictor]) -> Rows:
    def model(entry: ScoredPredictor) -> list[object]:
        return [entry.settings[key] for key in ("size", "encoding", "experts")]

    runs = [entry for entry in entries if entry.settings and entry.first_seed]
    ablated = [entry for entry in runs if entry.settings["ablation"]]
    whole = [entry for entry in runs if entry.is_main and model(entry) in map(model, ablated)]
    return _listing([*whole, *ablated], *RECOVERY, *GROUNDING)


def shots(entries: Sequence[ScoredPredictor]) -> Rows:
    keys = ("nrmse", "route_f1")
    shown = [
        (e.label, e.on("shots")["per_variant"]) for e in pick(entries, MODEL, "oracle_router", "true_target")
    ]
    variants = _keys(own for _, own in shown)
    rows = [[label, *(figure(own[v], key) for v in variants for key in keys)] for label, own in shown if own]
    headings = [f"{variant.partition('=')[2]} shots {HEADINGS[key]}" for variant in variants for key in keys]
    return ["Predictor", *headings], rows


def seeds(entries: Sequence[ScoredPredictor]) -> Rows:
    keys = (*RECOVERY, "gap_closed_within", *GROUNDING)
    rows: list[list[Cell]] = [
        [setup, Number(len(own), 0), *(Number.mean([figure(e.figures, key) for e in own]) for key in keys)]
        for setup, own in repeated_runs(entries).items()
    ]
    return ["Model", "Seeds", *_headings(keys)], rows


def repeated_runs(entries: Sequence[ScoredPredictor]) -> dict[str, list[ScoredPredictor]]:
    """The runs that differ from another in their seed alone."""
    groups: dict[str, list[ScoredPredictor]] = {}
    for entry in entries:
        if entry.settings:
            groups.setdefault(entry.setup, []).append(entry)
    return {setup: own for setup, own in groups.items() if len(own) > 1}


def _listing(entries: Sequence[ScoredPredictor], *keys: str) -> Rows:
    return ["Predictor", *_headings(keys)], [
        [entry.label, *_figures(entry.figures, keys)] for entry in entries
    ]


def _figures(figures: Figures, keys: Sequence[str]) -> list[Cell]:
    return [figure(figures, key) for key in keys]


def _headings(keys: Sequence[str]) -> list[str]:
    return [HEADINGS[key] for key in keys]


def _keys(parts: Iterator[Figures]) -> list[str]:
    return list(dict.fromkeys(key for part in parts for key, _ in part.items()))
