"""The result of the `attribution` metric and of `eval attribution`. See docs/attribution-metric.md."""

from typing import Any, Generic, Literal, NotRequired, TypedDict

from routebench_dataset.formats import Tag
from routebench_dataset.marks import ModelDescription
from routebench_dataset.statistics import Intervals, Score, Value

MetricName = Literal["recall", "auc", "mrr", "lds"]
METRIC_HEADINGS: dict[MetricName, str] = {"recall": "Recall@N", "auc": "AUC", "mrr": "MRR", "lds": "LDS"}
BASELINE_NAMES = {"bm25": "BM25", "random": "Random", "own_documents": "Own documents"}
CEILING_NAMES: dict[Literal["ceiling", "ceiling_of_mean"], str] = {
    "ceiling": "Ceiling",
    "ceiling_of_mean": "Ceiling of the mean",
}
CEILINGS_EXPLAINED = (
    "The ceiling is how well one retraining agrees with another on the same subsets. An LDS is taken against "
    "the mean of all the shuffles, which is less noisy, so it can exceed that: the ceiling of the mean "
    "estimates what a perfect method would get."
)


class MethodMetrics(TypedDict, Generic[Score]):
    recall: Score
    auc: Score
    mrr: Score
    lds: Score


class Comparison(MethodMetrics[Score], Generic[Score]):
    """A method's figures, with what they must be read against."""

    ceiling: Score
    """The agreement of one shuffle with another."""
    ceiling_of_mean: Score
    """What that implies for a perfect method against the mean of the shuffles, which is the LDS's target."""
    own_documents_shortfall: Score
    """`ceiling_of_mean` less the LDS of the own documents."""
    baselines: dict[str, MethodMetrics[Score]]
    """`random`; `bm25` if the texts are known; `own_documents` if there is ground truth."""
    lead_over: dict[str, MethodMetrics[Score]]
    """The method less each baseline, paired by category and subset."""


class Summary(Comparison[Value]):
    intervals: Intervals
    queries: int
    categories: int


class TruthSize(TypedDict):
    subsets: int
    shuffles: int
    planned: NotRequired[int]
    """The subsets that `retrain` was asked for. Only there while it is unfinished."""


class AttributedRun(TypedDict):
    name: str
    key: str
    model: ModelDescription
    cell: dict[str, Any]


class AttributionResult(Tag, Summary):
    method: str | None
    dtype: NotRequired[str]
    """The precision in which the method ran the model, if the scores say."""
    run: AttributedRun | None
    benchmark: str
    """A hash of the queries, the documents and the ground truth. Results that share it can be compared."""
    documents: int
    ground_truth: TruthSize | None
    own_documents_ties: NotRequired[float | None]
    """The most LDS that counting a category's documents can lose because subsets hold equally many."""
    twins: Summary | None
    queries_right: int | None
    """How many of the `queries` the model answers rightly, if that is known."""
    when_right: Summary | None
    per_category: dict[str, MethodMetrics[Value]]
    warnings: list[str]
