"""The gradient of each example in a batch, and of each of its tokens, from one backward pass."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self

import torch
from peft.tuners import lora
from peft.utils import ModulesToSaveWrapper
from torch import Tensor, nn

from routebench_dataset.errors import InputError
from routebench_dataset.training.lora.layers import fold_narrow_layers, within_rounding
from routebench_dataset.training.lora.objective import (
    EncodedDocument,
    document_losses,
)

ADAPTER = "default"
TRAINED = (".lora_", ".modules_to_save.")

Example = tuple[EncodedDocument, ...]
"""The rows whose losses add up to the loss of one document or one query."""
Gradients = dict[Tensor, Tensor]
"""For each trained weight, a float32 tensor of examples × its shape. Tied weights are one entry."""
Rule = Callable[[Any, Tensor, Tensor, Gradients], None]
"""Adds a layer's gradients, given its input and its output's gradient, each as examples × tokens × …"""
Visitor = Callable[[Tensor, Tensor, Tensor], None]
"""Gets a LoRA matrix, its input and its output's gradient, each as examples × tokens × …"""


class _PartialBatchError(Exception):
    """A trained layer read only some of the tokens. No gradient has been added yet."""


class ExampleGradients:
    """The gradient of every example in a batch, from one backward pass.

    A layer's gradient is a sum over tokens of its output's gradient times its input. Autograd sums over the
    whole batch. Here hooks take that sum for each example, and autograd is asked for no weight's gradient.

    That needs every trained layer to read the whole batch, which experts do not. Such a model, or any on
    which the hooks disagree with autograd, gets a plain backward pass for each row. The hooks can still show
    the tokens of one row if only padding was at fault, as on Pythia, where it changes the rounding.

    The model has an adapter of ours. It is left frozen, with its dropout off.
    """

    def __init__(self, model: Any, batch_tokens: int) -> None:
        self.model, self.batch_tokens = model.eval().requires_grad_(False), batch_tokens
        self.weights = [w for name, w in model.named_parameters() if any(part in name for part in TRAINED)]
        layers = dict(_rules(model))
        self.rules = {layer: rule for layer, rule in layers.items() if rule}
        self.batched = self.right_unpadded = len(self.rules) == len(layers)
        self.losses: Callable[[Any, Sequence[EncodedDocument]], Tensor] = document_losses
        fold_narrow_layers(model)

    def with_loss(self, losses: Callable[[Any, Sequence[EncodedDocument]], Tensor]) -> Self:
        other = copy.copy(self)
        other.losses = losses
        return other

    @property
    def bytes_each(self) -> int:
        return torch.float32.itemsize * sum(weight.numel() for weight in self.weights)

    def check(self, examples: Sequence[Example]) -> None:
        """Stop batching unless it gives autograd's gradients, on the two that would be padded the most."""
        if not self.batched:
            return
        shortest, *others = sorted(examples, key=example_width)
        pair = [shortest, *[other for other in others if self._batch_size([other]) > 1][-1:]]
        if not self._hooks_agree(pair):
            self.batched, self.right_unpadded = False, self._hooks_agree([shortest[:1]])

    def _hooks_agree(self, batch: Sequence[Example]) -> bool:
        errors = self._zeros(len(batch))
        try:
            self._add_by_hooks(batch, errors)
        except _PartialBatchError:
            return False
        sizes = gradient_norms(errors)
        self._add_plain(batch, errors, sign=-1)
        return all(map(partial(within_rounding, dtype=self.model.dtype), gradient_norms(errors), sizes))

    def of(self, examples: Sequence[Example], done: Callable[[int], object]) -> Gradients:
        """The gradients of examples with equally many rows. `done` is called with each batch's size."""
        gradients = self._zeros(len(examples))
        for rows, batch in self.batches(examples):
            self._add(batch, {weight: whole[rows] for weight, whole in gradients.items()})
            done(len(batch))
        return gradients

    def visit_tokens(self, batch: Sequence[Example], visit: Visitor) -> None:
        """Show each token's part of the gradient, which is the outer product of the two vectors."""

        def by_matrix(layer: Any, inputs: Tensor, upstream: Tensor) -> None:
            for part in _lora_parts(layer, inputs, upstream):
                visit(*part)

        if self.right_unpadded and set(self.rules.values()) == {_add_lora}:
            with suppress(_PartialBatchError):
                return self._backward(batch, by_matrix)
        raise InputError(
            "ekfac and --top-tokens need plain LoRA layers that read every token. This run has trained "
            "embeddings or experts."
        )

    def token_products(
        self, examples: Sequence[Example], queries: Gradients, done: Callable[[int], object]
    ) -> Tensor:
        """Queries × examples × tokens. Over an example's tokens, they add up to the gradients' product."""
        count = len(next(iter(queries.values())))
        products = self.weights[0].new_zeros(
            len(examples), max(map(example_width, examples)), count, dtype=torch.float32
        )
        # Each as queries × rank × width, so that no token's whole gradient is ever made.
        flipped = {weight: each.shape[1] > each.shape[2] for weight, each in queries.items()}
        wide = {weight: each.mT.contiguous() if flipped[weight] else each for weight, each in queries.items()}

        def add(part: Tensor, weight: Tensor, inputs: Tensor, upstream: Tensor) -> None:
            narrow, broad = (inputs, upstream) if flipped[weight] else (upstream, inputs)
            through = (broad @ wide[weight].flatten(0, 1).T).view(*broad.shape[:2], count, -1)
            part[:, : inputs.shape[1]] += (through @ narrow[..., None])[..., 0]

        for rows, batch in self.batches(examples):
            self.visit_tokens(batch, partial(add, products[rows]))
            done(len(batch))
        return torch.permute(products, (2, 0, 1))

    def _zeros(self, count: int) -> Gradients:
        return {w: w.new_zeros(count, *w.shape, dtype=torch.float32) for w in self.weights}

    def batches(self, examples: Sequence[Example]) -> Iterator[tuple[slice, Sequence[Example]]]:
        """As many at a time as fit one pass, each batch with its place."""
        size = self._batch_size(examples) if self.batched else 1
        for start in range(0, len(examples), size):
            yield slice(start, start + size), examples[start : start + size]

    def _batch_size(self, examples: Sequence[Example]) -> int:
        return max(1, self.batch_tokens // (max(map(example_width, examples)) * len(examples[0])))

    def _add(self, batch: Sequence[Example], gradients: Gradients) -> None:
        if self.batched:
            try:
                return self._add_by_hooks(batch, gradients)
            except _PartialBatchError:
                self.batched = self.right_unpadded = False
        return self._add_plain(batch, gradients)

    def _add_by_hooks(self, batch: Sequence[Example], gradients: Gradients) -> None:
        def by_rule(layer: Any, inputs: Tensor, upstream: Tensor) -> None:
            self.rules[layer](layer, inputs, upstream, gradients)

        self._backward(batch, by_rule)

    @torch.enable_grad()
    def _add_plain(self, batch: Sequence[Example], gradients: Gradients, sign: int = 1) -> None:
        with ExitStack() as frozen_again:
            for weight in self.weights:
                frozen_again.callback(weight.requires_grad_().requires_grad_, False)
            for place, example in enumerate(batch):
                for row in example:
                    loss = self.losses(self.model, [row]).sum()
                    parts = torch.autograd.grad(loss, self.weights, allow_unused=True)
                    for weight, part in zip(self.weights, parts, strict=True):
                        if part is not None:  # as for an expert that no token chose
                            gradients[weight][place].add_(part, alpha=sign)

    @torch.enable_grad()
    def _backward(self, batch: Sequence[Example], visit: Callable[[Any, Tensor, Tensor], None]) -> None:
        rows = [row for example in batch for row in example]
        width = max(len(row.tokens) for row in rows)

        def watch(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
            if output.shape[:-1] not in ((len(rows), width), (len(rows) * width,)):
                raise _PartialBatchError
            if not output.requires_grad:  # the graph begins at the first trained layers
                output = output.requires_grad_().clone()
            output.register_hook(partial(add, layer, arguments[0].detach()))  # type: ignore[no-untyped-call]
            return output

        def add(layer: nn.Module, inputs: Tensor, upstream: Tensor) -> None:
            upstream = upstream.reshape(len(batch), -1, upstream.shape[-1]).float()
            visit(layer, inputs.reshape(*upstream.shape[:2], -1), upstream)

        with ExitStack() as hooks:
            for layer in self.rules:
                hooks.enter_context(layer.register_forward_hook(watch))
            loss = self.losses(self.model, rows).sum()
        loss.backward()  # type: ignore[no-untyped-call]


def gradient_norms(gradients: Gradients) -> Tensor:
    """The length of each example's gradient."""
    # Row by row first: one float32 norm of millions of numbers loses the small ones.
    rows = [torch.linalg.vector_norm(part, dim=-1).reshape(len(part), -1) for part in gradients.values()]
    return torch.cat(rows, dim=1).square().sum(dim=1).sqrt()


def example_width(example: Example) -> int:
    return max(len(row.tokens) for row in example)


def _rules(model: nn.Module) -> Iterator[tuple[nn.Module, Rule | None]]:
    """Each trained layer, with its rule if there is one."""
    for layer in model.modules():
        saved = layer.modules_to_save[ADAPTER] if isinstance(layer, ModulesToSaveWrapper) else None
        if isinstance(layer, lora.Linear):
            yield layer, _add_lora
        elif isinstance(saved, nn.Linear):
            yield layer, _add_head
        elif isinstance(saved, nn.Embedding):
            yield layer, _add_embedding
        elif saved is not None or isinstance(layer, lora.LoraLayer):
            yield layer, None


def _lora_parts(layer: Any, inputs: Tensor, upstream: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Each of the layer's two matrices, with its own input and its own output's gradient."""
    down, up, scale = layer.lora_A[ADAPTER].weight, layer.lora_B[ADAPTER].weight, layer.scaling[ADAPTER]
    inputs = inputs.float()
    yield down, inputs, upstream @ (scale * up.float())
    yield up, inputs @ (scale * down.float()).T, upstream


def _add_lora(layer: Any, inputs: Tensor, upstream: Tensor, gradients: Gradients) -> None:
    for weight, read, returned in _lora_parts(layer, inputs, upstream):
        gradients[weight].baddbmm_(returned.mT, read)


def _add_head(layer: Any, inputs: Tensor, upstream: Tensor, gradients: Gradients) -> None:
    head = layer.modules_to_save[ADAPTER]
    gradients[head.weight].baddbmm_(upstream.mT, inputs.float())
    if head.bias is not None:
        gradients[head.bias] += upstream.sum(dim=1)


def _add_embedding(layer: Any, inputs: Tensor, upstream: Tensor, gradients: Gradients) -> None:
    # The derivative of the module itself, since some scale their output and some hold a padding row still.
    embedding = layer.modules_to_save[ADAPTER]
    weight = embedding.weight.detach().float().requires_grad_()
    for total, tokens, part in zip(gradients[embedding.weight], inputs.squeeze(-1), upstream, strict=True):
        with torch.enable_grad():
            embedded = torch.func.functional_call(embedding, {"weight": weight}, tokens)
        total += torch.autograd.grad(embedded, weight, part)[0]
