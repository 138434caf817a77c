"""A sweep's worker. Any number may share a folder: a lock on each run keeps them apart."""

import gc
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from routebench_dataset.errors import InputError, MissingExtraError
from routebench_dataset.files import read_json, write_json
from routebench_dataset.formats import RESULT_FILE, Format
from routebench_dataset.locks import BusyError
from routebench_dataset.models.checkpoint import UnavailableError
from routebench_dataset.progress import say
from routebench_dataset.sweeps.archive import Archive
from routebench_dataset.sweeps.folder import SweepFolder
from routebench_dataset.sweeps.launch import NoGpuError, claim_hardware
from routebench_dataset.sweeps.recipes import matching, read_recipe
from routebench_dataset.sweeps.status import record_worker_error, recording
from routebench_dataset.training.lora.base import release_base
from routebench_dataset.training.run import PlannedRun, complete
from routebench_dataset.training.tracking import tracked

POLL_SECONDS = 1.0
# A GPU that is lost to this process, and Slurm's time limit. The run is left free for another worker.
WORKER_FAULTS = ("AcceleratorError", "UncompletedJobError")


@dataclass(frozen=True)
class WorkerConfig:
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
    only: Sequence[str] | None = None
    report_to: Sequence[str] | None = None
    device: str = "auto"


def work(
    orders: WorkerConfig, runs: Sequence[PlannedRun], archive: Archive | None, wait: bool = True
) -> None:
    """Take runs until none is left. With `wait`, stay for those that others hold, in case they die."""
    folder = SweepFolder(Path(orders.out))
    if orders.report_to is not None:
        runs = [tracked(run, orders.report_to) for run in runs]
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


def run_worker(orders: WorkerConfig, wait: bool = True) -> None:
    """The whole life of a worker in a process of its own."""
    folder = SweepFolder(Path(orders.out))
    try:
        recipe = read_recipe(orders.recipe, orders.device)
        runs = folder.keep_names(recipe.runs(orders.data, orders.trust_remote_code))
        if [run.key for run in runs] != [entry["key"] for entry in folder.plan()]:
            raise InputError(f"{orders.recipe}, or its data, has changed since the sweep began.")
        folder.check(runs)  # a key does not see every change to a local base model
        archive = open_archive(orders)
    except Exception as error:
        record_worker_error(folder, error)
        raise
    chosen = matching([run.name for run in runs], orders.only)
    work(orders, [run for run in runs if run.name in chosen], archive, wait)


def open_archive(orders: WorkerConfig) -> Archive | None:
    if not orders.push:
        return None
    folder = SweepFolder(Path(orders.out))
    return Archive(folder, orders.push, public=orders.public, free_disk=orders.free_disk)


def _take(run: PlannedRun, orders: WorkerConfig, folder: SweepFolder, archive: Archive | None) -> bool:
    """Do a run unless it is done. False if another worker holds it, or a `train` command its folder."""
    try:
        with folder.lock(run.name, wait=False):
            if _is_due(run, orders, folder) and _attempt(run, folder, orders.device) and archive:
                archive.try_push(run.name)
    except BusyError:
        return False
    return True


def _is_due(run: PlannedRun, orders: WorkerConfig, folder: SweepFolder) -> bool:
    failure = folder.failure_path(run.name)
    just_failed = failure.exists() and read_json(failure, Format.SWEEP)["time"] >= orders.started
    return not just_failed and not (folder.path / run.name / RESULT_FILE).exists()


def _attempt(run: PlannedRun, folder: SweepFolder, device: str) -> bool:
    """Whether the run finished. Its own fault is recorded, and one of the worker's is raised."""
    say(f"Starting {run.name} ({run.steps:,} steps).")
    folder.failure_path(run.name).unlink(missing_ok=True)
    try:
        with recording(folder, run):
            claim_hardware(device)
            result = complete(run, folder.path / run.name)
    except (BusyError, UnavailableError, MissingExtraError, NoGpuError):
        raise  # it is not the run that is at fault
    except Exception as error:
        if type(error).__name__ in WORKER_FAULTS:
            raise
        _record_failure(folder.failure_path(run.name), run.name, error)
        return False
    finally:
        gc.collect()  # a trainer is a reference cycle that holds its optimizer's memory
        gc.freeze()  # what is left is mostly the libraries, which take half a second to go through
    folder.gather()
    say(f"Finished {run.name} in {result['seconds']:,.0f} s.")
    return True


def _record_failure(path: Path, name: str, error: Exception) -> None:
    cause = f"{type(error).__name__}: {error}"
    frames = [  # without their paths, since a folder may be published
        f"{Path(frame.filename).name}:{frame.lineno} in {frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)
    ]
    record = {"name": name, "time": time.time(), "error": cause, "traceback": frames}
    path.parent.mkdir(exist_ok=True)
    write_json(path, {"format_version": Format.SWEEP.version, **record})
    say(f"{name} failed, and the others go on. {cause}")
