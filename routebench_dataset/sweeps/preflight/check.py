"""The preflight from end to end: ask the Hub and Slurm, run the trials, and scale them up."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from routebench_dataset.formats import Format
from routebench_dataset.release.write import scratch_folder
from routebench_dataset.results.sweeps import Finding, Forecast, SweepCheck
from routebench_dataset.sweeps import slurm
from routebench_dataset.sweeps.attempts import cause_of
from routebench_dataset.sweeps.folder import plan_entries
from routebench_dataset.sweeps.hardware import claim_hardware, visible_gpus
from routebench_dataset.sweeps.job import SweepJob
from routebench_dataset.sweeps.preflight import findings, hub
from routebench_dataset.sweeps.preflight.dense import try_dense
from routebench_dataset.sweeps.preflight.lora import try_lora
from routebench_dataset.sweeps.preflight.machine import Device, host_peak_bytes, slow_kernels, this_device
from routebench_dataset.sweeps.preflight.trial import Evidence, bytes_in
from routebench_dataset.sweeps.time_left import last_to_end
from routebench_dataset.training.dense.recipe import DenseRecipe
from routebench_dataset.training.lora.base import release_base
from routebench_dataset.training.lora.recipe import LoraRecipe
from routebench_dataset.training.tracking import check_trackers


def check_sweep(job: SweepJob) -> SweepCheck:
    result: SweepCheck = {
        "kind": Format.SWEEP_CHECK.kind,
        "format_version": Format.SWEEP_CHECK.version,
        "passed": False,
        "runs": len(job.left()),
        "findings": [],
        "device": None,
        "device_bytes": None,
        "queue_tokens": {},
        "slow_kernels": [],
        "trials": [],
        "forecast": None,
    }
    found, orders = result["findings"], job.orders
    if orders.push:
        with _reported("token", found):
            found.append(hub.of_token(job.folder, plan_entries(job.runs), orders.push, orders.public))
    if job.slurm is not None:
        with _reported("slurm", found):
            slurm.check_options(job.slurm)
            found.append(findings.passed("slurm", slurm.ask_slurm(job.slurm, max(1, job.worker_count()))))
    if job.left():
        with _reported("device", found):
            claim_hardware(orders.device)
            _try_out(job, this_device(orders.device), result)
    else:
        found.append(findings.passed("training", "Every run has finished, so nothing was tried."))
    result["passed"] = all(finding["level"] != "failed" for finding in found)
    return result


@contextmanager
def _reported(name: str, found: list[Finding]) -> Iterator[None]:
    """Whatever goes wrong here would go wrong in the sweep, and the other checks are still of use."""
    try:
        yield
    except Exception as error:
        found.append(findings.failed(name, cause_of(error)))


def _try_out(job: SweepJob, device: Device, result: SweepCheck) -> None:
    evidence, found = Evidence(), result["findings"]
    faults: list[Finding] = []
    with _reported("training", faults), slow_kernels() as kernels:
        _run_trials(job, evidence)
    result["device"], result["device_bytes"] = device.name, device.bytes
    result["queue_tokens"], result["trials"] = evidence.queue_tokens, evidence.trials
    result["slow_kernels"] = list(kernels)

    unlike_tasks = device.kind == "cpu" and job.slurm is not None and slurm.asks_for_gpu(job.slurm)
    found.append(findings.of_device(device, unlike_tasks))
    if evidence.queue_tokens:
        found.append(findings.of_queues(evidence.queue_tokens))
    found += [*map(findings.of_trial, evidence.trials), *faults]
    with _reported("trackers", found):
        check_trackers(job.orders.report_to or sorted(evidence.trackers))
    if faults:
        return
    forecast = result["forecast"] = _forecast(job, evidence)
    sharing = 1 if job.slurm is not None else -(-forecast["workers"] // max(1, len(visible_gpus())))
    found += [findings.of_memory(evidence.trials, device, sharing), findings.of_kernels(kernels, device)]
    found += findings.of_forecast(forecast)
    if job.slurm is not None and not unlike_tasks:
        unsaved = max(cost.unsaved_seconds for cost in evidence.costs.values())
        found += findings.of_time_limit(slurm.minutes_allowed(job.slurm), forecast["hours"], unsaved)
        found += findings.of_task_memory(slurm.bytes_allowed(job.slurm), host_peak_bytes())
    if job.orders.push:
        found.append(hub.of_quota(forecast["archive_bytes"], job.orders.public))


def _run_trials(job: SweepJob, evidence: Evidence) -> None:
    """On the sweep's own file system, whose speed and permissions are part of what is tried."""
    name = f"{job.folder.path.resolve().name}.unfinished-check"
    with scratch_folder(_nearest_folder(job.folder.path) / name) as scratch:
        if isinstance(job.recipe, DenseRecipe):
            try_dense(job.recipe, job.left(), scratch, evidence)
        elif isinstance(job.recipe, LoraRecipe):
            planned = job.recipe.experiments(job.orders.data, job.orders.trust_remote_code)
            by_name = {run.name: one for run, (_, _, one) in zip(job.runs, planned, strict=True)}
            try:
                try_lora({run.name: by_name[run.name] for run in job.left()}, scratch, evidence)
            finally:
                release_base()


def _forecast(job: SweepJob, evidence: Evidence) -> Forecast:
    costs, workers = list(evidence.costs.values()), job.worker_count()
    seconds = sorted((cost.seconds for cost in costs), reverse=True)
    if job.orders.free_disk:  # a run leaves the disk as its worker moves on
        disk = _largest([cost.bytes + cost.passing_bytes for cost in costs], workers)
    else:
        disk = sum(cost.bytes for cost in costs) + _largest([cost.passing_bytes for cost in costs], workers)
    finished = [run for run in job.chosen if run.name not in evidence.costs]
    # `--free-disk` may have taken a finished run's weights.
    archived = sum(max(run.bytes or 0, bytes_in(job.folder.path / run.name)) for run in finished)
    return {
        "workers": workers,
        "worker_hours": sum(seconds) / 3600,
        "hours": last_to_end([0.0] * workers, seconds) / 3600,
        "disk_bytes": disk,
        "free_bytes": shutil.disk_usage(_nearest_folder(job.folder.path)).free,
        "archive_bytes": archived + sum(cost.bytes for cost in costs),
    }


def _largest(sizes: Sequence[int], count: int) -> int:
    return sum(sorted(sizes)[-count:])


def _nearest_folder(path: Path) -> Path:
    return next(folder for folder in (path.resolve(), *path.resolve().parents) if folder.exists())
