"""One figure from several fits, with an interval that spans them."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, TypeVar

import numpy as np

Shape = TypeVar("Shape")


def across_fits(fits: Sequence[Shape], central: Callable[[list[float]], float] = fmean) -> Shape:
    """Merge results of one `Shape[Floats]`. The fits take turns to give a resample, so both variations count.

    A figure's value is the `central` one of the fits' values, and a count is the largest.
    """

    def merge(each: Sequence[Any]) -> Any:
        if isinstance(each[0], dict):
            return {name: merge([own[name] for own in each]) for name in each[0]}
        if not isinstance(each[0], np.ndarray):
            return max(each)
        resamples = np.arange(1, len(each[0]))
        return np.append(central([own[0] for own in each]), np.array(each)[resamples % len(each), resamples])

    merged: Shape = merge(fits)
    return merged
