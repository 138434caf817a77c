"""The counterparts of the paper's Tables 6, 8, 9, 10 and 16. Each function takes one `interpret` result."""

from collections.abc import Iterator
from typing import Literal

from routebench_dataset.report.interpret import learned
from routebench_dataset.report.interpret.readouts import SINGLE, Readout, measured_readouts
from routebench_dataset.report.interpret.verdict import instruments, judge
from routebench_dataset.report.labels import model_name
from routebench_dataset.report.table import Cell, Rows, Table, number
from routebench_dataset.results.figures import Estimate
from routebench_dataset.results.interpret import (
    ControlledPatch,
    InterpretResult,
    StudyEstimates,
    study_estimates,
)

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
        for title, build in learned.TABLES.items():
            yield Table(build.__name__, title, *build(study))
    yield Table("editability", "Can the route be edited?", *editability(study))


def _flips_and_retention(patch: ControlledPatch[Estimate | None], readout: Readout) -> list[Cell]:
    matched, control = patch["matched"][readout.key], patch["same_route"][readout.key]
    return [number(matched["target_flip"]), number(control["target_flip"]), number(matched["retention"])]
