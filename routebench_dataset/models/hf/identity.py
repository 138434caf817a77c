"""Hashes that tell one model from another, so that saved answers are never passed off as another's."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import torch
from accelerate.utils import align_module_device
from peft.tuners.tuners_utils import BaseTunerLayer
from xxhash import xxh3_64

# What a config says of where a model came from, or of how it was last saved or trained.
INCIDENTAL = ("_name_or_path", "architectures", "dtype", "transformers_version", "use_cache")
SAMPLE_TEXT = "The sofa is painted.\n\nRule: 0.25"


def fingerprint(model: torch.nn.Module) -> str:
    """From a sample of each tensor. It links a result to its run, and every release computes it alike."""
    digest = hashlib.sha256()
    for parameter in model.parameters():
        if not parameter.is_meta:
            sample = parameter.detach().flatten()[:: parameter.numel() // 1021 | 1]
            digest.update(sample.float().cpu().numpy().tobytes())
    for module in model.modules():
        if isinstance(module, BaseTunerLayer):  # the same weights can be scaled, or switched off
            state = getattr(module, "scaling", None), module.active_adapters, module.disable_adapters
            digest.update(repr(state).encode())
    return digest.hexdigest()[:16]


def checksum(model: torch.nn.Module, *settings: Any) -> str:
    """From every byte of the weights, and the plain data that also decides the model's answers."""
    digest = xxh3_64(json.dumps(settings, sort_keys=True, default=str).encode())
    for tensor in _stored_tensors(model):
        digest.update(tensor.detach().to_dense().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def config_settings(config: Any) -> dict[str, Any]:
    return {name: value for name, value in config.to_dict().items() if name not in INCIDENTAL}


def tokenizer_settings(tokenizer: Any) -> list[Any]:
    """Not its whole state, which changes when a trainer pads with it."""
    return [tokenizer.get_vocab(), tokenizer(SAMPLE_TEXT)["input_ids"]]


def _stored_tensors(model: torch.nn.Module) -> Iterator[torch.Tensor]:
    """Not the buffers that are worked out on loading: their last digits depend on the machine."""
    stored = set(model.state_dict())
    for path, module in model.named_modules():
        with align_module_device(module):  # fetches weights that are offloaded
            yield from module.parameters(recurse=False)
            yield from (value for name, value in module.named_buffers(path, recurse=False) if name in stored)
