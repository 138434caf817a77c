"""The results of `sweep`, and the records in a sweep's folder. See docs/sweep.md."""

from typing import Any, NotRequired, TypedDict

from routebench_dataset.formats import Tag
from routebench_dataset.results.runs import Cell


class PlanEntry(TypedDict):
    """A run in `sweep.json`."""

    name: str
    key: str
    cell_key: str
    """Runs may be averaged only if they share it."""
    cell: Cell
    seed: int


class Failure(TypedDict):
    name: str
    error: str


class ArchiveStatus(TypedDict):
    repo: str
    runs: int


class SweepStatus(Tag):
    folder: str
    planned: int
    finished: int
    failed: list[Failure]
    cells: list[dict[str, Any]]
    """Each has its axes as keys, beside `planned`, `finished` and `figures`."""
    submitted: NotRequired[list[str]]
    """The ids of the Slurm jobs."""
    archive: NotRequired[ArchiveStatus]


class RunEstimate(TypedDict):
    """Each also has the axes of its cell as keys."""

    name: str
    seed: int
    checkpoints: int
    steps: int
    tokens: int
    bytes: int | None


class SweepEstimate(Tag):
    """The result of a dry run."""

    runs: list[RunEstimate]
    steps: int
    checkpoints: int
    tokens: int
    bytes: int | None
    """None until the model's config is on this machine."""
