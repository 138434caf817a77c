"""Cedar/Birch's metrics, and the results of the `selectivity` module and `eval rules`."""

from typing import Generic, Literal, NotRequired, Required, TypedDict, cast

from routebench_dataset.formats import Tag
from routebench_dataset.marks import ModelDescription
from routebench_dataset.statistics import Interval, Score, Value
from routebench_dataset.tables import Metric

MetricName = Literal[
    "selectivity",
    "selectivity_held_out",
    "selectivity_directed",
    "accuracy",
    "accuracy_seen",
    "order_gap",
    "selectivity_ab",
]
METRICS: dict[MetricName, Metric] = {
    "selectivity": Metric(
        "Selectivity",
        "Whether answers depend on the deciding property alone: how often the answer changes when that "
        "property is flipped, less how often it changes when another is. 1 is perfect. A rule that is "
        "learned backwards scores 1 too.",
        better="higher",
        chance="A coin, or always the same answer, scores 0.",
        digits=3,
    ),
    "selectivity_held_out": Metric(
        "Held-out selectivity",
        "Selectivity over only those flips whose two cases are both held out, so that no answer can be "
        "remembered.",
        better="higher",
        chance="A coin, or always the same answer, scores 0.",
        spelled="held-out( selectivity)?",
        digits=3,
    ),
    "selectivity_directed": Metric(
        "Directed selectivity",
        "Selectivity in which a change the wrong way counts against the model. The right rule scores 1, and "
        "the opposite rule −1.",
        better="higher",
        chance="Always the same answer scores 0, and a coin −0.5.",
        spelled="directed( selectivity)?",
        digits=3,
    ),
    "accuracy": Metric(
        "Accuracy",
        "The share of the held-out cases that are answered rightly, or of the retrieval questions.",
        better="higher",
        chance="Guessing scores 0.5 on a choice of queue, 0.25 on retrieval property and 0.125 on retrieval "
        "rule.",
        digits=3,
    ),
    "accuracy_seen": Metric(
        "Seen accuracy",
        "The share of the trained cases that are answered rightly, about a held-out noun. A table of those "
        "cases scores high here, and at chance on the held-out ones.",
        better="higher",
        chance="Guessing scores 0.5.",
        digits=3,
    ),
    "order_gap": Metric(
        "Order gap",
        "Accuracy when the question names Cedar first, less accuracy when it names Birch first.",
        better="Nearer 0 is better.",
        chance="A model that ignores the order of the names scores 0.",
        digits=3,
    ),
    "selectivity_ab": Metric(
        "One-order selectivity",
        "Selectivity on only the questions that name the first queue first.",
        better="higher",
        chance="A coin, or always the same answer, scores 0.",
        digits=3,
        main=False,
    ),
}
"""By their key in the result, and in the order of the tables' columns."""

PERPLEXITY_RATIO = Metric(
    "Perplexity ratio",
    "What training cost the model at other text: its perplexity on held-out text with the adapter, "
    "divided by that without. Perplexity measures how badly a model predicts text.",
    better="lower",
    chance="No change is 1.",
    spelled="perplexity( ratio| on held-out text)?",
    digits=3,
)


class CategoryMetrics(TypedDict, Generic[Score]):
    """The retrieval conditions have no selectivity, and no seen cases."""

    accuracy: Score
    order_gap: Score
    accuracy_seen: NotRequired[Score]
    selectivity: NotRequired[Score]
    selectivity_held_out: NotRequired[Score]
    selectivity_directed: NotRequired[Score]
    selectivity_ab: NotRequired[Score]


class CategoryMeans(CategoryMetrics[Value]):
    intervals: CategoryMetrics[Interval]
    categories: int
    undefined: dict[str, int]
    """For each metric that only some categories have, how many lack it."""


class ConditionSummary(CategoryMeans):
    """A condition without the metrics of single categories."""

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
