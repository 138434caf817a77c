"""A file on its way to the Hub, and how to tell whether the Hub already has it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from routebench_dataset.files import file_sha256, public_name, read_config

# Libraries write the folder that a model came from into these.
NAME_FIELDS = {
    "adapter_config.json": "base_model_name_or_path",
    "config.json": "_name_or_path",
    "tokenizer_config.json": "name_or_path",
}


@dataclass(frozen=True)
class Upload:
    source: Path | bytes
    sha256: str

    @classmethod
    def of_text(cls, text: str) -> Self:
        return cls.of_bytes(text.encode())

    @classmethod
    def of_bytes(cls, content: bytes) -> Self:
        return cls(content, hashlib.sha256(content).hexdigest())

    @classmethod
    def of_file(cls, path: Path, sha256: str | None = None) -> Self:
        """The file as it is, except that a model's config goes without the local path of its base."""
        if field := NAME_FIELDS.get(path.name):
            config = read_config(path)
            if (name := config.get(field)) and public_name(name) != name:
                # With "./", a folder named gpt2 cannot be mistaken for the Hub's gpt2.
                return cls.of_text(json.dumps(config | {field: f"./{public_name(name)}"}, indent=2))
        return cls(path, sha256 or file_sha256(path))

    @property
    def size(self) -> int:
        """0 for a file that was freed after an earlier upload."""
        if isinstance(self.source, bytes):
            return len(self.source)
        return self.source.stat().st_size if self.source.exists() else 0

    def matches(self, remote: Any) -> bool:
        """The Hub lists a SHA-256 for large files, and git's own hash for small ones."""
        if remote is None:
            return False
        if remote.lfs:
            return bool(remote.lfs.sha256 == self.sha256)
        if isinstance(self.source, Path) and not self.source.is_file():
            return False
        content = self.source if isinstance(self.source, bytes) else self.source.read_bytes()
        blob = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False)
        return bool(remote.blob_id == blob.hexdigest())
