"""The tables and the map of the learned patch. Each is empty for a study without one."""

from collections.abc import Iterator

from routebench_dataset.report.chart import PERCENT, Chart, Series
from routebench_dataset.report.interpret.heat_map import HeatMap
from routebench_dataset.report.interpret.readouts import Readout, measured_readouts
from routebench_dataset.report.table import Cell, Number, Rows, number
from routebench_dataset.results.figures import Estimate
from routebench_dataset.results.interpret import ChosenEdit, ControlledPatch, StudyEstimates

CONDITIONS = {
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


def controls(study: StudyEstimates) -> Rows:
    rows: list[list[Cell]] = []
    for readout, contrast in _each(study):
        learned = study["learned"]
        patches = learned["per_contrast"][contrast] | {"unrelated": learned["unrelated_source"][contrast]}
        for name, title in CONDITIONS.items():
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
    headings = ["Target flip", *(CONDITIONS[name] for name in CONTROLS)]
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


TABLES = {"Learned patch": controls, "Learned patch by direction": directions}
