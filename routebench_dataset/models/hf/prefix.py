"""Documents that go before many prompts are encoded once, and each batch goes on from a copy of the cache."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import torch

from routebench_dataset.models.hf.prompting import Ids


@dataclass(frozen=True)
class Prefix:
    ids: Ids = ()
    cache: Any = None

    @classmethod
    def encode(cls, model: Any, ids: Ids) -> Self:
        with torch.no_grad():
            output = model(
                input_ids=torch.tensor([ids], device=model.device), use_cache=True, logits_to_keep=1
            )
        return cls(ids, output.cache)

    def inputs(self, rows: int) -> dict[str, Any]:
        """What lets a batch go on from here. Its padding must be on the right."""
        if not self.ids:
            return {}
        # A pass adds to its cache, and a linear-attention layer cannot take that back.
        cache = copy.deepcopy(self.cache)
        if rows > 1:
            cache.reorder_cache(torch.zeros(rows, dtype=torch.long))
        return {"cache": cache, "use_cache": True}


NO_PREFIX = Prefix()
