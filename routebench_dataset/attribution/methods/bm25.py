"""Word overlap between a query, with its answer, and a document. The model plays no part."""

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.stored_run import StoredRun
from routebench_dataset.scoring.retrieval import bm25_scores, query_text


def score(run: StoredRun, options: MethodOptions) -> NDArray[np.floating]:
    return bm25_scores(list(map(query_text, run.queries)), [row["text"] for row in run.documents])
