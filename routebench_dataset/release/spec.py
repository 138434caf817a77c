"""What a benchmark hands over to be written."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from routebench_dataset.release.manifest import Manifest


@dataclass(frozen=True)
class DatasetSpec:
    """What all the configs of a dataset share.

    Args:
        name: Marks the folder as this dataset's.
        title: Its name on the card.
        version: The data version, raised whenever the same seed and settings give other rows.
        default_config: What `load_dataset` gives when no config is named.
        card: Writes the card's Markdown, below the YAML header, from the manifest.
        tags: For the card's header.
        tasks: The Hub's task categories, which it searches by.
    """

    name: str
    title: str
    version: str
    default_config: str
    card: Callable[[Manifest], str]
    tags: Sequence[str] = ()
    tasks: Sequence[str] = ("text-generation",)


@dataclass(frozen=True)
class ConfigSpec:
    """One config to write.

    Args:
        name: Its name, and its subfolder's.
        summary: One line for the card.
        schema: The columns of every split.
        splits: For each split, a function that gives its rows in tables of any size. The bytes written do not
            depend on that size.
        seed: The seed to record.
        parameters: Every resolved setting, as JSON data.
        parquet_options: Overrides for `pyarrow.parquet.ParquetWriter`.
    """

    name: str
    summary: str
    schema: pa.Schema
    splits: Mapping[str, Callable[[], Iterable[pa.Table]]]
    seed: int
    parameters: Mapping[str, Any]
    parquet_options: Mapping[str, Any] = field(default_factory=dict)
