"""`routebench sweep`: train, score and archive every run of a recipe."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from routebench_dataset.errors import InputError, require
from routebench_dataset.files import StrPath
from routebench_dataset.formats import Format
from routebench_dataset.report.sweep_table import summarise_cells
from routebench_dataset.results.sweeps import RunEstimate, SweepEstimate, SweepStatus
from routebench_dataset.sweeps import launch
from routebench_dataset.sweeps.archive import Archive
from routebench_dataset.sweeps.folder import PLAN, SweepFolder, plan_entries
from routebench_dataset.sweeps.recipes import read_recipe, recipe_path
from routebench_dataset.sweeps.worker import WorkerOrders, work
from routebench_dataset.training.run import PlannedRun

MOST_CPU_WORKERS = 8  # each holds a copy of torch, and most of a gigabyte


def sweep(
    recipe: StrPath | None = None,
    out: StrPath | None = None,
    *,
    data: StrPath | None = None,
    dry_run: bool = False,
    table: bool = False,
    workers: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    push: str | None = None,
    public: bool = False,
    free_disk: bool = False,
    trust_remote_code: bool = False,
) -> SweepStatus | SweepEstimate:
    """Train, score and archive the runs of a recipe that its folder lacks.

    Args:
        recipe: The name of a built-in recipe, such as paper or smoke, or your own TOML file.
        out: The sweep's folder. By default, runs/RECIPE.
        data: The folder that `build --out` named, or a Hub namespace. By default, corpora are made here.
        dry_run: List the runs and estimate their cost, and do nothing.
        table: Show what has finished, and train nothing.
        workers: Processes or Slurm tasks. By default, one a GPU; without any, as the recipe says.
        slurm: submitit's parameters. The workers are submitted as an array, and the call returns.
        push: Upload each finished run to this model repo.
        public: Allow a public repo. A new one is otherwise private.
        free_disk: Remove a run's weights once the Hub's hashes match.
        trust_remote_code: Run code that comes with the model.

    Returns:
        Each cell's mean and spread over its seeds, and the runs that failed. With `dry_run`, the plan.

    Raises:
        InputError: The recipe is wrong, the model does not load, or the folder or the repo holds something
            else. A run that fails raises nothing.
    """
    if recipe is None:
        if not table or out is None:
            raise InputError("Name a --recipe, such as smoke. Only --table with --out needs none.")
        return _status(SweepFolder(Path(out)))
    if free_disk and not push:
        raise InputError("--free-disk removes weights that the Hub has, so it needs --push.")
    if workers is not None and workers < 1:
        raise InputError(f"The number of workers must be 1 or more, not {workers}.")
    path = recipe_path(recipe)
    folder = SweepFolder(Path("runs", path.stem) if out is None else Path(out))
    described = read_recipe(recipe)
    runs = folder.keep_names(described.runs(data, trust_remote_code))
    if dry_run:
        return _estimate(runs)
    folder.check(runs)
    if table:
        return _status(folder, runs)

    require("train")
    if slurm is not None:
        require("slurm")
    archive = Archive(folder, push, public=public, free_disk=free_disk) if push else None
    if archive:
        archive.check(plan_entries(runs))
    folder.start(runs)
    orders = WorkerOrders(
        recipe=str(path.resolve()),
        out=str(folder.path.resolve()),
        data=None if data is None else str(data),
        trust_remote_code=trust_remote_code,
        push=push,
        public=public,
        free_disk=free_disk,
        started=time.time(),
    )
    if slurm is not None:
        jobs = launch.submit_array(orders, workers or min(len(runs), 8), slurm)
        return {**_status(folder, runs), "submitted": [job.job_id for job in jobs]}

    gpus = launch.visible_gpus()
    usual = len(gpus) or (
        min(launch.usable_cores(), MOST_CPU_WORKERS) if described.one_worker_per_core else 1
    )
    if (workers := min(workers or usual, len(runs) - len(folder.results()))) > 1:
        launch.run_processes(orders, workers, gpus)
    work(orders, runs, archive)  # after several workers, only what a dead one left behind
    folder.gather()
    status = _status(folder, runs)
    return {**status, "archive": archive.push_all()} if archive else status


def _estimate(runs: Sequence[PlannedRun]) -> SweepEstimate:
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


def _status(folder: SweepFolder, runs: Sequence[PlannedRun] | None = None) -> SweepStatus:
    plan = folder.plan() if runs is None else plan_entries(runs)
    started = (folder.path / PLAN).is_file()
    results = folder.results() if started else []
    return {
        "kind": Format.SWEEP_STATUS.kind,
        "format_version": Format.SWEEP_STATUS.version,
        "folder": str(folder.path),
        "planned": len(plan),
        "finished": len(results),
        "failed": folder.failures() if started else [],
        "cells": summarise_cells(plan, results),
    }
