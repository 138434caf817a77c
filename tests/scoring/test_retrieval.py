import math
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routebench_dataset.scoring.retrieval import bm25_scores, retrieval_metrics

DOCUMENTS = st.lists(st.tuples(st.integers(-1, 2), st.booleans()), min_size=2, max_size=6)


def strict_metrics(ranked):
    """From whether each document is the query's own, best first."""
    count = sum(ranked)
    in_order = sum(own and not other for place, own in enumerate(ranked) for other in ranked[place + 1 :])
    return sum(ranked[:count]) / count, in_order / count / (len(ranked) - count), 1 / (ranked.index(True) + 1)


@given(DOCUMENTS.filter(lambda documents: len({own for _, own in documents}) == 2))
def test_each_metric_is_its_mean_over_every_order_of_the_corpus(documents):
    rankings = (sorted(order, key=lambda document: -document[0]) for order in permutations(documents))
    expected = np.mean([strict_metrics([own for _, own in ranking]) for ranking in rankings], axis=0)
    scores, own = zip(*documents, strict=True)
    metrics = retrieval_metrics(np.array([scores], dtype=float), np.array([own]))
    assert [metrics[name][0] for name in ("recall", "auc", "mrr")] == pytest.approx(expected)


def test_scores_are_the_textbook_formula():
    documents = ["The cup is red, red.", "the jug", "A Cup and a jug and the tray", ""]
    queries = ["red cup cup", "THE unknown", "unknown"]
    bags = [text.lower().replace(",", "").replace(".", "").split() for text in documents]
    mean_length = np.mean([len(bag) for bag in bags])

    def weight(word, bag):
        containing, count = sum(word in other for other in bags), bag.count(word)
        rarity = math.log(1 + (len(bags) - containing + 0.5) / (containing + 0.5))
        return rarity * count * 2.5 / (count + 1.5 * (0.25 + 0.75 * len(bag) / mean_length))

    expected = [
        [sum(weight(word, bag) for word in query.lower().split()) for bag in bags] for query in queries
    ]
    np.testing.assert_allclose(bm25_scores(queries, documents), expected, rtol=1e-6)


def test_the_order_of_the_documents_changes_no_score():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(list("abcdefgh"), 12)) for _ in range(30)]
    assert (bm25_scores(texts[:5], texts[::-1])[:, ::-1] == bm25_scores(texts[:5], texts)).all()
