"""A worker of `retrain`: it trains a run again with some of its documents masked."""

import gc
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from routebench_dataset.attribution.stored_run import StoredRun, loading_base, open_run
from routebench_dataset.attribution.truth import Design, LogOdds, TruthFile, truth_name
from routebench_dataset.errors import InputError
from routebench_dataset.files import json_sha256
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.locks import BusyError, locked
from routebench_dataset.machine import keep_freed_memory
from routebench_dataset.models.base import ForcedChoice
from routebench_dataset.models.hf.adapters import Adapter
from routebench_dataset.models.hf.local import LocalModel
from routebench_dataset.progress import progress
from routebench_dataset.sweeps.launch import claim_hardware
from routebench_dataset.sweeps.worker import POLL_SECONDS
from routebench_dataset.training.lora.base import BaseModelSpec, load_base, release_base
from routebench_dataset.training.lora.trainer import lora_trainer
from routebench_dataset.training.runtime import LoraRuntime


class Retrainer:
    """Holds the run's base model. A long retraining keeps its saves for resuming under `scratch`."""

    def __init__(self, run: StoredRun, runtime: LoraRuntime, scratch: Path, base: str | None = None) -> None:
        adapter = Adapter.find(str(run.location))
        if adapter is None or adapter.base is None:
            raise InputError(f"{run.location} has lost its {FINAL_MODEL}, which names its base model.")
        self.run, self.runtime, self.scratch = run, runtime, scratch
        with loading_base():
            self.base, self.tokenizer = load_base(
                BaseModelSpec(base or adapter.base, run.result["settings"]["dtype"]), runtime
            )
        adapter.attach(self.base)  # refuses a base that has been replaced since the run

    def log_odds(self, kept: NDArray[np.bool_], shuffle: int) -> LogOdds:
        """Train on the `kept` documents alone, and give each query's log-odds.

        Shuffle 0 is the run's own. Each later one has another order, initial adapter and dropout, so any two
        are independent. Within one shuffle, two subsets differ in their documents alone.
        """
        run = self.run
        taught = {document["id"] for document, keep in zip(run.documents, kept, strict=True) if keep}
        masked = [document["id"] for document in run.corpus if document["id"] not in taught]
        folder = self.scratch / f".saves-{json_sha256([masked, shuffle])[:16]}"
        trainer = lora_trainer(
            self.base,
            self.tokenizer,
            run.corpus,
            run.settings.model_copy(update={"init_seed": (run.settings.init_seed + shuffle) % 2**32}),
            self.runtime,
            folder,
            seed=run.result["seed"] + shuffle,
            queues=run.taught.rules.queues,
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

    def _ask(self, trained: torch.nn.Module) -> LogOdds:
        queries = self.run.queries
        model = LocalModel(trained, self.tokenizer, name=self.run.result["name"])
        scores = np.array([answer.scores for answer in model.choose(list(map(ForcedChoice.of, queries)))])
        signs = [1 if query["answer"] == query["choices"][0] else -1 for query in queries]
        return np.asarray((scores[:, 0] - scores[:, 1]) * signs, np.float32)


@dataclass(frozen=True)
class RetrainConfig:
    """What a worker is told. Plain data, so that it can cross to another process or machine."""

    run: str
    data: str | None
    design: Design
    runtime: LoraRuntime
    base: str | None = None


def retrain_missing(orders: RetrainConfig, wait: bool = True) -> None:
    """Take subsets until none is left. With `wait`, stay for those that others hold, in case they die."""
    file = TruthFile(open_run(orders.run, data=orders.data), Path(orders.run, truth_name(orders.design)))
    if not (missing := file.missing()).any():
        return

    claim_hardware()
    keep_freed_memory()
    try:
        retrainer = Retrainer(file.run, orders.runtime, file.path.parent, orders.base)
        with progress("Retraining", missing.size, "run", int((~missing).sum())) as bar:
            while subsets := [subset for subset, shuffles in enumerate(missing) if shuffles.any()]:
                if not any(_take(subset, file, retrainer) for subset in subsets):
                    if not wait:
                        return
                    time.sleep(POLL_SECONDS)
                missing = file.missing()
                bar.update(int((~missing).sum()) - bar.n)
    finally:
        gc.unfreeze()
        release_base()


def _take(subset: int, file: TruthFile, retrainer: "Retrainer") -> bool:
    """Do what is left of a subset. False if another worker holds it."""
    try:
        with locked(file.lock(subset), busy="Another worker has it."):
            masks, _ = file.read()
            for shuffle in file.missing()[subset].nonzero()[0].tolist():
                file.add(subset, shuffle, retrainer.log_odds(masks[subset], shuffle))
                gc.collect()  # a trainer is a reference cycle that holds its optimizer's memory
                gc.freeze()  # what is left is mostly the libraries, which are slow to go through
    except BusyError:
        return False
    return True
