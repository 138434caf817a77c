"""The tables and charts of an `interpret` result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from routebench_dataset.charts import PERCENT, Chart, HeatMap, Series
from routebench_dataset.interpret.results import (
    ChosenEdit,
    ControlledPatch,
    InterpretResult,
    PatchSelectivity,
    ProbeCurve,
    StudyEstimates,
    study_estimates,
)
from routebench_dataset.labels import model_name
from routebench_dataset.statistics import Estimate
from routebench_dataset.tables import Cell, Number, Rows, Table, number

BehaviourName = Literal[
    "gap_closed_within",
    "route_f1",
    "route_f1_multi",
    "nuisance_consistency",
    "nuisance_consistency_multi",
    "regime_sensitivity",
    "regime_sensitivity_multi",
]
"""Figures that both a routing result and a study's `behaviour` hold."""


class Readout(NamedTuple):
    key: str
    title: str
    route_f1: Literal["route_f1", "route_f1_multi"]
    consistency: BehaviourName
    sensitivity: BehaviourName


SINGLE = Readout("single", "one query", "route_f1", "nuisance_consistency", "regime_sensitivity")
MULTI = Readout(
    "multi", "multi-query", "route_f1_multi", "nuisance_consistency_multi", "regime_sensitivity_multi"
)


def measured_readouts(study: StudyEstimates) -> list[Readout]:
    return [readout for readout in (SINGLE, MULTI) if readout.key in study["patching"]["selectivity"]]


LEARNED_CONDITIONS = {
    "matched": "Matched source",
    "unrelated": "Unrelated source",
    "same_route": "Same route",
    "untrained": "Untrained model",
    "shuffled": "Shuffled labels",
    "random_subspace": "Random subspace",
}
CONTROLS = ("same_route", "untrained", "shuffled", "random_subspace")


def contrast_title(contrast: str) -> str:
    return "four-way" if contrast == "four_way" else contrast.replace("_", " / ")


def edit_title(edit: ChosenEdit) -> str:
    return f"layer {edit['layer']}, {edit['positions']}, rank {edit['rank']}"


def learned_controls(study: StudyEstimates) -> Rows:
    rows: list[list[Cell]] = []
    for readout, contrast in _each(study):
        learned = study["learned"]
        patches = learned["per_contrast"][contrast] | {"unrelated": learned["unrelated_source"][contrast]}
        for name, title in LEARNED_CONDITIONS.items():
            effect, chosen = patches[name][readout.key], learned["chosen"][contrast]
            figures = (
                effect["target_flip"],
                effect["distance_closed"],
                effect["source_answer"],
                effect["retention"],
            )
            edit = edit_title(chosen.get(name, chosen["matched"]))
            rows.append([readout.title, contrast_title(contrast), title, edit, *map(number, figures)])
    headings = ["Target flip", "Distance closed", "Source’s answer", "Retention"]
    return ["Readout", "Contrast", "Patch", "Edit", *headings], rows


def directions(study: StudyEstimates) -> Rows:
    rows: list[list[Cell]] = []
    for readout, contrast in _each(study):
        for direction, patches in study["learned"]["directions"][contrast].items():
            matched = patches["matched"][readout.key]
            flips = [number(patches[name][readout.key]["target_flip"]) for name in ("matched", *CONTROLS)]
            eligible, retention = number(matched["eligible"], 0), number(matched["retention"])
            rows.append([readout.title, direction.replace("_", " "), eligible, *flips, retention])
    headings = ["Target flip", *(LEARNED_CONDITIONS[name] for name in CONTROLS)]
    return ["Readout", "Direction", "Eligible", *headings, "Retention"], rows


def maps(label: str, study: StudyEstimates) -> Iterator[Chart]:
    for readout, contrast in _each(study):
        series = [
            Series(
                positions.capitalize(), [(int(layer), _lead(own, readout)) for layer, own in layers.items()]
            )
            for positions, layers in study["learned"]["map"][contrast].items()
        ]
        title = f"{label}: learned patch, {contrast_title(contrast)}, {readout.title}"
        axes = (
            "Layer (short fits, on the episodes that chose it)",
            "Target flip less same-route flip (points)",
        )
        yield HeatMap(f"map-{contrast}-{readout.key}", title, *axes, series, span=PERCENT)


def _each(study: StudyEstimates) -> list[tuple[Readout, str]]:
    contrasts = study["learned"]["per_contrast"] if "learned" in study else ()
    return [(readout, contrast) for readout in measured_readouts(study) for contrast in contrasts]


def _lead(patch: ControlledPatch[Estimate | None], readout: Readout) -> Number | None:
    matched, control = (own[readout.key]["target_flip"] for own in (patch["matched"], patch["same_route"]))
    return Number(matched.value - control.value, 0) if matched and control else None


TABLES = {"Learned patch": learned_controls, "Learned patch by direction": directions}


# A route that ignores the regime reaches the swapped one's at most p(1 − p) of the time.
SENSITIVITY = 25
CONSISTENCY = 90
OVER_CONTROLS = 10
EDITABILITY = "Causal editability"


@dataclass(frozen=True)
class Threshold:
    name: str
    figure: Number | None
    above: float

    @property
    def passed(self) -> bool | None:
        """None if the interval straddles the threshold."""
        if self.figure is None or self.figure.interval is None:
            return None
        low, high = self.figure.interval
        return True if low > self.above else False if high <= self.above else None

    def __str__(self) -> str:
        shown = self.figure.in_full() if self.figure else "unknown"
        return f"{self.name} {shown}, needs over {self.above}"


@dataclass(frozen=True)
class Criterion:
    name: str
    tests: list[Threshold]
    instrument: str = ""
    """The edit that a verdict on editability rests on."""


def instruments(study: StudyEstimates, readout: Readout) -> list[Criterion]:
    """Causal editability, by the patch of mean differences, and by the learned patch in each contrast."""
    patching = study["patching"]
    name = ""  # a result of the first release does not say where it edited, and its row stays as it was
    if "positions" in patching:
        edit = ChosenEdit(layer=patching["layer"], positions=patching["positions"], rank=patching["rank"])
        name = f"Mean-difference patch ({edit_title(edit)})"
    criteria = [Criterion(EDITABILITY, _edit_tests(patching["selectivity"].get(readout.key)), name)]
    for contrast, readouts in study["learned"]["selectivity"].items() if "learned" in study else ():
        own, title = readouts[readout.key], contrast_title(contrast)
        unrelated = Threshold(
            "the lead with an unrelated source", number(own["unrelated_over_controls"]), OVER_CONTROLS
        )
        name = f"Learned patch in {title} ({edit_title(study['learned']['chosen'][contrast]['matched'])})"
        criteria.append(Criterion(f"{EDITABILITY}, learned, {title}", [*_edit_tests(own), unrelated], name))
    return criteria


def _edit_tests(edit: PatchSelectivity[Estimate | None] | None) -> list[Threshold]:
    over_controls, over_damage = (edit["over_controls"], edit["over_damage"]) if edit else (None, None)
    return [
        Threshold("Target flip less the best control’s", number(over_controls), OVER_CONTROLS),
        Threshold("target flip less lost retention", number(over_damage), 0),
    ]


def judge(tests: Sequence[Threshold]) -> str:
    outcomes = [test.passed for test in tests]
    if False in outcomes:
        return "Not met"
    if all(outcomes):
        return "Met"
    return "Undecided" if all(test.figure for test in tests) else "Not measured"


TARGETS = {
    "route": "Route",
    "answer": "Answer",
    "permuted": "Permuted route",
    "template": "Template id",
    "episode_id": "Episode-id bucket",
    "margin": "Margin bucket",
}
CONDITIONS = {
    "matched": "Matched source",
    "random_source": "Random source",
    "same_route": "Same route",
    "wrong_route": "Wrong route",
    "random_subspace": "Random subspace",
    "whole_state": "Whole state",
}
SITES = {
    "attention": "Attention, at its probe peak",
    "mlp": "MLP, at its probe peak",
    "chosen": "Residual, as chosen",
    "probe_peak": "Residual, at its probe peak",
    "last": "Residual, last",
}
CONTROLLED: tuple[Literal["matched", "same_route"], ...] = ("matched", "same_route")
FLIPS = ("Target flip", "Same-route flip")


def evidence(study: StudyEstimates) -> Rows:
    route, conditions = study["probes"]["route"], study["patching"]["conditions"]
    probed = route, study["untrained"]["route"], study["probes"]["answer"]
    rows = [
        [
            readout.title,
            *(number(probe["peak_auc"], 2) for probe in probed),
            number(route["earliest_layer"], 0),
            *(number(conditions[name][readout.key]["target_flip"]) for name in CONTROLLED),
            *(number(study["steering"][name]["1"][readout.key]["shift"]) for name in ("route", "random")),
            number(conditions["matched"][readout.key]["retention"]),
            number(study["behaviour"][readout.consistency]),
        ]
        for readout in measured_readouts(study)
    ]
    headings = ["Route AUC", "Untrained route AUC", "Answer AUC", "Earliest layer at 0.75", *FLIPS]
    return ["Readout", *headings, "Steering shift", "Random shift", "Retention", "Consistency"], rows


def margins(study: StudyEstimates) -> Rows:
    rows: list[list[Cell]] = []
    for readout in measured_readouts(study):
        for subset, patch in study["patching"]["margin_subsets"].items():
            recovery = study["behaviour"]["margin_subsets"][subset]
            agreement = number(recovery["oracle_agreement"]) if readout == SINGLE else None
            title = subset.replace("_", " ").capitalize() + "%" * (subset != "all")
            figures = [number(recovery[readout.route_f1]), agreement, number(patch["route_auc"], 2)]
            rows.append([readout.title, title, *figures, *_flips_and_retention(patch, readout)])
    return ["Readout", "Margin", "Route F1", "Oracle agreement", "Route AUC", *FLIPS, "Retention"], rows


def probes(study: StudyEstimates) -> Rows:
    contrasts = list(study["probes"]["route"]["per_contrast"])
    probed = {TARGETS[target]: own for target, own in study["probes"].items()}
    probed |= {f"{TARGETS[target]}, untrained model": own for target, own in study["untrained"].items()}
    rows = [
        [name, number(own["peak_auc"], 2), number(own["earliest_layer"], 0)]
        + [number(own["per_contrast"][contrast]["peak_auc"], 2) for contrast in contrasts]
        for name, own in probed.items()
    ]
    headings = [contrast.replace("_", " / ") for contrast in contrasts]
    return ["Probe target", "Peak AUC", "Earliest layer at 0.75", *headings], rows


def controls(study: StudyEstimates) -> Rows:
    patching = study["patching"]
    patches = {CONDITIONS[condition]: own for condition, own in patching["conditions"].items()}
    if len(patching["per_contrast"]) > 1:
        for name, patch in patching["per_contrast"].items():
            patches |= {f"{CONDITIONS[condition]}, {name} only": patch[condition] for condition in CONTROLLED}
    rows: list[list[Cell]] = []
    for readout in measured_readouts(study):
        for name, readouts in patches.items():
            effect = readouts[readout.key]
            rates = map(number, (effect["target_flip"], effect["non_target_flip"], effect["retention"]))
            rows.append(
                [readout.title, name, number(effect["eligible"], 0), *rates, number(effect["delta_nrmse"], 3)]
            )
    return ["Readout", "Patch", "Eligible", "Target flip", "Non-target flip", "Retention", "ΔNRMSE"], rows


def components(study: StudyEstimates) -> Rows:
    rows = [
        [
            readout.title,
            SITES[site],
            number(patch["layer"], 0),
            number(patch["route_auc"], 2),
            number(patch["consistency"]),
            *_flips_and_retention(patch, readout),
        ]
        for readout in measured_readouts(study)
        for site, patch in study["patching"]["components"].items()
    ]
    return ["Readout", "Component", "Layer", "Route AUC", "Probe consistency", *FLIPS, "Retention"], rows


def steering(study: StudyEstimates) -> Rows:
    rows = [
        [
            readout.title,
            strength,
            number(effects[readout.key]["shift"]),
            number(study["steering"]["random"][strength][readout.key]["shift"]),
            number(effects[readout.key]["retention"]),
        ]
        for readout in measured_readouts(study)
        for strength, effects in study["steering"]["route"].items()
    ]
    return ["Readout", "Strength", "Steering shift", "Random shift", "Retention"], rows


def editability(study: StudyEstimates) -> Rows:
    rows: list[list[Cell]] = [
        [readout.title, own.instrument, judge(own.tests), own.tests[0].figure]
        for readout in measured_readouts(study)
        for own in instruments(study, readout)
    ]
    return ["Readout", "Instrument", "Verdict", "Lead over the best control"], rows


def study_tables(result: InterpretResult) -> Iterator[Table]:
    """What the command prints."""
    study, patching = study_estimates(result), result["patching"]
    titles = {
        probes: f"Residual-stream probes of {model_name(result['model']['name'])} ({result['config']})",
        controls: f"Patching a subspace of rank {patching['rank']} at layer {patching['layer']}",
        margins: "By solver margin",
        components: "By component",
        steering: "Steering towards the other regime",
    }
    for build, title in titles.items():
        yield Table(build.__name__, title, *build(study))
    if "learned" in study:
        for title, build in TABLES.items():
            yield Table(build.__name__, title, *build(study))
    yield Table("editability", "Can the route be edited?", *editability(study))


def _flips_and_retention(patch: ControlledPatch[Estimate | None], readout: Readout) -> list[Cell]:
    matched, control = patch["matched"][readout.key], patch["same_route"][readout.key]
    return [number(matched["target_flip"]), number(control["target_flip"]), number(matched["retention"])]


def probe_charts(label: str, study: StudyEstimates) -> Iterator[Chart]:
    def chart(name: str, title: str, curves: Mapping[str, ProbeCurve[Estimate | None]]) -> Chart:
        series = [
            Series(key, [(layer, number(auc, 2)) for layer, auc in enumerate(curve["by_layer"], 1)])
            for key, curve in curves.items()
        ]
        return Chart(name, f"{label}: {title}", "Layer", "AUC", series, level=0.5, span=(0.4, 1))

    route = study["probes"]["route"]
    targets = {TARGETS[target]: own for target, own in study["probes"].items()}
    targets["Route, untrained"] = study["untrained"]["route"]
    yield chart("targets", "probes on the residual stream", targets)
    yield chart("contrasts", "the route in each contrast", route["per_contrast"])
    yield chart("components", "the route in each component", {"residual": route, **route["components"]})


def edits(label: str, study: StudyEstimates) -> Iterator[Chart]:
    for readout in measured_readouts(study):
        for chart in (_controls, _layers, _steering):
            yield chart(f"{label}: {readout.title}", study, readout)


def _controls(title: str, study: StudyEstimates, readout: Readout) -> Chart:
    effects = [(CONDITIONS[name], own[readout.key]) for name, own in study["patching"]["conditions"].items()]
    series = [
        Series("Target flip", [(name, number(effect["target_flip"])) for name, effect in effects]),
        Series("Non-target flip", [(name, number(effect["non_target_flip"])) for name, effect in effects]),
    ]
    axes = f"Patch at layer {study['patching']['layer']}", "Eligible episodes (%)"
    return Chart(f"controls-{readout.key}", title, *axes, series, "dots", span=PERCENT)


def _layers(title: str, study: StudyEstimates, readout: Readout) -> Chart:
    layers = study["patching"]["choice_by_layer"].items()
    series = [
        Series(
            CONDITIONS[name],
            [(int(layer), number(patch[name][readout.key]["target_flip"])) for layer, patch in layers],
        )
        for name in CONTROLLED
    ]
    axes = "Layer (on the episodes that chose it)", "Target flip (%)"
    return Chart(f"layers-{readout.key}", title, *axes, series, span=PERCENT)


def _steering(title: str, study: StudyEstimates, readout: Readout) -> Chart:
    series = [
        Series(
            f"{direction.capitalize()} direction",
            [(float(strength), number(own[readout.key]["shift"])) for strength, own in curve.items()],
        )
        for direction, curve in study["steering"].items()
    ]
    axes = "Steering strength", "Change in target share (points)"
    return Chart(f"steering-{readout.key}", title, *axes, series, level=0, span=(0, 25))
