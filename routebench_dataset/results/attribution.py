"""The metrics of data attribution, and the result of the `attribution` module and `eval attribution`."""

from typing import Any, Generic, Literal, NotRequired, TypedDict

from routebench_dataset.formats import Tag
from routebench_dataset.marks import ModelDescription
from routebench_dataset.statistics import Intervals, Score, Value
from routebench_dataset.tables import Metric

MetricName = Literal["recall", "auc", "mrr", "lds", "lds_sparse"]
METRICS: dict[MetricName, Metric] = {
    "recall": Metric(
        "Recall@N",
        "The share of a query’s N own documents that a method ranks in its top N. Twins’ recall is taken on "
        "the categories that have a twin, and recall when right on the queries that the model answers "
        "rightly.",
        better="higher",
        chance="Random scores get N ÷ the number of documents.",
        spelled="recall(@N| when right)?",
        digits=2,
    ),
    "auc": Metric(
        "AUC",
        "The chance that a method ranks an own document above another document.",
        better="higher",
        chance="Random scores get 0.5.",
        digits=2,
    ),
    "mrr": Metric(
        "MRR",
        "Mean reciprocal rank: 1 ÷ the rank of the first own document, averaged over the queries.",
        better="higher",
        chance="It depends on the numbers of documents, so the table has a row for random scores.",
        digits=2,
    ),
    "lds": Metric(
        "LDS",
        "The linear datamodeling score, which tests a method against retraining. The model is retrained on "
        "subsets of the documents. LDS is the rank correlation between the summed scores of the documents "
        "kept and the retrained model’s log-odds of the right answer.",
        better="higher",
        chance="Random scores get 0.",
        digits=2,
    ),
    "lds_sparse": Metric(
        "Sparse LDS",
        "LDS after each query keeps only its top 5% of scores, and the rest are replaced by their mean. That "
        "step alone can double an LDS, so every method and baseline is given it.",
        better="higher",
        chance="Random scores get 0.",
        digits=2,
    ),
}
"""By their key in the result, and in the order of the tables' columns."""

CeilingName = Literal["ceiling", "ceiling_of_mean"]
CEILINGS: dict[CeilingName, Metric] = {
    "ceiling": Metric(
        "Ceiling",
        "The ceiling is how well one retraining agrees with another on the same subsets.",
        digits=2,
    ),
    "ceiling_of_mean": Metric(
        "Ceiling of the mean",
        "An LDS is taken against the mean of all the shuffles, which is less noisy, so it can exceed the "
        "ceiling: the ceiling of the mean estimates what a perfect method would get.",
        digits=2,
    ),
}
SHARE_RIGHT = Metric(
    "Share right",
    "The share of the queries that the model answers rightly. A rule that was never learned cannot be "
    "attributed.",
    chance="Guessing gets 0.5.",
    digits=2,
)
BASELINE_NAMES = {
    "bm25": "BM25",
    "embedding": "Untrained embeddings",
    "random": "Random",
    "own_documents": "Own documents",
}
SIMILARITY = ("bm25", "embedding")
"""The baselines that a method must beat. Neither knows anything of the training."""
JUDGED: dict[MetricName, tuple[MetricName, ...]] = {"recall": ("recall",), "lds": ("lds", "lds_sparse")}
"""For each verdict, the metrics in which it must beat them."""


class MethodMetrics(TypedDict, Generic[Score]):
    recall: Score
    auc: Score
    mrr: Score
    lds: Score
    lds_sparse: NotRequired[Score]


class Comparison(MethodMetrics[Score], Generic[Score]):
    """A method's metrics, with what they must be read against."""

    ceiling: Score
    """The agreement of one shuffle with another."""
    ceiling_of_mean: Score
    """What that implies for a perfect method against the mean of the shuffles, which is the LDS's target."""
    own_documents_shortfall: Score
    """`ceiling_of_mean` less the LDS of the own documents."""
    baselines: dict[str, MethodMetrics[Score]]
    """`random`; `bm25` with the texts; `embedding` with the base model; `own_documents` with ground truth."""
    lead_over: dict[str, MethodMetrics[Score]]
    """The method less each baseline, paired by category and subset."""


class Summary(Comparison[Value]):
    intervals: Intervals
    queries: int
    categories: int


class TruthSize(TypedDict):
    subsets: int
    shuffles: int
    keep: NotRequired[float]
    """The share of the documents in a subset."""
    planned: NotRequired[int]
    """The subsets that `retrain` was asked for. Only there while it is unfinished."""
    shipped: NotRequired[bool]
    """It came with the package. Only there if so."""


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
    other_truths: NotRequired[list["AttributionResult"]]
    """The same against each later ground truth of the run, whose subsets keep another share."""


def beats_similarity(summary: Summary, verdict: MetricName) -> bool | None:
    """Whether every lead over `SIMILARITY` has its whole interval above 0. None if one was not measured."""
    leads = summary["intervals"]["lead_over"]
    intervals = [leads.get(baseline, {}).get(name) for baseline in SIMILARITY for name in JUDGED[verdict]]
    if any(interval and interval[0] <= 0 for interval in intervals):
        return False
    return True if all(intervals) else None
