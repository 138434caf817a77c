"""Where a base model came from, and whether it is still the one that a run or an adapter was trained on.

Importing this loads no torch.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from xxhash import xxh3_128

from routebench_dataset.files import StrPath
from routebench_dataset.models.builtin import BUILTINS, local_folder

# The weights, the config, the tokenizer and any code. A card or the defaults for sampling may change freely.
DECISIVE = (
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
    """A hash that a loaded model can be held against, whatever its source and precision."""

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


def base_files(name: StrPath) -> dict[str, str]:
    """The checksum of each file that decides a model's answers. A model that is not in a folder has none."""
    if not name or (folder := local_folder(name)) is None:
        return {}
    paths = {path for pattern in DECISIVE for path in folder.glob(pattern) if path.is_file()}
    return {path.name: _checksum(path.resolve(), _version(path)) for path in sorted(paths)}


def changed_files(then: Mapping[str, str], now: Mapping[str, str]) -> str:
    """Their names, or nothing if none differs or either side is not known."""
    if not (then and now):
        return ""
    return ", ".join(name for name in sorted({*then, *now}) if then.get(name) != now.get(name))


def _version(path: Path) -> tuple[int, ...]:
    """A copy can keep a file's size and time of modification, but not its time of change."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _checksum(path: Path, version: tuple[int, ...]) -> str:
    """A process reads each version of a file once, however many runs it plans."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()
