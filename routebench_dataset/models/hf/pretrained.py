"""Loading a base model and its tokenizer, and the hashes that tell it from another."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
import transformers
from accelerate.utils import align_module_device
from peft.tuners.tuners_utils import BaseTunerLayer
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoModelForSeq2SeqLM
from xxhash import xxh3_64

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import read_config
from routebench_dataset.models.checkpoint import (
    ADAPTER_CONFIG,
    CONFIG,
    Checkpoint,
    Location,
    UnavailableError,
)
from routebench_dataset.models.record import KEY, Origin, base_files, pretrained_record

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


DTYPES = ("auto", "float32", "bfloat16", "float16")


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use the device {name!r}: {str(error).splitlines()[0]}") from None


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    """By default bfloat16 on a GPU that has it, and float32 elsewhere, where half precision is slow."""
    check_choice("dtype", name, DTYPES)
    if name == "auto":
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float32
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def load_pretrained(
    checkpoint: Checkpoint,
    *,
    device: str = "auto",
    dtype: str = "auto",
    trust_remote_code: bool = False,
    multimodal: bool = False,
) -> tuple[Any, Any]:
    """A model and its tokenizer. `multimodal` asks for the vision-language class, as some adapters need."""
    place = choose_device(device)
    precision = choose_dtype(dtype, place)
    if checkpoint.builtin and checkpoint.builtin.make:
        model, tokenizer = checkpoint.builtin.make()
        model.to(precision)
    else:
        # transformers posts the name of a model without safetensors to a conversion service, but not if it
        # is asked for a commit.
        checkpoint = checkpoint.pinned()
        model = _read_model(checkpoint.location, precision, dtype == "auto", trust_remote_code, multimodal)
        tokenizer = load_tokenizer(checkpoint, trust_remote_code)
    if checkpoint.builtin:  # an adapter records this name, and the package's own path means nothing elsewhere
        model.name_or_path = model.config.name_or_path = checkpoint.name
    model.routebench_origin = checkpoint_origin(checkpoint)
    return model.to(place), tokenizer


def _read_model(
    location: Location, dtype: torch.dtype, default_dtype: bool, trust_remote_code: bool, multimodal: bool
) -> Any:
    config_file = location.find(CONFIG)
    if config_file is None:
        raise InputError(f"{location} has no {CONFIG}, so it is not a model that loads by itself.")
    if not location.is_local and location.cached(ADAPTER_CONFIG):  # transformers would load its base instead
        raise InputError(f"{location} holds an adapter, so it cannot be a base model.")
    record = pretrained_record(read_config(config_file), location)
    arguments = location.arguments | {"trust_remote_code": trust_remote_code}
    try:
        config = AutoConfig.from_pretrained(**arguments)
        if default_dtype and hasattr(config, KEY):  # bfloat16 could round an export's merged update away
            dtype = torch.promote_types(dtype, config.dtype or dtype)
        causal = AutoModelForImageTextToText if multimodal else AutoModelForCausalLM
        model, report = (AutoModelForSeq2SeqLM if config.is_encoder_decoder else causal).from_pretrained(
            **arguments, dtype=dtype, use_safetensors=True, output_loading_info=True
        )
    except (OSError, ValueError, RecursionError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{location} brings its own code. To run it, pass --trust-remote-code."
            ) from None
        raise UnavailableError(f"Cannot load {location}: {str(error).splitlines()[0]}") from None
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{location} lacks {len(missing)} weights, such as {missing[0]}. They would be random."
        )
    model.routebench_record = record
    return model


def checkpoint_origin(checkpoint: Checkpoint) -> Origin:
    """That of a pinned checkpoint, with its weights unread."""
    location = checkpoint.location
    if checkpoint.builtin:
        return Origin(checkpoint.name, files=base_files(checkpoint.name))
    if location.is_local:
        return Origin(location.arguments["pretrained_model_name_or_path"], files=base_files(location.root))
    return Origin(str(replace(location, revision=None)), location.revision)


def loaded_origin(model: Any) -> Origin | None:
    """For a model that `load_pretrained` loaded, its source as it was then."""
    return getattr(model, "routebench_origin", None)


def origin_of(base: Any) -> Origin:
    """What an adapter records of the base that it is trained on."""
    origin = loaded_origin(base) or Origin(base.name_or_path, files=base_files(base.name_or_path))
    return replace(origin, weights=base_fingerprint(base))


def hub_source(model: Any) -> Location | None:
    """For a model that `load_pretrained` took from the Hub, its exact commit."""
    origin = loaded_origin(model)
    return Location.parse(str(origin)) if origin and origin.commit else None


def load_tokenizer(checkpoint: Checkpoint, trust_remote_code: bool = False) -> Any:
    if checkpoint.builtin and checkpoint.builtin.make:
        return checkpoint.builtin.make()[1]
    location = checkpoint.location
    # Without its files, `AutoTokenizer` returns an empty tokenizer rather than an error.
    if not any(location.find(file) for file in ("tokenizer_config.json", "tokenizer.json", "vocab.json")):
        raise InputError(f"{location} has no tokenizer files. Save the tokenizer beside the model.")
    return transformers.AutoTokenizer.from_pretrained(
        **location.arguments, trust_remote_code=trust_remote_code
    )
