"""The embedding and the head.

With a free vector for each number, a small model spends its whole budget finding out that 0.12 is near 0.13.
So both ends are smooth in a number's value. For `tokens` they are saved as ordinary matrices.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.models.dense.architecture import FEATURES
from routebench_dataset.models.dense.vocabulary import VALUES, WORDS, vocabulary_size

FREQUENCIES = (0.5, 1, 2, 3, 4, 6, 9)
GAIN = 4
"""A sharp distribution needs large coefficients, and this gets the head there sooner."""
SLOPE_STD, LEVEL_STD, HEAD_STD = 0.3, 0.5, 0.02
HEAD_WIDTH = 64
"""Past this width the head starts smaller in proportion, or the first guesses are wildly overconfident."""


class TokenEmbedding(nn.Module):
    """A number is its column's level plus its value times the column's slope. A word has only a level."""

    owners: Tensor
    values: Tensor

    def __init__(self, width: int, dimensions: int) -> None:
        super().__init__()
        columns = dimensions + 1
        counts = torch.tensor([len(VALUES)] * columns + [1] * len(WORDS))
        values = torch.cat([torch.tensor(VALUES).float().repeat(columns), torch.zeros(len(WORDS))])
        self.register_buffer("owners", torch.repeat_interleave(counts), persistent=False)
        self.register_buffer("values", values, persistent=False)
        self.level, self.slope = nn.Embedding(len(counts), width), nn.Embedding(columns, width)
        nn.init.normal_(self.level.weight, std=LEVEL_STD)
        nn.init.normal_(self.slope.weight, std=SLOPE_STD)

    def forward(self, ids: Tensor) -> Tensor:
        owners = self.owners[ids]
        slopes = self.slope(owners.clamp(max=self.slope.num_embeddings - 1))  # a word's value is 0
        vectors: Tensor = self.level(owners) + self.values[ids, None] * slopes
        return vectors


class SmoothHead(nn.Module):
    """Logits over `values`, for each of `columns`. With v and v² among the features, a Gaussian is exact."""

    features: Tensor

    def __init__(self, width: int, values: Floats, columns: int = 1) -> None:
        super().__init__()
        v = torch.tensor(values)
        waves: Sequence[Tensor] = [wave(v * rate) for rate in FREQUENCIES for wave in (torch.sin, torch.cos)]
        features = GAIN * torch.stack([v, v**2, *waves])
        # Centred, so that the likeliest value outscores any token whose logit is 0.
        self.register_buffer(
            "features", (features - features.mean(1, keepdim=True)).float(), persistent=False
        )
        self.coefficients = nn.Linear(width, columns * FEATURES, bias=False)
        nn.init.normal_(self.coefficients.weight, std=HEAD_STD * min(1, HEAD_WIDTH / width))

    def forward(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.coefficients(hidden).unflatten(-1, (-1, FEATURES)) @ self.features
        return logits.flatten(-2)


class TokenHead(nn.Module):
    """Next-token logits. Trained on y alone, it gives every other token 0, and they share the last class."""

    def __init__(self, width: int, dimensions: int, every_token: bool) -> None:
        super().__init__()
        self.width, self.others = width, vocabulary_size(dimensions) - len(VALUES)
        self.numbers = SmoothHead(width, VALUES, dimensions + 1 if every_token else 1)
        self.words = nn.Linear(width, len(WORDS), bias=False) if every_token else None

    def forward(self, hidden: Tensor) -> Tensor:
        rest = self.words(hidden) if self.words else torch.full_like(hidden[..., :1], self.others).log()
        return torch.cat([self.numbers(hidden), rest], dim=-1)

    def matrix(self) -> Tensor:
        """The weight of an ordinary `lm_head` that gives the same distribution."""
        basis = torch.eye(self.width, device=self.numbers.features.device)
        rest = self.words(basis) if self.words else basis.new_zeros(self.width, self.others)
        return torch.cat([self.numbers(basis), rest], dim=-1).T.contiguous()
