"""The results of the `selectivity` metric and `eval rules`. See docs/evaluation.md."""

from typing import Generic, Literal, NotRequired, Required, TypedDict, cast, get_args

from routebench_dataset.formats import Tag
from routebench_dataset.marks import ModelDescription
from routebench_dataset.statistics import Interval, Score, Value


class CategoryMetrics(TypedDict, Generic[Score]):
    """The retrieval conditions have no selectivity."""

    accuracy: Score
    order_gap: Score
    selectivity: NotRequired[Score]
    selectivity_held_out: NotRequired[Score]
    selectivity_directed: NotRequired[Score]
    selectivity_ab: NotRequired[Score]


MetricName = Literal[
    "accuracy", "order_gap", "selectivity", "selectivity_held_out", "selectivity_directed", "selectivity_ab"
]
METRIC_NAMES: tuple[MetricName, ...] = get_args(MetricName)


class CategoryMeans(CategoryMetrics[Value]):
    intervals: CategoryMetrics[Interval]
    categories: int
    undefined: dict[str, int]
    """For each figure that only some categories have, how many lack it."""


class ConditionSummary(CategoryMeans):
    """A condition without the figures of single categories."""

    chance: float
    questions: int
    ties: int | None
    unanswered: int
    twins: CategoryMeans | None


class ConditionScores(ConditionSummary):
    per_category: dict[str, CategoryMetrics[Value]]
    # Where a model was asked:
    method: NotRequired[str]
    calibrated: NotRequired[bool]
    """In retrieval, whether each choice's score after a neutral prompt was subtracted from its score."""
    choice_mass: NotRequired[float | None]
    recollections: NotRequired[dict[str, str]]


class SelectivityScores(TypedDict, total=False):
    """Each condition that was asked."""

    direct: ConditionScores
    cloze: ConditionScores
    gold: ConditionScores
    self: ConditionScores
    retrieval_property: ConditionScores
    retrieval_rule: ConditionScores
    gold_reversed: ConditionScores
    reading: Required[str]


class SelectivityResult(Tag, SelectivityScores):
    pass


class ContextSettings(TypedDict):
    """The documents that went before each question."""

    scope: str
    """`own` or `all`."""
    docs: int
    layout: str
    wording: str
    rule_line: bool


class QuestionSettings(TypedDict):
    categories: int
    rules: str
    """The start of their fingerprint."""
    rule_set: NotRequired[str]
    all_nouns: bool
    question_template: str
    context: NotRequired[ContextSettings | None]


class RulesResult(SelectivityResult):
    untrained: SelectivityScores | None
    shortcuts: dict[str, ConditionSummary]
    model: ModelDescription
    settings: QuestionSettings


def is_crossed(condition: ConditionSummary) -> bool:
    """Whether most of its categories are twins. Of the default set, about a quarter are.

    This goes by the scores, since neither saved answers nor the metric's rows name their rule set.
    """
    return bool((twins := condition.get("twins")) and 2 * twins["categories"] > condition["categories"])


def leading_metric(name: str, condition: ConditionSummary) -> MetricName:
    """The metric to read first in the condition of this name.

    Plain selectivity counts a flip in either direction. On the crossed set that credits an answerer that
    ignores the noun, and under `gold_reversed` one that ignores the prompt.
    """
    if name.startswith("retrieval"):
        return "accuracy"
    return "selectivity_directed" if name == "gold_reversed" or is_crossed(condition) else "selectivity"


def conditions_of(scores: SelectivityScores) -> dict[str, ConditionScores]:
    """The conditions that were asked, without whatever else the result holds."""
    return {
        name: cast(ConditionScores, part)
        for name, part in scores.items()
        if isinstance(part, dict) and "per_category" in part
    }
