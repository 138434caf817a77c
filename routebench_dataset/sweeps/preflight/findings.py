"""A preflight's figures in words, each with its verdict."""

from collections.abc import Iterator, Mapping, Sequence

from routebench_dataset.results.sweeps import Finding, Forecast, Trial
from routebench_dataset.sweeps.amounts import size_text, time_text
from routebench_dataset.sweeps.preflight.machine import Device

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
