"""The linear datamodeling score: do a subset's summed scores predict a model retrained on that subset?

Every correlation is Spearman's, over subsets, at its expected value when ties are broken at random.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from routebench_dataset.errors import InputError

Floats = NDArray[np.floating]


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """What retraining on subsets of the documents did to each query.

    Args:
        masks: Subsets × documents, true where the document was kept.
        log_odds: Subsets × shuffles × queries, of the right answer.
        train_uids: The documents' ids.
        query_uids: The queries' ids.

    Raises:
        InputError: The shapes disagree, or a log-odds is not finite.
    """

    masks: NDArray[np.bool_]
    log_odds: Floats
    train_uids: Sequence[str]
    query_uids: Sequence[str]

    def __post_init__(self) -> None:
        subsets, documents, queries = len(self.masks), len(self.train_uids), len(self.query_uids)
        if self.masks.dtype != bool or self.masks.shape != (subsets, documents):
            raise InputError(f"The ground truth's masks must be booleans, subsets × {documents} documents.")
        if self.log_odds.ndim != 3 or self.log_odds.shape[::2] != (subsets, queries) or not self.shuffles:
            raise InputError(
                f"The ground truth's log-odds must be {subsets} subsets × shuffles × {queries} queries, "
                f"and their shape is {self.log_odds.shape}."
            )
        if not np.isfinite(self.log_odds).all():
            raise InputError("The ground truth has log-odds that are not finite: a retraining diverged.")

    @property
    def subsets(self) -> int:
        return len(self.masks)

    @property
    def shuffles(self) -> int:
        return int(self.log_odds.shape[1])


def ceiling(truth: GroundTruth) -> float | None:
    """How well one shuffle agrees with another: the mean over queries and pairs. None without two of each."""
    if min(truth.subsets, truth.shuffles) < 2:
        return None
    return float(agreement(unit_ranks(truth.log_odds)).mean())


def ceiling_of_mean(one_against_one: float, shuffles: int) -> float:
    """About what a perfect method would get against the mean of the shuffles, which is less noisy than one.

    The Spearman-Brown formula gives the agreement of two such means. Its root is that of one with the signal.
    """
    shared = max(one_against_one, 0)
    return math.sqrt(shuffles * shared / (1 + (shuffles - 1) * shared))


def unit_ranks(values: Floats) -> Floats:
    """Ranks along the first axis, scaled so that a dot product of two is their correlation."""
    count = len(values)
    return np.asarray((rankdata(values, axis=0) - (count + 1) / 2) / math.sqrt((count**3 - count) / 12))


def agreement(ranks: Floats) -> Floats:
    """For each query, the mean correlation of two shuffles, from ranks of subsets × shuffles × queries."""
    shuffles = ranks.shape[1]
    between = ranks.sum(axis=1) ** 2 - (ranks**2).sum(axis=1)
    return np.asarray(between.sum(axis=0) / (shuffles * (shuffles - 1)))
