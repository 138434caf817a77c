"""Attribution results, grouped by what they were scored on. Only the methods of one group can be compared."""

from dataclasses import dataclass
from typing import Any

from routebench_dataset.files import json_sha256
from routebench_dataset.report.labels import model_name, told_apart
from routebench_dataset.report.results import Found, Results
from routebench_dataset.results.attribution import FIGURE_HEADINGS, AttributionResult
from routebench_dataset.results.marks import marked, marks_of


@dataclass(frozen=True)
class AttributedSetup:
    label: str
    shared: AttributionResult
    """Any of its results, for the baselines and the ceilings, which they all share."""
    methods: dict[str, AttributionResult]


def attributed_setups(results: Results) -> list[AttributedSetup]:
    groups: dict[tuple[str | None, ...], list[Found[AttributionResult]]] = {}
    for found in results.attribution:
        run = found.result["run"]
        trained = (run["key"], run["model"].get("revision")) if run else ()
        place = *trained, found.result["benchmark"], *_shared_marks(found.result)
        groups.setdefault(place, []).append(found)
    firsts = [group[0].result for group in groups.values()]
    labels = told_apart(list(map(_named, firsts)), [marked("", _shared_marks(result)) for result in firsts])
    setups = [
        AttributedSetup(label, group[0].result, _methods(group))
        for label, group in zip(labels, groups.values(), strict=True)
    ]
    return sorted(setups, key=lambda setup: setup.label)


def _named(result: AttributionResult) -> tuple[str, dict[str, Any]]:
    """A run's key covers its rules and its settings, which the result does not hold."""
    settings = {**(result["ground_truth"] or {}), "planned": None, "benchmark": result["benchmark"]}
    if (run := result["run"]) is None:
        return f"{result['categories']} categories, {result['documents']:,} documents", settings
    name = f"{model_name(run['model']['name'])}, {run['name']}"
    return name, {**run["cell"], **settings, "key": run["key"], "commit": run["model"].get("revision")}


def _shared_marks(result: AttributionResult) -> list[str]:
    """Those of the run and of its ground truth, which hold for the baselines too."""
    return marks_of({"run": result["run"], "ground_truth": result["ground_truth"]})


def _methods(group: list[Found[AttributionResult]]) -> dict[str, AttributionResult]:
    """By name. BM25 has its row as a baseline already."""
    others = [found for found in group if not _is_bm25(found.result)]
    named = [
        (one.result["method"] or one.name, {"file": one.name, "result": json_sha256(one.result)})
        for one in others
    ]
    endings = [marked("", {*marks_of(result)} - {*_shared_marks(result)}) for _, result in others]
    return dict(sorted(zip(told_apart(named, endings), (found.result for found in others), strict=True)))


def _is_bm25(result: AttributionResult) -> bool:
    lead = result["lead_over"].get("bm25")
    return result["method"] == "bm25" and lead is not None and not any(lead[name] for name in FIGURE_HEADINGS)
