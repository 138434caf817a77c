"""What workers record of their runs as they go, so that anyone who sees the folder can follow them."""

import os
import socket
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

from routebench_dataset.errors import InputError
from routebench_dataset.files import read_json, write_json
from routebench_dataset.formats import Format
from routebench_dataset.results.sweeps import Attempt, Place, WorkerError
from routebench_dataset.sweeps.folder import SweepFolder
from routebench_dataset.training.run import PlannedRun
from routebench_dataset.training.watch import watch_steps

RECORD_SECONDS = 5.0
PROBES_AT_ONCE = 64  # without flock, it takes a minute to tell that a worker is dead
CAUSES = {
    "UncompletedJobError": "Slurm's time limit",
    "SystemExit": "its worker was told to exit, as when Slurm preempts it",
    "KeyboardInterrupt": "Ctrl-C",
}


@contextmanager
def recording(folder: SweepFolder, run: PlannedRun) -> Iterator[None]:
    """Keep the run's record up to date while it is worked on."""
    recorder = _Recorder(folder, run)
    with folder.lock(_life_sign(run.name)), watch_steps(recorder.on_step):
        recorder.write()
        try:
            yield
            recorder.on_finish()
        except BaseException as error:
            recorder.attempt["stopped_by"] = cause_of(error)
            raise
        finally:
            recorder.write()


def last_attempt(folder: SweepFolder, name: str) -> Attempt | None:
    try:
        return cast(Attempt, read_json(folder.attempt_path(name), Format.SWEEP)["attempt"])
    except InputError:  # no result depends on it, so a damaged one is as good as none
        return None


def still_running(folder: SweepFolder, attempts: Mapping[str, Attempt]) -> set[str]:
    """The runs whose workers live. A killed one has had no chance to say so."""

    def lives(name: str) -> bool:
        if attempts[name]["stopped_by"] or attempts[name]["scoring_seconds"] is not None:
            return False
        try:
            with folder.lock(_life_sign(name), wait=False):
                return False
        except InputError:  # it is held, or this reader may not write here and has only the record to go by
            return True

    with ThreadPoolExecutor(PROBES_AT_ONCE) as pool:
        return {name for name, alive in zip(attempts, pool.map(lives, attempts), strict=True) if alive}


def record_worker_error(folder: SweepFolder, error: Exception) -> None:
    """For a worker that gives up before it takes a run. Its own log may be on another machine."""
    place = this_place()
    path = folder.worker_errors / f"{place['host']}-{place['process']}.json"
    _write(path, worker={"place": place, "error": cause_of(error)})


def worker_errors(folder: SweepFolder) -> list[WorkerError]:
    return [read_json(path, Format.SWEEP)["worker"] for path in sorted(folder.worker_errors.glob("*.json"))]


def this_place() -> Place:
    array, task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    return {
        "host": socket.gethostname(),
        "process": os.getpid(),
        "gpu": os.environ.get("CUDA_VISIBLE_DEVICES") or None,
        "slurm_job": f"{array}_{task}" if array else os.environ.get("SLURM_JOB_ID"),
    }


def cause_of(error: BaseException) -> str:
    kind = type(error).__name__
    return CAUSES.get(kind) or (str(error) if isinstance(error, InputError) else f"{kind}: {error}")


class _Recorder:
    def __init__(self, folder: SweepFolder, run: PlannedRun) -> None:
        self.path, self.steps = folder.attempt_path(run.name), run.steps
        earlier = last_attempt(folder, run.name)
        self.attempt: Attempt = {
            "place": this_place(),
            "time": time.time(),
            "step": earlier["step"] if earlier else 0,
            "step_seconds": earlier["step_seconds"] if earlier else None,
            "scoring_seconds": None,
            "stopped_by": None,
        }
        self.first: tuple[int, float] | None = None
        self.latest: float | None = None

    def on_step(self, step: int) -> None:
        self.latest, self.attempt["step"] = time.monotonic(), step
        if self.first is None:  # the pace leaves out loading, and the first step's warming up
            self.first = step, self.latest
        else:
            self.attempt["step_seconds"] = (self.latest - self.first[1]) / (step - self.first[0])
        if step in (self.first[0], self.steps) or time.time() - self.attempt["time"] >= RECORD_SECONDS:
            self.write()

    def on_finish(self) -> None:
        if self.latest is not None:
            self.attempt["scoring_seconds"] = time.monotonic() - self.latest

    def write(self) -> None:
        self.attempt["time"] = time.time()
        _write(self.path, attempt=self.attempt)


def _life_sign(name: str) -> str:
    """Not the run's own lock, since a worker would pass over a run that a reader was probing."""
    return f"{name}.running"


def _write(path: Path, **record: object) -> None:
    with suppress(OSError):  # a run must not fail for want of its record
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, {"format_version": Format.SWEEP.version, **record})
