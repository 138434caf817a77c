"""One start of a sweep: which runs, by how many workers, here or through Slurm."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from routebench_dataset.results.sweeps import SweepStatus
from routebench_dataset.sweeps.folder import SweepFolder, plan_entries
from routebench_dataset.sweeps.launch import local_workers, run_locally
from routebench_dataset.sweeps.slurm import array_size, check_options, submit_array
from routebench_dataset.sweeps.status import sweep_status
from routebench_dataset.sweeps.worker import WorkerOrders, open_archive, run_worker, work
from routebench_dataset.training.recipe import Recipe
from routebench_dataset.training.run import PlannedRun
from routebench_dataset.training.tracking import check_trackers


@dataclass(frozen=True)
class SweepJob:
    recipe: Recipe
    folder: SweepFolder
    runs: Sequence[PlannedRun]
    """All of the recipe's. The folder's plan lists them, whichever are chosen."""
    chosen: Sequence[PlannedRun]
    orders: WorkerOrders
    workers: int | None
    slurm: Mapping[str, Any] | None

    def left(self) -> list[PlannedRun]:
        return self.folder.unfinished(self.chosen)

    def worker_count(self) -> int:
        if self.slurm is not None:
            return array_size(self.workers, len(self.left()))
        return local_workers(
            self.workers, len(self.left()), self.recipe.one_worker_per_core, self.orders.device
        )

    def run(self) -> SweepStatus:
        check_trackers(self.orders.report_to or ())
        if self.slurm is not None:
            check_options(self.slurm)
        if archive := open_archive(self.orders):
            archive.check(plan_entries(self.runs))
        self.folder.start(self.runs)
        workers, left = self.worker_count(), len(self.left())
        if self.slurm is not None:
            jobs = submit_array(run_worker, self.orders, workers, self.slurm, self.folder.path, left=left)
            return {**self._status(), "submitted": jobs}
        run_locally(run_worker, self.orders, workers, left=left)
        work(self.orders, self.chosen, archive)  # after several workers, only what a dead one left behind
        self.folder.gather()
        return {**self._status(), "archive": archive.push_all()} if archive else self._status()

    def _status(self) -> SweepStatus:
        status = sweep_status(self.folder, plan_entries(self.runs))
        return status if self.orders.only is None else {**status, "only": [run.name for run in self.chosen]}
