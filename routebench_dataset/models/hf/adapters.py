"""Finding a PEFT adapter, and putting it on a base model without changing that model."""

import copy
import json
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from peft import PeftModel
from safetensors import SafetensorError, safe_open

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath, public_name, read_text
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.hf.pretrained import load_pretrained, load_tokenizer
from routebench_dataset.models.hf.random_qwen import RANDOM_QWEN
from routebench_dataset.models.location import Location, UnavailableError
from routebench_dataset.models.record import RECORD, TaughtRules

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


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
        """The adapter at `name`, or in its `final_model` if `name` is a run."""
        root = Location.parse(name)
        for location in (root, root / FINAL_MODEL):
            if config := location.find(CONFIG):
                break
        else:
            return None
        weights = location.find(WEIGHTS)
        if weights is None:
            raise InputError(f"{location} has no {WEIGHTS}. Pickled weights are never loaded.")
        try:
            values = json.loads(read_text(config))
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
                warnings.filterwarnings(
                    "ignore", "Could not find a config file"
                )  # it matters only for saving
                model = PeftModel.from_pretrained(
                    share_weights(base), self.folder, strict_adapter_check="error"
                )
        except (RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"The adapter {self.location} does not fit this base model: {cause}") from None
        model.routebench_taught = self.taught
        return model.eval()


def load_adapted(
    model: Any, adapter: StrPath | None, tokenizer: Any, *, device: str, dtype: str, trust_remote_code: bool
) -> tuple[Any, Any, str]:
    """The model, tokenizer and public name of a base model, of an adapter, or of one on the other."""
    named = isinstance(model, str | Path)
    name = model if named else model.name_or_path or type(model).__name__
    found = Adapter.find(adapter) if adapter else None
    if adapter and found is None:
        raise InputError(
            f"{adapter} has no {CONFIG}, in itself or in {FINAL_MODEL}/, so it is not an adapter."
        )
    if found is None and named and model != RANDOM_QWEN:
        # Offline, nothing says whether a cached model has an adapter's files. Loading it will tell.
        with suppress(UnavailableError):
            found = Adapter.find(model)
    if found and not adapter:
        if not found.base:
            raise InputError(f"{model} does not name its base model. Give that as MODEL, with --adapter.")
        model = found.base
    if tokenizer is None and found and found.location.find("tokenizer_config.json"):
        tokenizer = load_tokenizer(found.location, trust_remote_code)

    if named:
        multimodal = bool(found and found.multimodal)
        model, own_tokenizer = load_pretrained(
            model, device=device, dtype=dtype, trust_remote_code=trust_remote_code, multimodal=multimodal
        )
        tokenizer = own_tokenizer if tokenizer is None else tokenizer
    elif tokenizer is None:
        if not model.name_or_path:
            raise InputError("This model was not loaded by name, so pass its tokenizer as `tokenizer`.")
        tokenizer = load_tokenizer(Location.parse(model.name_or_path), trust_remote_code)
    label = " + ".join(public_name(part) for part in (name, adapter) if part)
    return found.attach(model) if found else model, tokenizer, label


def share_weights(model: Any) -> Any:
    """New modules around the same tensors.

    PEFT rewires the model that it is given, and `unload` keeps trained embeddings, so it only gets copies.
    """
    shared = {id(buffer): buffer for buffer in model.buffers()}
    for parameter in model.parameters():
        shared[id(parameter)] = type(parameter)(parameter.data, requires_grad=False)
    return copy.deepcopy(model, shared)
