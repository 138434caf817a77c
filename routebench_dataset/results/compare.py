"""The result of `compare`. See docs/compare.md."""

from typing import TypedDict

from routebench_dataset.formats import Tag
from routebench_dataset.results.figures import Interval


class Difference(TypedDict):
    a: float
    b: float
    value: float
    """B less A."""
    interval: Interval


class PartDifference(Difference):
    """A figure of one regime, or of one category. A category has no interval."""

    name: str
    figure: str


class Differences(TypedDict):
    differences: dict[str, Difference]
    """By the figure's place in the metric's result, such as `nrmse` or `direct.selectivity`."""
    most_different: list[PartDifference]


class ComparedFile(TypedDict):
    file: str
    unanswered: int


class CompareResult(Tag, Differences):
    benchmark: str
    """`rules` or `episodes`."""
    questions: int
    a: ComparedFile
    b: ComparedFile
