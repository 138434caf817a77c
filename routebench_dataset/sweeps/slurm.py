"""Submitting workers as a Slurm array through submitit, and reading what its options ask for."""

import re
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from routebench_dataset.errors import InputError, require
from routebench_dataset.progress import say

LOGS = ".slurm"
ANSWER_SECONDS = 60
DEFAULTS = {"gpus_per_node": 1, "cpus_per_task": 4, "timeout_min": 24 * 60, "name": "routebench"}
# Slurm rejects a job that asks for one thing in two ways, so a default gives way to any of these.
RIVALS = {"gpus_per_node": ("gpus", "gpus_per_task", "num_gpus"), "cpus_per_task": ("cpus_per_gpu",)}


def submit_array(task: Callable[[], None], count: int, options: Mapping[str, Any], folder: Path) -> list[str]:
    """Submit `count` copies of a task, and return the ids of their jobs. Their logs go under `folder`."""
    with _executor(options, folder / LOGS) as executor:
        return [job.job_id for job in executor.submit_array([task] * count)]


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
    if options.get("cluster", "slurm") != "slurm" and not _has_gpu():
        kept.pop("gpus_per_node", None)  # the other executors run on this machine
    chosen = kept | _without_cluster(options)
    if _gres_has_gpu(options) or chosen.get("gpus_per_node") == 0:
        chosen.pop("gpus_per_node", None)
    return chosen


def asks_for_gpu(options: Mapping[str, Any]) -> bool:
    named = _by_sbatch_name(parameters(options))
    return _gres_has_gpu(options) or any(map(named.get, ("gpus_per_node", *RIVALS["gpus_per_node"])))


def minutes_allowed(options: Mapping[str, Any]) -> int | None:
    """A task's time limit. None if it is given in Slurm's notation."""
    named = _by_sbatch_name(parameters(options))
    limit = named.get("time", named["timeout_min"])
    return limit if isinstance(limit, int) and limit > 0 else None


def bytes_allowed(options: Mapping[str, Any]) -> int | None:
    """A task's main memory. None if it is left to the cluster, or given in Slurm's notation."""
    named = _by_sbatch_name(options)
    return round(named["mem_gb"] * 2**30) if named.get("mem_gb") and "mem" not in named else None


def _by_sbatch_name(options: Mapping[str, Any]) -> dict[str, Any]:
    """submitit takes most options in three ways: bare, with a prefix, and among `additional_parameters`."""
    named = {name.removeprefix("slurm_"): value for name, value in options.items()}
    additional = named.pop("additional_parameters", {})
    if not isinstance(additional, Mapping):
        raise InputError("slurm_additional_parameters must be a table of sbatch's options.")
    return named | {name.replace("-", "_"): value for name, value in additional.items()}


def _has_gpu() -> bool:
    import torch

    return torch.cuda.device_count() > 0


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
