"""Cedar/Birch results as the rows of tables. Runs are averaged only if they differ in their seed alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from routebench_dataset.files import json_sha256
from routebench_dataset.report.results import Result, Results, flattened, model_name, told_apart
from routebench_dataset.report.table import Figures, Number

# These follow from a run's place in the grid, or do not change what is learned.
NOT_SETUP = ("categories", "docs", "documents", "rules_sha256", "corpus_sha256", "checkpoints")


@dataclass(frozen=True)
class ScoredSetup:
    """The seeds of one cell of a grid, or one model that `eval rules` asked."""

    setup: str
    categories: int | None
    docs: int | None
    scores: Sequence[Result]
    perplexity_ratios: Sequence[float] = ()

    @property
    def line(self) -> str:
        """The cells that share it differ only in their documents a category."""
        return f"{self.setup}, {self.categories} categories"

    def figure(self, condition: str, key: str, twins: bool = False) -> Number | None:
        parts = [own.get(condition) or {} for own in self.scores]
        return Number.mean([Figures.of(own.get("twins") if twins else own)[key].number(3) for own in parts])

    def perplexity(self) -> Number | None:
        return Number.mean([Number(ratio) for ratio in self.perplexity_ratios])


def trained_cells(results: Results) -> list[ScoredSetup]:
    """Adds to the notes of `results` if a run is left out."""
    cells: dict[str, dict[int, Result]] = {}
    for path, run in results.read:
        if run["kind"] == "lora":
            place = [run["cell"].get("categories"), run["cell"].get("docs")]
            seeds = cells.setdefault(json_sha256([_setup(run), place, _hashes(run)]), {})
            if seeds.setdefault(run["seed"], run) is not run:
                results.notes.append(f"{path} repeats seed {run['seed']} of {run['name']}, and is left out.")
    groups = [[seeds[seed] for seed in sorted(seeds)] for seeds in cells.values()]
    firsts = [group[0] for group in groups]
    setups = told_apart(
        [(model_name(run["settings"]["model"]), _setup(run) | _clashes(run, firsts)) for run in firsts]
    )
    scored = [
        ScoredSetup(
            setup,
            runs[0]["cell"].get("categories"),
            runs[0]["cell"].get("docs"),
            [run["scores"] or {} for run in runs],
            [run["summary"]["perplexity_ratio"] for run in runs],
        )
        for setup, runs in zip(setups, groups, strict=True)
    ]
    return sorted(scored, key=lambda cell: (cell.setup, cell.categories or 0, cell.docs or 0))


def evaluated_models(results: Results) -> list[ScoredSetup]:
    asked = results.of("rules")
    # A chart has one series a label, so a model that was asked twice is told apart by the result's hash.
    named = [
        (
            model_name(r["model"]["name"]),
            r["model"] | {"name": None} | r["settings"] | {"result": json_sha256(r)},
        )
        for r in asked
    ]
    # Rule sets are told apart across models too: a difference between two would pass for the models'.
    labels = [
        label + _rule_mark(result, asked) for label, result in zip(told_apart(named), asked, strict=True)
    ]
    return [
        ScoredSetup(label, r["settings"]["categories"], None, [r])
        for label, r in zip(labels, asked, strict=True)
    ]


def look_ups(results: Results) -> list[ScoredSetup]:
    """What copying the nearest trained case scores, on each rule set that a model was asked about."""
    asked = results.of("rules")
    return [
        ScoredSetup(
            f"Nearest-case look-up{_rule_mark(result, asked)}",
            result["settings"]["categories"],
            None,
            [{"direct": result["shortcuts"]["nearest_case"]}],
        )
        for result in {result["settings"]["rules"]: result for result in asked}.values()
    ]


def _rule_mark(result: Result, asked: Sequence[Result]) -> str:
    own = result["settings"]
    clash = any(
        r["settings"]["categories"] == own["categories"] and r["settings"]["rules"] != own["rules"]
        for r in asked
    )
    return f" [rules {own['rules'][:8]}]" * clash


def _setup(run: Result) -> dict[str, Any]:
    setup = flattened({**run["cell"], **run["settings"]})
    derived = ["training.steps"] if setup.get("training.epochs") else []
    return {key: value for key, value in setup.items() if key not in (*NOT_SETUP, *derived)}


def _hashes(run: Result) -> dict[str, Any]:
    return {name: run["settings"][f"{name}_sha256"] for name in ("rules", "corpus")}


def _clashes(run: Result, others: Sequence[Result]) -> dict[str, Any]:
    """The hashes of its rules and corpus, where another cell in the same place has others."""
    setup, clashes = _setup(run), {}
    peers = [other for other in others if other["cell"].get("categories") == run["cell"].get("categories")]
    peers = [other for other in peers if _setup(other) == setup]
    for name, digest in _hashes(run).items():
        if any(_hashes(other)[name] != digest for other in peers):
            clashes[name] = digest
        peers = [
            o
            for o in peers
            if _hashes(o)[name] == digest and o["cell"].get("docs") == run["cell"].get("docs")
        ]
    return clashes
