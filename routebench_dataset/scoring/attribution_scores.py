"""A method's scores, with the ids that give them meaning."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.errors import InputError

MAX_SCORES = 50_000_000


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
    query_correct: NDArray[np.bool_] | None = None
    dtype: str | None = None

    def __post_init__(self) -> None:
        self._check_shapes()
        check_unique(self.query_uids, "query_uids")
        check_unique(self.train_uids, "train_uids")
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
        counts = dict.fromkeys(("query_func", "query_log_odds", "query_correct"), queries)
        for name, count in (counts | {"train_func": documents}).items():
            if (values := getattr(self, name)) is not None and np.shape(values) != (count,):
                raise InputError(f"{name} needs {count} entries, and its shape is {np.shape(values)}.")


def check_unique(ids: Sequence[str], name: str) -> None:
    if repeated := [one for one, count in Counter(ids).items() if count > 1]:
        raise InputError(f"{name} repeats {some_of(repeated)}. Each id must stand once.")


def some_of(ids: Sequence[str]) -> str:
    return repr(ids[0]) + f" and {len(ids) - 1:,} more" * (len(ids) > 1)
