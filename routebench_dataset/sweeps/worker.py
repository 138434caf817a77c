"""A sweep's worker. Any number may share a folder: a lock on each run keeps them apart."""

import gc
import json
import sys
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from routebench_dataset.errors import InputError, MissingExtraError
from routebench_dataset.files import read_json, write_json
from routebench_dataset.formats import RESULT_FILE, Format
from routebench_dataset.models.location import UnavailableError
from routebench_dataset.progress import say
from routebench_dataset.sweeps.archive import Archive
from routebench_dataset.sweeps.folder import SweepFolder
from routebench_dataset.sweeps.recipes import read_recipe
from routebench_dataset.training.lora.run import release_base
from routebench_dataset.training.run import PlannedRun, complete

POLL_SECONDS = 1.0
# A GPU that is lost to this process, and Slurm's time limit. The run is left free for another worker.
WORKER_FAULTS = ("AcceleratorError", "UncompletedJobError")


@dataclass(frozen=True)
class WorkerOrders:
    """What a worker is told. Plain data, so that it can cross to another process or machine."""

    recipe: str
    out: str
    data: str | None
    trust_remote_code: bool
    push: str | None
    public: bool
    free_disk: bool
    started: float
    """A run that has failed since then is not tried again."""


def work(
    orders: WorkerOrders, runs: Sequence[PlannedRun], archive: Archive | None, wait: bool = True
) -> None:
    """Take runs until none is left. With `wait`, stay for those that others hold, in case they die."""
    folder = SweepFolder(Path(orders.out))
    left = sorted(runs, key=lambda run: -run.steps)  # long ones first, so that workers end together
    try:
        while left:
            held = [run for run in left if not _take(run, orders, folder, archive)]
            if len(held) == len(left):
                if not wait:
                    return
                time.sleep(POLL_SECONDS)
            left = held
    finally:
        gc.unfreeze()
        release_base()


def run_worker(orders: WorkerOrders, wait: bool = True) -> None:
    """The whole life of a worker in a process of its own."""
    folder = SweepFolder(Path(orders.out))
    runs = folder.keep_names(read_recipe(orders.recipe).runs(orders.data, orders.trust_remote_code))
    if [run.key for run in runs] != [entry["key"] for entry in folder.plan()]:
        raise InputError(f"{orders.recipe}, or its data, has changed since the sweep began.")
    archive = (
        Archive(folder, orders.push, public=orders.public, free_disk=orders.free_disk)
        if orders.push
        else None
    )
    work(orders, runs, archive, wait)


def _take(run: PlannedRun, orders: WorkerOrders, folder: SweepFolder, archive: Archive | None) -> bool:
    """Do a run unless it is done. False if another worker holds it."""
    failure = folder.failure_path(run.name)
    try:
        held = folder.lock(run.name).acquire(timeout=0)
    except Timeout:
        return False
    with held:
        if (folder.path / run.name / RESULT_FILE).exists():
            return True
        if failure.exists() and read_json(failure, Format.SWEEP)["time"] >= orders.started:
            return True
        say(f"Starting {run.name} ({run.steps:,} steps).")
        failure.unlink(missing_ok=True)
        try:
            result = complete(run, folder.path / run.name)
        except (UnavailableError, MissingExtraError):
            raise  # no other run would fare better
        except Exception as error:
            if type(error).__name__ in WORKER_FAULTS:
                raise
            cause = f"{type(error).__name__}: {error}"
            record = {
                "format_version": Format.SWEEP.version,
                "name": run.name,
                "time": time.time(),
                "error": cause,
            }
            failure.parent.mkdir(exist_ok=True)
            write_json(failure, record | {"traceback": _without_paths(error)})
            say(f"{run.name} failed, and the others go on. {cause}")
            return True
        finally:
            gc.collect()  # a trainer is a reference cycle that holds its optimizer's memory
            gc.freeze()  # what is left is mostly the libraries, which take half a second to go through
        folder.gather()
        say(f"Finished {run.name} in {result['seconds']:,.0f} s.")
        if archive:
            archive.try_push(run.name)
    return True


def _without_paths(error: Exception) -> list[str]:
    return [
        f"{Path(frame.filename).name}:{frame.lineno} in {frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)
    ]


if __name__ == "__main__":
    try:
        run_worker(WorkerOrders(**json.loads(sys.argv[1])))
    except InputError as error:
        sys.exit(str(error))
