"""The results of `attribute` and `retrain`."""

from typing import NotRequired, TypedDict

from routebench_dataset.formats import Tag
from routebench_dataset.statistics import Interval, Value


class AttributeResult(Tag):
    method: str
    run: str
    """As it was given."""
    out: str
    """The scores file."""
    queries: int
    documents: int
    seconds: float
    dtype: NotRequired[str]
    """The precision of the gradients, for a method that takes any."""


class Effect(TypedDict):
    """A query's answer once some documents are masked. Each number is a mean over queries and shuffles."""

    accuracy: float
    log_odds: float
    change: float
    """In the log-odds, from the retraining that keeps every document."""
    change_interval: Interval
    """Over the categories. None if they are too few."""


class CategoryEffects(TypedDict):
    """What leaving out whole categories does."""

    accuracy: float
    log_odds: float
    """These two are with every document kept."""
    without_own: Effect
    without_alike: Effect | None
    """Without another category that has the query's properties. None if no two share theirs."""
    without_other: Effect | None
    without_decoys: NotRequired[Effect]
    """Without the decoys of the query's category."""
    own_matters_most: float
    """The share of the queries whose log-odds fall furthest without the query's category."""


class RetrainResult(Tag):
    run: str
    file: str
    design: str
    """subsets or categories."""
    subsets: int
    keep: NotRequired[float]
    """The share of the documents in a random subset."""
    shuffles: int
    finished: int
    """How many of the subsets have had every shuffle."""
    accuracy: Value
    """Of the retrained models, on the queries, if those have choices."""
    ceiling: NotRequired[Value]
    """With random subsets: how well one shuffle agrees with another."""
    effects: NotRequired[CategoryEffects]
    """With categories, once all are finished."""
    submitted: NotRequired[list[str]]
    """The ids of the Slurm jobs."""
