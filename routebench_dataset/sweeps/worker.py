"""Workers, for sweeps and for `retrain`: starting them here or on Slurm, and the loop that each runs.

Any number may share a folder, since a lock on each task keeps them apart. Local ones are plain subprocesses.
submitit's local executor would send their progress to files, and leave them running after the command ends.
"""

import gc
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TypeVar

from routebench_dataset.errors import InputError
from routebench_dataset.locks import BusyError
from routebench_dataset.machine import shorten_spinning, usable_cores
from routebench_dataset.sweeps.slurm import check_options, submit_array

POLL_SECONDS = 1.0
SLURM_TASKS = 8
MAX_CPU_WORKERS = 8  # each holds a copy of torch, and most of a gigabyte
THREAD_VARIABLES = ("OMP_NUM_THREADS", "RAYON_NUM_THREADS")  # torch's and the tokenizer's
NO_DEVICES = ("", "-1", "NoDevFiles")  # the last is Slurm's

Task = TypeVar("Task", bound=Hashable)
Work = Callable[[bool], None]
"""All that a worker does. It is pickled, and its argument is the `wait` of `work_through`."""


class NoGpuError(InputError):
    """A worker was given a GPU, and torch cannot use it."""


@dataclass(frozen=True)
class Workers:
    """How many workers to start, and where.

    Args:
        asked: The user's number. By default, one a GPU, or 8 on Slurm.
        slurm: submitit's parameters, or None for this machine.
        device: auto, cpu, cuda or mps.
        one_per_core: Without a GPU, the default is one a core, and not one in all.
    """

    asked: int | None = None
    slurm: Mapping[str, Any] | None = None
    device: str = "auto"
    one_per_core: bool = False

    def __post_init__(self) -> None:
        if self.asked is not None and self.asked < 1:
            raise InputError(f"The number of workers must be 1 or more, not {self.asked}.")

    def check(self) -> None:
        """Refuse bad options for Slurm, before anything is written."""
        if self.slurm is not None:
            check_options(self.slurm)

    def count(self, tasks: int) -> int:
        if self.slurm is not None:
            return min(self.asked or SLURM_TASKS, tasks)
        gpus = len(visible_gpus()) if self.device in ("auto", "cuda") else 0
        cores = min(usable_cores(), MAX_CPU_WORKERS) if self.one_per_core else 1
        return min(self.asked or gpus or cores, tasks)

    def run(self, work: Work, tasks: int, folder: Path) -> list[str]:
        """Do the work here, to its end. Or submit it, with its logs in `folder`, and return the jobs' ids."""
        if not (count := self.count(tasks)):
            return []
        if self.slurm is not None:
            with _short_spinning():  # a task with nothing left to take gives its GPU back, and does not wait
                return submit_array(partial(work, False), count, self.slurm, folder)
        if count > 1:
            _run_processes(work, count)
        work(True)  # after several workers, only what a dead one left behind
        return []


def work_through(due: Callable[[], Iterable[Task]], do: Callable[[Task], None], wait: bool) -> None:
    """The worker loop: do the first task that no other worker holds, until none is left.

    Args:
        due: Lists the tasks that are still to be done, in the order to take them.
        do: Locks a task, and does it if it is still due. It raises `BusyError` if the lock is held.
        wait: Stay for the tasks that other workers hold, in case they die.
    """
    taken: set[Task] = set()  # so that a task that stays due cannot keep a worker for ever

    def take(task: Task) -> bool:
        try:
            do(task)
        except BusyError:
            return False
        taken.add(task)
        gc.collect()  # a trainer is a reference cycle that holds its optimizer's memory
        gc.freeze()  # what is left is mostly the libraries, which take half a second to go through
        return True

    try:
        while left := [task for task in due() if task not in taken]:
            if not any(map(take, left)):
                if not wait:
                    return
                time.sleep(POLL_SECONDS)
    finally:
        gc.unfreeze()


def claim_hardware(device: str = "auto") -> None:
    """Call it before training. torch would take the CPU for a GPU that fails, and threads beyond a quota."""
    import torch

    from routebench_dataset.training.trainer import process_device

    if device == "auto" and _was_given_gpu() and process_device(device) == "cpu":
        built = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
        raise NoGpuError(
            f"This worker was given a GPU, and torch {torch.__version__} ({built}) would train on the CPU. "
            'Install a torch that suits the driver. To train on the CPU, set CUDA_VISIBLE_DEVICES="".'
        )
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))


def visible_gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]


def _was_given_gpu() -> bool:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return listed not in NO_DEVICES
    # The driver counts its GPUs even when it is too old for torch.
    return os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0" or bool(visible_gpus())


def _run_processes(work: Work, count: int) -> None:
    """Each reads its work from a file with no name, so no other program's pickle can take its place."""
    processes, pickled = [], pickle.dumps(work)
    try:
        for environment in _environments(count):
            with TemporaryFile() as stdin:
                stdin.write(pickled)
                stdin.seek(0)
                command = [sys.executable, "-m", __name__]
                processes.append(subprocess.Popen(command, env=environment, stdin=stdin, stdout=2))
        for process in processes:
            process.wait()
    finally:
        for process in processes:
            process.terminate()


def _environments(count: int) -> list[dict[str, str]]:
    """Each worker sees one GPU, and takes its share of the cores unless the user has set the threads."""
    gpus, threads = visible_gpus(), dict.fromkeys(THREAD_VARIABLES, str(max(1, usable_cores() // count)))
    with _short_spinning():
        shared = threads | dict(os.environ)
    return [
        shared | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {}) for index in range(count)
    ]


@contextmanager
def _short_spinning() -> Iterator[None]:
    """For the processes that start inside the block. Afterwards, the environment is as it was."""
    before = set(os.environ)
    shorten_spinning()  # it only adds variables
    added = os.environ.keys() - before
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


if __name__ == "__main__":
    try:
        pickle.load(sys.stdin.buffer)(True)
    except InputError as error:
        sys.exit(str(error))
