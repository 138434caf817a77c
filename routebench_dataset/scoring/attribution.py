"""An attribution method's scores to metrics, beside the baselines and the ceiling that give them meaning."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.errors import InputError
from routebench_dataset.files import json_sha256
from routebench_dataset.formats import Format
from routebench_dataset.results.attribution import AttributionResult, Summary
from routebench_dataset.scoring.attribution_join import Benchmark, joined_scores, joined_truth
from routebench_dataset.scoring.attribution_means import PerQuery, QueryFigures
from routebench_dataset.scoring.attribution_scores import Scores
from routebench_dataset.scoring.bm25 import bm25_scores, query_text
from routebench_dataset.scoring.inputs import Row
from routebench_dataset.scoring.lds import GroundTruth, agreement, lds, lost_to_ties
from routebench_dataset.scoring.retrieval import retrieval_figures
from routebench_dataset.statistics import MIN_CATEGORIES, MIN_SUBSETS, RESAMPLES, draw_counts, rounded


def score_attribution(
    scores: Scores,
    queries: Any = None,
    documents: Any = None,
    *,
    truth: GroundTruth | None = None,
    right: Mapping[str, bool] | None = None,
) -> AttributionResult:
    """Score a method against each query's own documents and, with ground truth, against retraining.

    Args:
        scores: The method's, for exactly these queries and documents, in any order.
        queries: Rows of a `queries` config. Without them and the documents, the scores' own categories count.
        documents: Rows of the corpus.
        truth: What retraining on subsets of the documents did to the queries.
        right: By id, whether the model answers a query rightly. If any is missing, the scores say.

    Returns:
        Recall@N, AUC, MRR and LDS with their intervals and baselines: overall, on twins, and on the queries
        that the model gets right.

    Raises:
        InputError: An id is missing or unknown, the scores are transposed, or there is nothing to rank.
    """
    if (queries is None) != (documents is None):
        raise InputError("Give both the queries and the documents, or neither.")
    whole = Benchmark.named_in(scores) if queries is None else Benchmark.of(queries, documents)
    matrix, own = joined_scores(scores, whole), whole.own()
    if own.all(axis=1).any():
        raise InputError("All the documents are of one category, so there is nothing to rank them against.")
    taught = np.asarray(own.any(axis=1))
    if not taught.any():
        raise InputError("No query has a category that a document has, so there is nothing to find.")
    rows = list(compress(whole.queries, taught))
    benchmark = Benchmark(rows, whole.documents)
    measured = truth and _on_queries(joined_truth(truth, whole), taught)

    figures = _query_figures(matrix[taught], benchmark, measured)
    overall = figures.summary(np.ones(len(rows), bool))
    categories = set(figures.categories)
    twins = np.array([row.get("twin_id") in categories for row in rows])
    is_right = _right_answers(rows, right or {}, scores)
    ties = rounded(lost_to_ties(own[taught], measured)) if measured and measured.subsets > 1 else None
    result = {
        **Format.ATTRIBUTION.tag,
        "method": scores.method,
        "run": None,
        "benchmark": _fingerprint(benchmark, measured),
        "documents": len(benchmark.documents),
        "ground_truth": {"subsets": measured.subsets, "shuffles": measured.shuffles} if measured else None,
        "own_documents_ties": ties,
        **overall,
        "twins": figures.summary(twins) if twins.any() else None,
        "queries_right": None if is_right is None else int(is_right.sum()),
        "when_right": figures.summary(is_right) if is_right is not None and is_right.any() else None,
        "per_category": figures.per_category(),
        "warnings": list(_warnings(overall, int((~taught).sum()), truth)),
    }
    return cast(AttributionResult, result)


def _on_queries(truth: GroundTruth, kept: NDArray[np.bool_]) -> GroundTruth:
    return replace(truth, log_odds=truth.log_odds[:, :, kept], query_uids=[*compress(truth.query_uids, kept)])


def _query_figures(
    matrix: NDArray[np.floating], benchmark: Benchmark, truth: GroundTruth | None
) -> QueryFigures:
    own = benchmark.own()
    subsets = draw_counts(truth.subsets if truth else 1, RESAMPLES, np.random.default_rng(0))

    def figures(scores: NDArray[np.floating]) -> PerQuery:
        ranking = {name: values[:, None] for name, values in retrieval_figures(scores, own).items()}
        return ranking | ({"lds": lds(scores, truth, subsets)} if truth else {})

    # Every tie is at its expected value, so equal scores give exactly the mean of all random ones.
    baselines = {"random": figures(np.zeros(own.shape, np.float32))}
    if texts := _texts(benchmark):
        baselines["bm25"] = figures(bm25_scores(*texts))
    if truth:
        baselines["own_documents"] = figures(own.astype(np.float32))
    return QueryFigures(
        categories=[row["category_id"] for row in benchmark.queries],
        method=figures(matrix),
        baselines=baselines,
        agreement=agreement(truth, subsets) if truth and truth.shuffles > 1 else None,
        subsets=len(subsets),
        shuffles=truth.shuffles if truth else 0,
    )


def _texts(benchmark: Benchmark) -> tuple[list[str], list[str]] | None:
    queries, documents = benchmark.queries, benchmark.documents
    if all(row.get("prompt") and row.get("answer") for row in queries) and all(
        r.get("text") for r in documents
    ):
        return [query_text(row) for row in queries], [row["text"] for row in documents]
    return None


def _right_answers(
    queries: Sequence[Row], right: Mapping[str, bool], scores: Scores
) -> NDArray[np.bool_] | None:
    if not all(row["id"] in right for row in queries):
        if (said := scores.answered_correctly()) is None:
            return None
        right = said
    return np.array([right[row["id"]] for row in queries], dtype=bool)


def _fingerprint(benchmark: Benchmark, truth: GroundTruth | None) -> str:
    retrained = truth and [np.packbits(truth.masks).tobytes().hex(), truth.log_odds.tolist()]
    return json_sha256([benchmark.queries, benchmark.documents, retrained])[:16]


def _warnings(overall: Summary, untaught: int, truth: GroundTruth | None) -> Iterator[str]:
    if untaught:
        yield f"Queries left out, since no document is of their category: {untaught:,}."
    if overall["categories"] < MIN_CATEGORIES:
        yield f"There are no intervals, since they need at least {MIN_CATEGORIES} categories."
    # Without an interval, the value must do: a reversed sign is too costly to pass over.
    if (overall["intervals"]["auc"] or [overall["auc"]])[-1] < 0.5:
        yield "The AUC is below chance. If a lower score means a more helpful document, negate the scores."
    if truth and truth.subsets < MIN_SUBSETS:
        yield f"The LDS rests on only {truth.subsets} subsets, and its interval needs {MIN_SUBSETS}."
    if truth and truth.shuffles < 2:
        yield "There is no ceiling, since each subset was trained under one shuffle."
