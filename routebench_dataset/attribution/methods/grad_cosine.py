"""The gradient dot between unit gradients, so that a document does not rank high for a large loss alone."""

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.attribution.gradients import gradient_products
from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.stored_run import StoredRun


def score(run: StoredRun, options: MethodOptions) -> NDArray[np.floating]:
    return gradient_products(run, options, cosine=True)
