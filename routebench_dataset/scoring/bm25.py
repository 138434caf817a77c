"""Okapi BM25: how far word overlap alone gets in finding a query's documents."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from routebench_dataset.rules.words import words

SATURATION, LENGTH_WEIGHT = 1.5, 0.75  # k1 and b, as in CATT


def query_text(query: Mapping[str, Any]) -> str:
    """A question with its answer, which is also what a gradient method sees."""
    return f"{query['prompt']} {query['answer']}"


def bm25_scores(queries: Sequence[str], documents: Sequence[str]) -> NDArray[np.float32]:
    """Queries × documents. A word's rarity is Lucene's, which is never negative."""
    vocabulary = {word: place for place, word in enumerate(sorted({w for d in documents for w in words(d)}))}
    weights = _word_counts(documents, vocabulary).tocoo()
    lengths = weights.sum(axis=1)
    containing = np.bincount(weights.col, minlength=len(vocabulary))
    rarity = np.log1p((len(documents) - containing + 0.5) / (containing + 0.5))
    damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * lengths[weights.row] / lengths.mean())
    weights.data = rarity[weights.col] * weights.data * (SATURATION + 1) / (weights.data + damping)
    return np.asarray((_word_counts(queries, vocabulary) @ weights.T).toarray(), dtype=np.float32)


def _word_counts(texts: Sequence[str], vocabulary: Mapping[str, int]) -> Any:
    columns = [[vocabulary[word] for word in words(text) if word in vocabulary] for text in texts]
    starts = np.cumsum([0, *map(len, columns)])
    places = np.fromiter((place for row in columns for place in row), dtype=np.int64)
    counts = sparse.csr_array((np.ones(len(places)), places, starts), shape=(len(texts), len(vocabulary)))
    counts.sum_duplicates()
    return counts
