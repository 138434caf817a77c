"""A sweep that has been planned, and what a worker does with each of its runs.

The command plans once, and its workers are sent the runs, documents and all. A worker may start days later,
so it first checks that the folder and the inputs are still those of the plan.
"""

import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from routebench_dataset.errors import InputError, MissingExtraError
from routebench_dataset.files import StrPath, read_json, write_json
from routebench_dataset.formats import Format
from routebench_dataset.locks import BusyError
from routebench_dataset.models.checkpoint import UnavailableError
from routebench_dataset.progress import say
from routebench_dataset.sweeps.archive import Archive
from routebench_dataset.sweeps.folder import SweepFolder, plan_entries
from routebench_dataset.sweeps.results import SweepStatus
from routebench_dataset.sweeps.status import record_worker_error, recording, sweep_status
from routebench_dataset.sweeps.worker import NoGpuError, Workers, claim_hardware, work_through
from routebench_dataset.training.lora.base import release_base
from routebench_dataset.training.run import PlannedRun, Recipe, complete
from routebench_dataset.training.runtime import check_trackers

# A GPU that is lost to this process, and Slurm's time limit. The run is left free for another worker.
WORKER_FAULTS = ("AcceleratorError", "UncompletedJobError")


@dataclass(frozen=True)
class SweepJob:
    """One start of a sweep. Its `data`, `push`, `public` and `free_disk` are the arguments of `sweep`."""

    recipe: Recipe
    data: StrPath | None
    input_hashes: Mapping[str, Mapping[str, str]]
    """The recipe's, from just before it was planned."""
    folder: SweepFolder
    runs: Sequence[PlannedRun]
    """All of the recipe's. The folder's plan lists them, whichever are chosen."""
    chosen: Sequence[PlannedRun]
    workers: Workers = field(default_factory=Workers)
    push: str | None = None
    public: bool = False
    free_disk: bool = False
    started: float = field(default_factory=time.time)
    """A run that has failed since then is not tried again."""

    def left(self) -> list[PlannedRun]:
        return self.folder.unfinished(self.chosen)

    def check_trackers(self) -> None:
        check_trackers(dict.fromkeys(name for run in self.left() for name in run.report_to))

    def run(self) -> SweepStatus:
        """Write the plan, and run or submit the workers."""
        self.check_trackers()
        self.workers.check()
        plan = plan_entries(self.runs)
        if archive := self._open_archive():
            archive.check(plan)
        self.folder.start(self.runs)
        anywhere = replace(self, folder=SweepFolder(self.folder.path.resolve()))  # a task may start elsewhere
        jobs = self.workers.run(anywhere.work, len(self.left()), self.folder.path)
        if self.workers.slurm is not None:
            return {**sweep_status(self.folder, plan), "submitted": jobs}
        self.folder.gather()
        status = sweep_status(self.folder, plan)
        return {**status, "archive": archive.push_all()} if archive else status

    def work(self, wait: bool) -> None:
        """Be one worker."""
        # Long ones first, so that workers end together.
        runs = {run.name: run for run in sorted(self.left(), key=lambda run: -run.steps)}
        if not any(map(self._is_due, runs)):
            return
        try:
            self._check_unchanged()
            archive = self._open_archive()
        except Exception as error:
            record_worker_error(self.folder, error)
            raise

        def do(name: str) -> None:
            with self.folder.lock(name, wait=False):
                if self._is_due(name) and self._attempt(runs[name]) and archive:
                    archive.try_push(name)

        try:
            work_through(lambda: filter(self._is_due, runs), do, wait)
        finally:
            release_base()

    def _open_archive(self) -> Archive | None:
        if not self.push:
            return None
        return Archive(self.folder, self.push, public=self.public, free_disk=self.free_disk)

    def _check_unchanged(self) -> None:
        planned = {(entry["name"], entry["key"]) for entry in self.folder.plan()}
        if any((run.name, run.key) not in planned for run in self.chosen):
            raise InputError(f"The recipe of {self.folder.path} has changed since the sweep began.")
        for what, now in self.recipe.input_hashes(self.data).items():
            then = self.input_hashes[what]
            if changed := [name for name in sorted({*then, *now}) if then.get(name) != now.get(name)]:
                raise InputError(
                    f"The {what} has changed ({', '.join(changed)}) since the sweep began. Put the old one "
                    "back, or start the sweep again."
                )

    def _is_due(self, name: str) -> bool:
        if self.folder.is_finished(name):
            return False
        try:
            return bool(read_json(self.folder.failure_path(name), Format.SWEEP)["time"] < self.started)
        except InputError:  # it has not failed, or the worker that has just taken it has removed the record
            return True

    def _attempt(self, run: PlannedRun) -> bool:
        """Whether the run finished. A fault of the run is recorded, and one of the worker is raised."""
        say(f"Starting {run.name} ({run.steps:,} steps).")
        self.folder.failure_path(run.name).unlink(missing_ok=True)
        try:
            with recording(self.folder, run):
                claim_hardware(self.workers.device)
                result = complete(run, self.folder.path / run.name)
        except (BusyError, UnavailableError, MissingExtraError, NoGpuError):
            raise  # it is not the run that is at fault
        except Exception as error:
            if type(error).__name__ in WORKER_FAULTS:
                raise
            _record_failure(self.folder.failure_path(run.name), run.name, error)
            return False
        self.folder.gather()
        say(f"Finished {run.name} in {result['seconds']:,.0f} s.")
        return True


def _record_failure(path: Path, name: str, error: Exception) -> None:
    cause = f"{type(error).__name__}: {error}"
    frames = [  # without their paths, since a folder may be published
        f"{Path(frame.filename).name}:{frame.lineno} in {frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)
    ]
    record = {"name": name, "time": time.time(), "error": cause, "traceback": frames}
    path.parent.mkdir(exist_ok=True)
    write_json(path, {"format_version": Format.SWEEP.version, **record})
    say(f"{name} failed, and the others go on. {cause}")
