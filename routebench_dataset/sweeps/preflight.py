"""`sweep --check`: what a few real steps, the Hub and Slurm say of the whole sweep."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError

from routebench_dataset.formats import Format
from routebench_dataset.release.hub import HubError, Repo, with_retries
from routebench_dataset.release.write import scratch_folder
from routebench_dataset.sweeps import launch as slurm
from routebench_dataset.sweeps.archive import Archive
from routebench_dataset.sweeps.folder import SweepFolder, plan_entries
from routebench_dataset.sweeps.launch import claim_hardware, visible_gpus
from routebench_dataset.sweeps.results import Finding, Forecast, PlanEntry, SweepCheck, Trial
from routebench_dataset.sweeps.status import cause_of, last_to_end
from routebench_dataset.sweeps.sweep import SweepJob
from routebench_dataset.sweeps.tables import size_text, time_text
from routebench_dataset.sweeps.trials import (
    Device,
    Evidence,
    bytes_in,
    host_peak_bytes,
    slow_kernels,
    this_device,
    try_dense,
    try_lora,
)
from routebench_dataset.training.dense.run import DenseRecipe
from routebench_dataset.training.lora.base import release_base
from routebench_dataset.training.lora.recipe import LoraRecipe
from routebench_dataset.training.tracking import check_trackers

FULL_SHARE = 0.9


def passed(name: str, detail: str) -> Finding:
    return {"name": name, "level": "passed", "detail": detail}


def warned(name: str, detail: str) -> Finding:
    return {"name": name, "level": "warning", "detail": detail}


def failed(name: str, detail: str) -> Finding:
    return {"name": name, "level": "failed", "detail": detail}


def of_device(device: Device, unlike_tasks: bool) -> Finding:
    """`unlike_tasks` says that this is a CPU, where Slurm's tasks will have GPUs."""
    detail = f"{device.name}, with {size_text(device.bytes)}."
    if unlike_tasks:
        advice = "The tasks will have GPUs. For their memory and time, run this check under srun."
        return warned("device", f"{detail} {advice}")
    return passed("device", detail)


def of_queues(tokens: Mapping[str, list[str]]) -> Finding:
    detail = "; ".join(f"{queue} is {' + '.join(map(repr, own))}" for queue, own in tokens.items()) + "."
    if len(set(map(tuple, tokens.values()))) < len(tokens):
        return failed("queue names", f"{detail} The model cannot tell them apart.")
    if len(set(map(len, tokens.values()))) > 1:
        return warned("queue names", f"{detail} They differ in length, which may favour the shorter.")
    return passed("queue names", detail)


def of_trial(trial: Trial) -> Finding:
    passes = trial["pace"].get("accumulation", 1)
    split = f" in {passes} passes" if passes > 1 else ""
    step = f"{time_text(trial['step_seconds'])} a step{split}"
    return passed("training", f"Trained, saved, reloaded and scored on {trial['name']}, at {step}.")


def of_memory(trials: Sequence[Trial], device: Device, sharing: int) -> Finding:
    """`sharing` is the number of workers on one device."""
    peak = max(trial["peak_bytes"] for trial in trials)
    each = f" for each of {sharing} workers" if sharing > 1 else ""
    detail = f"{size_text(peak)} at the peak{each}, of {size_text(device.bytes)}."
    if sharing > 1 and peak * sharing > device.bytes:
        return failed("memory", f"{detail} Start fewer workers.")
    if peak * sharing > FULL_SHARE * device.bytes:
        return warned("memory", f"{detail} That leaves little room.")
    return passed("memory", detail)


def of_kernels(packages: Mapping[str, str], device: Device) -> Finding:
    if not packages:
        return passed("kernels", "None fell back to a slow path.")
    wanted = " and ".join(dict.fromkeys(packages.values()))
    advice = f"Install {wanted}." if device.kind == "cuda" else f"On a GPU, install {wanted}."
    return warned("kernels", f"A much slower path is taken for {', '.join(packages)}. {advice}")


def of_forecast(forecast: Forecast) -> Iterator[Finding]:
    hours = f"About {time_text(3600 * forecast['worker_hours'])} for one worker on this device"
    if forecast["workers"] > 1:
        hours += f", or {time_text(3600 * forecast['hours'])} for {forecast['workers']} that are as fast"
    yield passed("time", f"{hours}.")

    needed, free = forecast["disk_bytes"], forecast["free_bytes"]
    disk = f"About {size_text(needed)} more is needed, and {size_text(free)} is free."
    if needed > free:
        yield failed("disk", f"{disk} Choose another --out, or add --push and --free-disk.")
    elif needed > FULL_SHARE * free:
        yield warned("disk", f"{disk} That leaves little room.")
    else:
        yield passed("disk", disk)
    yield passed("archive", f"About {size_text(forecast['archive_bytes'])} when all have finished.")


def of_time_limit(minutes: int | None, hours: float, unsaved_seconds: float) -> Iterator[Finding]:
    """Of a Slurm task, against the `hours` of the whole sweep and the time between two saves."""
    if minutes is None:
        return
    limit = f"their limit of {time_text(60 * minutes)}"
    if unsaved_seconds > 60 * minutes:
        advice = "Ask for more time, or lower resume_every."
        yield failed("time limit", f"At this pace the tasks reach {limit} before their first save. {advice}")
    elif 60 * hours > minutes:
        advice = "Submit the same command again when they have ended, or ask for more workers or more time."
        yield warned("time limit", f"At this pace the tasks reach {limit} first. {advice}")


def of_task_memory(allowed: int | None, peak: int) -> Iterator[Finding]:
    """Only a warning, since the peak counts mapped files, and not every cluster enforces the limit."""
    if allowed is not None and peak > FULL_SHARE * allowed:
        advice = f"A task asks for {size_text(allowed)}, so raise mem_gb."
        yield warned("task memory", f"This check took {size_text(peak)} of main memory. {advice}")


FREE_PRIVATE_BYTES = 100e9


def of_token(folder: SweepFolder, plan: Iterable[PlanEntry], repo: str, public: bool) -> Finding:
    """Raises `InputError` for whatever would stop the sweep."""
    Repo(repo, "model", public=public)
    if with_retries(lambda: HfApi().repo_exists(repo), repo):
        Archive(folder, repo, public=public).check(plan)
        return passed("token", f"It may write to {repo}, which holds nothing that clashes.")
    if (account := _account()) is None:
        return warned("token", f"{repo} is new, and the Hub does not say whether the token may create it.")
    role, owner = account.get("auth", {}).get("accessToken", {}).get("role"), repo.partition("/")[0]
    if role == "read":
        raise HubError(f"The token may only read, so it cannot create {repo}. Run `hf auth login` again.")
    if owner.lower() not in (one["name"].lower() for one in (account, *account.get("orgs", ()))):
        if role == "write":  # a fine-grained token need not list its owner's organizations
            raise HubError(f"The token is {account['name']}'s, who is not in {owner}. Choose another repo.")
    elif role == "write":
        return passed("token", f"It is {account['name']}'s, and may create {repo}.")
    return warned("token", f"It is valid, and has its own permissions. Make sure that it may create {repo}.")


def of_quota(archive_bytes: int, public: bool) -> Finding:
    """The Hub does not say how much of an account's storage is left."""
    limit = f"a free account's {size_text(FREE_PRIVATE_BYTES)} of private storage"
    if archive_bytes <= FREE_PRIVATE_BYTES:
        return passed("quota", f"The archive fits in {limit}, if your other repos leave room.")
    kind = "Public storage is limited too. " if public else ""
    advice = "Check your plan's storage. Past it the uploads stop, and the runs stay on disk."
    return warned("quota", f"The archive's {size_text(archive_bytes)} is more than {limit}. {kind}{advice}")


def _account() -> dict[str, Any] | None:
    """Whose the token is. None from a mirror that does not say."""
    try:
        return HfApi().whoami()
    except httpx2.HTTPError as error:
        if isinstance(error, HfHubHTTPError) and error.response.status_code == 401:
            raise HubError("The Hub does not know the token. Run `hf auth login`, or set HF_TOKEN.") from None
        return None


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
            found.append(of_token(job.folder, plan_entries(job.runs), orders.push, orders.public))
    if job.slurm is not None:
        with _reported("slurm", found):
            slurm.check_options(job.slurm)
            found.append(passed("slurm", slurm.ask_slurm(job.slurm, max(1, job.worker_count()))))
    if job.left():
        with _reported("device", found):
            claim_hardware(orders.device)
            _try_out(job, this_device(orders.device), result)
    else:
        found.append(passed("training", "Every run has finished, so nothing was tried."))
    result["passed"] = all(finding["level"] != "failed" for finding in found)
    return result


@contextmanager
def _reported(name: str, found: list[Finding]) -> Iterator[None]:
    """Whatever goes wrong here would go wrong in the sweep, and the other checks are still of use."""
    try:
        yield
    except Exception as error:
        found.append(failed(name, cause_of(error)))


def _try_out(job: SweepJob, device: Device, result: SweepCheck) -> None:
    evidence, found = Evidence(), result["findings"]
    faults: list[Finding] = []
    with _reported("training", faults), slow_kernels() as kernels:
        _run_trials(job, evidence)
    result["device"], result["device_bytes"] = device.name, device.bytes
    result["queue_tokens"], result["trials"] = evidence.queue_tokens, evidence.trials
    result["slow_kernels"] = list(kernels)

    unlike_tasks = device.kind == "cpu" and job.slurm is not None and slurm.asks_for_gpu(job.slurm)
    found.append(of_device(device, unlike_tasks))
    if evidence.queue_tokens:
        found.append(of_queues(evidence.queue_tokens))
    found += [*map(of_trial, evidence.trials), *faults]
    with _reported("trackers", found):
        check_trackers(job.orders.report_to or sorted(evidence.trackers))
    if faults:
        return
    forecast = result["forecast"] = _forecast(job, evidence)
    sharing = 1 if job.slurm is not None else -(-forecast["workers"] // max(1, len(visible_gpus())))
    found += [of_memory(evidence.trials, device, sharing), of_kernels(kernels, device)]
    found += of_forecast(forecast)
    if job.slurm is not None and not unlike_tasks:
        unsaved = max(cost.unsaved_seconds for cost in evidence.costs.values())
        found += of_time_limit(slurm.minutes_allowed(job.slurm), forecast["hours"], unsaved)
        found += of_task_memory(slurm.bytes_allowed(job.slurm), host_peak_bytes())
    if job.orders.push:
        found.append(of_quota(forecast["archive_bytes"], job.orders.public))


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
