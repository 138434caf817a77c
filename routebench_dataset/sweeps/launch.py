"""Starting several workers on this machine."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

from routebench_dataset.errors import InputError
from routebench_dataset.sweeps.hardware import usable_cores, visible_gpus

Orders = TypeVar("Orders")
Worker = Callable[[Orders, bool], None]
"""An importable function. It takes its orders, and whether to wait for the work that others hold."""

MOST_CPU_WORKERS = 8  # each holds a copy of torch, and most of a gigabyte
THREAD_VARIABLES = ("OMP_NUM_THREADS", "RAYON_NUM_THREADS")  # torch's and the tokenizer's


def local_workers(asked: int | None, left: int, one_per_core: bool = False, device: str = "auto") -> int:
    """By default one a GPU, and without any, one in all or one a core. Never more than the work `left`."""
    gpus = len(visible_gpus()) if device in ("auto", "cuda") else 0
    usual = gpus or (min(usable_cores(), MOST_CPU_WORKERS) if one_per_core else 1)
    return min(asked or usual, left)


def run_locally(
    worker: Worker[Orders], orders: Orders, workers: int | None, *, left: int, one_per_core: bool = False
) -> None:
    """Run the workers to their end, if there are several. A single one is for the caller to be."""
    if (count := local_workers(workers, left, one_per_core)) == 1:
        return
    processes = []
    try:
        for environment in worker_environments(count):
            command = [sys.executable, "-m", __name__, pickle.dumps((worker, orders)).hex()]
            processes.append(subprocess.Popen(command, env=environment, stdout=2))
        for process in processes:
            process.wait()
    finally:
        for process in processes:
            process.terminate()


def worker_environments(count: int) -> list[dict[str, str]]:
    """Each worker sees one GPU, and takes its share of the cores unless the user has set the threads."""
    gpus, environments = visible_gpus(), []
    for index in range(count):
        threads = dict.fromkeys(THREAD_VARIABLES, str(max(1, usable_cores() // count)))
        gpu = {"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {}
        environments.append(threads | dict(os.environ) | gpu)
    return environments


if __name__ == "__main__":
    function, given = pickle.loads(bytes.fromhex(sys.argv[1]))  # from `run_locally`, never from a file
    try:
        function(given, True)
    except InputError as error:
        sys.exit(str(error))
