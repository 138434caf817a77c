"""Telling whether a model in a folder is still the one that a run or an adapter was trained on.

A Hub model needs none of this, since an adapter names its commit. Importing this loads no torch.
"""

import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from routebench_dataset.files import StrPath, read_json, write_json
from routebench_dataset.formats import Format
from routebench_dataset.models.builtin import local_folder

BASE_RECORD = "base_files.json"
# The weights, the config, the tokenizer and any code. A card or the defaults for sampling may change freely.
DECISIVE = (
    "*.safetensors", "*.safetensors.index.json", "config.json",
    "tokenizer*.json", "vocab.*", "merges.txt", "*_tokens*.json", "*.model", "*.tiktoken",
    "modeling_*.py", "configuration_*.py", "tokenization_*.py",
)  # fmt: skip


def base_files(name: StrPath) -> dict[str, str]:
    """The checksum of each file that decides a model's answers. A model that is not in a folder has none."""
    if not name or (folder := local_folder(name)) is None:
        return {}
    paths = {path for pattern in DECISIVE for path in folder.glob(pattern) if path.is_file()}
    return {path.name: _checksum(path.resolve(), _version(path)) for path in sorted(paths)}


def files_of(model: Any) -> dict[str, str]:
    """Those of a loaded model: as they were when it was loaded, if we loaded it."""
    return getattr(model, "routebench_files", None) or base_files(getattr(model, "name_or_path", ""))


def changed_files(then: Mapping[str, str], now: Mapping[str, str]) -> str:
    """Their names, or nothing if none differs or either side is not known."""
    if not (then and now):
        return ""
    return ", ".join(name for name in sorted({*then, *now}) if then.get(name) != now.get(name))


def save_base_record(model: Any, folder: Path) -> None:
    """Note beside an adapter which files its base model had."""
    if files := files_of(model):
        write_json(folder / BASE_RECORD, {"format_version": Format.RUN.version, "files": files})


def read_base_record(path: Path | None) -> dict[str, str]:
    return dict(read_json(path, Format.RUN).get("files", {})) if path else {}


def _version(path: Path) -> tuple[int, ...]:
    """A copy can keep a file's size and time of modification, but not its time of change."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _checksum(path: Path, version: tuple[int, ...]) -> str:
    """A process reads each version of a file once, however many runs it plans."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()
