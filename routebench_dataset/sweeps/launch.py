"""Starting several workers: processes on this machine, or a Slurm array."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from routebench_dataset.errors import InputError
from routebench_dataset.sweeps import worker
from routebench_dataset.sweeps.worker import WorkerOrders

SLURM_DEFAULTS = {"gpus_per_node": 1, "cpus_per_task": 4, "timeout_min": 24 * 60, "name": "routebench"}
THREAD_VARIABLES = ("OMP_NUM_THREADS", "RAYON_NUM_THREADS")  # torch's and the tokenizer's


def visible_gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]


def usable_cores() -> int:
    """Within this process's affinity and its container's quota."""
    import joblib

    return int(joblib.cpu_count())


def run_processes(orders: WorkerOrders, workers: int, gpus: list[str]) -> None:
    """Run the workers to their end. Each sees one GPU, or takes its share of the cores."""
    command = [sys.executable, "-m", worker.__name__, json.dumps(asdict(orders))]
    threads = dict.fromkeys(THREAD_VARIABLES, str(max(1, usable_cores() // workers)))
    processes = []
    try:
        for index in range(workers):
            gpu = {"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {}
            processes.append(subprocess.Popen(command, env=threads | dict(os.environ) | gpu, stdout=2))
        for process in processes:
            process.wait()
    finally:
        for process in processes:
            process.terminate()


def submit_array(orders: WorkerOrders, workers: int, options: Mapping[str, Any]) -> list[Any]:
    """Submit the workers through submitit, and return its jobs. `options` are its executor's parameters."""
    import submitit

    parameters: dict[str, Any] = SLURM_DEFAULTS | dict(options)
    cluster = parameters.pop("cluster", "slurm")
    try:
        executor = submitit.AutoExecutor(Path(orders.out, ".slurm"), cluster=cluster)
        executor.update_parameters(**parameters)
        # A worker with nothing left to take gives its GPU back, rather than wait for the others.
        return list(executor.map_array(worker.run_worker, [orders] * workers, [False] * workers))
    except (RuntimeError, NameError, KeyError, AssertionError) as error:
        raise InputError(f"Cannot submit to {cluster}: {str(error).splitlines()[0]}") from None
