"""What a sweep will cost, as far as its plan says: the result of a dry run."""

from collections.abc import Sequence
from typing import cast

from routebench_dataset.formats import Format
from routebench_dataset.results.sweeps import RunEstimate, SweepEstimate
from routebench_dataset.training.run import PlannedRun


def estimate(runs: Sequence[PlannedRun]) -> SweepEstimate:
    sizes = [run.bytes for run in runs if run.bytes is not None]
    listed = [
        {"name": run.name, **run.cell, "seed": run.seed}
        | {"checkpoints": run.checkpoints, "steps": run.steps, "tokens": run.tokens, "bytes": run.bytes}
        for run in runs
    ]
    return {
        **Format.SWEEP_ESTIMATE.tag,
        "runs": cast(list[RunEstimate], listed),  # a TypedDict cannot have the axes' own keys
        "steps": sum(run.steps for run in runs),
        "checkpoints": sum(run.checkpoints for run in runs),
        "tokens": sum(run.tokens for run in runs),
        "bytes": sum(sizes) if len(sizes) == len(runs) else None,
    }
