"""The inputs of the `routing` metric: predictions and dataset rows, checked and lined up as arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.scoring.inputs import WHOLE_ROWS, arrow_table, one_per_row, plain, plain_rows
from routebench_dataset.scoring.sharpness import Weights
from routebench_dataset.statistics import Floats, Integers, Mask, Names

Unparseable = Literal["error", "count"]

REQUIRED = ("id", "contrast", "regime", "oracle_route", "target", "solver_predictions")
IN_DOUBT = ("posterior", "candidate_predictions", "extra_candidate_predictions")
COLUMNS = (*REQUIRED, "variant", "pair_id", "extra_solver_predictions", *IN_DOUBT)
"""The columns that scoring reads."""

NO_ROUTE = -1
NOT_ASKED = -2
# Past this, sums of squares overflow.
LARGEST = 1e100


@dataclass(frozen=True)
class Answers:
    """A model's answers with their references, one entry a row. A route is an index into `solvers`."""

    solvers: tuple[str, ...]
    id: Names
    contrast: Names
    regime: Names
    variant: Names
    pair_id: Names
    oracle: Integers
    target: Floats
    solver_errors: Floats  # [rows, solvers]
    error: Floats  # NaN where the answer was unparseable
    route: Integers
    multi_route: Integers
    margin: Floats
    weights: Weights

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, rows: Integers | Mask) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)[1:]})


def nearest_solver(predictions: Floats, solver_predictions: Floats) -> Integers:
    """The behavioural route: the least squared distance of [rows, queries] to [rows, queries, solvers]."""
    distances = np.sum((solver_predictions - predictions[..., None]) ** 2, axis=1)
    return np.where(np.isnan(distances[:, 0]), NO_ROUTE, distances.argmin(axis=1))


def reference_of(row: Mapping[str, Any], extra_queries: bool) -> dict[str, Any]:
    """What is saved beside an answer, so that it can be scored without its dataset."""
    unneeded = ("id",) if extra_queries else ("id", "extra_solver_predictions", "extra_candidate_predictions")
    held = (name for name in COLUMNS if name not in IN_DOUBT or row.get(name) is not None)
    return {name: row[name] for name in held if name not in unneeded}


def read_answers(
    predictions: Any, references: Any, extra_predictions: Any, unparseable: Unparseable
) -> Answers:
    """Check the arguments of `score_routing`, and find each answer's error and route."""
    check_choice("value of unparseable", unparseable, ("error", "count"))
    table = _table(references)
    ids = _names(table, "id")
    if len(set(ids)) < len(ids):
        names, counts = np.unique(ids, return_counts=True)
        raise InputError(f"Row {names[counts.argmax()]} comes twice in the references. Give each row once.")
    values = _numbers(
        one_per_row(predictions, "predictions", ids.tolist(), references), "predictions", unparseable
    )

    solver_table = pa.Table.from_struct_array(table["solver_predictions"])
    solvers = tuple(solver_table.column_names)
    bank = np.column_stack([column.to_numpy() for column in solver_table.columns]).astype(float)
    target = table["target"].to_numpy().astype(float)
    if len(solvers) < 2 or not (np.isfinite(bank).all() and np.isfinite(target).all()):
        raise InputError(
            "Every reference needs a finite target, and answers from the same two or more solvers."
        )
    routes = table["oracle_route"].to_pylist()
    for route in set(routes):
        check_choice("oracle route", route, solvers)

    multi_route = np.full(len(ids), NOT_ASKED)
    extras: list[Any] = [[]] * len(ids)
    if extra_predictions is not None:
        extras = one_per_row(extra_predictions, "extra_predictions", ids.tolist(), references)
        multi_route = _multi_route(extras, table, solvers, unparseable)
    distances = np.sort(np.abs(bank - values[:, None]), axis=1)
    return Answers(
        solvers=solvers,
        id=ids,
        contrast=_names(table, "contrast"),
        regime=_names(table, "regime"),
        variant=_names(table, "variant"),
        pair_id=_names(table, "pair_id"),
        oracle=np.array([solvers.index(route) for route in routes]),
        target=target,
        solver_errors=bank - target[:, None],
        error=values - target,
        route=nearest_solver(values[:, None], bank[:, None]),
        multi_route=multi_route,
        margin=distances[:, 1] - distances[:, 0],
        weights=_weights(table, values, extras),
    )


def _weights(table: pa.Table, values: Floats, extras: list[Any]) -> Weights:
    """A row with no posterior gets squares of 0."""
    weights = Weights(np.full(len(table), np.nan), np.zeros((len(table), 2)), np.zeros((len(table), 2)))
    if "posterior" not in table.column_names or table["posterior"].null_count == len(table):
        return weights
    rows = np.flatnonzero(table["posterior"].is_valid())
    answers = np.array([[values[row], *(extras[row] or ())] for row in rows], dtype=float)
    try:
        posterior, *parts = (
            np.array(table[name].take(rows).to_pylist(), dtype=float)
            for name in IN_DOUBT[: 2 + (answers.shape[1] > 1)]
        )
        found = Weights.of(np.where(np.abs(answers) < LARGEST, answers, np.nan), posterior, np.dstack(parts))
    except (KeyError, IndexError, ValueError):
        raise InputError(
            f"A reference has a posterior, but not both regimes' predictions. {WHOLE_ROWS}"
        ) from None
    for field in fields(Weights):
        getattr(weights, field.name)[rows] = getattr(found, field.name)
    return weights


def _table(references: Any) -> pa.Table:
    if (table := arrow_table(references, COLUMNS)) is None:
        rows = plain_rows(references, COLUMNS)
        try:
            table = pa.table({name: [row.get(name) for row in rows] for name in COLUMNS})
        except (TypeError, pa.ArrowException):
            raise InputError(f"The references are not dataset rows. {WHOLE_ROWS}") from None
    if not len(table):
        raise InputError(f"There are no references. {WHOLE_ROWS}")
    for name in REQUIRED:
        if name not in table.column_names or table[name].null_count:
            raise InputError(f"A reference has no {name}. {WHOLE_ROWS}")
    if not pa.types.is_struct(table["solver_predictions"].type):
        raise InputError(f"solver_predictions must map each solver to its answer. {WHOLE_ROWS}")
    return table


def _names(table: pa.Table, column: str) -> Names:
    values = plain(table[column].to_pylist()) if column in table.column_names else [None] * len(table)
    return np.array(["" if value is None else str(value) for value in values])


def _numbers(values: list[Any], name: str, unparseable: Unparseable) -> Floats:
    for kind in set(map(type, values)):
        if kind is bool or not issubclass(kind, Real | None):
            raise InputError(f"{name} must hold numbers, not {kind.__name__}. `parse_answer` reads text.")
    numbers = np.array(values, dtype=float)
    missing = ~(np.abs(numbers) < LARGEST)
    if missing.any() and unparseable == "error":
        raise InputError(
            f"{name} has {missing.sum()} that are None, NaN or infinite, the first at place "
            f'{missing.argmax()}. Mend them, or pass unparseable="count" to count them against the score.'
        )
    return np.where(missing, np.nan, numbers)


def _multi_route(
    extras: list[Any], table: pa.Table, solvers: tuple[str, ...], unparseable: Unparseable
) -> Integers:
    """Each row's route over its extra queries."""
    column = "extra_solver_predictions"
    if column not in table.column_names or table[column].null_count:
        raise InputError(f"extra_predictions needs references with {column}.")
    if not pa.types.is_struct(table[column].type):
        raise InputError(f"{column} must map each solver to its answers. {WHOLE_ROWS}")
    bank = pa.Table.from_struct_array(table[column]).select(solvers)
    lengths = bank[0].combine_chunks().value_lengths().to_numpy()
    rows = [row if isinstance(row, list) else [] for row in extras]
    for place, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        if len(row) != length:
            raise InputError(
                f"Reference {place} has {length} extra queries, but {len(row)} extra_predictions."
            )
    routes = np.full(len(rows), NOT_ASKED)
    if lengths.any():  # rows of `train` have none
        if len(set(lengths) - {0}) > 1:
            raise InputError("The references differ in their number of extra queries. Score them apart.")
        values = _numbers([value for row in rows for value in row], "extra_predictions", unparseable)
        answers = np.stack([c.combine_chunks().flatten().to_numpy() for c in bank.columns], axis=-1)
        shape = (-1, lengths.max())
        routes[lengths > 0] = nearest_solver(values.reshape(shape), answers.reshape(*shape, len(solvers)))
    return routes
