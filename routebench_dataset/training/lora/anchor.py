"""Keeping a small model a language model: a penalty for leaving its base, on text that the base wrote.

The penalty is the Kullback-Leibler divergence of the next token, to second order in the states that the head
reads. So no step pays for the whole vocabulary. The text holds nothing of the corpus.
"""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from routebench_dataset.models.hf.local import context_length
from routebench_dataset.training.lora.objective import head_replaced

SAMPLES, LENGTH = 64, 256
"""Shorter samples leave the later positions free to drift."""
EVERY = 4
"""Only one step in so many has the penalty."""

_made: WeakKeyDictionary[Any, "Anchor"] = WeakKeyDictionary()


class Anchor:
    """Samples from a base model, its states on them, and the Fisher information of those states."""

    @torch.no_grad()
    def __init__(self, base: Any, first_token: int) -> None:
        head = base.get_output_embeddings().weight.float()
        head = head - head.mean(dim=0)  # no probability changes, and the sums below lose fewer digits
        generator, cache = torch.Generator().manual_seed(0), None
        tokens = [torch.full((SAMPLES, 1), first_token, device=base.device)]
        frequencies, outer = head.new_zeros(len(head)), head.new_zeros(head.shape[1], head.shape[1])
        length = min(LENGTH, context_length(base) or LENGTH)
        for place in range(length):
            output = base(tokens[-1], use_cache=True, cache=cache)
            cache, chances = output.cache, output.logits[:, -1].float().softmax(-1)
            if place % 8 == 4:
                means = chances @ head
                frequencies, outer = frequencies + chances.sum(dim=0), outer + means.T @ means
            chances[:, first_token] = 0  # one long text, and no fresh starts
            totals, draws = chances.cumsum(-1), torch.rand(SAMPLES, 1, generator=generator).to(head.device)
            tokens.append(torch.searchsorted(totals, draws * totals[:, -1:]).clamp(max=len(head) - 1))
        self.tokens = torch.cat(tokens[1:], dim=1)
        self.fisher = (head.T * frequencies @ head - outer) / frequencies.sum()
        self.states = [_states(base, row) for row in self.tokens]

    @classmethod
    def of(cls, base: Any, tokenizer: Any) -> "Anchor":
        """Made once for each loaded model, which the runs of a sweep share."""
        if base not in _made:
            _made[base] = cls(base, tokenizer.eos_token_id or 0)
        return _made[base]

    def penalty(self, model: Any, step: int) -> Tensor | None:
        """The mean divergence on this step's sample, if it has one."""
        if step % EVERY:
            return None
        sample = step // EVERY % SAMPLES
        moved: Tensor = _states(model, self.tokens[sample]) - self.states[sample]
        return torch.sum(moved @ self.fisher * moved, dim=-1).mean() / 2


def _states(model: Any, tokens: Tensor) -> Tensor:
    kept: list[Tensor] = []

    def keep(states: Tensor) -> Tensor:
        kept.append(states)
        return states

    with head_replaced(model, keep):
        model(input_ids=tokens[None], use_cache=False)
    return kept[0][0].float()
