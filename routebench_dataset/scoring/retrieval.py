"""How high a query's own documents rank. Each figure is its exact mean over all ways of breaking ties."""

import numpy as np
from numpy.typing import NDArray

RETRIEVAL_FIGURES = ("recall", "auc", "mrr")


def retrieval_figures(scores: NDArray[np.floating], own: NDArray[np.bool_]) -> dict[str, NDArray[np.float64]]:
    """Recall@N, AUC and reciprocal rank, for each query. A row of `own` marks some documents, but not all."""
    figures = np.array([_of_query(row, marked) for row, marked in zip(scores, own, strict=True)])
    return dict(zip(RETRIEVAL_FIGURES, figures.T, strict=True))


def _of_query(scores: NDArray[np.floating], own: NDArray[np.bool_]) -> tuple[float, float, float]:
    ordered, wanted = np.sort(scores), scores[own]
    count, others = len(wanted), len(scores) - len(wanted)
    below = np.searchsorted(ordered, wanted, "left")
    tied = np.searchsorted(ordered, wanted, "right") - below  # each with itself too
    above = len(scores) - below - tied

    recall = np.clip((count - above) / tied, 0, 1).mean()
    auc = ((below + tied / 2).sum() - count**2 / 2) / (count * others)
    best = wanted.argmax()
    return recall, auc, _reciprocal_rank(above[best], tied[best], int((wanted == wanted[best]).sum()))


def _reciprocal_rank(above: int, tied: int, own: int) -> float:
    """Of the first of `own` documents, when they are shuffled among `tied`."""
    passed = np.arange(tied - own + 1)
    hit = own / (tied - passed)
    reached = np.cumprod(np.r_[1, 1 - hit[:-1]])
    return float((reached * hit / (above + passed + 1)).sum())
