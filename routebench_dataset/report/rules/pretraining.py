"""The table of `train pocket` runs."""

from collections.abc import Sequence
from typing import Literal

from routebench_dataset.report.labels import flattened, told_apart
from routebench_dataset.report.table import Cell, Number, Rows, number
from routebench_dataset.results.pocket import PocketResult

CONDITIONS: tuple[Literal["direct", "cloze", "gold"], ...] = ("direct", "cloze", "gold")


def pretraining_table(runs: Sequence[PocketResult]) -> Rows:
    labels = told_apart([(run["name"], flattened(run["settings"])) for run in runs])
    rows: list[list[Cell]] = [
        [
            label,
            number(run["parameters"], 0),
            number(run["perplexity"], 3),
            *(Number.mean([number(own[name], 3) for own in run["untaught"]]) for name in CONDITIONS),
        ]
        for label, run in zip(labels, runs, strict=True)
    ]
    return ["Model", "Parameters", "Perplexity", *(f"{name} selectivity" for name in CONDITIONS)], rows
