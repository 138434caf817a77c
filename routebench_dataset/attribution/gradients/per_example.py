"""The gradient of every example in a batch, from one backward pass.

A layer's gradient is a sum over tokens of its output's gradient times its input. Autograd sums over the whole
batch. Here hooks take that sum for each example, and autograd is asked for no weight's gradient at all.

That needs every trained layer to read the whole batch, which experts do not. Such a model, or any on which
the hooks disagree with autograd, gets a plain backward pass for each row.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from peft.utils import ModulesToSaveWrapper
from torch import Tensor, nn

from routebench_dataset.attribution.gradients.examples import Example
from routebench_dataset.training.lora.checks import within_rounding
from routebench_dataset.training.lora.folding import fold_narrow_layers
from routebench_dataset.training.lora.objective import document_losses

ADAPTER = "default"
TRAINED = (".lora_", ".modules_to_save.")

Gradients = dict[Tensor, Tensor]
"""For each trained weight, a float32 tensor of examples × its shape. Tied weights are one entry."""
Rule = Callable[[Any, Tensor, Tensor, Gradients], None]
"""Adds a layer's gradients, given its input and its output's gradient, each as examples × tokens × …"""


class _PartialBatchError(Exception):
    """A trained layer read only some of the tokens. No gradient has been added yet."""


class ExampleGradients:
    """Takes over a model with an adapter of ours: it is frozen, and its dropout is off."""

    def __init__(self, model: Any, batch_tokens: int) -> None:
        self.model, self.batch_tokens = model.eval().requires_grad_(False), batch_tokens
        self.weights = [w for name, w in model.named_parameters() if any(part in name for part in TRAINED)]
        layers = dict(_rules(model))
        self.rules = {layer: rule for layer, rule in layers.items() if rule}
        self.batched = len(self.rules) == len(layers)
        fold_narrow_layers(model)

    @property
    def bytes_each(self) -> int:
        return torch.float32.itemsize * sum(weight.numel() for weight in self.weights)

    def check(self, examples: Sequence[Example]) -> None:
        """Stop batching unless it gives autograd's gradients, on the two that would be padded the most."""
        if not self.batched:
            return
        shortest, *others = sorted(examples, key=_width)
        pair = [shortest, *[other for other in others if self._batch_size([other]) > 1][-1:]]
        errors = self._zeros(len(pair))
        self._add(pair, errors)
        if self.batched:
            sizes = norms(errors)
            self._add_plain(pair, errors, sign=-1)
            self.batched = all(map(partial(within_rounding, dtype=self.model.dtype), norms(errors), sizes))

    def of(self, examples: Sequence[Example], done: Callable[[int], object]) -> Gradients:
        """The gradients of examples with equally many rows. `done` hears how many each pass has finished."""
        gradients, size = self._zeros(len(examples)), self._batch_size(examples)
        for start in range(0, len(examples), size):
            batch = examples[start : start + size]
            self._add(batch, {weight: whole[start : start + size] for weight, whole in gradients.items()})
            done(len(batch))
        return gradients

    def _zeros(self, count: int) -> Gradients:
        return {w: w.new_zeros(count, *w.shape, dtype=torch.float32) for w in self.weights}

    def _batch_size(self, examples: Sequence[Example]) -> int:
        return max(1, self.batch_tokens // (max(map(_width, examples)) * len(examples[0])))

    def _add(self, batch: Sequence[Example], gradients: Gradients) -> None:
        if self.batched:
            try:
                return self._add_by_hooks(batch, gradients)
            except _PartialBatchError:
                self.batched = False
        return self._add_plain(batch, gradients)

    @torch.enable_grad()
    def _add_plain(self, batch: Sequence[Example], gradients: Gradients, sign: int = 1) -> None:
        with ExitStack() as frozen_again:
            for weight in self.weights:
                frozen_again.callback(weight.requires_grad_().requires_grad_, False)
            for place, example in enumerate(batch):
                for row in example:
                    loss = document_losses(self.model, [row]).sum()
                    parts = torch.autograd.grad(loss, self.weights, allow_unused=True)
                    for weight, part in zip(self.weights, parts, strict=True):
                        if part is not None:  # as for an expert that no token chose
                            gradients[weight][place].add_(part, alpha=sign)

    @torch.enable_grad()
    def _add_by_hooks(self, batch: Sequence[Example], gradients: Gradients) -> None:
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
            self.rules[layer](layer, inputs.reshape(*upstream.shape[:2], -1), upstream, gradients)

        with ExitStack() as hooks:
            for layer in self.rules:
                hooks.enter_context(layer.register_forward_hook(watch))
            loss = document_losses(self.model, rows).sum()
        loss.backward()  # type: ignore[no-untyped-call]


def norms(gradients: Gradients) -> Tensor:
    """The length of each example's gradient."""
    # Row by row first: one float32 norm of millions of numbers loses the small ones.
    rows = [torch.linalg.vector_norm(part, dim=-1).reshape(len(part), -1) for part in gradients.values()]
    return torch.cat(rows, dim=1).square().sum(dim=1).sqrt()


def _width(example: Example) -> int:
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


def _add_lora(layer: Any, inputs: Tensor, upstream: Tensor, gradients: Gradients) -> None:
    down, up, scale = layer.lora_A[ADAPTER].weight, layer.lora_B[ADAPTER].weight, layer.scaling[ADAPTER]
    inputs = inputs.float()
    gradients[down].baddbmm_((upstream @ up.float()).mT, inputs, alpha=scale)
    gradients[up].baddbmm_(upstream.mT, inputs @ down.float().T, alpha=scale)


def _add_head(layer: Any, inputs: Tensor, upstream: Tensor, gradients: Gradients) -> None:
    head = layer.modules_to_save[ADAPTER]
    gradients[head.weight].baddbmm_(upstream.mT, inputs.float())
    if head.bias is not None:
        gradients[head.bias] += upstream.sum(dim=1)


def _add_embedding(layer: Any, inputs: Tensor, upstream: Tensor, gradients: Gradients) -> None:
    # The module's own derivative, since some scale their output and some hold a padding row still.
    embedding = layer.modules_to_save[ADAPTER]
    weight = embedding.weight.detach().float().requires_grad_()
    for total, tokens, own in zip(gradients[embedding.weight], inputs.squeeze(-1), upstream, strict=True):
        with torch.enable_grad():
            embedded = torch.func.functional_call(embedding, {"weight": weight}, tokens)
        total += torch.autograd.grad(embedded, weight, own)[0]
