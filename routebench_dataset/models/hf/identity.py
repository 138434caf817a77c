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
INCIDENTAL = ("_name_or_path", "architectures", "dtype", "transformers_version", "use_cache", "routebench")
SAMPLE_TEXT = "The sofa is painted.\n\nRule: 0.25"


def fingerprint(model: torch.nn.Module) -> str:
    """From a sample of each tensor. It links a result to its run, and every release computes it alike."""
    digest = hashlib.sha256()
    for parameter in model.parameters():
        if not parameter.is_meta:
            digest.update(_sample(parameter).float().numpy().tobytes())
    for module in model.modules():
        if isinstance(module, BaseTunerLayer):  # the same weights can be scaled, or switched off
            state = getattr(module, "scaling", None), module.active_adapters, module.disable_adapters
            digest.update(repr(state).encode())
    return digest.hexdigest()[:16]


def base_fingerprint(model: Any) -> str | None:
    """The same for one base model in float32 and bfloat16, under any head, and with or without an adapter.

    None if its weights are not all there to see: offloaded, quantised, in float16, or merged with an adapter.
    """
    if any(isinstance(module, BaseTunerLayer) and module.merged for module in model.modules()):
        return None
    adapters, samples = set(getattr(model, "peft_config", ())), set()
    for name, parameter in model.get_decoder().named_parameters(remove_duplicate=False):
        if adapters.isdisjoint(name.split(".")):
            if parameter.is_meta or parameter.dtype not in (torch.float32, torch.bfloat16):
                return None
            samples.add(_sample(parameter).bfloat16().float().numpy().tobytes())
    return xxh3_64(b"".join(sorted(samples))).hexdigest()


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


def _sample(parameter: torch.Tensor) -> torch.Tensor:
    return parameter.detach().flatten()[:: parameter.numel() // 1021 | 1].cpu()


def _stored_tensors(model: torch.nn.Module) -> Iterator[torch.Tensor]:
    """Not the buffers that are worked out on loading: their last digits depend on the machine."""
    stored = set(model.state_dict())
    for path, module in model.named_modules():
        with align_module_device(module):  # fetches weights that are offloaded
            yield from module.parameters(recurse=False)
            yield from (value for name, value in module.named_buffers(path, recurse=False) if name in stored)
