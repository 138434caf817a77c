"""A run that is cut to a few steps, done as a worker would do it, and measured."""

import gc
import time
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from routebench_dataset.progress import say
from routebench_dataset.results.runs import RunResult
from routebench_dataset.results.sweeps import Trial
from routebench_dataset.sweeps.preflight.machine import peak_bytes, reset_peak
from routebench_dataset.training.run import PlannedRun, complete
from routebench_dataset.training.saves import RESUME
from routebench_dataset.training.watch import watch_steps

TRIAL_STEPS = 6
"""One to warm up, four to time, and one that follows a save for resuming."""
SAVES_AT_ONCE = 3  # two are kept, and the older goes only once a third is whole


class Cost(NamedTuple):
    """What one run of the sweep is expected to take."""

    seconds: float
    bytes: int
    passing_bytes: int
    """Its saves for resuming, which are gone when it has finished."""
    unsaved_seconds: float
    """From one save for resuming to the next. A task that is shorter gets nowhere."""


@dataclass
class Evidence:
    """What the trials of a recipe have shown so far. A failure leaves what came before it."""

    queue_tokens: dict[str, list[str]] = field(default_factory=dict)
    trackers: set[str] = field(default_factory=set)
    """Those that the recipe names. A trial reports to none."""
    trials: list[Trial] = field(default_factory=list)
    costs: dict[str, Cost] = field(default_factory=dict)
    """By the name of each run that a trial stood for."""


@dataclass(frozen=True)
class Measurement:
    result: RunResult
    step_seconds: float
    save_seconds: float
    save_bytes: int
    ending_seconds: float
    """From the last step: saving, reloading, the trial's own scoring and hashing."""
    peak_bytes: int

    def trial(self, pace: dict[str, int | bool]) -> Trial:
        return {
            "name": self.result["name"],
            "step_seconds": self.step_seconds,
            "peak_bytes": self.peak_bytes,
            "pace": pace,
        }

    def cost(self, steps: int, resume_every: int, further_seconds: float, size: float) -> Cost:
        """Of a whole run of the same kind, which takes `further_seconds` for what the trial left out."""
        saves = (steps - 1) // resume_every
        seconds = steps * self.step_seconds + saves * self.save_seconds + self.ending_seconds
        return Cost(
            seconds=seconds + further_seconds,
            bytes=round(size),
            passing_bytes=min(saves, SAVES_AT_ONCE) * self.save_bytes,
            unsaved_seconds=min(steps, resume_every) * self.step_seconds,
        )


def measure(run: PlannedRun, folder: Path, device: str) -> Measurement:
    """Do a short run, which must save for resuming just before its last step."""
    ends: dict[int, float] = {}
    saved: list[int] = []

    def on_step(step: int) -> None:
        ends[step] = time.monotonic()
        if step == run.steps:
            saved.append(bytes_in(folder / RESUME))

    say(f"Trying {run.steps} steps of {run.name}.")
    reset_peak(device)
    with watch_steps(on_step):
        result = complete(run, folder)
    ending = time.monotonic() - ends[run.steps]
    *plain, with_save = (later - earlier for earlier, later in pairwise(ends.values()))
    gc.collect()  # a trainer is a reference cycle that holds its optimizer's memory
    step = fmean(plain)
    return Measurement(result, step, max(0.0, with_save - step), saved[-1], ending, peak_bytes(device))


def bytes_in(path: Path) -> int:
    """Of a file or a folder, and 0 if there is neither."""
    return sum(inner.stat().st_size for inner in (path, *path.rglob("*")) if inner.is_file())
