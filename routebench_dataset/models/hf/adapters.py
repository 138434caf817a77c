"""Finding a PEFT adapter, and putting it on a base model without changing that model."""

import copy
import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from peft import PeftModel
from safetensors import SafetensorError, safe_open

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath, public_name, read_text
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.checkpoint import (
    ADAPTER_CONFIG,
    Checkpoint,
    find_marked,
    pretrained_checkpoint,
)
from routebench_dataset.models.hf.pretrained import load_pretrained, load_tokenizer
from routebench_dataset.models.location import Location
from routebench_dataset.models.record import RECORD, TaughtRules

WEIGHTS = "adapter_model.safetensors"


@dataclass(frozen=True)
class Adapter:
    location: Location
    folder: Path
    """A local copy."""
    base: str | None
    multimodal: bool
    """Trained on a vision-language class. On the text class its weights would match nothing."""
    taught: TaughtRules | None

    @classmethod
    def find(cls, name: StrPath) -> Self | None:
        """The adapter at `name`, or its final one if `name` is a run."""
        location = find_marked(Location.parse(name), ADAPTER_CONFIG)
        return cls.read(location) if location else None

    @classmethod
    def read(cls, location: Location) -> Self:
        weights = location.find(WEIGHTS)
        if weights is None:
            raise InputError(f"{location} has no {WEIGHTS}. Pickled weights are never loaded.")
        try:
            values = json.loads(read_text(location.require(ADAPTER_CONFIG)))
            with safe_open(weights, "pt") as file:
                multimodal = any(".language_model." in key for key in list(file.keys()))
        except (json.JSONDecodeError, SafetensorError) as error:
            raise InputError(f"The adapter {location} is damaged: {error}.") from None
        base = values.get("base_model_name_or_path")
        if base and values.get("revision") and not Path(base).is_dir():
            base = f"{base}@{values['revision']}"
        record = location.find(RECORD)
        return cls(location, weights.parent, base, multimodal, TaughtRules.read(record) if record else None)

    def attach(self, base: Any) -> Any:
        try:
            with warnings.catch_warnings():
                # That file matters only for saving.
                warnings.filterwarnings("ignore", "Could not find a config file")
                model = PeftModel.from_pretrained(
                    share_weights(base), self.folder, strict_adapter_check="error"
                )
        except (RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"The adapter {self.location} does not fit this base model: {cause}") from None
        model.routebench_taught = self.taught
        return model.eval()


def load_adapted(
    model: Checkpoint | torch.nn.Module,
    adapter: StrPath | None,
    tokenizer: Any,
    *,
    device: str,
    dtype: str,
    trust_remote_code: bool,
) -> tuple[Any, Any, str]:
    """The model, tokenizer and public name of a base model, of an adapter, or of one on the other."""
    name = model.name if isinstance(model, Checkpoint) else str(model.name_or_path)
    label = " + ".join(public_name(part) for part in (name or type(model).__name__, adapter) if part)
    base, found = _base_and_adapter(model, adapter)
    if tokenizer is None and found and found.location.find("tokenizer_config.json"):
        tokenizer = load_tokenizer(Checkpoint(label, "adapter", found.location), trust_remote_code)
    if isinstance(base, Checkpoint):
        multimodal = bool(found and found.multimodal)
        base, own_tokenizer = load_pretrained(
            base, device=device, dtype=dtype, trust_remote_code=trust_remote_code, multimodal=multimodal
        )
        tokenizer = own_tokenizer if tokenizer is None else tokenizer
    elif tokenizer is None:
        if not name:
            raise InputError("This model was not loaded by name, so pass its tokenizer as `tokenizer`.")
        tokenizer = load_tokenizer(pretrained_checkpoint(name), trust_remote_code)
    return found.attach(base) if found else base, tokenizer, label


def _base_and_adapter(
    model: Checkpoint | torch.nn.Module, adapter: StrPath | None
) -> tuple[Checkpoint | torch.nn.Module, Adapter | None]:
    if adapter:
        if found := Adapter.find(adapter):
            return model, found
        raise InputError(
            f"{adapter} has no {ADAPTER_CONFIG}, in itself or in {FINAL_MODEL}/, so it is not an adapter."
        )
    if not isinstance(model, Checkpoint) or model.kind != "adapter":
        return model, None
    found = Adapter.read(model.location)
    if not found.base:
        raise InputError(f"{model.name} does not name its base model. Give that as MODEL, with --adapter.")
    return pretrained_checkpoint(found.base), found


def share_weights(model: Any) -> Any:
    """New modules around the same tensors.

    PEFT rewires the model that it is given, and `unload` keeps trained embeddings, so it only gets copies.
    """
    shared = {id(buffer): buffer for buffer in model.buffers()}
    for parameter in model.parameters():
        shared[id(parameter)] = type(parameter)(parameter.data, requires_grad=False)
    return copy.deepcopy(model, shared)
