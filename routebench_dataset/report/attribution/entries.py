"""Attribution results, grouped by what they were scored on. Only the methods of one group can be compared."""

from dataclasses import dataclass
from typing import Any

from routebench_dataset.files import json_sha256
from routebench_dataset.report.labels import model_name, told_apart
from routebench_dataset.report.results import Found, Results
from routebench_dataset.results.attribution import FIGURE_HEADINGS, AttributionResult


@dataclass(frozen=True)
class AttributedSetup:
    label: str
    shared: AttributionResult
    """Any of its results, for the baselines and the ceilings, which they all share."""
    methods: dict[str, AttributionResult]


def attributed_setups(results: Results) -> list[AttributedSetup]:
    groups: dict[tuple[str, str], list[Found[AttributionResult]]] = {}
    for found in results.attribution:
        run = found.result["run"]
        groups.setdefault((run["key"] if run else "", found.result["benchmark"]), []).append(found)
    labels = told_apart([_named(group[0].result) for group in groups.values()])
    setups = [
        AttributedSetup(label, group[0].result, _methods(group))
        for label, group in zip(labels, groups.values(), strict=True)
    ]
    return sorted(setups, key=lambda setup: setup.label)


def _named(result: AttributionResult) -> tuple[str, dict[str, Any]]:
    settings = {**(result["ground_truth"] or {}), "benchmark": result["benchmark"]}
    if (run := result["run"]) is None:
        return f"{result['categories']} categories, {result['documents']:,} documents", settings
    name = f"{model_name(run['model']['name'])}, {run['name']}"
    return name, {**run["cell"], **settings, "key": run["key"]}


def _methods(group: list[Found[AttributionResult]]) -> dict[str, AttributionResult]:
    """By name. BM25 has its row as a baseline already."""
    others = [found for found in group if not _is_bm25(found.result)]
    named = [
        (one.result["method"] or one.name, {"file": one.name, "result": json_sha256(one.result)})
        for one in others
    ]
    return dict(sorted(zip(told_apart(named), (found.result for found in others), strict=True)))


def _is_bm25(result: AttributionResult) -> bool:
    lead = result["lead_over"].get("bm25")
    return result["method"] == "bm25" and lead is not None and not any(lead[name] for name in FIGURE_HEADINGS)
