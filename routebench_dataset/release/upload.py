"""A file on its way to the Hub, and how to tell whether the Hub already has it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from routebench_dataset.files import file_sha256, read_config
from routebench_dataset.release.privacy import check_no_key, public_json

VOCABULARIES = (
    "tokenizer.json", "vocab.json", "vocab.txt", "merges.txt", "added_tokens.json", "special_tokens_map.json",
    "tekken.json", "tokenizer.model", "spiece.model", "sentencepiece*.model", "*.tiktoken",
)  # fmt: skip
MODEL_FILES = (
    "model.safetensors", "model*-of-*.safetensors", "model.safetensors.index.json", "config.json",
    "generation_config.json", "adapter_model.safetensors", "adapter_config.json",
    *VOCABULARIES, "tokenizer_config.json", "chat_template.jinja", "chat_template.json",
    "preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json",
    "routebench.json", "base_files.json", "dense.json", "README.md",
)  # fmt: skip
"""What the loaders read. A folder may hold anything besides, so nothing else is ever sent."""
LICENCE_FILES = tuple(
    f"{name}{suffix}"
    for name in ("LICENSE", "LICENCE", "NOTICE", "USE_POLICY")
    for suffix in ("", ".txt", ".md")
)
TEXT_SUFFIXES = (".json", ".jinja", ".md", ".txt", ".py", ".html", ".csv", ".tex", ".svg")


def is_among(path: Path, patterns: Iterable[str]) -> bool:
    return any(map(path.match, patterns))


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
        """The file as it is, except that JSON goes without local paths and keys."""
        if path.suffix == ".json" and not is_among(path, VOCABULARIES):
            values = read_config(path)
            if (public := public_json(values)) != values:
                return cls.of_text(json.dumps(public, indent=2))
        return cls(path, sha256 or file_sha256(path))

    @property
    def content(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()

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
        content = self.content
        blob = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False)
        return bool(remote.blob_id == blob.hexdigest())


def check_no_keys(uploads: Mapping[str, Upload]) -> None:
    for path, upload in uploads.items():
        if path.endswith(TEXT_SUFFIXES) and not is_among(Path(path), VOCABULARIES):
            check_no_key(path, upload.content.decode(errors="replace"))
