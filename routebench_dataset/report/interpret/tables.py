"""The counterparts of the paper's Tables 6, 8, 9, 10 and 16. Each function takes one `interpret` result."""

from collections.abc import Iterator

from routebench_dataset.report.results import Result, model_name
from routebench_dataset.report.table import Cell, Figures, Rows, Table

READOUTS = {"single": "one query", "multi": "multi-query"}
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
FLIPS = ("Target flip", "Same-route flip")


def readouts(study: Figures) -> Iterator[tuple[str, str, str]]:
    """The key, the name and the routing metric's suffix of each readout that was measured."""
    for key, _ in study["patching"]["selectivity"].items():
        yield key, READOUTS[key], "_multi" * (key == "multi")


def evidence(study: Figures) -> Rows:
    route, steering = study["probes"]["route"], study["steering"]
    probes = [
        own["peak_auc"].number(2) for own in (route, study["untrained"]["route"], study["probes"]["answer"])
    ]
    rows: list[list[Cell]] = []
    for key, name, suffix in readouts(study):
        conditions = study["patching"]["conditions"]
        shifts = [steering[direction]["1"][key]["shift"].number() for direction in ("route", "random")]
        kept = conditions["matched"][key]["retention"], study["behaviour"][f"nuisance_consistency{suffix}"]
        rows.append(
            [name, *probes, route["earliest_layer"].number(0), *_flips(conditions, key), *shifts]
            + [own.number() for own in kept]
        )
    headings = ["Route AUC", "Untrained route AUC", "Answer AUC", "Earliest layer at 0.75", *FLIPS]
    return ["Readout", *headings, "Steering shift", "Random shift", "Retention", "Consistency"], rows


def margins(study: Figures) -> Rows:
    rows: list[list[Cell]] = []
    for key, name, suffix in readouts(study):
        for subset, own in study["patching"]["margin_subsets"].items():
            proxy = study["behaviour"]["margin_subsets"][subset]
            agreement = None if suffix else proxy["oracle_agreement"].number()
            title = subset.replace("_", " ").capitalize() + "%" * (subset != "all")
            figures = [proxy[f"route_f1{suffix}"].number(), agreement, own["route_auc"].number(2)]
            rows.append([name, title, *figures, *_flips(own, key), own["matched"][key]["retention"].number()])
    return ["Readout", "Margin", "Route F1", "Oracle agreement", "Route AUC", *FLIPS, "Retention"], rows


def probes(study: Figures) -> Rows:
    contrasts = [name for name, _ in study["probes"]["route"]["per_contrast"].items()]
    probed = {TARGETS[target]: own for target, own in study["probes"].items()}
    probed |= {f"{TARGETS[target]}, untrained model": own for target, own in study["untrained"].items()}
    rows = [
        [name, own["peak_auc"].number(2), own["earliest_layer"].number(0)]
        + [own["per_contrast"][contrast]["peak_auc"].number(2) for contrast in contrasts]
        for name, own in probed.items()
    ]
    return [
        "Probe target",
        "Peak AUC",
        "Earliest layer at 0.75",
        *(c.replace("_", " / ") for c in contrasts),
    ], rows


def controls(study: Figures) -> Rows:
    patching = study["patching"]
    patches = {CONDITIONS[condition]: own for condition, own in patching["conditions"].items()}
    if len(contrasts := patching["per_contrast"].items()) > 1:
        patches |= {
            f"{CONDITIONS[c]}, {name} only": own for name, both in contrasts for c, own in both.items()
        }
    digits = {"eligible": 0, "target_flip": 1, "non_target_flip": 1, "retention": 1, "delta_nrmse": 3}
    rows = [
        [name, patch, *(own[key][figure].number(places) for figure, places in digits.items())]
        for key, name, _ in readouts(study)
        for patch, own in patches.items()
    ]
    return ["Readout", "Patch", "Eligible", "Target flip", "Non-target flip", "Retention", "ΔNRMSE"], rows


def components(study: Figures) -> Rows:
    rows = [
        [
            *(
                name,
                SITES[site],
                own["layer"].number(0),
                own["route_auc"].number(2),
                own["consistency"].number(),
            ),
            *(*_flips(own, key), own["matched"][key]["retention"].number()),
        ]
        for key, name, _ in readouts(study)
        for site, own in study["patching"]["components"].items()
    ]
    return ["Readout", "Component", "Layer", "Route AUC", "Probe consistency", *FLIPS, "Retention"], rows


def steering(study: Figures) -> Rows:
    rows = [
        [
            *(name, strength, own[key]["shift"].number()),
            *(study["steering"]["random"][strength][key]["shift"].number(), own[key]["retention"].number()),
        ]
        for key, name, _ in readouts(study)
        for strength, own in study["steering"]["route"].items()
    ]
    return ["Readout", "Strength", "Steering shift", "Random shift", "Retention"], rows


def study_tables(result: Result) -> Iterator[Table]:
    """What the command prints."""
    study, patching = Figures.of(result), result["patching"]
    titles = {
        probes: f"Residual-stream probes of {model_name(result['model']['name'])} ({result['config']})",
        controls: f"Patching a subspace of rank {patching['rank']} at layer {patching['layer']}",
        margins: "By solver margin",
        components: "By component",
        steering: "Steering towards the other regime",
    }
    for build, title in titles.items():
        yield Table(build.__name__, title, *build(study))


def _flips(conditions: Figures, readout: str) -> list[Cell]:
    return [conditions[condition][readout]["target_flip"].number() for condition in ("matched", "same_route")]
