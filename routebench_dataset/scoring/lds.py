"""The linear datamodeling score: do a subset's summed scores predict a model retrained on that subset?

Every correlation is Spearman's, over subsets, at its expected value when ties are broken at random.
`draws` is subsets × samples: how often each sample holds each subset. A bootstrap has many samples.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import ceil, comb
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.errors import InputError
from routebench_dataset.statistics import Floats, Mask, ratio

SPARSE_SHARE = 0.05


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

    masks: Mask
    log_odds: NDArray[np.floating]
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
    def keep(self) -> float:
        """The share of the documents in a subset."""
        return round(float(self.masks.mean()), 4)

    @property
    def shuffles(self) -> int:
        return int(self.log_odds.shape[1])


def ceiling(truth: GroundTruth) -> float | None:
    """How well one shuffle agrees with another: the mean over queries and pairs. None without two of each."""
    if min(truth.subsets, truth.shuffles) < 2:
        return None
    return float(agreement(truth, np.ones((truth.subsets, 1))).mean())


def ceiling_of_mean(one_against_one: float | Floats, shuffles: int) -> Any:
    """About what a perfect method would get against the mean of the shuffles, which is less noisy than one.

    The Spearman-Brown formula gives the agreement of two such means. Its root is that of one with the signal.
    """
    shared = np.maximum(one_against_one, 0)
    return np.sqrt(shuffles * shared / (1 + (shuffles - 1) * shared))


def lost_to_ties(marked: Mask, truth: GroundTruth) -> float:
    """The most LDS that counting each query's `marked` documents loses, where only that count matters."""
    ranks = _Ranks(np.ones((truth.subsets, 1)))
    counts = [ranks.of(row) for row in marked.astype(np.float64) @ truth.masks.T]
    return 1 - float(np.mean([ranks.correlation(count, count) for count in counts]))


def agreement(truth: GroundTruth, draws: Floats) -> Floats:
    """Queries × samples: the mean correlation of one shuffle with another."""
    ranks, totals = _Ranks(draws), []
    for shuffles in truth.log_odds.T:
        ranked = [ranks.of(log_odds) for log_odds in shuffles]
        totals.append(sum(ranks.correlation(a, b) for a, b in combinations(ranked, 2)))
    mean: Floats = np.array(totals) / comb(truth.shuffles, 2)
    return mean


def lds(scores: NDArray[np.floating], truth: GroundTruth, draws: Floats) -> Floats:
    """The LDS, queries × samples, against the mean over shuffles. The scores have the truth's order."""
    # Cut to float32's digits, doubles add up exactly, so subsets that should tie are not parted by rounding.
    fraction, exponent = np.frexp(scores)
    predicted = np.ldexp(fraction.astype(np.float32).astype(np.float64), exponent) @ truth.masks.T
    ranks, measured = _Ranks(draws), truth.log_odds.mean(axis=1, dtype=np.float64).T
    return np.array(
        [ranks.correlation(ranks.of(a), ranks.of(b)) for a, b in zip(predicted, measured, strict=True)]
    )


def sparsified(scores: NDArray[np.floating]) -> Floats:
    """Each query's top scores as they are, and the rest at their mean. Adding a constant changes no LDS."""
    top = scores >= np.sort(scores, axis=1)[:, [-ceil(SPARSE_SHARE * scores.shape[1])]]
    rest = np.sum(scores, axis=1, where=~top, dtype=np.float64) / np.maximum(np.sum(~top, axis=1), 1)
    return np.where(top, scores, rest[:, None])


class _Ranks:
    """Ranks within every sample at once, from one sort."""

    def __init__(self, draws: Floats) -> None:
        self._draws, self._size = draws, len(draws)
        # The spread of ranks that tie only where a subset was drawn again. One subset alone has none.
        self._spread = (self._size**3 - (draws**3).sum(axis=0)) / 12

    def of(self, values: NDArray[np.floating]) -> Floats:
        """Subsets × samples, centred on 0. Equal values share their mean rank."""
        order = np.argsort(values)
        lower = np.zeros((self._size + 1, self._draws.shape[1]))
        np.cumsum(self._draws[order], axis=0, out=lower[1:])
        first, last = (np.searchsorted(values[order], values, side) for side in ("left", "right"))
        return np.asarray((lower[first] + lower[last] - self._size) / 2)

    def correlation(self, one: Floats, other: Floats) -> Floats:
        products: Floats = np.einsum("ij,ij,ij->j", self._draws, one, other)
        return ratio(products, self._spread)
