"""The charts of one `interpret` result."""

from collections.abc import Iterator

from routebench_dataset.report.chart import PERCENT, Chart, Series
from routebench_dataset.report.interpret.tables import CONDITIONS, TARGETS, readouts
from routebench_dataset.report.table import Figures, Number


def probes(label: str, study: Figures) -> Iterator[Chart]:
    def chart(name: str, title: str, curves: dict[str, Figures]) -> Chart:
        series = [
            Series(
                key,
                [
                    (k, None if auc is None else Number(auc, 2))
                    for k, auc in enumerate(own["by_layer"].values, 1)
                ],
            )
            for key, own in curves.items()
        ]
        return Chart(name, f"{label}: {title}", "Layer", "AUC", series, level=0.5, span=(0.4, 1))

    route = study["probes"]["route"]
    targets = {TARGETS[target]: own for target, own in study["probes"].items()}
    yield chart(
        "targets",
        "probes on the residual stream",
        targets | {"Route, untrained": study["untrained"]["route"]},
    )
    yield chart("contrasts", "the route in each contrast", dict(route["per_contrast"].items()))
    yield chart(
        "components", "the route in each component", {"residual": route} | dict(route["components"].items())
    )


def edits(label: str, study: Figures) -> Iterator[Chart]:
    patching = study["patching"]
    for key, name, _ in readouts(study):
        title = f"{label}: {name}"
        series = [
            Series(
                heading,
                [(CONDITIONS[c], own[key][figure].number()) for c, own in patching["conditions"].items()],
            )
            for figure, heading in (("target_flip", "Target flip"), ("non_target_flip", "Non-target flip"))
        ]
        where = f"Patch at layer {patching['layer'].values}"
        yield Chart(f"controls-{key}", title, where, "Eligible episodes (%)", series, "dots", span=PERCENT)

        layers = patching["choice_by_layer"].items()
        series = [
            Series(
                CONDITIONS[c], [(int(layer), own[c][key]["target_flip"].number()) for layer, own in layers]
            )
            for c in ("matched", "same_route")
        ]
        yield Chart(
            f"layers-{key}",
            title,
            "Layer (on the episodes that chose it)",
            "Target flip (%)",
            series,
            span=PERCENT,
        )

        series = [
            Series(
                f"{direction.capitalize()} direction",
                [(float(s), own[key]["shift"].number()) for s, own in curve.items()],
            )
            for direction, curve in study["steering"].items()
        ]
        yield Chart(
            f"steering-{key}",
            title,
            "Steering strength",
            "Change in target share (points)",
            series,
            level=0,
            span=(0, 25),
        )
