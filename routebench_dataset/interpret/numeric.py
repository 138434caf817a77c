"""Subjects that answer with numbers in one forward pass, so that their answers have gradients."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.interpret.subject import Announce, Places, Row, Subject
from routebench_dataset.models.hf.local import BATCH_TOKENS

POSITIONS = ("query", "support", "all")


@dataclass(frozen=True)
class Encoded:
    """Episodes that are ready to be asked. Each is one sequence, and all have one length."""

    answer: Callable[[Tensor], Tensor]  # from the numbers of some episodes to [episodes, queries]
    queries: Tensor  # [episodes, queries]: where each answer is read
    support: Tensor  # [episodes, length]: true at the support's positions
    shortcut: Callable[[Tensor, Tensor, int], Tensor] | None = None
    """The same answers sooner, from episodes, their residual stream and its layer. It may run no hook."""

    def __call__(self, announce: Announce) -> Floats:
        slots = torch.arange(self.queries.numel()).view_as(self.queries)
        answers = []
        for episodes in self.batches():
            announce(Places(slots[episodes], self.queries[episodes]))
            with torch.no_grad():
                answers.append(self.answer(episodes))
        return as_floats(torch.cat(answers))

    def batches(self, episodes: int | None = None, copies: int = 1) -> Sequence[Tensor]:
        """The numbers up to `episodes`, in parts of which so many `copies` fill one forward pass."""
        budget = BATCH_TOKENS.get(self.support.device.type, BATCH_TOKENS["cpu"])
        size = max(1, budget // (copies * self.support.shape[1]))
        return torch.split(torch.arange(episodes or len(self.support)), size)

    def mask(self, positions: str, episodes: Tensor) -> Tensor:
        """[episodes, length]: true at one of the sets of `POSITIONS`."""
        support = self.support[episodes]
        if positions == "query":
            return torch.zeros_like(support).scatter(1, self.queries[episodes], True)
        return {"support": support, "all": torch.ones_like(support)}[positions]


class NumericSubject(Subject):
    sequential = False
    """Whether each layer feeds the next one alone. If so, the layers below an edit can be skipped."""

    @abstractmethod
    def prepare(self, rows: Sequence[Row], further: bool) -> Encoded: ...


def as_floats(values: Tensor) -> Floats:
    return values.detach().cpu().double().numpy()
