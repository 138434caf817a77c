"""Starting workers on this machine's cores and GPUs, or as a Slurm array."""

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from routebench_dataset.errors import InputError, require
from routebench_dataset.machine import usable_cores
from routebench_dataset.progress import say

NO_DEVICES = ("", "-1", "NoDevFiles")  # the last is Slurm's


class NoGpuError(InputError):
    """A worker was given a GPU, and torch cannot use it."""


def visible_gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]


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


Config = TypeVar("Config")
Worker = Callable[[Config, bool], None]
"""An importable function. It takes its orders, and whether to wait for the work that others hold."""

MOST_CPU_WORKERS = 8  # each holds a copy of torch, and most of a gigabyte
THREAD_VARIABLES = ("OMP_NUM_THREADS", "RAYON_NUM_THREADS")  # torch's and the tokenizer's


def local_workers(asked: int | None, left: int, one_per_core: bool = False, device: str = "auto") -> int:
    """By default one a GPU, and without any, one in all or one a core. Never more than the work `left`."""
    gpus = len(visible_gpus()) if device in ("auto", "cuda") else 0
    usual = gpus or (min(usable_cores(), MOST_CPU_WORKERS) if one_per_core else 1)
    return min(asked or usual, left)


def run_locally(
    worker: Worker[Config], orders: Config, workers: int | None, *, left: int, one_per_core: bool = False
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


LOGS = ".slurm"
USUAL_TASKS = 8
ANSWER_SECONDS = 60
DEFAULTS = {"gpus_per_node": 1, "cpus_per_task": 4, "timeout_min": 24 * 60, "name": "routebench"}
# Slurm rejects a job that asks for one thing in two ways, so a default gives way to any of these.
RIVALS = {"gpus_per_node": ("gpus", "gpus_per_task", "num_gpus"), "cpus_per_task": ("cpus_per_gpu",)}


def array_size(asked: int | None, left: int) -> int:
    return min(asked or USUAL_TASKS, left)


def submit_array(
    worker: Worker[Config],
    orders: Config,
    workers: int | None,
    options: Mapping[str, Any],
    folder: Path,
    *,
    left: int,
) -> list[str]:
    """Submit the workers, no more than the work `left`, and return the ids of their jobs."""
    if not (count := array_size(workers, left)):
        return []
    with _executor(options, folder / LOGS) as executor:
        # A worker with nothing left to take gives its GPU back, rather than wait for the others.
        return [job.job_id for job in executor.map_array(worker, [orders] * count, [False] * count)]


def check_options(options: Mapping[str, Any]) -> None:
    """Refuse an unknown key or a value of the wrong type. This needs no Slurm."""
    require("slurm")
    import submitit

    with _explained(options), TemporaryDirectory() as folder:
        # Every executor knows the keys of all the others.
        submitit.AutoExecutor(folder, cluster="debug").update_parameters(**_without_cluster(options))
    if options.get("gpus_per_node") and _gres_has_gpu(options):
        say("Warning: gpus_per_node is left out, since the gres names the GPUs.")


def ask_slurm(options: Mapping[str, Any], tasks: int) -> str:
    """What Slurm says of the array, which is not submitted. Raises `InputError` if Slurm would reject it."""
    with TemporaryDirectory() as folder, _executor(options, Path(folder)) as executor:
        if executor.cluster != "slurm":
            return f"They are for submitit's {executor.cluster} executor."
        script = executor._executor._make_submission_file_text("true", "")  # submitit has no dry run
    command = ["sbatch", "--test-only", f"--array=0-{tasks - 1}"]
    try:
        reply = subprocess.run(command, input=script, capture_output=True, text=True, timeout=ANSWER_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"Slurm does not answer: {error}") from None
    if reply.returncode:
        raise InputError(f"Slurm would reject the array: {_one_line(reply.stderr)}")
    return f"Slurm would take the array: {_one_line(reply.stderr)}"


def parameters(options: Mapping[str, Any]) -> dict[str, Any]:
    """The user's options over our defaults, less what Slurm would take for a second request."""
    named = _by_sbatch_name(options)
    kept = {name: value for name, value in DEFAULTS.items() if named.keys().isdisjoint(RIVALS.get(name, ()))}
    if options.get("cluster", "slurm") != "slurm" and not visible_gpus():
        kept.pop("gpus_per_node", None)  # the other executors run on this machine
    chosen = kept | _without_cluster(options)
    if _gres_has_gpu(options) or chosen.get("gpus_per_node") == 0:
        chosen.pop("gpus_per_node", None)
    return chosen


def asks_for_gpu(options: Mapping[str, Any]) -> bool:
    named = _by_sbatch_name(parameters(options))
    return _gres_has_gpu(options) or any(map(named.get, ("gpus_per_node", *RIVALS["gpus_per_node"])))


def minutes_allowed(options: Mapping[str, Any]) -> int | None:
    """A task's time limit. None if it is given in Slurm's own notation."""
    named = _by_sbatch_name(parameters(options))
    limit = named.get("time", named["timeout_min"])
    return limit if isinstance(limit, int) and limit > 0 else None


def bytes_allowed(options: Mapping[str, Any]) -> int | None:
    """A task's main memory. None if it is left to the cluster, or given in Slurm's own notation."""
    named = _by_sbatch_name(options)
    return round(named["mem_gb"] * 2**30) if named.get("mem_gb") and "mem" not in named else None


def _by_sbatch_name(options: Mapping[str, Any]) -> dict[str, Any]:
    """submitit takes most options in three ways: bare, with a prefix, and among `additional_parameters`."""
    named = {name.removeprefix("slurm_"): value for name, value in options.items()}
    further = named.pop("additional_parameters", {})
    if not isinstance(further, Mapping):
        raise InputError("slurm_additional_parameters must be a table of sbatch's options.")
    return named | {name.replace("-", "_"): value for name, value in further.items()}


def _gres_has_gpu(options: Mapping[str, Any]) -> bool:
    return bool(re.search(r"\bgpu\b", str(_by_sbatch_name(options).get("gres", ""))))


def _without_cluster(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name != "cluster"}


@contextmanager
def _executor(options: Mapping[str, Any], folder: Path) -> Iterator[Any]:
    import submitit

    chosen = parameters(options)
    with _explained(options):
        executor = submitit.AutoExecutor(folder, cluster=options.get("cluster", "slurm"))
        executor.update_parameters(**chosen)
        yield executor


@contextmanager
def _explained(options: Mapping[str, Any]) -> Iterator[None]:
    """submitit refuses with many kinds of error. For an unknown key, only the first line is of use."""
    try:
        yield
    except (RuntimeError, NameError, KeyError, AssertionError, TypeError, ValueError) as error:
        cause = str(error).splitlines()[0] if isinstance(error, NameError) else _one_line(str(error))
        raise InputError(f"Cannot submit to {options.get('cluster', 'slurm')}: {cause}") from None


def _one_line(text: str) -> str:
    return "; ".join(re.sub(r"^sbatch: (error: )?", "", line) for line in text.strip().splitlines())
