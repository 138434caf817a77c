"""`routebench retrain`: the ground truth for attribution, by training a run again on subsets."""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.attribution.results import RetrainResult
from routebench_dataset.attribution.stored_run import StoredRun, loading_base, open_run
from routebench_dataset.attribution.truth import (
    LogOdds,
    RetrainPlan,
    TruthFile,
    category_effects,
    plan_truth,
)
from routebench_dataset.errors import InputError, require
from routebench_dataset.files import StrPath, json_sha256, validate
from routebench_dataset.formats import FINAL_MODEL, Format
from routebench_dataset.locks import locked
from routebench_dataset.machine import keep_freed_memory
from routebench_dataset.models.base import ForcedChoice
from routebench_dataset.progress import progress
from routebench_dataset.scoring.lds import ceiling
from routebench_dataset.sweeps.worker import Workers, claim_hardware, work_through
from routebench_dataset.training.lora.base import BaseModelSpec, load_base, release_base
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
    queries: StrPath | None = None,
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
        keep: The share of the documents in a random subset. By default, half. Each share is kept apart.
        shuffles: Independent retrainings on each subset. The ceiling needs two or more.
        seed: Draws the subsets. By default, 0.
        data: The dataset that the run was trained on, if it was given one, or its corpus.
        queries: For a run on a corpus, a file of queries.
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
    pool = Workers(workers, slurm)
    if not Path(run).is_dir():
        raise InputError(
            f"There is no folder {run}. The ground truth is kept beside the run, so download it first."
        )
    require("train")
    pool.check()
    stored = open_run(run, data=data, queries=queries)
    file = plan_truth(stored, Path(run), plan)

    runtime = stored.result["pace"] | {"trust_remote_code": trust_remote_code, "report_to": ()}
    job = RetrainJob(
        Path(run).resolve(),
        data,
        queries,
        file.path.resolve(),
        validate(LoraRuntime, runtime, f"The runtime of {run}"),
        base,
    )
    jobs = pool.run(job.work, int(file.missing().any(axis=1).sum()), file.path.parent)
    return _summary(file, plan) if slurm is None else {**_summary(file, plan), "submitted": jobs}


@dataclass(frozen=True)
class RetrainJob:
    """What a worker is sent. The file of the ground truth says which retrainings are missing."""

    run: Path
    data: StrPath | None
    queries: StrPath | None
    file: Path
    runtime: LoraRuntime
    base: StrPath | None = None

    def work(self, wait: bool) -> None:
        """Be one worker. A task is a subset and a shuffle, and one worker at a time holds a subset."""
        file = TruthFile(open_run(self.run, data=self.data, queries=self.queries), self.file)
        if not (missing := file.missing()).any():
            return
        claim_hardware()
        keep_freed_memory()
        with ExitStack() as stack:
            stack.callback(release_base)
            retrainer = Retrainer(file.run, self.runtime, file.path.parent, self.base)
            bar = stack.enter_context(progress("Retraining", missing.size, "run", int((~missing).sum())))

            def due() -> list[tuple[int, int]]:
                tasks = [(subset, shuffle) for subset, shuffle in np.argwhere(file.missing()).tolist()]
                bar.update(missing.size - len(tasks) - bar.n)
                return tasks

            def do(task: tuple[int, int]) -> None:
                subset, shuffle = task
                with locked(file.lock(subset), busy="Another worker has it."):
                    masks, log_odds = file.read()
                    if np.isnan(log_odds[subset, shuffle]).any():
                        file.add(subset, shuffle, retrainer.log_odds(masks[subset], shuffle))

            work_through(due, do, wait)


class Retrainer:
    """Holds the run's base model. A long retraining keeps its resume checkpoints under `scratch`."""

    def __init__(
        self, run: StoredRun, runtime: LoraRuntime, scratch: Path, base: StrPath | None = None
    ) -> None:
        from routebench_dataset.models.hf.adapters import Adapter

        adapter = Adapter.find(str(run.location))
        if adapter is None or adapter.base is None:
            raise InputError(f"{run.location} has lost its {FINAL_MODEL}, which names its base model.")
        self.run, self.runtime, self.scratch = run, runtime, scratch
        with loading_base():
            self.base, self.tokenizer = load_base(
                BaseModelSpec(str(base or adapter.base), run.result["settings"]["dtype"]), runtime
            )
        adapter.attach(self.base)  # refuses a base that has been replaced since the run

    def log_odds(self, kept: NDArray[np.bool_], shuffle: int) -> LogOdds:
        """Train on the `kept` documents alone, and give each query's log-odds.

        Shuffle 0 is that of the run. Each later one has another order, initial adapter and dropout, so any
        two are independent. Within one shuffle, two subsets differ in their documents alone.
        """
        from routebench_dataset.training.lora.trainer import lora_trainer

        run = self.run
        kept_ids = {document["id"] for document, keep in zip(run.documents, kept, strict=True) if keep}
        masked = [document["id"] for document in run.corpus if document["id"] not in kept_ids]
        folder = self.scratch / f".saves-{json_sha256([masked, shuffle, run.queries_sha256])[:16]}"
        trainer = lora_trainer(
            self.base,
            self.tokenizer,
            run.corpus,
            run.settings.model_copy(update={"init_seed": (run.settings.init_seed + shuffle) % 2**32}),
            self.runtime,
            folder,
            seed=run.result["seed"] + shuffle,
            queues=run.queues,
            masked=set(masked),
        )
        trainer.run("Training")
        shutil.rmtree(folder, ignore_errors=True)
        # As the run itself was scored: without training's autocast, and in the precision that is saved.
        trained = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
        for name, weight in trained.named_parameters():
            if weight.requires_grad and "lora_" not in name:
                weight.data = weight.data.to(self.base.dtype)
        return self._ask(trained)

    def _ask(self, trained: Any) -> LogOdds:
        import torch

        from routebench_dataset.attribution.gradients import query_examples
        from routebench_dataset.models.hf.local import LocalModel
        from routebench_dataset.training.lora.objective import document_losses

        queries = self.run.queries
        if self.run.queries_sha256:
            with torch.no_grad():
                rows = query_examples(self.run, self.tokenizer)
                return np.array(
                    [-document_losses(trained.eval(), one).sum().item() for one in rows], np.float32
                )
        model = LocalModel(trained, self.tokenizer, name=self.run.result["name"])
        scores = np.array([answer.scores for answer in model.choose(list(map(ForcedChoice.of, queries)))])
        signs = [1 if query["answer"] == query["choices"][0] else -1 for query in queries]
        return np.asarray((scores[:, 0] - scores[:, 1]) * signs, np.float32)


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
        "accuracy": float((truth.log_odds > 0).mean())
        if truth.subsets and "choices" in file.run.queries[0]
        else None,
    }
    if plan.design == "subsets":
        result |= {"keep": float(file.read()[0].mean()), "ceiling": ceiling(truth)}
    elif truth.subsets == planned:
        result["effects"] = category_effects(file.run, truth)
    return result
