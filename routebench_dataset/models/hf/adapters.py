"""Finding a PEFT adapter, checking that a base model is the one it was trained on, and putting it on that."""

import copy
import re
import warnings
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, Self, cast

import torch
from peft import PeftModel
from safetensors import SafetensorError, safe_open

from routebench_dataset.errors import InputError, check_allowed
from routebench_dataset.files import StrPath, public_name, read_config
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.checkpoint import (
    ADAPTER_CONFIG,
    Checkpoint,
    Location,
    UnavailableError,
    find_marked,
    pretrained_checkpoint,
)
from routebench_dataset.models.hf.pretrained import load_pretrained, load_tokenizer
from routebench_dataset.models.hf.supported import check_adapter
from routebench_dataset.models.identity import (
    Origin,
    base_files,
    base_fingerprint,
    changed_files,
    checkpoint_origin,
    loaded_origin,
)
from routebench_dataset.models.record import KEY, ModelRecord, adapter_record, pretrained_record

WEIGHTS = "adapter_model.safetensors"
PLAIN_INITIALISERS = (True, False, "gaussian")
WRAPPERS = re.compile(r"^base_model\.model\.|\.(base_layer|original_module|token_adapter)(?=\.)")
"""What PEFT adds to the name of a base model's weight."""
DUPLICATES = re.compile(r"\.(modules_to_save\.(weight|bias)|token_adapter\.trainable_tokens_delta)$")


@dataclass(frozen=True)
class Adapter:
    location: Location
    folder: Path
    """A local copy."""
    config: dict[str, Any]
    shapes: dict[str, list[int]]
    """Of its weights, by their names in the base model."""
    record: ModelRecord

    @classmethod
    def find(cls, name: StrPath) -> Self | None:
        """The adapter at `name`, or its final one if `name` is a run."""
        location = find_marked(Location.parse(name).pinned(), ADAPTER_CONFIG)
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
        return cls(location, weights.parent, values, shapes, adapter_record(values, location))

    @property
    def base(self) -> str | None:
        """The name to load its base model by."""
        return str(self.record.base or "") or None

    @property
    def multimodal(self) -> bool:
        """Trained on a vision-language class. On the text class its weights would match nothing."""
        return any(".language_model." in name for name in self.shapes)

    def attach(self, base: Any, allow: Collection[str] | None = None) -> Any:
        """Put it on a copy of `base`. A plain LoRA's copy shares every tensor that it does not replace."""
        # Other kinds may rework the base weights as they start, and OLoRA does so in place.
        plain = (
            self.config["peft_type"] == "LORA"
            and self.config.get("init_lora_weights", True) in PLAIN_INITIALISERS
        )
        return self.attach_in_place(share_weights(base) if plain else copy.deepcopy(base), allow)

    def attach_in_place(self, base: Any, allow: Collection[str] | None = None) -> Any:
        """Put it on `base` itself, which is rewired."""
        allowed = check_base(self.record, base, f"The adapter {self.location}", allow)
        resized = _resize_vocabulary(base, self._vocabulary(base))
        try:
            with warnings.catch_warnings(), ExitStack() as hooks:
                # That file matters only for saving.
                warnings.filterwarnings("ignore", "Could not find a config file")
                hooks.enter_context(base.register_load_state_dict_pre_hook(_drop_duplicates))
                for module in base.modules():
                    hooks.enter_context(module.register_load_state_dict_pre_hook(_copy_before_loading))
                model = PeftModel.from_pretrained(
                    base,
                    self.folder,
                    strict_adapter_check="error",
                    torch_device="cpu",  # otherwise PEFT reads the file onto any GPU, wherever the base is
                )
        except (RuntimeError, ValueError, LookupError) as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"The adapter {self.location} does not fit this base model: {cause}") from None
        if resized and any(layer.weight.isnan().any() for layer in _token_layers(model)):
            raise InputError(
                f"The adapter {self.location} adds tokens, and lacks some of their weights, which would be "
                "random. Save it with save_embedding_layers=True."
            )
        # An adapter of an earlier release has no record in its config. A merge keeps only the base's config.
        config, stored = model.peft_config["default"], self.record.to_json()
        config.auto_mapping = (config.auto_mapping or {}) | {KEY: stored}
        if self.record.training_rules:
            setattr(base.config, KEY, stored)
        model.routebench_allowed = allowed
        return model.eval()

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
    allow: Collection[str] | None = None,
) -> tuple[Any, Any, str]:
    """The model, tokenizer and public name of a base model, of an adapter, or of one on the other."""
    name = model.name if isinstance(model, Checkpoint) else str(model.name_or_path)
    label = " + ".join(public_name(part) for part in (name or type(model).__name__, adapter) if part)
    base, found = _base_and_adapter(model, adapter)
    # An adapter of ours has its base's tokenizer, so a cache need not show whether it brings one.
    third_party = found and not found.record.training_rules
    if tokenizer is None and found and third_party and found.location.find("tokenizer_config.json"):
        tokenizer = load_tokenizer(Checkpoint(label, "adapter", found.location), trust_remote_code)
    if isinstance(base, Checkpoint):
        multimodal = bool(found and found.multimodal)
        base, base_tokenizer = load_pretrained(
            base, device=device, dtype=dtype, trust_remote_code=trust_remote_code, multimodal=multimodal
        )
        tokenizer = base_tokenizer if tokenizer is None else tokenizer
        return found.attach_in_place(base, allow) if found else base, tokenizer, label
    if tokenizer is None:
        if not name:
            raise InputError("This model was not loaded by name, so pass its tokenizer as `tokenizer`.")
        tokenizer = load_tokenizer(pretrained_checkpoint(name), trust_remote_code)
    if found:
        return found.attach(base, allow), tokenizer, label
    if records := _adapter_records(base):
        needed = {
            risk for record in records for risk in check_base(record, base, "The loaded adapter", allow)
        }
        cast(Any, base).routebench_allowed = sorted(needed)
    return base, tokenizer, label


def _base_and_adapter(
    model: Checkpoint | torch.nn.Module, adapter: StrPath | None
) -> tuple[Checkpoint | torch.nn.Module, Adapter | None]:
    if adapter:
        if (found := Adapter.find(adapter)) is None:
            raise InputError(
                f"{adapter} has no {ADAPTER_CONFIG}, in itself or in {FINAL_MODEL}/, so it is not an adapter."
            )
        trained_on = found.record.base
        # A Hub id with no revision means the commit that the adapter was trained on.
        if (
            isinstance(model, Checkpoint)
            and trained_on
            and trained_on.commit
            and model.name == trained_on.name
        ):
            model = replace(model, location=replace(model.location, revision=trained_on.commit))
        return model, found
    if not isinstance(model, Checkpoint) or model.kind != "adapter":
        return model, None
    found = Adapter.read(model.location)
    if not found.base:
        raise InputError(f"{model.name} does not name its base model. Give that as MODEL, with --adapter.")
    return pretrained_checkpoint(found.base), found


def record_of(model: Any) -> ModelRecord:
    """The record of a loaded model: its active adapter's, if it has one."""
    if records := _adapter_records(model):
        first, *others = records
        if all(
            (other.training_rules, other.doubt) == (first.training_rules, first.doubt) for other in others
        ):
            return first
        return ModelRecord(adapter=True, doubt="The active adapters were trained on different rules.")
    if stored := getattr(model.config, KEY, None):
        return pretrained_record({KEY: stored}, None)
    if record := getattr(model, "routebench_record", None):
        return cast(ModelRecord, record)
    with suppress(UnavailableError):  # its name may mean nothing any more
        if model.name_or_path:
            return pretrained_record({}, pretrained_checkpoint(model.name_or_path).location)
    return ModelRecord()


def _adapter_records(model: Any) -> list[ModelRecord]:
    if not (configs := getattr(model, "peft_config", None)):
        return []
    active = model.active_adapters  # a list in PEFT, and a method in transformers
    return [adapter_record(vars(configs[name])) for name in (active() if callable(active) else active)]


def check_base(record: ModelRecord, base: Any, adapter: str, allow: Collection[str] | None) -> list[str]:
    """Refuse a base that an adapter was not trained on. Returns the risks that had to be allowed.

    `base` is a loaded model, or a pinned checkpoint, whose weights are then read only if they must be.
    `allow` is None for a command that has no such option.
    """
    if not record.base or not (difference := _difference(record.base, base)):
        return []
    trained_on = str(record.base) or "another model"
    problem = f"{adapter} was trained on {trained_on}, and {difference}. Use that model as its base."
    if allow is None:
        raise InputError(problem)
    check_allowed("other-base", allow, problem)
    return ["other-base"]


def _difference(trained_on: Origin, base: Any) -> str | None:
    """How `base` differs from what an adapter was trained on, or None. The cheapest evidence comes first."""
    loaded = checkpoint_origin(base) if isinstance(base, Checkpoint) else loaded_origin(base)
    given = loaded or Origin(base.name_or_path, files=base_files(base.name_or_path))
    if changed := changed_files(trained_on.files, given.files):
        return f"this base has changed ({changed})"
    if not (trained_on.name or trained_on.weights):  # the adapter says nothing more of its base
        return None
    same_files, same_name = trained_on.same_files(given), trained_on.same_name(given)
    if loaded and same_files:  # a model that the user loaded may have been edited since
        return None
    if not trained_on.weights and (same_files or (same_name and not trained_on.commit)):
        return None  # to compare the weights would only load this same base again
    weights = _weights_of(given) if isinstance(base, Checkpoint) else base_fingerprint(base)
    if weights and (expected := trained_on.weights or _weights_of(trained_on)):
        return None if weights == expected else "this base has other weights"
    if same_files or (same_name and not given.commit):  # the weights of one side cannot be read
        return None
    return f"{given.name or 'this base'} cannot be shown to be the same"


def _weights_of(origin: Origin) -> str | None:
    """The `base_fingerprint` of a model that is only named, if that model can still be read."""
    if changed_files(origin.files, files := base_files(origin.name)):
        return None
    try:
        return _read_weights(str(pretrained_checkpoint(str(origin)).pinned().location), *files.values())
    except InputError:
        return None


@cache
def _read_weights(name: str, *_checksums: str) -> str | None:
    """Once for all the checkpoints of a run. A commit in the name, or the checksums, key the cache."""
    return base_fingerprint(load_pretrained(pretrained_checkpoint(name), device="cpu", dtype="bfloat16")[0])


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
