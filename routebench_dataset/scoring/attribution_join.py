"""Joining scores and ground truth to a benchmark's queries and documents: by id, and never by position."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.errors import InputError
from routebench_dataset.scoring.attribution_scores import Scores, check_unique, some_of
from routebench_dataset.scoring.inputs import Row, plain_rows
from routebench_dataset.scoring.lds import GroundTruth
from routebench_dataset.scoring.retrieval import retrieval_figures

QUERY_COLUMNS = ("id", "category_id", "twin_id", "prompt", "answer")
DOCUMENT_COLUMNS = ("id", "category_id", "text")
TRANSPOSED_AT = 4  # standard errors
SWAP = "Give a row for each query, and a column for each document."


@dataclass(frozen=True)
class Benchmark:
    """Queries and documents in the order of their ids, so that no figure depends on the order given."""

    queries: list[Row]
    documents: list[Row]

    @classmethod
    def of(cls, queries: Any, documents: Any) -> Self:
        return cls(_rows(queries, QUERY_COLUMNS, "queries"), _rows(documents, DOCUMENT_COLUMNS, "documents"))

    @classmethod
    def named_in(cls, scores: Scores) -> Self:
        """From the categories that come with the scores, which give no texts and no twins."""
        if scores.query_func is None or scores.train_func is None:
            raise InputError(
                "The scores name no categories. Add query_func and train_func, or give the run or the data."
            )
        queries, documents = (
            [{"id": uid, "category_id": category} for uid, category in zip(uids, categories, strict=True)]
            for uids, categories in (
                (scores.query_uids, scores.query_func),
                (scores.train_uids, scores.train_func),
            )
        )
        return cls.of(queries, documents)

    def own(self) -> NDArray[np.bool_]:
        """Queries × documents, true where they share a category."""
        return _same_category(self.queries, self.documents)


def joined_scores(scores: Scores, benchmark: Benchmark) -> NDArray[np.floating]:
    """The matrix in the benchmark's order. It must have the benchmark's ids, and no others."""
    if all("/direct/" in uid for uid in scores.train_uids):
        raise InputError(f"The scores are transposed: train_uids holds the ids of queries. {SWAP}")
    rows = _places(benchmark.queries, scores.query_uids, "query_uids")
    columns = _places(benchmark.documents, scores.train_uids, "train_uids")
    _check_categories(benchmark.queries, rows, scores.query_func, "query_func")
    _check_categories(benchmark.documents, columns, scores.train_func, "train_func")
    joined = scores.scores[np.ix_(rows, columns)]
    if len(rows) == len(columns):
        _check_orientation(joined, scores.scores.T[np.ix_(rows, columns)], benchmark)
    return joined


def joined_truth(truth: GroundTruth, benchmark: Benchmark) -> GroundTruth:
    queries = _places(benchmark.queries, truth.query_uids, "the ground truth's queries")
    documents = _places(benchmark.documents, truth.train_uids, "the ground truth's documents")
    return GroundTruth(
        truth.masks[:, documents],
        truth.log_odds[:, :, queries],
        [row["id"] for row in benchmark.documents],
        [row["id"] for row in benchmark.queries],
    )


def _rows(given: Any, columns: Sequence[str], name: str) -> list[Row]:
    rows = plain_rows(given, columns)
    if not rows or any(row.get(key) is None for row in rows for key in ("id", "category_id")):
        raise InputError(f"The {name} must be dataset rows, each with an id and a category_id.")
    rows = [row | {"id": str(row["id"]), "category_id": str(row["category_id"])} for row in rows]
    check_unique([row["id"] for row in rows], f"The list of {name}")
    return sorted(rows, key=lambda row: row["id"])


def _same_category(queries: Sequence[Row], documents: Sequence[Row]) -> NDArray[np.bool_]:
    _, codes = np.unique([row["category_id"] for row in (*queries, *documents)], return_inverse=True)
    return np.asarray(codes[: len(queries), None] == codes[len(queries) :])


def _places(rows: Sequence[Row], uids: Sequence[str], name: str) -> list[int]:
    """Where each row's id stands among `uids`."""
    wanted, place = {row["id"] for row in rows}, {uid: index for index, uid in enumerate(uids)}
    faults = {"Missing from": sorted(wanted - place.keys()), "Unknown in": sorted(place.keys() - wanted)}
    if found := [f"{fault} {name}: {some_of(ids)}." for fault, ids in faults.items() if ids]:
        raise InputError(f"{' '.join(found)} The benchmark has {len(rows):,}, and needs exactly those.")
    return [place[row["id"]] for row in rows]


def _check_categories(rows: Sequence[Row], places: list[int], named: Sequence[str] | None, name: str) -> None:
    if named is None:
        return
    for row, place in zip(rows, places, strict=True):
        if named[place] != row["category_id"]:
            raise InputError(
                f"{name} puts {row['id']!r} in the category {named[place]!r}, and it is in "
                f"{row['category_id']!r}. Give each id's category_id, in the order of the ids."
            )


def _check_orientation(
    given: NDArray[np.floating], turned: NDArray[np.floating], benchmark: Benchmark
) -> None:
    """A square matrix fits either way. It is transposed if its transpose is much further from chance."""
    own = benchmark.own()
    ranked = own.any(axis=1) & ~own.all(axis=1)
    if not ranked.any():
        return
    auc, turned_auc = (retrieval_figures(one[ranked], own[ranked])["auc"].mean() for one in (given, turned))
    # Mann and Whitney's variance under chance. A category's queries may rank alike, so they count as one.
    counts, size = own[ranked].sum(axis=1), own.shape[1]
    categories = len({row["category_id"] for row in benchmark.queries})
    error = math.sqrt(((size + 1) / (12 * counts * (size - counts))).mean() / categories)
    if abs(turned_auc - 0.5) - abs(auc - 0.5) > TRANSPOSED_AT * error:
        raise InputError(
            f"The scores are square, and transposed: their AUC is {auc:.2f}, and that of scores.T is "
            f"{turned_auc:.2f}. {SWAP}"
        )
