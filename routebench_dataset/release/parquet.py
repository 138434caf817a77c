"""One split to one Parquet file."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from routebench_dataset.release.spec import ConfigSpec

# Keeps memory flat, and row groups far below the size that the Hub's viewer refuses.
ROWS_PER_GROUP = 1024


def write_split(path: Path, config: ConfigSpec, split: str) -> int:
    """Write a split and return its row count."""
    rows = 0
    options = {"compression": "zstd", **config.parquet_options}
    with pq.ParquetWriter(path, config.schema, **options) as writer:
        for group in _regroup(config.splits[split]()):
            writer.write_table(group)
            rows += len(group)
    return rows


def describe(schema: pa.Schema) -> list[dict[str, Any]]:
    """A schema as a card's `dataset_info` lists it. `datasets` casts to this list, so it must be derived."""
    from datasets import Features

    features: list[dict[str, Any]] = Features.from_arrow_schema(schema)._to_yaml_list()
    return features


def _regroup(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    pending: pa.Table | None = None
    for table in tables:
        pending = table if pending is None else pa.concat_tables([pending, table])
        while len(pending) >= ROWS_PER_GROUP:
            yield pending.slice(0, ROWS_PER_GROUP).combine_chunks()
            pending = pending.slice(ROWS_PER_GROUP)
    if pending is not None and len(pending):
        yield pending.combine_chunks()
