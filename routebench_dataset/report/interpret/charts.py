"""The charts of one `interpret` result."""

from collections.abc import Iterator, Mapping

from routebench_dataset.report.chart import PERCENT, Chart, Series
from routebench_dataset.report.interpret.readouts import Readout, measured_readouts
from routebench_dataset.report.interpret.tables import CONDITIONS, CONTROLLED, TARGETS
from routebench_dataset.report.table import number
from routebench_dataset.results.figures import Estimate
from routebench_dataset.results.interpret import ProbeCurve, StudyEstimates


def probes(label: str, study: StudyEstimates) -> Iterator[Chart]:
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
