"""LoRA on each linear layer where PEFT allows it, in mixtures of experts and state-space models too."""

import warnings
from dataclasses import replace
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners import lora
from torch import nn

from routebench_dataset.errors import InputError

# PEFT refuses LoRA on these models' `out_proj`. Their scan reads the weights of such layers without calling
# them, so an update would have no effect.
STATE_SPACE_MODELS = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")
READ_BY_THE_SCAN = ["dt_proj", "out_proj", "x_proj"]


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
