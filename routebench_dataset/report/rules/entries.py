"""Cedar/Birch results as the rows of tables. Runs are averaged only if they differ in their seed alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from routebench_dataset.files import json_sha256
from routebench_dataset.report.labels import flattened, model_name, told_apart
from routebench_dataset.report.results import Results
from routebench_dataset.report.rules.joined import before_training, join_results
from routebench_dataset.report.runs import lora_data, lora_setup
from routebench_dataset.report.table import Number, number
from routebench_dataset.results.figures import Value
from routebench_dataset.results.runs import LoraResult
from routebench_dataset.results.selectivity import (
    CategoryMeans,
    ConditionSummary,
    FigureName,
    RulesResult,
    conditions_of,
)


@dataclass(frozen=True)
class ScoredSetup:
    """The seeds of one cell of a grid, or one model that `eval rules` or the metric scored."""

    setup: str
    categories: int | None
    docs: int | None
    scores: Sequence[Mapping[str, ConditionSummary]]
    """For each seed, by condition."""
    perplexity_ratios: Sequence[Value] = ()
    readings: Sequence[str] = ()
    """What the metric made of each seed that was asked."""
    rules: str = ""
    """The start of their fingerprint, if it is known."""
    role: Literal["adapter", "model", "context"] = "model"
    """`context` is for any model that was shown the documents with each question."""
    before: "ScoredSetup | None" = None
    """An adapter's base model, on the same questions."""

    @property
    def line(self) -> str:
        """The cells that share it differ only in their documents a category."""
        return f"{self.setup}, {self.categories} categories"

    @property
    def label(self) -> str:
        return self.line + (f" × {self.docs} document{'s' * (self.docs > 1)}" if self.docs else "")

    def figure(self, condition: str, name: FigureName, twins: bool = False) -> Number | None:
        asked = [conditions.get(condition) for conditions in self.scores]
        return Number.mean([_number(own["twins"] if own and twins else own, name) for own in asked])

    def perplexity(self) -> Number | None:
        return Number.mean([number(ratio, 3) for ratio in self.perplexity_ratios])


class RuleRows(NamedTuple):
    cells: list[ScoredSetup]
    models: list[ScoredSetup]
    """Those that `eval rules` or the metric scored, and that are no cell."""
    look_ups: list[ScoredSetup]

    @property
    def in_order(self) -> list[ScoredSetup]:
        """A base model comes just before the first of its adapters."""
        rows = [row for cell in self.cells for row in (cell.before, cell) if row]
        return list({id(row): row for row in (*rows, *self.models)}.values())


def rule_rows(results: Results) -> RuleRows:
    cells, asked = join_results(results)
    bases = [before_training(runs[0], [own[0] for own in cells], asked) for runs in cells]
    models = [
        replace(row, setup=f"{row.setup}, before training") if result in bases else row
        for row, result in zip(_evaluated_models(asked), asked, strict=True)
    ]
    trained = _trained_cells(cells, [models[asked.index(base)] if base else None for base in bases])
    return RuleRows(trained, [*models, *_scored_predictions(results)], _look_ups(results))


def _trained_cells(
    cells: Sequence[Sequence[LoraResult]], bases: Sequence[ScoredSetup | None]
) -> list[ScoredSetup]:
    firsts = [runs[0] for runs in cells]
    setups = told_apart(
        [(model_name(run["settings"]["model"]), lora_setup(run) | _clashes(run, firsts)) for run in firsts]
    )
    scored = [
        ScoredSetup(
            setup,
            runs[0]["cell"].get("categories"),
            runs[0]["cell"].get("docs"),
            [conditions_of(run["scores"]) if run["scores"] else {} for run in runs],
            [run["summary"]["perplexity_ratio"] for run in runs],
            readings=[
                run["scores"]["reading"] for run in runs if run["scores"] and "reading" in run["scores"]
            ],
            rules=(runs[0]["settings"]["rules_sha256"] or "")[:16],
            role="adapter",
            before=base,
        )
        for setup, runs, base in zip(setups, cells, bases, strict=True)
    ]
    return sorted(scored, key=lambda cell: (cell.setup, cell.categories or 0, cell.docs or 0))


def _evaluated_models(asked: Sequence[RulesResult]) -> list[ScoredSetup]:
    # A chart has one series a label, so a model that was asked twice is told apart by the result's hash.
    named = [
        (
            model_name(r["model"]["name"]) + _context_mark(r),
            {**r["model"], "name": None, **flattened(r["settings"]), "result": json_sha256(r)},
        )
        for r in asked
    ]
    # Rule sets are told apart across models too: a difference between two would pass for the models'.
    labels = [
        label + _rule_mark(result, asked) for label, result in zip(told_apart(named), asked, strict=True)
    ]
    return [
        ScoredSetup(
            label,
            r["settings"]["categories"],
            None,
            [conditions_of(r)],
            readings=[r["reading"]],
            rules=r["settings"]["rules"],
            role="context" if _context_mark(r) else "adapter" if r["model"].get("adapter") else "model",
        )
        for label, r in zip(labels, asked, strict=True)
    ]


def _scored_predictions(results: Results) -> list[ScoredSetup]:
    """The saved results of the metric, each under the name of its file."""
    return [
        ScoredSetup(
            found.name,
            max(own["categories"] for own in conditions.values()),
            None,
            [conditions],
            readings=[found.result["reading"]],
        )
        for found in results.selectivity
        if (conditions := conditions_of(found.result))
    ]


def _look_ups(results: Results) -> list[ScoredSetup]:
    """What copying the nearest trained case scores, on each rule set that a model was asked about."""
    asked = [result for _, result in results.rules]
    return [
        ScoredSetup(
            f"Nearest-case look-up{_rule_mark(result, asked)}",
            result["settings"]["categories"],
            None,
            [{"direct": result["shortcuts"]["nearest_case"]}],
            rules=result["settings"]["rules"],
        )
        for result in {result["settings"]["rules"]: result for result in asked}.values()
    ]


def _number(means: CategoryMeans | None, name: FigureName) -> Number | None:
    if means is None or (value := means.get(name)) is None:
        return None
    return Number(value, 3, means["intervals"].get(name))


def _context_mark(result: RulesResult) -> str:
    """What a model reads in its context would otherwise pass for what it has learned."""
    context = result["settings"].get("context")
    return f" + {context['scope']} documents" if context else ""


def _rule_mark(result: RulesResult, asked: Sequence[RulesResult]) -> str:
    own = result["settings"]
    clash = any(
        r["settings"]["categories"] == own["categories"] and r["settings"]["rules"] != own["rules"]
        for r in asked
    )
    return f" [rules {own['rules'][:8]}]" * clash


def _clashes(run: LoraResult, others: Sequence[LoraResult]) -> dict[str, str | None]:
    """The hashes of its rules and corpus, where another cell in the same place has others."""
    setup, clashes = lora_setup(run), {}
    peers = [other for other in others if other["cell"].get("categories") == run["cell"].get("categories")]
    peers = [other for other in peers if lora_setup(other) == setup]
    for name, digest in lora_data(run).items():
        if any(lora_data(other)[name] != digest for other in peers):
            clashes[name] = digest
        peers = [
            o
            for o in peers
            if lora_data(o)[name] == digest and o["cell"].get("docs") == run["cell"].get("docs")
        ]
    return clashes
