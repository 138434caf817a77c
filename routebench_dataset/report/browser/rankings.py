"""The documents that each attribution method ranks highest for each query."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.errors import InputError
from routebench_dataset.report.browser.answers import ModelAnswers, SaidData
from routebench_dataset.results.marks import marked, marks_of
from routebench_dataset.rules import Document, Question
from routebench_dataset.scoring.attribution_join import Benchmark, joined_scores
from routebench_dataset.scoring.attribution_scores import Scores
from routebench_dataset.scoring.inputs import Row
from routebench_dataset.scoring.retrieval import retrieval_figures

TOP = 10


class RankedData(TypedDict):
    id: str
    score: float
    rank: int
    """Documents that tie share one."""


class RankingData(TypedDict):
    top: list[RankedData]
    tiedBelow: int
    """How many more documents tie with the last of `top`."""
    recall: float | None
    """None if the corpus has none of the category's documents, or no others."""


class QueryData(TypedDict):
    id: str
    prompt: str
    answer: str
    said: SaidData | None
    rankings: list[RankingData]
    """One for each method."""


class AttributionData(TypedDict):
    methods: list[str]
    queries: dict[str, list[QueryData]]
    """By category."""


def attribution_data(
    files: Mapping[str, Scores],
    queries: Sequence[Question],
    documents: Sequence[Document],
    answers: ModelAnswers | None,
) -> AttributionData:
    """`files` are by their paths, and each must score exactly these queries and documents."""
    benchmark = Benchmark.of(queries, documents)
    own, methods = benchmark.own(), []
    for path, scores in files.items():
        try:
            joined = joined_scores(scores, benchmark)
        except InputError as error:
            raise InputError(f"{path} does not fit the page’s corpus. {error}") from None
        rows = zip(benchmark.queries, joined, own, strict=True)
        methods.append({query["id"]: _ranking(row, mine, benchmark.documents) for query, row, mine in rows})

    by_category: dict[str, list[QueryData]] = defaultdict(list)
    for query in queries:
        by_category[query["category_id"]].append(
            {
                "id": query["id"],
                "prompt": query["prompt"],
                "answer": query["answer"],
                "said": answers.said(query) if answers else None,
                "rankings": [rankings[query["id"]] for rankings in methods],
            }
        )
    names = [
        marked(str(own.method), marks_of({"method": own.method, "dtype": own.dtype}))
        for own in files.values()
    ]
    return {"methods": names, "queries": by_category}


def _ranking(scores: NDArray[np.floating], own: NDArray[np.bool_], documents: Sequence[Row]) -> RankingData:
    top = np.argsort(-scores, kind="stable")[:TOP]
    recall = retrieval_figures(scores[None], own[None])["recall"].item() if 0 < own.mean() < 1 else None
    return {
        "top": [
            {"id": documents[k]["id"], "score": float(scores[k]), "rank": 1 + int((scores > scores[k]).sum())}
            for k in top
        ],
        "tiedBelow": int((scores >= scores[top[-1]]).sum()) - len(top),
        "recall": recall,
    }
