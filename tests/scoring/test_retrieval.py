from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routebench_dataset.scoring.retrieval import retrieval_metrics

DOCUMENTS = st.lists(st.tuples(st.integers(-1, 2), st.booleans()), min_size=2, max_size=6)


def strict_figures(ranked):
    """From whether each document is the query's own, best first."""
    count = sum(ranked)
    in_order = sum(own and not other for place, own in enumerate(ranked) for other in ranked[place + 1 :])
    return sum(ranked[:count]) / count, in_order / count / (len(ranked) - count), 1 / (ranked.index(True) + 1)


@given(DOCUMENTS.filter(lambda documents: len({own for _, own in documents}) == 2))
def test_each_figure_is_its_mean_over_every_order_of_the_corpus(documents):
    rankings = (sorted(order, key=lambda document: -document[0]) for order in permutations(documents))
    expected = np.mean([strict_figures([own for _, own in ranking]) for ranking in rankings], axis=0)
    scores, own = zip(*documents, strict=True)
    figures = retrieval_metrics(np.array([scores], dtype=float), np.array([own]))
    assert [figures[name][0] for name in ("recall", "auc", "mrr")] == pytest.approx(expected)
