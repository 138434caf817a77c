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


def of_device(device: Device, nodes_have_gpus: bool) -> Finding:
    detail = f"{device.name}, with {size_text(device.bytes)}."
    if nodes_have_gpus and device.kind == "cpu":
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
