"""A RouteBench split as arrays, from which every baseline's answers are read."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from routebench_dataset.episodes import Settings
from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.evaluation.routers import ObservedEpisodes, Router

if TYPE_CHECKING:
    from datasets import Dataset


class SplitArrays:
    """The first query of `targets` and `answers` is the prompt's."""

    def __init__(self, dataset: "Dataset", settings: Settings) -> None:
        table = dataset.with_format("arrow")[:]
        self.references = table.drop_columns(["prompt", "extra_query_x"])
        self.targets = np.column_stack([_dense(table["target"]), _dense(table["extra_targets"])])
        banks = [pa.Table.from_struct_array(table[f"{kind}solver_predictions"]) for kind in ("", "extra_")]
        answers = [np.column_stack([_dense(bank[name]) for bank in banks]) for name in settings.solvers]
        self.answers = np.stack(answers, axis=2)  # [rows, queries, solvers]
        self.oracle = np.array([settings.solvers.index(name) for name in table["oracle_route"].to_pylist()])

        # The `shots` config mixes support sizes, and an array holds only one.
        shots = table["support_y"].combine_chunks().value_lengths().to_numpy()
        self.shapes = []
        for rows in (np.flatnonzero(shots == count) for count in np.unique(shots)):
            x, y, query = (_dense(table[name].take(rows)) for name in ("support_x", "support_y", "query_x"))
            self.shapes.append((rows, ObservedEpisodes(x, y, query, self.answers[rows, 0], settings)))

    def routed(self, router: Router) -> Floats:
        """A router's answers. The weights that it gives an episode serve the further queries too."""
        answers = np.empty_like(self.targets)
        for rows, episodes in self.shapes:
            answers[rows] = np.matvec(self.answers[rows], router(episodes))
        return answers

    def fixed(self, solver: int) -> Floats:
        return self.answers[:, :, solver]

    def by_oracle(self) -> Floats:
        return self.answers[np.arange(len(self.oracle)), :, self.oracle]


def _dense(column: pa.ChunkedArray) -> Floats:
    """A column of equal-sized nested lists as one array."""
    values, shape = column.combine_chunks(), [len(column)]
    while pa.types.is_list(values.type):
        shape.append(len(values[0]))
        values = values.flatten()
    return np.array(values, dtype=np.float64).reshape(shape)
