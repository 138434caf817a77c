"""Chance: a uniform draw for each query and document."""

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.stored_run import StoredRun


def score(run: StoredRun, options: MethodOptions) -> NDArray[np.floating]:
    return np.random.default_rng(options.seed).random((len(run.queries), len(run.documents)))
