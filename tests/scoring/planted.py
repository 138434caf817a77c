"""An attribution benchmark with known effects: 8 categories, of 4 queries and 3 documents each."""

import numpy as np

from routebench_dataset.scoring.attribution_inputs import Scores
from routebench_dataset.scoring.lds import GroundTruth

TWINS = {"c0": "c1", "c1": "c0"}
QUERIES = [
    {
        "id": f"q{n}",
        "category_id": f"c{n // 4}",
        "twin_id": TWINS.get(f"c{n // 4}"),
        "prompt": "To",
        "answer": "it",
    }
    for n in range(32)
]
DOCUMENTS = [{"id": f"d{n}", "category_id": f"c{n % 8}", "text": "To it."} for n in range(24)]
OWN = np.array(
    [[query["category_id"] == one["category_id"] for one in DOCUMENTS] for query in QUERIES], float
)
NOISE = np.random.default_rng(0).normal(size=OWN.shape)
MATRICES = {"own": OWN, "effects": OWN + 0.4 * NOISE, "noise": NOISE, "backwards": -OWN}


def column(rows, name):
    return [row[name] for row in rows]


def scores(matrix, queries=QUERIES, documents=DOCUMENTS, **more):
    named = [column(rows, name) for name in ("id", "category_id") for rows in (queries, documents)]
    return Scores(matrix, *named, **more)


def truth(cause="effects", subsets=30, shuffles=3, noise=0.5):
    """A model whose log-odds add up the effects of the documents that it was trained on."""
    rng = np.random.default_rng(1)
    masks = rng.permuted(np.tile(np.arange(24) < 12, (subsets, 1)), axis=1)
    log_odds = (masks @ MATRICES[cause].T)[:, None] + noise * rng.normal(size=(subsets, shuffles, 32))
    return GroundTruth(masks, log_odds, column(DOCUMENTS, "id"), column(QUERIES, "id"))
