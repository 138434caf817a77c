"""The hashes that tell one model from another. Keys and files store their values, so none may change.

Each answers a question that the others cannot:

- `local_identity`: which folder model does a run's key name? It reads only the end of each weights file.
- `base_files`: has any file of a base model in a folder changed, and which? For the Hub, the commit says so.
- `base_fingerprint`: is a loaded model, in whatever precision, the base that an adapter was trained on?
- `fingerprint`: which run's weights gave this result? It is the `weights` of a model's description.
- `checksum`: are saved answers this model's? It reads every byte, where `fingerprint` takes a sample.
- `python_state`: the same question, for a Python object, whose code and values are all that we can see.

A callable's description also has a `source`, which `callables` makes. Importing this loads no torch.
"""

import hashlib
import inspect
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from xxhash import xxh3_64, xxh3_128

from routebench_dataset.files import StrPath, json_sha256
from routebench_dataset.models.builtin import BUILTINS, local_folder
from routebench_dataset.models.checkpoint import Checkpoint, Location

# The weights, the config, the tokenizer and any code. A card or the defaults for sampling may change freely.
DECISIVE_FILES = (
    "*.safetensors", "*.safetensors.index.json", "config.json",
    "tokenizer*.json", "vocab.*", "merges.txt", "*_tokens*.json", "*.model", "*.tiktoken",
    "modeling_*.py", "configuration_*.py", "tokenization_*.py",
)  # fmt: skip


@dataclass(frozen=True)
class Origin:
    """What identifies a base model under any of its names."""

    name: str
    commit: str | None = None
    """If it came from the Hub."""
    files: Mapping[str, str] = field(default_factory=dict)
    """Its `base_files`, if it came from a folder."""
    weights: str | None = None
    """Its `base_fingerprint`, if that was taken."""

    def __str__(self) -> str:
        return f"{self.name}@{self.commit}" if self.commit else self.name

    def same_files(self, other: "Origin") -> bool:
        if self.files and other.files:
            return self.files == other.files
        if self.commit and other.commit:
            return self.commit == other.commit and self.name == other.name
        return self.name == other.name and self.name in BUILTINS

    def same_name(self, other: "Origin") -> bool:
        mine, theirs = (local_folder(name) if name else None for name in (self.name, other.name))
        return mine.samefile(theirs) if mine and theirs else self.name == other.name


def checkpoint_origin(checkpoint: Checkpoint) -> Origin:
    """The origin of a pinned checkpoint, without loading it."""
    location = checkpoint.location
    if checkpoint.builtin:
        return Origin(checkpoint.name, files=base_files(checkpoint.name))
    if location.is_local:
        return Origin(location.arguments["pretrained_model_name_or_path"], files=base_files(location.root))
    return Origin(str(replace(location, revision=None)), location.revision)


def loaded_origin(model: Any) -> Origin | None:
    """The origin that `load_pretrained` noted on a model. One that the user loaded has none."""
    return getattr(model, "routebench_origin", None)


def origin_of(base: Any) -> Origin:
    """What an adapter records of the loaded base that it is trained on."""
    origin = loaded_origin(base) or Origin(base.name_or_path, files=base_files(base.name_or_path))
    return replace(origin, weights=base_fingerprint(base))


def hub_source(model: Any) -> Location | None:
    """The repo and commit of a model that `load_pretrained` took from the Hub."""
    origin = loaded_origin(model)
    return Location.parse(str(origin)) if origin and origin.commit else None


def local_identity(name: str) -> str | None:
    """A hash of the size and the last 64 KiB of each weights file. None for a model that is in no folder."""
    if (folder := local_folder(name)) is None:
        return None
    ends = []
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            size = path.stat().st_size
            file.seek(max(0, size - 65536))
            ends.append([size, file.read().hex()])
    return json_sha256(ends)[:16]


def base_files(name: StrPath) -> dict[str, str]:
    """The checksum of each file that decides a model's answers. A model that is in no folder has none."""
    if not name or (folder := local_folder(name)) is None:
        return {}
    checksums = {}
    for path in sorted(
        {path for pattern in DECISIVE_FILES for path in folder.glob(pattern) if path.is_file()}
    ):
        status = path.stat()  # a copy can keep a file's size and mtime, but not its ctime
        version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        checksums[path.name] = _file_checksum(path.resolve(), version)
    return checksums


def changed_files(then: Mapping[str, str], now: Mapping[str, str]) -> str:
    """The names that differ between two `base_files`. Empty if none does, or if either side is not known."""
    if not (then and now):
        return ""
    return ", ".join(name for name in sorted({*then, *now}) if then.get(name) != now.get(name))


@cache
def _file_checksum(path: Path, version: tuple[int, ...]) -> str:
    """A process reads each version of a file once, however many runs it plans."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()


def base_fingerprint(model: Any) -> str | None:
    """A hash of sampled weights that is alike in float32 and bfloat16, under any head and any adapter.

    None if the weights are not all there to see: offloaded, quantised, in float16, or merged with an adapter.
    """
    import torch

    if any(layer.merged for layer in _adapter_layers(model)):
        return None
    adapters, samples = set(getattr(model, "peft_config", ())), set()
    for name, parameter in model.get_decoder().named_parameters(remove_duplicate=False):
        if adapters.isdisjoint(name.split(".")):
            if parameter.is_meta or parameter.dtype not in (torch.float32, torch.bfloat16):
                return None
            samples.add(_sample(parameter).bfloat16().float().numpy().tobytes())
    return xxh3_64(b"".join(sorted(samples))).hexdigest()


def fingerprint(model: Any) -> str:
    """A hash of a sample of each tensor, an adapter's too."""
    digest = hashlib.sha256()
    for parameter in model.parameters():
        if not parameter.is_meta:
            digest.update(_sample(parameter).float().numpy().tobytes())
    for layer in _adapter_layers(model):  # the same weights can be scaled, or switched off
        state = getattr(layer, "scaling", None), layer.active_adapters, layer.disable_adapters
        digest.update(repr(state).encode())
    return digest.hexdigest()[:16]


def checksum(model: Any, *settings: Any) -> str:
    """A hash of every byte of the weights, and of the plain data that also decides the model's answers."""
    import torch
    from accelerate.utils import align_module_device

    digest = xxh3_64(json.dumps(settings, sort_keys=True, default=str).encode())
    stored = set(model.state_dict())  # the last digits of a buffer that is made on loading vary by machine
    for path, module in model.named_modules():
        with align_module_device(module):  # fetches weights that are offloaded
            buffers = [value for name, value in module.named_buffers(path, recurse=False) if name in stored]
            for tensor in (*module.parameters(recurse=False), *buffers):
                flat = tensor.detach().to_dense().cpu().contiguous().view(-1)
                digest.update(flat.view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _sample(parameter: Any) -> Any:
    return parameter.detach().flatten()[:: parameter.numel() // 1021 | 1].cpu()


def _adapter_layers(model: Any) -> list[Any]:
    from peft.tuners.tuners_utils import BaseTunerLayer

    return [module for module in model.modules() if isinstance(module, BaseTunerLayer)]


def python_state(model: Any) -> str | None:
    """A hash of an object's code and of all that it holds, or None if some of that cannot be serialised."""
    from datasets.fingerprint import Hasher  # unlike pickle's, its bytes are the same in every process

    try:
        with _tensors_as_hashes():
            return str(Hasher.hash([model, *_code(getattr(model, "function", model))]))
    except Exception:  # a user's object can fail in any way
        return None


def _code(function: Any) -> Iterator[Any]:
    """What a pickle leaves out of a function or a class that it can import by name."""
    if isinstance(function, partial):
        yield from _code(function.func)
        return
    with suppress(OSError, TypeError):  # many things have no source
        yield inspect.getsource(function if inspect.isroutine(function) else type(function))
    if inspect.isfunction(function):
        yield function.__defaults__, function.__kwdefaults__, inspect.getclosurevars(function).globals


def _tensors_as_hashes() -> AbstractContextManager[Any]:
    """`Hasher` pickles each tensor as an array, so it would hold several copies of a large model at once."""
    if "torch" not in sys.modules:
        return nullcontext()
    import torch

    class TensorsAsHashes(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
        ) -> Any:
            result = func(*args, **kwargs or {})
            if func is torch.Tensor.numpy:
                return result.shape, xxh3_64(result.tobytes()).hexdigest()
            return result

    return TensorsAsHashes()
