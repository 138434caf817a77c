"""What a benchmark hands over to be written."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from routebench_dataset.release.manifest import Manifest


@dataclass(frozen=True)
class DatasetSpec:
    name: str
    title: str
    version: str
    """Raised whenever the same seed and settings give other rows."""
    default_config: str
    card: Callable[[Manifest], str]
    """The card's Markdown, below the YAML header."""
    tags: Sequence[str] = ()


@dataclass(frozen=True)
class ConfigSpec:
    name: str
    summary: str
    schema: pa.Schema
    splits: Mapping[str, Callable[[], Iterable[pa.Table]]]
    """Each split's rows, in tables of any size: the bytes written do not depend on it."""
    seed: int
    parameters: Mapping[str, Any]
    """Every resolved setting, as JSON data."""
    parquet_options: Mapping[str, Any] = field(default_factory=dict)
    """Overrides for `pyarrow.parquet.ParquetWriter`."""
