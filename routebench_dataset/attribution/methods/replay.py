"""The derivative of a query's log-odds by each document's weight, through every step of training.

This is the method of MAGIC (Ilyas and Engstrom, 2025). The run is replayed from its initial adapter, and each
step's state is kept. Each step is then differentiated, from the last to the first, once for every query.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from routebench_dataset.attribution.gradients import GIB, load_checkpoint, query_examples, training_rows
from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.methods.preconditioners import BETA_2
from routebench_dataset.attribution.stored_run import StoredRun
from routebench_dataset.errors import InputError
from routebench_dataset.progress import progress
from routebench_dataset.training.lora.layers import fold_narrow_layers
from routebench_dataset.training.lora.objective import EncodedDocument, document_losses
from routebench_dataset.training.lora.settings import INITIAL

BETA_1 = 0.9
UNDER_THE_ROOT = 1e-30
"""A new adapter has gradients of exactly 0, where a square root has no derivative."""
GRAPHS = 4
"""A step's second derivative holds about this many times what its forward pass saves."""
DRIFT = 0.02
"""How far the replay may end from the run's adapter, as a share of the way that training moved it."""


class State(NamedTuple):
    """All the trained weights and AdamW's moments, each as one vector."""

    weights: Tensor
    first: Tensor
    second: Tensor


class Replay(nn.Module):
    """A run's training as a pure function of its state and its documents' weights."""

    def __init__(self, run: StoredRun, options: MethodOptions) -> None:
        super().__init__()
        self.settings, self.rates = run.settings, run.learning_rates()
        self.model, tokenizer = load_checkpoint(run, options, INITIAL)
        fold_narrow_layers(self.model.eval().requires_grad_(False))
        self.trained = {name: weight for name, weight in self.named_parameters() if ".lora_" in name}
        self.documents, self.vocabulary = training_rows(run, run.corpus, tokenizer)
        self.queries = query_examples(run, tokenizer)
        self.batches = run.settings.batches(len(run.corpus), run.result["seed"])
        start = nn.utils.parameters_to_vector(self.trained.values())
        self.start = State(start, torch.zeros_like(start), torch.zeros_like(start))

    def forward(self, rows: Sequence[EncodedDocument], vocabulary: Tensor | None) -> Tensor:
        with sdpa_kernel(SDPBackend.MATH):  # the fused kernels have no second derivative
            return document_losses(self.model, rows, vocabulary)

    def losses(
        self, weights: Tensor, rows: Sequence[EncodedDocument], vocabulary: Tensor | None = None
    ) -> Any:
        parts = torch.split(weights, [weight.numel() for weight in self.trained.values()])
        named = {
            name: part.view_as(like) for (name, like), part in zip(self.trained.items(), parts, strict=True)
        }
        return torch.func.functional_call(self, named, (rows, vocabulary))

    def step(self, state: State, number: int, shares: Tensor) -> State:
        """One step of AdamW, counted from 0. `shares` weighs each document of the corpus."""
        settings, rate, batch = self.settings, self.rates[number], self.batches[number]
        weights, rows = state.weights.requires_grad_(), [self.documents[place] for place in batch]
        loss = (
            self.losses(weights, rows, self.vocabulary)
            @ shares[batch]
            / sum(sum(row.weights) for row in rows)
        )
        (gradient,) = torch.autograd.grad(loss, weights, create_graph=shares.requires_grad)
        gradient = gradient * (settings.max_grad_norm / (gradient.norm() + 1e-6)).clamp(max=1)
        first, second = state.first.lerp(gradient, 1 - BETA_1), state.second.lerp(gradient**2, 1 - BETA_2)
        root = (second / (1 - BETA_2 ** (number + 1)) + UNDER_THE_ROOT).sqrt() + settings.adam_epsilon
        moved = (
            weights * (1 - rate * settings.weight_decay) - rate / (1 - BETA_1 ** (number + 1)) * first / root
        )
        return State(moved, first, second)

    def states(self, shares: Tensor) -> list[State]:
        """Before the first step, and after each."""
        states = [self.start]
        for number in range(len(self.batches)):
            states.append(State(*(part.detach() for part in self.step(states[-1], number, shares))))
        return states

    def bytes_needed(self) -> int:
        saved: dict[int, int] = {}

        def count(tensor: Tensor) -> Tensor:
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        def of(rows: Sequence[EncodedDocument]) -> int:
            saved.clear()
            with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
                self.losses(self.start.weights.detach().requires_grad_(), rows, self.vocabulary)
            return sum(saved.values())

        longest = max(self.documents, key=lambda row: len(row.tokens))
        graph = GRAPHS * self.settings.batch_size * (of([longest] * 2) - of([longest]))
        return graph + (len(self.batches) + len(self.queries)) * sum(part.nbytes for part in self.start)


def metagradients(run: StoredRun, options: MethodOptions) -> NDArray[np.float32]:
    """Queries × documents."""
    _check_replayable(run)
    replay = Replay(run, options)
    if (needed := replay.bytes_needed() / GIB) > options.memory:
        raise InputError(
            f"Differentiating {len(replay.batches):,} steps of {run.settings.batch_size:,} documents for "
            f"{len(run.queries):,} queries takes about {needed:.3g} GiB. Raise --memory, or train less."
        )
    learned = {document["id"] for document in run.documents}
    kept = np.array([document["id"] in learned for document in run.corpus])
    shares = torch.from_numpy(kept).to(replay.start.weights)
    *states, last = replay.states(shares)
    _check_arrived(replay, last.weights, load_checkpoint(run, options, None)[0])

    weights, adjoints = last.weights.requires_grad_(), []
    for rows in replay.queries:
        (gradient,) = torch.autograd.grad(-replay.losses(weights, rows).sum(), weights)
        adjoints.append(State(gradient, torch.zeros_like(gradient), torch.zeros_like(gradient)))
    scores = shares.requires_grad_().new_zeros(len(adjoints), len(shares))
    with progress("Metagradients", len(states) * len(adjoints), "step") as bar:
        for number in reversed(range(len(states))):
            before = State(*(part.requires_grad_() for part in states.pop()))
            after = replay.step(before, number, shares)
            for query, adjoint in enumerate(adjoints):
                *parts, of_shares = torch.autograd.grad(after, [*before, shares], adjoint, retain_graph=True)
                adjoints[query] = State(*parts)
                scores[query] += of_shares
                bar.update()
    if not scores.isfinite().all():
        raise InputError(
            "The metagradients are not finite. Train with fewer steps, or a larger adam_epsilon."
        )
    return np.asarray(scores.cpu().numpy()[:, kept])


def _check_replayable(run: StoredRun) -> None:
    settings = run.settings
    obstacles = {
        "dropout": settings.dropout,
        "Muon": settings.optimizer == "muon",
        "an anchor": settings.anchor,
        "trained embeddings": settings.train_embeddings,
        "bfloat16": run.result["settings"]["dtype"] != "float32",
    }
    if found := [name for name, present in obstacles.items() if present]:
        raise InputError(f"metagradient cannot replay a run with {found[0]}. Train one without it.")


def _check_arrived(replay: Replay, weights: Tensor, final: nn.Module) -> None:
    saved = nn.utils.parameters_to_vector(w for name, w in final.named_parameters() if ".lora_" in name)
    if not (drift := (weights - saved).norm() / (saved - replay.start.weights).norm()) <= DRIFT:
        raise InputError(
            f"The replay ends {drift:.0%} away from the run's adapter, so its derivative would be of another "
            "run. Training is too chaotic: use fewer and larger steps, or a larger adam_epsilon."
        )
