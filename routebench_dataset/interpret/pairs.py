"""Matched pairs: two episodes with the same x, queries and template, and different regimes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from routebench_dataset.episodes import render
from routebench_dataset.errors import InputError
from routebench_dataset.interpret.hooks import Row
from routebench_dataset.statistics import RESAMPLES, Bootstrap, Floats, Integers, Names

# The split of each of every six pairs with the same two regimes.
TURNS = ("train", "train", "train", "validation", "test", "test")
MIN_PAIRS = 2 * len(TURNS)


class Pairs:
    """Rows 2k and 2k + 1 are a pair. Every array has one entry a row, and a route indexes `solvers`."""

    group_size = 2
    """How many rows are resampled as one."""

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
            np.arange(len(rows)) // self.group_size, self.stratum, RESAMPLES, np.random.default_rng(seed)
        )

    def __len__(self) -> int:
        return len(self.rows)

    def margin(self, answers: Floats) -> Floats:
        """How much nearer the prompt's answer is to one solver than to the next. NaN for no answer."""
        distances: Floats = np.sort(np.abs(self.bank[:, 0] - answers[:, :1]), axis=1)
        return np.diff(distances)[:, 0]

    def resample(self, rng: np.random.Generator) -> Integers:
        """As many rows again, drawn with replacement. Each two regimes keep their number of pairs."""
        firsts = np.arange(0, len(self), self.group_size)
        drawn = [rng.choice(kind, len(kind)) for kind in self.by_kind(firsts)]
        rows: Integers = np.concatenate(drawn)[:, None] + np.arange(self.group_size)
        return rows.ravel()

    def by_kind(self, rows: Integers) -> list[Integers]:
        """These rows, grouped by their regime and their partner's."""
        kinds = np.char.add(self.stratum[rows], self.stratum[self.partner[rows]])
        return [rows[kinds == kind] for kind in np.unique(kinds)]

    def _names(self, column: str) -> Names:
        return np.array([row[column] for row in self.rows])


class Quads(Pairs):
    """The pairs of one contrast, two by two, so that each episode has three sources in the same template.

    They are its partner, and the two episodes of the other pair, which have other x and other weights.
    """

    group_size = 4
    SOURCES: ClassVar = {"matched": 1, "same_route": 2, "unrelated": 3}
    """An episode's place, exclusive-or one of these, is the place of that source."""

    @classmethod
    def of(cls, pairs: Pairs, contrast: str, seed: int, queries: int | None = None) -> Self:
        """`queries` keeps only so many of each episode's queries."""
        rows: list[Row] = []
        for firsts in pairs.by_kind(np.flatnonzero(pairs.contrast == contrast)[::2]):
            for one, other in zip(firsts[::2], firsts[1::2], strict=False):
                template = pairs.rows[one]["template_id"]
                rows += pairs.rows[one : one + 2]
                rows += [_in_template(row, template) for row in pairs.rows[other : other + 2]]
        return cls([_shortened(row, queries) for row in rows] if queries else rows, seed)


class PairSplits(NamedTuple):
    """Three sets of whole pairs. Probes and subspaces are fitted, selected and scored on different ones."""

    train: Pairs
    validation: Pairs
    test: Pairs

    @classmethod
    def from_rows(cls, rows: Sequence[Row], seed: int) -> Self:
        dealt: dict[str, list[Row]] = {name: [] for name in cls._fields}
        counts: dict[tuple[str, ...], int] = defaultdict(int)
        for first, second in paired(rows):
            kind = first["contrast"], first["regime"], second["regime"]
            dealt[TURNS[counts[kind] % len(TURNS)]] += [first, second]
            counts[kind] += 1
        if min(counts.values(), default=0) < MIN_PAIRS:
            raise InputError(
                f"{len(rows)} episodes are too few: each two regimes of a contrast need {MIN_PAIRS} pairs. "
                "Raise the limit."
            )
        return cls(*(Pairs(split, seed) for split in dealt.values()))


def paired(rows: Sequence[Row]) -> list[Sequence[Row]]:
    """The complete pairs among `rows`."""
    groups = defaultdict(list)
    for row in rows:
        groups[row["pair_id"]].append(row)
    return [group for group in groups.values() if len(group) == 2]


def _in_template(row: Row, template: str) -> Row:
    numbers = row["support_x"], row["support_y"], row["query_x"], row["target"]
    prompt, completion = render(*numbers, template, row["decimals"])
    return {**row, "template_id": template, "prompt": prompt, "completion": completion}


def _shortened(row: Row, queries: int) -> Row:
    kept = slice(queries - 1)
    return {
        **row,
        "extra_query_x": row["extra_query_x"][kept],
        "extra_targets": row["extra_targets"][kept],
        "extra_solver_predictions": {
            name: values[kept] for name, values in row["extra_solver_predictions"].items()
        },
    }
