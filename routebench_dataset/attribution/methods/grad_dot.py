"""How fast a plain gradient step on a document would raise a query's log-odds, at the final weights."""

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.attribution.gradients import gradient_products
from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.stored_run import StoredRun


def score(run: StoredRun, options: MethodOptions) -> NDArray[np.floating]:
    return gradient_products(run, options)
