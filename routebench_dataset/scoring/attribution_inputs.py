"""The inputs of the `attribution` metric: scores, joined by id to queries, documents and ground truth."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.errors import InputError
from routebench_dataset.scoring.inputs import Row, plain_rows
from routebench_dataset.scoring.lds import GroundTruth
from routebench_dataset.scoring.retrieval import retrieval_metrics
from routebench_dataset.statistics import Integers, Mask

MAX_SCORES = 50_000_000
QUERY_COLUMNS = ("id", "category_id", "twin_id", "prompt", "answer", "document_ids")
DOCUMENT_COLUMNS = ("id", "category_id", "text")
TRANSPOSED_AT = 4  # standard errors
SWAP = "Give a row for each query, and a column for each document."


@dataclass(frozen=True, eq=False)
class Scores:
    """How much each training document helps each query. The first five names are CATT's.

    Args:
        scores: Queries × documents. Higher means more helpful.
        query_uids: The id of each row.
        train_uids: The id of each column.
        query_func: Each query's category.
        train_func: Each document's category.
        method: The name to show.
        run_key: The key of the run that was attributed.
        query_log_odds: That run's log-odds of each query's right answer.
        query_correct: Whether that run answers each query correctly, which is how CATT's files say it.
        dtype: The precision in which the method ran the model.
        queries_sha256: Of a user's queries.
        token_documents: Queries × a few: the columns of each query's best documents.
        token_scores: Queries × those documents × tokens.
        token_ends: Documents × tokens: where in the document's text each token ends.

    Raises:
        InputError: An id is repeated, the shapes disagree, or a number is not finite.
    """

    scores: NDArray[np.floating]
    query_uids: Sequence[str]
    train_uids: Sequence[str]
    query_func: Sequence[str] | None = None
    train_func: Sequence[str] | None = None
    method: str | None = None
    run_key: str | None = None
    query_log_odds: NDArray[np.floating] | None = None
    query_correct: Mask | None = None
    dtype: str | None = None
    queries_sha256: str | None = None
    token_documents: Integers | None = None
    token_scores: NDArray[np.floating] | None = None
    token_ends: Integers | None = None

    def __post_init__(self) -> None:
        self._check_shapes()
        _check_unique(self.query_uids, "query_uids")
        _check_unique(self.train_uids, "train_uids")
        if not (finite := np.isfinite(self.scores)).all():
            row, column = np.unravel_index(finite.argmin(), finite.shape)
            raise InputError(
                f"{finite.size - finite.sum():,} of the scores are NaN or infinite. The first is that of "
                f"the query {self.query_uids[row]!r} and the document {self.train_uids[column]!r}."
            )
        if self.query_log_odds is not None and not np.isfinite(self.query_log_odds).all():
            raise InputError("Some of query_log_odds are NaN or infinite.")
        if self.query_correct is not None and not np.isin(self.query_correct, (0, 1)).all():
            raise InputError("Each of query_correct must be true or false, or else 1 or 0.")

    def answered_correctly(self) -> dict[str, bool] | None:
        """By query id, if the scores say."""
        correct = self.query_correct
        if correct is None and self.query_log_odds is not None:
            correct = np.asarray(self.query_log_odds) > 0
        return None if correct is None else dict(zip(self.query_uids, map(bool, correct), strict=True))

    def _check_shapes(self) -> None:
        queries, documents = len(self.query_uids), len(self.train_uids)
        if not 0 < queries * documents <= MAX_SCORES:
            raise InputError(
                f"There are {queries:,} queries and {documents:,} documents. "
                f"Their product must be from 1 to {MAX_SCORES:,}."
            )
        if self.scores.shape != (queries, documents):
            hint = " They are transposed: give scores.T." * (self.scores.shape == (documents, queries))
            raise InputError(
                f"The scores must be {queries} queries × {documents} documents, "
                f"and their shape is {self.scores.shape}.{hint}"
            )
        best, ends, tokens = np.asarray(self.token_documents), np.asarray(self.token_ends), self.token_scores
        if tokens is not None and not (
            best.shape == (queries, tokens.shape[1]) == tokens.shape[:2]
            and ends.shape == (documents, tokens.shape[2])
            and np.isin(best, range(documents)).all()
            and np.isfinite(tokens).all()
        ):
            raise InputError(
                "token_scores needs finite numbers, and token_documents and token_ends that fit it."
            )
        counts = dict.fromkeys(("query_func", "query_log_odds", "query_correct"), queries)
        for name, count in (counts | {"train_func": documents}).items():
            if (values := getattr(self, name)) is not None and np.shape(values) != (count,):
                raise InputError(f"{name} needs {count} entries, and its shape is {np.shape(values)}.")


@dataclass(frozen=True)
class Benchmark:
    """Queries and documents in the order of their ids, so that no metric depends on the order given."""

    queries: list[Row]
    documents: list[Row]

    @classmethod
    def of(cls, queries: Any, documents: Any) -> Self:
        """Where the documents have no categories, a query's are those that its `document_ids` name."""
        rows = plain_rows(documents, DOCUMENT_COLUMNS)
        if rows and not any("category_id" in row for row in rows):
            return cls(_rows(queries, QUERY_COLUMNS, "queries"), _rows(rows, ("id", "text"), "documents"))
        return cls(_rows(queries, QUERY_COLUMNS[:-1], "queries"), _rows(rows, DOCUMENT_COLUMNS, "documents"))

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

    def relevant(self) -> Mask:
        """Queries × documents, true where they share a category, or the query names the document."""
        if "category_id" not in self.documents[0]:
            ids = [row["id"] for row in self.documents]
            return np.array([np.isin(ids, row.get("document_ids") or []) for row in self.queries])
        categories = [row["category_id"] for row in (*self.queries, *self.documents)]
        _, codes = np.unique(categories, return_inverse=True)
        return np.asarray(codes[: len(self.queries), None] == codes[len(self.queries) :])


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


def _check_unique(ids: Sequence[str], name: str) -> None:
    if repeated := [one for one, count in Counter(ids).items() if count > 1]:
        raise InputError(f"{name} repeats {_some_of(repeated)}. Each id must stand once.")


def _some_of(ids: Sequence[str]) -> str:
    return repr(ids[0]) + f" and {len(ids) - 1:,} more" * (len(ids) > 1)


def _rows(given: Any, columns: Sequence[str], name: str) -> list[Row]:
    rows = plain_rows(given, columns)
    keys = [key for key in ("id", "category_id") if key in columns]
    if not rows or any(row.get(key) is None for row in rows for key in keys):
        raise InputError(f"The {name} must be dataset rows, each with an id and a category_id.")
    rows = [row | {key: str(row[key]) for key in keys} for row in rows]
    _check_unique([row["id"] for row in rows], f"The list of {name}")
    return sorted(rows, key=lambda row: row["id"])


def _places(rows: Sequence[Row], uids: Sequence[str], name: str) -> list[int]:
    """Where each row's id stands among `uids`."""
    wanted, place = {row["id"] for row in rows}, {uid: index for index, uid in enumerate(uids)}
    faults = {"Missing from": sorted(wanted - place.keys()), "Unknown in": sorted(place.keys() - wanted)}
    if found := [f"{fault} {name}: {_some_of(ids)}." for fault, ids in faults.items() if ids]:
        raise InputError(f"{' '.join(found)} The benchmark has {len(rows):,}, and needs exactly those.")
    return [place[row["id"]] for row in rows]


def _check_categories(rows: Sequence[Row], places: list[int], named: Sequence[str] | None, name: str) -> None:
    if named is None or "category_id" not in rows[0]:
        return
    for row, place in zip(rows, places, strict=True):
        if named[place] != row["category_id"]:
            raise InputError(
                f"{name} puts {row['id']!r} in the category {named[place]!r}, and it is in "
                f"{row['category_id']!r}. Give each id's category_id, in the order of the ids."
            )


def _check_orientation(
    given: NDArray[np.floating], transposed: NDArray[np.floating], benchmark: Benchmark
) -> None:
    """A square matrix fits either way. It is transposed if its transpose is much further from chance."""
    relevant = benchmark.relevant()
    ranked = relevant.any(axis=1) & ~relevant.all(axis=1)
    if not ranked.any():
        return
    auc, transposed_auc = (
        retrieval_metrics(one[ranked], relevant[ranked])["auc"].mean() for one in (given, transposed)
    )
    # Mann and Whitney's variance under chance. A category's queries may rank alike, so they count as one.
    counts, size = relevant[ranked].sum(axis=1), relevant.shape[1]
    categories = len({row["category_id"] for row in benchmark.queries})
    error = math.sqrt(((size + 1) / (12 * counts * (size - counts))).mean() / categories)
    if abs(transposed_auc - 0.5) - abs(auc - 0.5) > TRANSPOSED_AT * error:
        raise InputError(
            f"The scores are square, and transposed: their AUC is {auc:.2f}, and that of scores.T is "
            f"{transposed_auc:.2f}. {SWAP}"
        )
