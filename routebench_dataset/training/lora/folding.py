"""A quicker way through the LoRA layers of a small model on a CPU.

PEFT computes `W x + scale · B (A x)`: three products and two more passes over the activations. For a narrow
layer it is cheaper to make `W + scale · B A` first. The parameters, and so the saved adapter, stay PEFT's.
"""

from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn

from routebench_dataset.training.lora.checks import TRIAL_TOKENS, within_rounding

# Folding pays for the gradient of the whole matrix. It is worth that up to this many times LoRA's parameters.
BREAK_EVEN = 6


@torch.no_grad()
def fold_narrow_layers(model: nn.Module) -> None:
    """Change the layers that gain by it, if the logits stay the same. The model must be in eval mode."""
    layers = {
        n: layer for n, layer in model.named_modules() if isinstance(layer, lora.Linear) and _gains(layer)
    }
    if not layers:
        return
    # A new adapter's update is zero, which would hide any difference.
    generator = torch.Generator().manual_seed(0)
    updates = {
        f"{name}.lora_B.default.weight": _random_update(layer, generator) for name, layer in layers.items()
    }
    inputs = {"input_ids": torch.arange(TRIAL_TOKENS)[None], "use_cache": False}
    plain = torch.func.functional_call(model, updates, kwargs=inputs).logits
    for layer in layers.values():
        layer.forward = partial(_folded_forward, layer)
    folded = torch.func.functional_call(model, updates, kwargs=inputs).logits
    if not within_rounding((folded - plain).norm(), plain.norm(), torch.float32):
        for layer in layers.values():
            del layer.forward


def _random_update(layer: Any, generator: torch.Generator) -> Tensor:
    size: float = 0.1 / (layer.scaling["default"] * layer.r["default"] ** 0.5)
    return size * torch.randn(layer.lora_B["default"].weight.shape, generator=generator)


def _gains(layer: Any) -> bool:
    base, weight = layer.base_layer, layer.base_layer.weight
    # Dropout would have to reach the update alone, and bfloat16 would round a small update away.
    same = isinstance(layer.lora_dropout["default"], nn.Identity) and weight.dtype == torch.float32
    narrow = weight.numel() <= BREAK_EVEN * layer.r["default"] * sum(weight.shape)
    return type(base) is nn.Linear and weight.is_cpu and same and narrow


def _folded_forward(layer: Any, inputs: Tensor) -> Tensor:
    base, down, up = layer.base_layer, layer.lora_A["default"], layer.lora_B["default"]
    weight = torch.addmm(base.weight, up.weight, down.weight, alpha=layer.scaling["default"])
    return nn.functional.linear(inputs, weight, base.bias)
