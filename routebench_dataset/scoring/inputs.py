"""Converting predictions and references to plain lists, from arrays, tensors, tables and mappings.

An input that has an index is aligned with the references by it, or refused.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from routebench_dataset.errors import InputError

Row = dict[str, Any]

WHOLE_ROWS = "Pass whole rows of one split or more, as `load_dataset(..., split=...)` gives them."


def plain(value: Any) -> Any:
    """Arrays and tensors as lists and numbers, at any depth, with None where pandas marks a gap."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and not np.isnan(value).any():
        return value.tolist()  # spares `baselines` a walk over millions of numbers
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, pa.Scalar):
        return plain(value.as_py())
    if isinstance(value, list | tuple | range | Iterator):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return None if type(value).__name__ == "NAType" else value


def arrow_table(references: Any, columns: Collection[str]) -> pa.Table | None:
    """Those of the columns that a `Dataset`, in any format, or an Arrow table has. None for other forms."""
    if not (hasattr(references, "select") and hasattr(references, "num_rows")):
        return None
    wanted = [name for name in columns if name in references.column_names]
    if isinstance(references, pa.Table | pa.RecordBatch):
        return pa.table(references).select(wanted)
    return references.select_columns(wanted).with_format("arrow")[:]


def plain_rows(references: Any, columns: Collection[str]) -> list[Row]:
    """Those of the columns that each row has, from a table, a mapping of columns or an iterable of rows."""
    if (table := arrow_table(references, columns)) is not None:
        references = table.to_pylist()
    elif _is_pandas(references, dimensions=2):
        references = references.filter(list(columns)).to_dict("records")
    elif isinstance(references, Mapping):
        if "id" not in references:
            keys = ", ".join(map(repr, list(references)[:4]))
            raise InputError(f"The references are a mapping of {keys}, and not of columns. {WHOLE_ROWS}")
        references = _transposed({name: references[name] for name in columns if name in references})
    rows = list(references) if _is_sequence(references) else [references]
    if not all(isinstance(row, Mapping) or _is_pandas(row) for row in rows):
        raise InputError(f"The references are not dataset rows. {WHOLE_ROWS}")
    return [{name: plain(row[name]) for name in columns if name in row} for row in rows]


def one_per_row(values: Any, name: str, ids: list[Any], references: Any) -> list[Any]:
    """The entry of `values` for each of the references, whose `ids` these are."""
    labels = _index(values)
    entries = _entries(values)
    if entries is None or len(entries) != len(ids):
        given = f"is a {type(values).__name__}" if entries is None else f"has {len(entries)}"
        raise InputError(f"There are {len(ids)} references, so {name} needs {len(ids)} entries. It {given}.")
    if labels is None:
        return entries
    if set(labels) == set(ids):
        by_id = dict(zip(labels, entries, strict=True))
        return [by_id[row_id] for row_id in ids]
    places = list(references.index) if _is_pandas(references) else []
    if isinstance(values, Mapping) or not (labels == places or (_ascends(labels) and _ascends(places))):
        raise InputError(
            f"{name} has an index of its own, which may not follow the references. "
            "Give a list in their order, or index it by their ids."
        )
    return entries


def _is_pandas(value: Any, dimensions: int | None = None) -> bool:
    """Checked without importing pandas, which would slow every command."""
    return hasattr(value, "iloc") and dimensions in (None, value.ndim)


def _index(values: Any) -> list[Any] | None:
    if _is_pandas(values):
        return list(values.index)
    return list(values) if isinstance(values, Mapping) else None


def _ascends(labels: list[Any]) -> bool:
    """Whether an index is in rising order, as it is if its rows were filtered but never shuffled."""
    return all(isinstance(label, int) for label in labels) and all(a < b for a, b in pairwise(labels))


def _entries(values: Any) -> list[Any] | None:
    if _is_pandas(values, dimensions=2):
        values = values.to_numpy()
    values = plain(list(values.values()) if isinstance(values, Mapping) else values)
    if isinstance(values, list):
        return values
    return plain(list(values)) if _is_sequence(values) else None


def _is_sequence(values: Any) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping | Set)


def _transposed(columns: Mapping[Any, Any]) -> list[Row]:
    """The rows of a slice of a `Dataset`, or of a batch from a `DataLoader`."""
    listed = {name: _column(name, values) for name, values in columns.items()}
    if len(lengths := {len(values) for values in listed.values()}) > 1:
        counts = " and ".join(map(str, sorted(lengths)))
        raise InputError(f"The references have columns of {counts} entries. {WHOLE_ROWS}")
    return [dict(zip(listed, values, strict=True)) for values in zip(*listed.values(), strict=True)]


def _column(name: str, values: Any) -> list[Any]:
    if isinstance(values, Mapping) and name.endswith("solver_predictions"):
        return _transposed({solver: _rows_first(answers) for solver, answers in values.items()})
    if _index(values) is not None or (entries := _entries(values)) is None:
        raise InputError(f"The references' {name} is a {type(values).__name__}, not a list. {WHOLE_ROWS}")
    return entries


def _rows_first(answers: Any) -> Any:
    """torch collates a column of lists into a list of tensors: one for each place, not one for each row."""
    if isinstance(answers, list) and answers and getattr(answers[0], "ndim", 0) == 1:
        return list(zip(*plain(answers), strict=True))
    return answers
