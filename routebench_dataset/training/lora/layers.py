"""Adding LoRA to a model, speeding it up on a CPU, and checking with trial passes that it can be trained."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners import lora
from torch import Tensor, nn

from routebench_dataset.errors import InputError
from routebench_dataset.training.lora.objective import EncodedDocument, document_losses

# PEFT refuses LoRA on these models' `out_proj`. Their scan reads the weights of such layers without calling
# them, so an update would have no effect.
STATE_SPACE_MODELS = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")
READ_BY_THE_SCAN = ["dt_proj", "out_proj", "x_proj"]
# Folding pays for the gradient of the whole matrix. It is worth that up to this many times LoRA's parameters.
BREAK_EVEN = 6
TRIAL_TOKENS = 8


def add_lora(base: Any, config: LoraConfig) -> Any:
    """As `get_peft_model`, which rewires `base`."""
    kind = base.config.model_type
    if excluded := READ_BY_THE_SCAN * (kind in STATE_SPACE_MODELS) + _linear_routers(base):
        config = replace(config, exclude_modules=excluded)
    try:
        if config.lora_dropout and _has_stacked_experts(base):
            return _with_dropout_where_possible(base, config)
        return get_peft_model(base, config)
    except (ValueError, NotImplementedError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"PEFT cannot put LoRA on this {kind} model: {cause}") from None


def weights_per_rank(model: Any) -> int:
    """LoRA's parameters at rank 1. Only PEFT knows which experts it adapts, so this rewires `model`."""
    with torch.device("meta"), warnings.catch_warnings(action="ignore"):
        adapted = add_lora(model.to("meta"), LoraConfig(r=1, target_modules="all-linear"))
    return sum(weight.numel() for weight in adapted.parameters() if weight.requires_grad)


def _linear_routers(model: nn.Module) -> list[str]:
    """Llama 4's is an `nn.Linear` that also chooses the experts, and LoRA cannot add to a choice."""
    return [
        name
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and "Router" in type(module).__name__
    ]


def _has_stacked_experts(model: nn.Module) -> bool:
    return any("expert" in name and weight.ndim == 3 for name, weight in model.named_parameters())


def _with_dropout_where_possible(base: Any, config: LoraConfig) -> Any:
    """An update of the experts or a router is added to their weights, so its input cannot be dropped."""
    model = get_peft_model(base, replace(config, lora_dropout=0.0))
    for layer in [layer for layer in model.modules() if isinstance(layer, lora.Linear)]:
        layer.lora_dropout["default"] = nn.Dropout(config.lora_dropout)
    saved = model.peft_config["default"]
    if not saved.target_parameters:  # with any, PEFT would refuse to load a config that has dropout
        saved.lora_dropout = config.lora_dropout
    return model


@torch.no_grad()
def fold_narrow_layers(model: nn.Module) -> None:
    """Speed up the narrow LoRA layers on a CPU, if the logits stay the same. The model must be in eval mode.

    PEFT computes `W x + scale · B (A x)`: three products and two more passes over the activations. For a
    narrow layer it is cheaper to make `W + scale · B A` first. The parameters, and so the saved adapter,
    stay PEFT's.
    """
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


def within_rounding(error: Tensor, size: Tensor, dtype: torch.dtype) -> bool:
    """Whether two results share half of their digits, given the norms of their difference and of one."""
    return bool(error <= size * torch.finfo(dtype).eps ** 0.5)


@contextmanager
def refusing(problem: str) -> Iterator[None]:
    """Around the first calls into a model, whose code can fail in any way under PEFT or TRL."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        mend = "a larger device" if isinstance(error, torch.OutOfMemoryError) else "another base model"
        raise InputError(f"{problem} ({type(error).__name__}: {cause}). Use {mend}.") from error


def check_backward(model: Any, document: EncodedDocument) -> None:
    """One forward and backward pass, which leaves no gradient behind."""
    start = EncodedDocument(document.tokens[:TRIAL_TOKENS], document.weights[:TRIAL_TOKENS])
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    torch.autograd.grad(document_losses(model, [start]).sum(), trained, allow_unused=True)


@torch.no_grad()
def padding_matters(model: Any, documents: Sequence[EncodedDocument], dtype: torch.dtype) -> bool:
    """Whether padding changes the shortest document's logits, as under a length-scaled RoPE."""
    shortest = min((document.tokens for document in documents), key=len)
    padding = [0] * (max(len(document.tokens) for document in documents) - len(shortest))
    alone, padded = (
        model(input_ids=torch.tensor([row], device=model.device), use_cache=False)
        .logits[0, : len(shortest)]
        .float()
        for row in (shortest, shortest + padding)
    )
    # Logits that are not finite are left for training to report.
    error, size = ((values.nan_to_num(0, 0, 0)).norm() for values in (padded - alone, alone))
    return not within_rounding(error, size, dtype)
