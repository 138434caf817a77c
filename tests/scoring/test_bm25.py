import math

import numpy as np

from routebench_dataset.scoring.retrieval import bm25_scores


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
