"""The result of `train pocket`. See docs/pocket.md."""

from typing import TypedDict

from routebench_dataset.results.figures import Value
from routebench_dataset.results.runs import Outcome, RunResult


class UntaughtScores(TypedDict):
    """Selectivity before any adapter, under one seed of the rules."""

    rule_seed: int
    direct: Value
    cloze: Value
    gold: Value


class PocketOutcome(Outcome):
    parameters: int
    untaught: list[UntaughtScores]
    perplexity: float
    """On held-out text of the model's own kind."""


class PocketResult(RunResult, PocketOutcome):
    pass
