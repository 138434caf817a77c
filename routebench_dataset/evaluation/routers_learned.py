"""The baseline routers that are fitted by gradient descent. Call `require("train")` before importing this."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gumbel_softmax, one_hot

from routebench_dataset.evaluation.baselines import ObservedEpisodes, Router, RouterRecipe
from routebench_dataset.statistics import Floats

WIDTH = 32
BATCH = 256
EPOCHS = 30
MAX_STEPS = 1500
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.1
ENTROPY_BONUS = 1.0


class Encoder(nn.Module):
    """Standardises a vector, or each member of a set, and embeds it. A set is pooled by mean and maximum."""

    mean: Tensor
    spread: Tensor

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        flat = sample.flatten(end_dim=-2)
        self.register_buffer("mean", flat.mean(dim=0))
        self.register_buffer("spread", flat.std(dim=0, correction=0) + 1e-6)
        self.layers = nn.Sequential(
            nn.Linear(flat.shape[1], WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()
        )
        self.width = WIDTH * (sample.ndim - 1)

    def forward(self, values: Tensor) -> Tensor:
        hidden: Tensor = self.layers((values - self.mean) / self.spread)
        if hidden.ndim == 2:
            return hidden
        return torch.cat([hidden.mean(dim=1), hidden.max(dim=1).values], dim=1)


class Gate(nn.Module):
    """Logits over the solvers, from the embeddings of a recipe's inputs."""

    def __init__(self, samples: Sequence[Tensor], solvers: int) -> None:
        super().__init__()
        encoders = [Encoder(sample) for sample in samples]
        self.encoders = nn.ModuleList(encoders)
        width = sum(encoder.width for encoder in encoders)
        self.head = nn.Sequential(nn.Linear(width, WIDTH), nn.ReLU(), nn.Linear(WIDTH, solvers))

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        summary = [encoder(values) for encoder, values in zip(self.encoders, inputs, strict=True)]
        logits: Tensor = self.head(torch.cat(summary, dim=1))
        return logits


@contextmanager
def _one_thread() -> Iterator[None]:
    """Threads change the order of a sum, and training grows that rounding into several points of score."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_one_thread()
def fit_router(recipe: RouterRecipe, train: ObservedEpisodes, target: Floats, seed: int) -> Router:
    """Train a gate with AdamW on the squared error of the routed answer."""
    inputs = _tensors(recipe.inputs(train))
    (errors,) = _tensors([train.outputs - target[:, None]])
    errors = errors / errors.square().mean(dim=0).min().sqrt()  # the best fixed solver's loss becomes 1
    steps = min(MAX_STEPS, EPOCHS * -(-len(target) // BATCH))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**63)
        gate = Gate(inputs, errors.shape[1])
        optimizer = torch.optim.AdamW(gate.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
        for step in range(steps):
            rows = torch.randint(len(errors), (BATCH,))
            logits = gate([values[rows] for values in inputs])
            loss = _answer_loss(recipe.mode, logits, errors[rows])
            # Left alone, a gate settles on the best fixed solver at once and its gradients vanish.
            entropy = -(logits.softmax(dim=1) * logits.log_softmax(dim=1)).sum(dim=1).mean()
            optimizer.zero_grad()
            torch.autograd.backward(loss - ENTROPY_BONUS * max(0, 1 - 2 * step / steps) * entropy)
            nn.utils.clip_grad_norm_(gate.parameters(), 1.0)
            optimizer.step()
            schedule.step()
    gate.double()  # so that the order of the support leaves the weights as they are

    @_one_thread()
    @torch.no_grad()
    def route(episodes: ObservedEpisodes) -> Floats:
        parts = [torch.split(torch.from_numpy(values), BATCH) for values in recipe.inputs(episodes)]
        logits = torch.cat([gate(chunk) for chunk in zip(*parts, strict=True)])
        hard = one_hot(logits.argmax(dim=1), logits.shape[1])
        return np.asarray((logits.softmax(dim=1) if recipe.mode == "mix" else hard).numpy(), dtype=np.float64)

    return route


def _answer_loss(mode: str, logits: Tensor, errors: Tensor) -> Tensor:
    if mode == "gate":
        return (logits.softmax(dim=1) * errors.square()).sum(dim=1).mean()
    weights = gumbel_softmax(logits, hard=True) if mode == "gumbel" else logits.softmax(dim=1)
    return (weights * errors).sum(dim=1).square().mean()


def _tensors(arrays: Sequence[Floats]) -> list[Tensor]:
    return [torch.tensor(array, dtype=torch.float32) for array in arrays]
