"""Matched pairs: two episodes with the same x, queries and template, and different regimes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from routebench_dataset.episodes.arrays import Floats, Names
from routebench_dataset.errors import InputError
from routebench_dataset.interpret.subject import Row
from routebench_dataset.scoring.routing import RESAMPLES
from routebench_dataset.scoring.routing_bootstrap import Bootstrap

# Of every six pairs of a kind, these fit the probes and subspaces, choose among them, and are scored.
TURNS = ("fit", "fit", "fit", "choose", "scored", "scored")
LEAST_PAIRS = 2 * len(TURNS)


class Pairs:
    """Rows 2k and 2k + 1 are a pair. Every array has one entry a row, and a route indexes `solvers`."""

    def __init__(self, rows: Sequence[Row], seed: int) -> None:
        self.rows = rows
        self.solvers = tuple(rows[0]["solver_predictions"])
        self.contrast, self.regime, self.template = map(self._names, ("contrast", "regime", "template_id"))
        self.stratum = np.char.add(np.char.add(self.contrast, "/"), self.regime)
        self.route = np.array([self.solvers.index(row["oracle_route"]) for row in rows])
        self.target = np.array([row["target"] for row in rows])
        self.partner = np.arange(len(rows)) ^ 1
        banks = [
            [
                [row["solver_predictions"][name], *row["extra_solver_predictions"][name]]
                for name in self.solvers
            ]
            for row in rows
        ]
        self.bank: Floats = np.array(banks).swapaxes(1, 2)  # [rows, queries, solvers]
        self.bootstrap = Bootstrap(
            np.arange(len(rows)) // 2, self.stratum, RESAMPLES, np.random.default_rng(seed)
        )

    def __len__(self) -> int:
        return len(self.rows)

    def margin(self, answers: Floats) -> Floats:
        """How much nearer the prompt's answer is to one solver than to the next. NaN for no answer."""
        distances: Floats = np.sort(np.abs(self.bank[:, 0] - answers[:, :1]), axis=1)
        return np.diff(distances)[:, 0]

    def _names(self, column: str) -> Names:
        return np.array([row[column] for row in self.rows])


class PairSplits(NamedTuple):
    """Three sets of whole pairs. No figure is reported from episodes that chose anything about it."""

    fit: Pairs
    choose: Pairs
    scored: Pairs

    @classmethod
    def deal(cls, rows: Sequence[Row], seed: int) -> Self:
        dealt: dict[str, list[Row]] = {name: [] for name in cls._fields}
        counts: dict[tuple[str, ...], int] = defaultdict(int)
        for first, second in paired(rows):
            kind = first["contrast"], first["regime"], second["regime"]
            dealt[TURNS[counts[kind] % len(TURNS)]] += [first, second]
            counts[kind] += 1
        if min(counts.values(), default=0) < LEAST_PAIRS:
            raise InputError(
                f"{len(rows)} episodes are too few: each two regimes of a contrast need {LEAST_PAIRS} pairs. "
                "Raise the limit."
            )
        return cls(*(Pairs(own, seed) for own in dealt.values()))


def paired(rows: Sequence[Row]) -> list[Sequence[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["pair_id"]].append(row)
    return [group for group in groups.values() if len(group) == 2]
