"""The GPUs and the cores that this process was given."""

import os

from routebench_dataset.errors import InputError

NO_DEVICES = ("", "-1", "NoDevFiles")  # the last is Slurm's


class NoGpuError(InputError):
    """A worker was given a GPU, and torch cannot use it."""


def visible_gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]


def usable_cores() -> int:
    """Within this process's affinity, its container's quota and what Slurm gave it."""
    import joblib

    # Slurm does not confine a task to its cores on every cluster.
    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or ""
    cores = int(joblib.cpu_count())
    return min(cores, int(granted)) if granted.isdecimal() else cores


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


def _was_given_gpu() -> bool:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return listed not in NO_DEVICES
    # The driver counts its GPUs even when it is too old for torch.
    return os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0" or bool(visible_gpus())
