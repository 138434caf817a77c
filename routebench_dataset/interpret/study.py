"""The whole study of one model: probe every site, choose a layer, then patch and steer there."""

from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.interpret.edits import CONTROLS, Editor, across_fits, lead, selectivity
from routebench_dataset.interpret.hooks import HookedModel, Row, Site, States, Trial
from routebench_dataset.interpret.pairs import Pairs, PairSplits, paired
from routebench_dataset.interpret.probes import Geometry, Probes, probe_labels
from routebench_dataset.interpret.results import (
    Behaviour,
    ControlledPatch,
    Patching,
    SitePatch,
    StudyMetrics,
    StudyScores,
)
from routebench_dataset.models.base import ContextError
from routebench_dataset.progress import progress, say
from routebench_dataset.scoring.routing import resampled_metrics
from routebench_dataset.scoring.routing_split import MARGIN_SUBSETS, Mask
from routebench_dataset.statistics import with_intervals


def study(
    subject: HookedModel, parts: PairSplits, nuisance_rows: Sequence[Row], further: bool, seed: int, fits: int
) -> StudyScores:
    """`parts` are regime swaps. `further` adds the further queries, and so the multi-query readout.

    Steering is fitted `fits` times. Its figures are those of the first fit, and its intervals span them all.
    """
    if not all(subject.fits(row, further) for part in parts for row in part.rows):
        raise ContextError("Some prompts are longer than the model's context.")
    nuisance = _readable(subject, nuisance_rows, further, seed)
    nuisance_trial = Trial(subject, nuisance.rows, further)
    rng = np.random.default_rng(seed)
    with progress("Looking inside", None, " episodes") as bar:
        answers, states = _record(subject, parts, bar)
        labels = [probe_labels(part, own, rng) for part, own in zip(parts, answers, strict=True)]
        probes = Probes(parts, labels, states)
        main_labels = [{target: own[target] for target in ("route", "answer")} for own in labels]
        untrained = Probes(parts, main_labels, _record(subject.untrained(seed), parts, bar)[1])

        stream = subject.stream
        peaks = {name: probes.peak(name) for name in ("attention", "mlp") if Site(name, 1) in subject.modules}
        geometry = {
            site: Geometry.fit(parts.fit, states[0][site], rng) for site in (*stream, *peaks.values())
        }

        def editor_of(pairs: Pairs, sites: Iterable[Site]) -> Editor:
            return Editor(subject, pairs, {site: geometry[site] for site in sites}, further, rng, bar.update)

        editor = editor_of(parts.choose, stream)
        by_layer = {site: editor.controlled(site) for site in stream}
        chosen = max(stream, key=lambda site: lead(by_layer[site]))
        steered = [(chosen, geometry[chosen])]
        steered += [_refit(parts.fit, states[0], by_layer, number, seed) for number in range(1, fits)]

        sites = peaks | {"chosen": chosen, "probe_peak": probes.peak("residual"), "last": stream[-1]}
        editor = editor_of(parts.scored, [*sites.values(), *(site for site, _ in steered)])
        nuisance_answers, nuisance_states = nuisance_trial.record(set(sites.values()))
        components: dict[str, SitePatch[Floats]] = {
            name: {
                "component": site.component,
                "layer": site.layer,
                "route_auc": probes.route_auc(site),
                "consistency": _probe_consistency(probes, site, nuisance, nuisance_states[site]),
                **editor.controlled(site),
            }
            for name, site in sites.items()
        }
        conditions, scored = editor.every_condition(chosen), parts.scored
        controls = [conditions[name] for name in CONTROLS if name in conditions]
        patching: Patching[Floats] = {
            "layer": chosen.layer,
            "positions": "query",
            "rank": len(geometry[chosen].route.write),
            "conditions": conditions,
            "selectivity": {
                readout: selectivity(matched, [own[readout] for own in controls])
                for readout, matched in conditions["matched"].items()
            },
            "per_contrast": {
                name: editor.controlled(chosen, scored.contrast == name)
                for name in dict.fromkeys(scored.contrast.tolist())
            },
            "margin_subsets": {
                name: {"route_auc": probes.route_auc(chosen, among), **editor.controlled(chosen, among)}
                for name, among in _margin_subsets(scored.margin(editor.answers)).items()
            },
            "components": components,
            "choice_by_layer": {str(site.layer): own for site, own in by_layer.items()},
        }
        figures: StudyMetrics[Floats] = {
            "episodes": {
                "fit": len(parts.fit),
                "choose": len(parts.choose),
                "scored": len(scored),
                "nuisance": len(nuisance),
            },
            "layers": subject.layers,
            "probes": {target: probes.figures(target) for target in labels[0]},
            "untrained": {target: untrained.figures(target) for target in main_labels[0]},
            "patching": patching,
            "steering": across_fits([editor.steer(*fit) for fit in steered], central=itemgetter(0)),
            "steering_layers": [site.layer for site, _ in steered],
            "behaviour": _behaviour({scored: editor.answers, nuisance: nuisance_answers}),
        }
    scores: StudyScores = with_intervals(figures)
    # Every key of the behaviour has an entry among the intervals, even one that was not measured.
    scores["intervals"]["behaviour"] = dict.fromkeys(scores["behaviour"]) | scores["intervals"]["behaviour"]
    return scores


def _readable(subject: HookedModel, rows: Sequence[Row], further: bool, seed: int) -> Pairs:
    """The nuisance pairs that fit. Scientific notation takes GPT-2 to the edge of its context."""
    kept = [row for pair in paired([row for row in rows if subject.fits(row, further)]) for row in pair]
    if not kept:
        raise ContextError("No nuisance pair fits the model's context.")
    if len(kept) < len(rows):
        say(f"Warning: only {len(kept)} of {len(rows)} nuisance episodes fit the context, and count.")
    return Pairs(kept, seed)


def _record(
    subject: HookedModel, parts: PairSplits, bar: Any
) -> tuple[list[Floats], list[dict[Site, States]]]:
    recorded = []
    for part in parts:
        recorded.append(Trial(subject, part.rows).record(subject.modules))
        bar.update(len(part))
    return [answers for answers, _ in recorded], [states for _, states in recorded]


def _refit(
    pairs: Pairs,
    states: Mapping[Site, States],
    by_layer: Mapping[Site, ControlledPatch[Floats]],
    number: int,
    seed: int,
) -> tuple[Site, Geometry]:
    """The layer and the directions that other samples of the choosing and the fitting pairs would give."""
    rng = np.random.default_rng([seed, number])
    site, rows = max(by_layer, key=lambda site: lead(by_layer[site], number)), pairs.resample(rng)
    return site, Geometry.fit(Pairs([pairs.rows[k] for k in rows], seed), states[site][rows], rng)


def _margin_subsets(margin: Floats) -> dict[str, Mask]:
    ranked = np.argsort(margin, kind="stable")[: np.isfinite(margin).sum()]  # NaN sorts last
    return {
        name: np.isin(np.arange(len(margin)), ranked[round(low * len(ranked)) : round(high * len(ranked))])
        for name, (low, high) in MARGIN_SUBSETS.items()
    }


def _probe_consistency(probes: Probes, site: Site, nuisance: Pairs, states: States) -> Floats:
    named = probes.named_routes(site, nuisance, states)
    return 100 * nuisance.bootstrap.rate(np.arange(len(named)), named == named[nuisance.partner])


def _behaviour(answered: Mapping[Pairs, Floats]) -> Behaviour[Floats]:
    """`answered` is the regime swaps, and then the nuisance pairs."""
    swaps, nuisance = (
        resampled_metrics([(own[:, 0], pairs.rows, own[:, 1:] if own.shape[1] > 1 else None)], "count")
        for pairs, own in answered.items()
    )
    return {
        "nrmse": swaps["nrmse"],
        "route_f1": swaps["route_f1"],
        "route_f1_multi": swaps["route_f1_multi"],
        "gap_closed_within": swaps["gap_closed_within"],
        "margin_subsets": swaps["margin_subsets"],
        "unparseable": swaps["unparseable"],
        "regime_sensitivity": swaps["regime_sensitivity"],
        "regime_sensitivity_multi": swaps["regime_sensitivity_multi"],
        "nuisance_consistency": nuisance["nuisance_consistency"],
        "nuisance_consistency_multi": nuisance["nuisance_consistency_multi"],
    }
