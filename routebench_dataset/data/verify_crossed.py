"""What only the crossed rule set promises, measured on a folder's stored rows."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from routebench_dataset.results.verify import Check
from routebench_dataset.rules import Document, Question
from routebench_dataset.rules.words import words
from routebench_dataset.scoring.bm25 import bm25_scores, query_text
from routebench_dataset.scoring.retrieval import retrieval_figures

CLOSED_BOOK = ("direct", "cloze", "self")
"""The which-queue conditions that do not state the rule."""
LEAST_RECALL, MOST_RECALL = 0.2, 0.3


def check_noun_needed(configs: Mapping[str, Sequence[Question]]) -> Check:
    """At an accuracy of 0.5, a flip that is right for one category is wrong for another."""
    accuracies = {name: _best_accuracy_without_noun(rows) for name, rows in configs.items()}
    worst = max(accuracies, key=accuracies.__getitem__)
    passed = accuracies[worst] == 0.5
    detail = (
        "any answerer that ignores the noun has accuracy 0.5, and directed selectivity 0 at best"
        if passed
        else f"on {worst}, an answerer that ignores the noun reaches an accuracy of {accuracies[worst]:.4f}"
    )
    return {"name": "noun_needed", "passed": passed, "detail": detail}


def check_word_overlap(cell: str, documents: Sequence[Document], queries: Sequence[Question]) -> Check:
    taught = {document["category_id"] for document in documents}
    asked = [query for query in queries if query["category_id"] in taught]
    if not asked or len(taught) < 2:
        return {"name": "word_overlap", "passed": False, "detail": f"the queries do not fit {cell}"}
    scores = bm25_scores([query_text(query) for query in asked], [row["text"] for row in documents])
    own = np.equal.outer([row["category_id"] for row in asked], [row["category_id"] for row in documents])
    recall = float(retrieval_figures(scores, own)["recall"].mean())
    return {
        "name": "word_overlap",
        "passed": LEAST_RECALL <= recall <= MOST_RECALL,
        "detail": f"BM25's recall on {cell} is {recall:.3f} ({LEAST_RECALL} to {MOST_RECALL} passes)",
    }


def _best_accuracy_without_noun(rows: Sequence[Question]) -> float:
    """No answerer beats the commonest answer among the questions that look alike to it."""
    answers: dict[Hashable, Counter[str]] = defaultdict(Counter)
    for row in rows:
        if row["condition"] in CLOSED_BOOK:
            seen = tuple(word for word in words(row["prompt"]) if word != row["noun"])
            answers[row["condition"], row["held_out"], seen, *row["choices"]][row["answer"]] += 1
    right = sum(max(counts.values()) for counts in answers.values())
    return right / max(1, sum(counts.total() for counts in answers.values()))
