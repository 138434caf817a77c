"""A backbone whose heads solve a weighted least-squares problem, beside softmax attention.

A plain decoder needs a GPU to learn regression in 24 dimensions. Here the regression is built in, as in the
mesa layer of von Oswald et al. (2023). What is learned is each row's weight and each column's penalty, so the
network can discount an outlier or switch a column off. Its positions are the support's rows, one for each
column of x, and the queries. Their states start from y alone: x enters only through the heads.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm, silu
from transformers import PreTrainedConfig
from transformers.modeling_outputs import BaseModelOutput

from routebench_dataset.models.dense.architecture import HEAD_SIZE, TARGETS, Architecture
from routebench_dataset.models.dense.encoding import BINS, Batch

GATE_RANGE = 6
"""A gate lies between exp(−6) and exp(6)."""
PENALTY, LEAST_PENALTY = 0.05, 0.01
LEAST_SPREAD = 0.02
"""Of an answer's distribution. Much under a bin's width, its mean would be rounded to a bin."""


class Points(NamedTuple):
    """What every block is told of x."""

    x: Tensor  # [episodes, length, dimensions]. A column's is its unit vector
    distances: Tensor  # [episodes, length, keys]: mean squared differences, to the rows and the columns
    shots: int


class LeastSquaresHeads(nn.Module):
    """Each head regresses its targets on x, and gives every position its fitted value and its variance."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, heads)
        self.targets = nn.Linear(width, heads * TARGETS, bias=False)
        self.out = nn.Linear(heads * (TARGETS + 1), width, bias=False)
        nn.init.zeros_(self.gate.weight)

    def gates(self, keys: Tensor) -> Tensor:
        """[episodes, heads, keys]: the factor on each row's weight, and then on each column's penalty."""
        return torch.exp(GATE_RANGE * torch.tanh(self.gate(_normalised(keys)) * 2 / GATE_RANGE)).mT

    def forward(self, hidden: Tensor, points: Points) -> Tensor:
        shots, keys = points.shots, hidden[:, : points.distances.shape[2]]
        gates, x = self.gates(keys), points.x[:, None]
        targets = self.targets(keys).unflatten(2, (-1, TARGETS)).transpose(1, 2)
        weighted, penalties = (x[:, :, :shots] * gates[..., :shots, None]).mT, PENALTY * gates[..., shots:]
        gram = weighted @ x[:, :, :shots] + torch.diag_embed(penalties + LEAST_PENALTY)
        moments = weighted @ targets[:, :, :shots] + penalties[..., None] * targets[:, :, shots:]
        # `inv_ex`, so that weights which have diverged give NaN, and the trainer says so.
        reach = x @ torch.linalg.inv_ex(gram).inverse
        variances = (reach * x).sum(-1, keepdim=True).abs()
        fits = torch.cat([reach @ moments, 0.1 * torch.log(variances + 1e-3)], dim=-1)
        output: Tensor = self.out(fits.transpose(1, 2).flatten(2))
        return output


class NeighbourHeads(nn.Module):
    """Softmax attention to the rows and the columns. Each head learns how much to prefer those nearby."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.queries_keys = nn.Linear(width, 2 * heads * HEAD_SIZE)
        self.values = nn.Linear(width, heads * HEAD_SIZE, bias=False)
        self.out = nn.Linear(heads * HEAD_SIZE, width, bias=False)
        self.locality = nn.Parameter(torch.linspace(2, -3, heads))
        nn.init.zeros_(self.out.weight)

    def forward(self, hidden: Tensor, points: Points) -> Tensor:
        count = points.distances.shape[2]
        projected = self.queries_keys(_normalised(hidden)).unflatten(2, (2, -1, HEAD_SIZE))
        queries, keys = projected.permute(2, 0, 3, 1, 4)
        values = self.values(hidden[:, :count]).unflatten(2, (-1, HEAD_SIZE)).transpose(1, 2)
        bias = -self.locality.exp()[:, None, None] * points.distances[:, None]
        attention = (queries / HEAD_SIZE**0.5 @ keys[:, :, :count].mT + bias).softmax(-1)
        output: Tensor = self.out((attention @ values).transpose(1, 2).flatten(2))
        return output


class Attention(nn.Module):
    """Both kinds of head, one after the other. `interpret` takes their sum as the block's attention."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.least_squares, self.neighbours = LeastSquaresHeads(width, heads), NeighbourHeads(width, heads)

    def forward(self, hidden: Tensor, points: Points) -> Tensor:
        fitted: Tensor = self.least_squares(hidden, points)
        attended: Tensor = self.neighbours(hidden + fitted, points)
        return fitted + attended


class FeedForward(nn.Module):
    def __init__(self, width: int, neurons: int) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(width, 2 * neurons), nn.Linear(neurons, width, bias=False)
        nn.init.zeros_(self.down.weight)

    def forward(self, hidden: Tensor) -> Tensor:
        gate, value = self.up(_normalised(hidden)).chunk(2, dim=-1)
        output: Tensor = self.down(silu(gate) * value)
        return output


class Block(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.attention = Attention(architecture.width, architecture.heads)
        self.mlp = FeedForward(architecture.width, architecture.feed_forward)

    def forward(self, hidden: Tensor, points: Points) -> Tensor:
        hidden = hidden + self.attention(hidden, points)
        output: Tensor = hidden + self.mlp(hidden)
        return output


class LeastSquaresBackbone(nn.Module):
    """No position attends to a query, so many queries get the answers that each would get alone."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Block(architecture) for _ in range(architecture.layers))
        self.config = PreTrainedConfig()  # the trainer wants one

    def forward(self, batch: Batch, embed: nn.Module) -> BaseModelOutput:
        x, dimensions = batch.inputs[..., :-3], batch.inputs.shape[2] - 3
        keys = x.shape[1] - batch.queries.shape[1]
        with torch.autocast(x.device.type, enabled=False):  # bfloat16 cannot invert a Gram matrix
            points = Points(x, torch.cdist(x, x[:, :keys]).square() / dimensions, keys - dimensions)
            hidden = embed(batch.inputs[..., -3:])
            for layer in self.layers:
                hidden = layer(hidden, points)
        return BaseModelOutput(last_hidden_state=hidden)


class GaussianHead(nn.Module):
    """Logits over `BINS`, from a mean and a spread. Its loss is least at the posterior mean."""

    bins: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("bins", torch.tensor(BINS).float(), persistent=False)
        self.mean, self.spread = nn.Linear(width, 1), nn.Linear(width, 1)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, hidden: Tensor) -> Tensor:
        spread = LEAST_SPREAD + self.spread(_normalised(hidden)).exp()
        logits: Tensor = -0.5 * ((self.bins - self.mean(hidden)) / spread) ** 2
        return logits


def _normalised(hidden: Tensor) -> Tensor:
    return rms_norm(hidden, hidden.shape[-1:])
