"""A batch of episodes as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from routebench_dataset.statistics import Floats, Integers, Mask, Names


@dataclass(frozen=True)
class Episodes:
    """Episodes of one shape, one along the first axis. x and y are already rounded.

    Args:
        support_x: [episodes, shots, dimensions].
        support_y: [episodes, shots].
        query_x: [episodes, queries, dimensions]. The prompt shows the first query.
        targets: [episodes, queries], free of noise.
        index: Each row's place in its split or stream.
        contrast: The name of each episode's contrast.
        regime: The name of each episode's regime.
        template_id: The key in `TEMPLATES` of each prompt.
        decimals: How many each prompt shows.
    """

    support_x: Floats
    support_y: Floats
    query_x: Floats
    targets: Floats
    index: Integers
    contrast: Names
    regime: Names
    template_id: Names
    decimals: Integers

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice | Integers | Mask) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """Put `batches` of one shape end to end, as one batch."""
        columns = ([getattr(batch, field.name) for batch in batches] for field in fields(cls))
        return cls(*map(np.concatenate, columns))
