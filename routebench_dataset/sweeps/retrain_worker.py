"""A worker of `retrain`. Any number may share a run: a lock on each subset keeps them apart."""

import gc
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from routebench_dataset.attribution.stored_run import open_run
from routebench_dataset.attribution.subsets import Design
from routebench_dataset.attribution.truth import TruthFile, truth_name
from routebench_dataset.locks import BusyError, locked
from routebench_dataset.machine import keep_freed_memory
from routebench_dataset.progress import progress
from routebench_dataset.sweeps.hardware import claim_hardware
from routebench_dataset.sweeps.worker import POLL_SECONDS
from routebench_dataset.training.lora.base import release_base
from routebench_dataset.training.runtime import LoraRuntime

if TYPE_CHECKING:
    from routebench_dataset.attribution.retraining import Retrainer


@dataclass(frozen=True)
class RetrainOrders:
    """What a worker is told. Plain data, so that it can cross to another process or machine."""

    run: str
    data: str | None
    design: Design
    runtime: LoraRuntime
    base: str | None = None


def retrain_missing(orders: RetrainOrders, wait: bool = True) -> None:
    """Take subsets until none is left. With `wait`, stay for those that others hold, in case they die."""
    file = TruthFile(open_run(orders.run, data=orders.data), Path(orders.run, truth_name(orders.design)))
    if not (missing := file.missing()).any():
        return
    from routebench_dataset.attribution.retraining import Retrainer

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
