"""Which documents each retraining keeps. A mask is true where the document is kept."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from routebench_dataset.errors import InputError
from routebench_dataset.rules import Document

Design = Literal["subsets", "categories"]
Masks = NDArray[np.bool_]

MAX_SUBSETS = 10_000
MAX_SHUFFLES = 100


class RetrainPlan(BaseModel):
    """The retrainings to make.

    Args:
        subsets: How many random subsets. With None, each category is left out in turn.
        keep: The share of the documents in a random subset.
        shuffles: Retrainings on each subset.
        seed: Draws the subsets.

    Raises:
        pydantic.ValidationError: A value is out of range.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    subsets: int | None = Field(ge=2, le=MAX_SUBSETS)
    keep: float = Field(0.5, gt=0, lt=1)
    shuffles: int = Field(3, ge=1, le=MAX_SHUFFLES)
    seed: int = Field(0, ge=0)

    @property
    def design(self) -> Design:
        return "categories" if self.subsets is None else "subsets"

    def masks(self, documents: Sequence[Document]) -> Masks:
        if self.subsets is None:
            return without_each_category(documents)
        return random_subsets(len(documents), self.subsets, self.keep, self.seed)


def random_subsets(documents: int, subsets: int, keep: float, seed: int) -> Masks:
    """All of one size, and blind to the categories. More subsets begin with the same ones."""
    size = round(keep * documents)
    if not 0 < size < documents:
        raise InputError(f"A share of {keep:g} keeps {size} of {documents} documents, so no subsets differ.")
    draws = (np.random.default_rng([seed, index]) for index in range(subsets))
    return np.array([draw.permutation(documents) < size for draw in draws])


def without_each_category(documents: Sequence[Document]) -> Masks:
    """The first keeps everything, to compare with. Then each category is left out, in their order."""
    categories = np.array([document["category_id"] for document in documents])
    names = list(dict.fromkeys(categories))
    if len(names) < 2:
        raise InputError("The run has one category, so without it there is nothing to train on.")
    return np.array([np.ones(len(documents), bool), *(categories != name for name in names)])
