"""The attribution tables in docs/results.md, from the digest that `benchmarks.attribution_study` writes.

python -m benchmarks.attribution_results
"""

from collections.abc import Sequence
from typing import Any

from benchmarks.pocket_results import DOCS, Run, markdown, read_digest
from routebench_dataset.attribution.results import CategoryEffects
from routebench_dataset.results.attribution import CEILING_NAMES
from routebench_dataset.tables import Number

NAME = "attribution"
SETTINGS = DOCS.parent / "train" / "attribution.toml"
SIZES = {"default": {"categories": 25, "docs": 5}, "crossed": {"categories": 24, "docs": 5}}
FIGURES = {"recall": "Recall@5", "lds": "LDS"}
OWN = "The category's own documents"
LEFT_OUT = {
    "without_own": "The query's own category",
    "without_alike": "Another with the same properties",
    "without_other": "Any other",
}


def digest(rule_set: str, results: Sequence[Any], effects: CategoryEffects) -> Run:
    def figure(result: Any, *path: str) -> list[float]:
        value, interval = result, result["intervals"]
        for key in path:
            value, interval = value[key], interval[key]
        return [round(number, 4) for number in (value, *interval)]

    first = results[0]
    rows = {result["method"]: {name: figure(result, name) for name in FIGURES} for result in results}
    rows[OWN] = {name: figure(first, "baselines", "own_documents", name) for name in FIGURES}
    rows |= {label: {"lds": figure(first, name)} for name, label in CEILING_NAMES.items()}
    leads = {
        result["method"]: {name: figure(result, "lead_over", "bm25", name) for name in FIGURES}
        for result in results
    }
    counts = {name: first[name] for name in ("queries", "queries_right")}
    run = {"rule_set": rule_set, "key": first["run"]["key"], **counts}
    return run | {"rows": rows, "lead_over_bm25": leads, "effects": effects}


def method_table(runs: Sequence[Run]) -> str:
    def cell(figures: dict[str, list[float]], name: str) -> str:
        if name not in figures:
            return ""
        value, low, high = figures[name]
        return Number(value, 2, interval=(low, high)).in_full()

    headings = [f"{heading}, {run['rule_set']}" for run in runs for heading in FIGURES.values()]
    rows = [
        [label, *(cell(run["rows"][label], name) for run in runs for name in FIGURES)]
        for label in runs[0]["rows"]
    ]
    return markdown(["Method", *headings], rows)


def effect_table(runs: Sequence[Run]) -> str:
    def cells(effect: Any) -> list[str]:
        if effect is None:
            return ["", ""]
        change = Number(effect["change"], 2, interval=tuple(effect["change_interval"]))
        return [f"{effect['accuracy']:.2f}", change.in_full()]

    headings = [f"{name}, {run['rule_set']}" for run in runs for name in ("Accuracy", "Change in log-odds")]
    rows = [["Nothing", *(cell for run in runs for cell in (f"{run['effects']['accuracy']:.2f}", ""))]]
    rows += [
        [label, *(cell for run in runs for cell in cells(run["effects"][name]))]
        for name, label in LEFT_OUT.items()
    ]
    return markdown(["Left out", *headings], rows)


if __name__ == "__main__":
    print(method_table(read_digest(NAME)), effect_table(read_digest(NAME)), sep="\n\n")
