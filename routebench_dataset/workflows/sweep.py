"""`routebench sweep`: train, score and archive every run of a recipe."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from routebench_dataset.data.load_rules import document_mix, find_corpora, read_provenance
from routebench_dataset.errors import InputError, require
from routebench_dataset.files import StrPath
from routebench_dataset.results.sweeps import PlanEntry, SweepCheck, SweepEstimate, SweepStatus
from routebench_dataset.sweeps.estimate import estimate
from routebench_dataset.sweeps.flags import check_flags, refuse_no_effect
from routebench_dataset.sweeps.folder import SweepFolder, plan_entries
from routebench_dataset.sweeps.job import SweepJob
from routebench_dataset.sweeps.recipes import matching, read_recipe, recipe_path
from routebench_dataset.sweeps.status import sweep_status
from routebench_dataset.sweeps.worker import WorkerOrders
from routebench_dataset.training.dense.recipe import DenseRecipe
from routebench_dataset.training.lora.recipe import LoraRecipe


def sweep(
    recipe: StrPath | None = None,
    out: StrPath | None = None,
    *,
    data: StrPath | None = None,
    only: Sequence[str] | None = None,
    dry_run: bool = False,
    check: bool = False,
    table: bool = False,
    workers: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    device: str | None = None,
    push: str | None = None,
    public: bool = False,
    free_disk: bool = False,
    report_to: Sequence[str] | None = None,
    trust_remote_code: bool = False,
) -> SweepStatus | SweepEstimate | SweepCheck:
    """Train, score and archive the runs of a recipe that its folder lacks.

    Args:
        recipe: The name of a built-in recipe, such as paper or smoke, or your own TOML file.
        out: The sweep's folder. By default, runs/RECIPE.
        data: The folder that `build --out` named, or a Hub namespace. By default, corpora are made here.
        only: Take only the runs with this name, or that fit this pattern, such as 'c25_*'.
        dry_run: List the runs and estimate their cost, and do nothing.
        check: Try a few steps here, say whether the sweep would work and what it needs, and keep nothing.
        table: Show the scores so far, what is running or has failed, and the time left. Train nothing.
        workers: Processes or Slurm tasks. By default, one a GPU; without any, as the recipe says.
        slurm: submitit's parameters. The workers are submitted as an array, and the call returns.
        device: cpu, cuda or mps. By default, a GPU if there is one.
        push: Upload each finished run to this model repo.
        public: Allow a public repo. A new one is otherwise private.
        free_disk: Remove a run's weights once the Hub's hashes match.
        report_to: Pass the loss and the scores to tensorboard, trackio or wandb, whatever the recipe says.
        trust_remote_code: Run code that comes with the model.

    Returns:
        Each cell's mean and spread over its seeds, and the state of the runs that are not finished.
        With `dry_run`, the plan. With `check`, the findings and whether they `passed`.

    Raises:
        InputError: The recipe is wrong, an option would have no effect, the model does not load, a GPU
            cannot be used, or the folder or the repo holds something else. A run or a check that fails
            raises nothing.
    """
    check_flags(locals())
    if recipe is None:
        folder = SweepFolder(Path(out or ""))
        return _status(folder, folder.plan(), only)
    path, described = recipe_path(recipe), read_recipe(recipe, device or "auto")
    if trust_remote_code and isinstance(described, DenseRecipe):
        refuse_no_effect(["trust_remote_code"], "on models that are trained from scratch")
    folder = SweepFolder(Path("runs", path.stem) if out is None else Path(out))
    runs = folder.keep_names(described.runs(data, trust_remote_code))
    names = matching([run.name for run in runs], only)
    chosen = [run for run in runs if run.name in names]
    if dry_run:
        return estimate(chosen)
    folder.check(runs)
    if table:
        return _status(folder, plan_entries(runs), only)

    require("train")
    if data is not None and isinstance(described, LoraRecipe):
        _check_cells_nest(described, data)
    orders = WorkerOrders(
        recipe=str(path.resolve()),
        out=str(folder.path.resolve()),
        data=None if data is None else str(data),
        trust_remote_code=trust_remote_code,
        push=push,
        public=public,
        free_disk=free_disk,
        started=time.time(),
        only=only,
        report_to=[report_to] if isinstance(report_to, str) else report_to,
        device=device or "auto",
    )
    if slurm is not None and device == "cpu":
        slurm = {"gpus_per_node": 0, **slurm}
    job = SweepJob(described, folder, runs, chosen, orders, workers, slurm)
    if check:
        from routebench_dataset.sweeps.preflight.check import check_sweep  # which imports torch

        return check_sweep(job)
    return job.run()


def _check_cells_nest(recipe: LoraRecipe, data: StrPath) -> None:
    """A sweep's table puts a difference between cells down to their sizes."""
    if len(recipe.layouts or ()) > 1 or len(recipe.wordings or ()) > 1:
        return  # it asks for cells of several kinds, and its table names them
    manifest = find_corpora(data, recipe.rule_set)
    names = {f"c{categories}_d{docs}" for categories in recipe.categories for docs in recipe.docs}
    cells = {name: made for name, made in read_provenance(manifest).items() if name in names}
    if mix := document_mix(manifest, cells):
        raise InputError(
            f"The cells of {data} differ in their seed, layout, wording or bank ({mix}), so they cannot be "
            "compared. Build them together, with --overwrite or another --out."
        )


def _status(folder: SweepFolder, plan: Sequence[PlanEntry], only: Sequence[str] | None) -> SweepStatus:
    names = matching([entry["name"] for entry in plan], only)
    return sweep_status(folder, [entry for entry in plan if entry["name"] in names])
