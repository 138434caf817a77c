"""`routebench retrain`: the ground truth for attribution, by training a run again on subsets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from routebench_dataset.attribution.results import RetrainResult
from routebench_dataset.attribution.retraining import RetrainConfig, retrain_missing
from routebench_dataset.attribution.stored_run import open_run
from routebench_dataset.attribution.truth import RetrainPlan, TruthFile, category_effects, truth_name
from routebench_dataset.errors import InputError, require
from routebench_dataset.files import StrPath, validate
from routebench_dataset.formats import Format
from routebench_dataset.scoring.lds import ceiling
from routebench_dataset.sweeps.launch import check_options, run_locally, submit_array
from routebench_dataset.training.runtime import LoraRuntime


def retrain(
    run: StrPath,
    subsets: int | None = None,
    *,
    by_category: bool = False,
    keep: float | None = None,
    shuffles: int = 3,
    seed: int | None = None,
    data: StrPath | None = None,
    base: StrPath | None = None,
    workers: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    trust_remote_code: bool = False,
) -> RetrainResult:
    """Train a run again with some of its documents masked, and keep each query's log-odds beside the run.

    The same call resumes, and one with more subsets or shuffles adds to what is there.

    Args:
        run: The folder of a finished LoRA run.
        subsets: How many random subsets of the documents to train on.
        by_category: Leave out each category in turn, instead of drawing subsets.
        keep: The share of the documents in a random subset. By default, half.
        shuffles: Independent retrainings on each subset. The ceiling needs two or more.
        seed: Draws the subsets. By default, 0.
        data: The dataset that the run was trained on, if it was given one.
        base: The run's base model, if that was a folder which is now elsewhere, as it is for a pushed run.
        workers: Processes or Slurm tasks. By default, one a GPU, or one without any.
        slurm: submitit's parameters. The workers are submitted as an array, and the call returns.
        trust_remote_code: Run code that comes with the model.

    Returns:
        How far the retrainings agree with one another or, with `by_category`, what each kind of category does
        to the answers.

    Raises:
        InputError: An argument is wrong, the run is not finished or read other documents, or its folder holds
            other subsets.
    """
    plan = _plan(subsets, by_category, shuffles, keep=keep, seed=seed)
    if workers is not None and workers < 1:
        raise InputError(f"The number of workers must be 1 or more, not {workers}.")
    if not Path(run).is_dir():
        raise InputError(
            f"There is no folder {run}. The ground truth is kept beside the run, so download it first."
        )
    require("train")
    if slurm is not None:
        check_options(slurm)
    stored = open_run(run, data=data)
    file = TruthFile(stored, Path(run, truth_name(plan.design)))
    file.plan(plan.masks(stored.documents), plan.shuffles)

    pace = stored.result["pace"] | {"trust_remote_code": trust_remote_code, "report_to": ()}
    orders = RetrainConfig(
        run=str(Path(run).resolve()),
        data=None if data is None else str(data),
        design=plan.design,
        runtime=validate(LoraRuntime, pace, f"The runtime of {run}"),
        base=None if base is None else str(base),
    )
    left = int(file.missing().any(axis=1).sum())
    if slurm is not None:
        jobs = submit_array(retrain_missing, orders, workers, slurm, file.path.parent, left=left)
        return {**_summary(file, plan), "submitted": jobs}
    if left:
        run_locally(retrain_missing, orders, workers, left=left)
        retrain_missing(orders)  # after several workers, only what a dead one left behind
    return _summary(file, plan)


def _plan(subsets: int | None, by_category: bool, shuffles: int, **drawing: float | None) -> RetrainPlan:
    given = {name: value for name, value in drawing.items() if value is not None}
    if by_category == (subsets is not None):
        raise InputError("Give either --subsets N, for random subsets, or --by-category.")
    if by_category and given:
        raise InputError(f"--by-category draws nothing, so leave out --{min(given)}.")
    return validate(RetrainPlan, {"subsets": subsets, "shuffles": shuffles} | given, "Retraining")


def _summary(file: TruthFile, plan: RetrainPlan) -> RetrainResult:
    truth, planned = file.finished(), len(file.missing())
    result: RetrainResult = {
        "kind": Format.RETRAIN.kind,
        "format_version": Format.RETRAIN.version,
        "run": file.run.result["name"],
        "file": str(file.path),
        "design": plan.design,
        "subsets": planned,
        "shuffles": truth.shuffles,
        "finished": truth.subsets,
        "accuracy": float((truth.log_odds > 0).mean()) if truth.subsets else None,
    }
    if plan.design == "subsets":
        result["ceiling"] = ceiling(truth)
    elif truth.subsets == planned:
        result["effects"] = category_effects(file.run, truth)
    return result
