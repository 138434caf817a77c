"""The whole study of one model: probe every site, choose a layer, then patch and steer there."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.interpret.edits import Editor, selectivity
from routebench_dataset.interpret.effects import Figures, Mask
from routebench_dataset.interpret.pairs import Pairs, PairSplits, paired
from routebench_dataset.interpret.probes import Probes, probe_labels
from routebench_dataset.interpret.subject import Row, Site, States, Subject, Trial
from routebench_dataset.interpret.subspace import Geometry
from routebench_dataset.models.base import ContextError
from routebench_dataset.progress import progress, say
from routebench_dataset.scoring.routing import score_suite
from routebench_dataset.scoring.routing_bootstrap import with_intervals
from routebench_dataset.scoring.routing_split import MARGIN_SUBSETS

BEHAVIOUR = (
    *("nrmse", "route_f1", "route_f1_multi", "gap_closed_within", "margin_subsets", "unparseable"),
    *("regime_sensitivity", "regime_sensitivity_multi", "nuisance_consistency", "nuisance_consistency_multi"),
)
# Any disturbance flips some routes, so a matched patch is never shown without this control.
BRIEF = ("matched", "same_route")


def study(
    subject: Subject, parts: PairSplits, nuisance_rows: Sequence[Row], further: bool, seed: int
) -> Figures:
    """`parts` are regime swaps. `further` adds the further queries, and so the multi-query readout."""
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

        stream = [Site("residual", layer) for layer in range(1, subject.layers + 1)]
        peaks = {component: probes.peak(component) for component in ("attention", "mlp")}
        geometry = {
            site: Geometry.fit(parts.fit, states[0][site], rng) for site in (*stream, *peaks.values())
        }

        def editor_of(pairs: Pairs, sites: Iterable[Site]) -> Editor:
            return Editor(subject, pairs, {site: geometry[site] for site in sites}, further, rng, bar.update)

        editor = editor_of(parts.choose, stream)
        by_layer = {site: editor.compare(site, BRIEF) for site in stream}
        chosen = max(stream, key=lambda site: _lead(by_layer[site]))

        sites = peaks | {"chosen": chosen, "probe_peak": probes.peak("residual"), "last": stream[-1]}
        editor = editor_of(parts.scored, sites.values())
        nuisance_answers, nuisance_states = nuisance_trial.record(set(sites.values()))
        components = {
            name: site._asdict()
            | {"route_auc": probes.route_auc(site)}
            | {"consistency": _probe_consistency(probes, site, nuisance, nuisance_states[site])}
            | editor.compare(site, BRIEF)
            for name, site in sites.items()
        }
        counts = {name: len(part) for name, part in parts._asdict().items()}
        figures = {
            "episodes": counts | {"nuisance": len(nuisance)},
            "layers": subject.layers,
            "probes": {target: probes.figures(target) for target in labels[0]},
            "untrained": {target: untrained.figures(target) for target in main_labels[0]},
            "patching": {
                "layer": chosen.layer,
                "rank": len(geometry[chosen].route.write),
                **_patching(editor, chosen, parts.scored, probes),
                "components": components,
                "choice_by_layer": {str(site.layer): own for site, own in by_layer.items()},
            },
            "steering": editor.steer(chosen),
        }
    result = with_intervals(figures)
    scores = _behaviour({parts.scored: editor.answers, nuisance: nuisance_answers})
    result["behaviour"] = {name: scores[name] for name in BEHAVIOUR}
    result["intervals"]["behaviour"] = {name: scores["intervals"].get(name) for name in BEHAVIOUR}
    return result


def _patching(editor: Editor, site: Site, pairs: Pairs, probes: Probes) -> Figures:
    def within(among: Mask) -> Figures:
        return {name: editor.effects.of_patch(editor.patch(site, name), among) for name in BRIEF}

    conditions = editor.compare(site, editor.conditions)
    return {
        "conditions": conditions,
        "selectivity": {readout: selectivity(conditions, readout) for readout in editor.effects.readouts},
        "per_contrast": {
            name: within(pairs.contrast == name) for name in dict.fromkeys(pairs.contrast.tolist())
        },
        "margin_subsets": {
            name: {"route_auc": probes.route_auc(site, among)} | within(among)
            for name, among in _margin_subsets(pairs.margin(editor.answers)).items()
        },
    }


def _readable(subject: Subject, rows: Sequence[Row], further: bool, seed: int) -> Pairs:
    """The nuisance pairs that fit. Scientific notation takes GPT-2 to the edge of its context."""
    kept = [row for pair in paired([row for row in rows if subject.fits(row, further)]) for row in pair]
    if not kept:
        raise ContextError("No nuisance pair fits the model's context.")
    if len(kept) < len(rows):
        say(f"Warning: only {len(kept)} of {len(rows)} nuisance episodes fit the context, and count.")
    return Pairs(kept, seed)


def _record(subject: Subject, parts: PairSplits, bar: Any) -> tuple[list[Floats], list[dict[Site, States]]]:
    recorded = []
    for part in parts:
        recorded.append(Trial(subject, part.rows).record(subject.modules))
        bar.update(len(part))
    return [answers for answers, _ in recorded], [states for _, states in recorded]


def _lead(compared: Figures) -> float:
    """How many more target flips the matched patch gives than the same-route patch, over the readouts."""
    matched, control = (compared[condition] for condition in BRIEF)
    return float(np.nansum([matched[r]["target_flip"][0] - control[r]["target_flip"][0] for r in matched]))


def _margin_subsets(margin: Floats) -> dict[str, Mask]:
    ranked = np.argsort(margin, kind="stable")[: np.isfinite(margin).sum()]  # NaN sorts last
    return {
        name: np.isin(np.arange(len(margin)), ranked[round(low * len(ranked)) : round(high * len(ranked))])
        for name, (low, high) in MARGIN_SUBSETS.items()
    }


def _probe_consistency(probes: Probes, site: Site, nuisance: Pairs, states: States) -> Floats:
    named = probes.named_routes(site, nuisance, states)
    return 100 * nuisance.bootstrap.mean(
        np.arange(len(named)), (named == named[nuisance.partner]).astype(float)
    )


def _behaviour(answered: Mapping[Pairs, Floats]) -> Figures:
    """The routing metric on the regime swaps, with the consistency of the nuisance pairs."""
    swaps, nuisance = (
        score_suite([(own[:, 0], pairs.rows, own[:, 1:] if own.shape[1] > 1 else None)], unparseable="count")
        for pairs, own in answered.items()
    )
    for name in ("nuisance_consistency", "nuisance_consistency_multi"):
        swaps[name], swaps["intervals"][name] = nuisance[name], nuisance["intervals"].get(name)
    return swaps
