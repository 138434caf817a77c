"""The reference methods. Each is a module with one function:

    def score(run: StoredRun, options: MethodOptions) -> NDArray[np.floating]

It gives queries × documents, in the run's order, and a higher score means a more helpful document.
"""

from dataclasses import dataclass
from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.attribution.files import Scores
from routebench_dataset.attribution.methods.options import GRADIENT_OPTIONS, MethodOptions
from routebench_dataset.attribution.stored_run import StoredRun
from routebench_dataset.errors import require


@dataclass(frozen=True)
class Method:
    module: str
    """Imported on first use, so that a method without gradients needs no torch."""
    options: tuple[str, ...] = ()
    """Those of `MethodOptions` that it reads. Any other is refused."""

    def score(self, run: StoredRun, options: MethodOptions) -> NDArray[np.floating]:
        if "device" in self.options:
            require("train")
        return np.asarray(import_module(self.module, __name__).score(run, options))


METHODS = {
    "random": Method(".random", ("seed",)),
    "bm25": Method(".bm25"),
    "grad-dot": Method(".grad_dot", GRADIENT_OPTIONS),
    "grad-cosine": Method(".grad_cosine", GRADIENT_OPTIONS),
    "tracin": Method(".tracin", GRADIENT_OPTIONS),
}


def label_scores(
    run: StoredRun, method: str, scores: NDArray[np.floating], dtype: str | None = None
) -> Scores:
    """Give ids and categories to a matrix that is in the order of the run's queries and documents."""
    return Scores(
        scores,
        query_uids=[query["id"] for query in run.queries],
        train_uids=[document["id"] for document in run.documents],
        query_func=[query["category_id"] for query in run.queries],
        train_func=[document["category_id"] for document in run.documents],
        method=method,
        run_key=run.result["key"],
        dtype=dtype,
    )
