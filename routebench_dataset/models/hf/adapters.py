"""Finding a PEFT adapter, and putting it on a base model without changing that model."""

import copy
import re
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

import torch
from peft import PeftModel
from safetensors import SafetensorError, safe_open

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath, public_name, read_config
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.base_files import BASE_RECORD, changed_files, files_of, read_base_record
from routebench_dataset.models.builtin import local_folder
from routebench_dataset.models.checkpoint import (
    ADAPTER_CONFIG,
    Checkpoint,
    find_marked,
    pretrained_checkpoint,
)
from routebench_dataset.models.hf.pretrained import load_pretrained, load_tokenizer
from routebench_dataset.models.hf.supported import check_adapter
from routebench_dataset.models.location import Location
from routebench_dataset.models.record import RECORD, TaughtRules
from routebench_dataset.progress import say

WEIGHTS = "adapter_model.safetensors"
PLAIN_STARTS = (True, False, "gaussian")
WRAPPERS = re.compile(r"^base_model\.model\.|\.(base_layer|original_module|token_adapter)(?=\.)")
"""What PEFT adds to the name of a base model's weight."""
DUPLICATES = re.compile(r"\.(modules_to_save\.(weight|bias)|token_adapter\.trainable_tokens_delta)$")


@dataclass(frozen=True)
class Adapter:
    location: Location
    folder: Path
    """A local copy."""
    base: str | None
    config: dict[str, Any]
    shapes: dict[str, list[int]]
    """Of its weights, by their names in the base model."""
    taught: TaughtRules | None
    base_files: dict[str, str]
    """The checksums of its base, if we trained it on a model in a folder."""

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
        values = read_config(location.require(ADAPTER_CONFIG))
        try:
            with safe_open(weights, "pt") as file:
                shapes = {WRAPPERS.sub("", key): file.get_slice(key).get_shape() for key in list(file.keys())}
        except SafetensorError as error:
            raise InputError(f"The adapter {location} is damaged: {error}.") from None
        check_adapter(values)
        base = values.get("base_model_name_or_path")
        if base and values.get("revision") and not Path(base).is_dir():
            base = f"{base}@{values['revision']}"
        record = location.find(RECORD)
        taught = TaughtRules.read(record) if record else None
        base_files = read_base_record(location.find(BASE_RECORD))
        return cls(location, weights.parent, base, values, shapes, taught, base_files)

    @property
    def multimodal(self) -> bool:
        """Trained on a vision-language class. On the text class its weights would match nothing."""
        return any(".language_model." in name for name in self.shapes)

    def attach(self, base: Any) -> Any:
        """`base` stays as it is. A plain LoRA shares with it every tensor that it does not replace."""
        # Other kinds may rework the base weights as they start, and OLoRA does so in place.
        plain = (
            self.config["peft_type"] == "LORA" and self.config.get("init_lora_weights", True) in PLAIN_STARTS
        )
        return self.attach_in_place(share_weights(base) if plain else copy.deepcopy(base))

    def attach_in_place(self, base: Any) -> Any:
        self._check_base(base)
        resized = _resize_vocabulary(base, self._vocabulary(base))
        try:
            with warnings.catch_warnings(), ExitStack() as hooks:
                # That file matters only for saving.
                warnings.filterwarnings("ignore", "Could not find a config file")
                hooks.enter_context(base.register_load_state_dict_pre_hook(_drop_duplicates))
                for module in base.modules():
                    hooks.enter_context(module.register_load_state_dict_pre_hook(_copy_before_loading))
                model = PeftModel.from_pretrained(base, self.folder, strict_adapter_check="error")
        except (RuntimeError, ValueError, LookupError) as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"The adapter {self.location} does not fit this base model: {cause}") from None
        if resized and any(layer.weight.isnan().any() for layer in _token_layers(model)):
            raise InputError(
                f"The adapter {self.location} adds tokens, and lacks some of their weights, which would be "
                "random. Save it with save_embedding_layers=True."
            )
        model.routebench_taught = self.taught
        return model.eval()

    def _check_base(self, base: Any) -> None:
        """A user may choose another base, but the adapter's own must not have been replaced."""
        if not (changed := self.base_files and changed_files(self.base_files, files_of(base))):
            return
        own, given = local_folder(self.base or ""), local_folder(base.name_or_path)
        if own and given and own.samefile(given):
            raise InputError(
                f"{self.base} has changed ({changed}) since the adapter {self.location} was trained on it. "
                f"Put the old model back. To use this one all the same, remove the adapter's {BASE_RECORD}."
            )
        say(f"Warning: the adapter {self.location} was trained on a base model with another {changed}.")

    def _vocabulary(self, base: Any) -> int:
        """How many tokens the model had when the adapter was trained."""
        layers = _token_layers(base)
        for name, module in base.named_modules():
            if module in layers and f"{name}.weight" in self.shapes:
                return self.shapes[f"{name}.weight"][0]
        trained = self.config.get("trainable_token_indices") or self.config.get("token_indices") or []
        indices = chain(*trained.values()) if isinstance(trained, dict) else trained
        return max(len(layers[0].weight), 1 + int(max(indices, default=0)))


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
        return found.attach_in_place(base) if found else base, tokenizer, label
    if tokenizer is None:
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
    shared = {id(buffer): buffer.detach() for buffer in model.buffers()}
    for parameter in model.parameters():
        shared[id(parameter)] = type(parameter)(parameter.data, requires_grad=False)
    return copy.deepcopy(model, shared)


def _copy_before_loading(module: torch.nn.Module, loading: dict[str, Any], prefix: str, *_: Any) -> None:
    """An adapter may hold biases or embeddings of the base model, and loading writes over them in place."""
    for name, tensor in chain(module.named_parameters(recurse=False), module.named_buffers(recurse=False)):
        if prefix + name in loading:
            tensor.data = tensor.data.clone()


def _drop_duplicates(module: torch.nn.Module, loading: dict[str, Any], *_: Any) -> None:
    """With the embeddings, PEFT saves what it trained in them twice, and then has no place for the second."""
    for name in list(filter(DUPLICATES.search, loading)):
        del loading[name]


def _resize_vocabulary(model: Any, size: int) -> bool:
    """New rows are NaN, so that any which the adapter does not fill can be found."""
    known = len(model.get_input_embeddings().weight)
    if size != known:
        model.resize_token_embeddings(size, mean_resizing=False)
        for layer in _token_layers(model):
            layer.weight.data[known:] = torch.nan
    return size != known


def _token_layers(model: Any) -> list[Any]:
    return [
        layer for layer in (model.get_input_embeddings(), model.get_output_embeddings()) if layer is not None
    ]
