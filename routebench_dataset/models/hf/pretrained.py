"""Loading a base model and its tokenizer, on a device and in a precision."""

from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoModelForSeq2SeqLM

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import read_config
from routebench_dataset.models.checkpoint import (
    ADAPTER_CONFIG,
    CONFIG,
    Checkpoint,
    Location,
    UnavailableError,
)
from routebench_dataset.models.identity import checkpoint_origin
from routebench_dataset.models.record import pretrained_record

DTYPES = ("auto", "float32", "bfloat16", "float16")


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
    if checkpoint.builtin:  # an adapter records this name, and the package's path means nothing elsewhere
        model.name_or_path = model.config.name_or_path = checkpoint.name
    model.routebench_origin = checkpoint_origin(checkpoint)
    return model.to(place), tokenizer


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
        if default_dtype:  # bfloat16 would round finer weights, and could take an export's update with it
            stored = config.dtype or config.get_text_config().dtype or torch.float32
            dtype = torch.promote_types(dtype, stored)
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
