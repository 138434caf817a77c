"""The result of `demo`: that of each stage."""

from typing import Literal, NotRequired, TypedDict

from routebench_dataset.formats import Tag
from routebench_dataset.results.build import BuildResult
from routebench_dataset.results.interpret import InterpretResult
from routebench_dataset.results.pages import ReportResult
from routebench_dataset.results.routing import RoutingScores
from routebench_dataset.results.selectivity import RulesResult

Stage = Literal["build", "solvers", "tiny", "inside", "rules", "report"]


class ScoredConfig(TypedDict):
    config: str
    scores: dict[str, RoutingScores]
    """Of each baseline, and of the transformer."""


class TinyStage(ScoredConfig):
    paired: ScoredConfig


class TeachingStage(TypedDict):
    before: RulesResult
    after: RulesResult
    adapter: str
    """The run's folder."""


class DemoResult(Tag):
    skipped: dict[Stage, str]
    """Why each missing stage was left out."""
    build: NotRequired[BuildResult]
    solvers: NotRequired[RoutingScores]
    tiny: NotRequired[TinyStage]
    inside: NotRequired[InterpretResult]
    rules: NotRequired[TeachingStage]
    report: NotRequired[ReportResult]
