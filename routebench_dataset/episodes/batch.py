"""From dataset rows to the arrays that a model reads, without a Python object for each number."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routebench_dataset.errors import InputError
from routebench_dataset.statistics import Floats, Integers

Rows: TypeAlias = pa.Table | Iterable[Mapping[str, Any]]
"""Dataset rows: an Arrow table, a `Dataset` or dicts."""

_VECTOR = pa.list_(pa.float64())
NUMBER_COLUMNS = {
    "support_x": pa.list_(_VECTOR),
    "support_y": _VECTOR,
    "query_x": _VECTOR,
    "extra_query_x": pa.list_(_VECTOR),
}
TEXT_COLUMNS = {"id": pa.string(), "prompt": pa.string()}
IRREGULAR = "The rows need finite support_x, support_y and query_x, all of one shape."


@dataclass(frozen=True)
class EpisodeBatch:
    """What a model may see of some episodes of one shape. It holds no target and no label."""

    support_x: Floats  # [episodes, shots, dimensions]
    support_y: Floats  # [episodes, shots]
    query_x: Floats  # [episodes, queries, dimensions]: the prompt's query, then the extra ones
    text: pa.Table  # each episode's `id` and `prompt`, which may be null

    def __len__(self) -> int:
        return len(self.support_x)

    @classmethod
    def of(cls, rows: Rows, extra_queries: bool = True) -> Self:
        """Convert rows to arrays. Rows of several shapes are refused, as are numbers that are not finite."""
        table = _as_table(rows)
        x, y, query = (to_array(table[name]) for name in ("support_x", "support_y", "query_x"))
        if y.shape != x.shape[:2] or query.shape != x.shape[::2] or not x.size:
            raise InputError(IRREGULAR)
        queries = query[:, None]
        if extra_queries and _lengths(table["extra_query_x"]).any():
            if (extra := to_array(table["extra_query_x"])).shape[::2] != query.shape:
                raise InputError(IRREGULAR)
            queries = np.hstack([queries, extra])
        if not all(np.isfinite(numbers).all() for numbers in (x, y, queries)):
            raise InputError(IRREGULAR)
        return cls(x, y, queries, table.select(list(TEXT_COLUMNS)))


def batches(
    rows: Rows, extra_queries: bool = True, size: int | None = None
) -> Iterator[tuple[Integers, EpisodeBatch]]:
    """The rows in batches of one shape and of at most `size`, each with its positions among the rows."""
    table = _as_table(rows)
    shapes = np.column_stack([_lengths(table[name]) for name in ("support_y", "query_x", "extra_query_x")])
    for shape in dict.fromkeys(map(tuple, shapes.tolist())):
        alike = np.flatnonzero((shapes == shape).all(axis=1))
        for start in range(0, len(alike), size or len(alike)):
            positions = alike[start:][:size]
            yield positions, EpisodeBatch.of(take(table, positions), extra_queries)


def map_batches(
    function: Callable[[EpisodeBatch], Any], rows: Rows, extra_queries: bool = True, size: int | None = None
) -> list[Any]:
    """Call `function` on each of `batches`. It returns an array or a tensor, which is listed in row order."""
    outputs: dict[int, Any] = {}
    for positions, batch in batches(rows, extra_queries, size):
        outputs.update(zip(positions.tolist(), function(batch).tolist(), strict=True))
    return [outputs[position] for position in range(len(outputs))]


def take(table: pa.Table, positions: Sequence[int] | Integers) -> pa.Table:
    """Some rows, without a copy. `Table.take` would first join the chunks of the whole table."""
    runs = np.split(np.asarray(positions), np.flatnonzero(np.diff(positions) != 1) + 1)
    return pa.concat_tables(table.slice(run[0], len(run)) for run in runs)


def to_array(column: pa.ChunkedArray) -> Floats:
    """A column of numbers, or of nested lists of one shape, as a new array."""
    values, shape = column.combine_chunks(), [len(column)]
    while pa.types.is_list(values.type):
        lengths = _lengths(values)
        shape.append(lengths.max(initial=0))
        if np.any(lengths != shape[-1]):
            raise InputError(IRREGULAR)
        values = values.flatten()
    return np.array(values, dtype=np.float64).reshape(shape)


def to_column(values: Floats) -> pa.Array:
    """An array as a column of nested lists: the inverse of `to_array`."""
    column = pa.array(values.ravel())
    for axis in range(values.ndim - 1, 0, -1):
        offsets = np.arange(np.prod(values.shape[:axis]) + 1, dtype=np.int32) * values.shape[axis]
        column = pa.ListArray.from_arrays(offsets, column)
    return column


def _lengths(column: pa.Array | pa.ChunkedArray) -> Integers:
    return np.asarray(pc.list_value_length(column).fill_null(0))


def _as_table(rows: Rows) -> pa.Table:
    """The columns that a model may see. One that the rows lack is null."""
    schema = pa.schema(NUMBER_COLUMNS | TEXT_COLUMNS)
    if hasattr(rows, "with_format") and hasattr(rows, "num_rows"):  # a `Dataset`, which is slow to import
        rows = rows.with_format("arrow")[:]
    try:
        if isinstance(rows, pa.Table):
            columns = {name: rows[name] for name in schema.names if name in rows.column_names}
        else:
            rows = list(rows)
            # Through NumPy, since Arrow takes neither a tensor nor an array of two dimensions.
            columns = {name: [np.asarray(row.get(name)).tolist() for row in rows] for name in NUMBER_COLUMNS}
            columns |= {name: [str(row.get(name) or "") for row in rows] for name in TEXT_COLUMNS}
        return pa.table(dict.fromkeys(schema.names, pa.nulls(len(rows))) | columns, schema=schema)
    except (AttributeError, TypeError, ValueError, pa.ArrowException):
        raise InputError(IRREGULAR) from None
