"""A sweep's folder: `sweep.json` (the plan), a folder a run, and `sweep_results.jsonl`.

Each run's own `result.json` is the truth. The results file is only ever gathered from those.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import BaseFileLock, FileLock

from routebench_dataset.errors import InputError
from routebench_dataset.files import is_ours, read_json, write_json, write_text
from routebench_dataset.formats import RESULT_FILE, SWEEP_RESULTS_FILE, Format
from routebench_dataset.results.runs import RunResult
from routebench_dataset.results.sweeps import Failure, PlanEntry
from routebench_dataset.training.run import PlannedRun, finished_result, read_result

PLAN = "sweep.json"


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    def keep_names(self, runs: Sequence[PlannedRun]) -> list[PlannedRun]:
        """A new axis in a recipe lengthens every name. A run that is here already keeps its own."""
        names = {entry["key"]: entry["name"] for entry in self.plan()} if (self.path / PLAN).is_file() else {}
        return [replace(run, name=names.get(run.key, run.name)) for run in runs]

    def check(self, runs: Sequence[PlannedRun]) -> None:
        """Refuse a folder that is not ours, or whose results these runs would not give. A plan may grow."""
        if not is_ours(self.path, PLAN, "a sweep", leftovers=".*"):
            return
        for run in runs:
            finished_result(run, self.path / run.name)
        if dropped := {result["name"] for result in self.results()} - {run.name for run in runs}:
            raise InputError(
                f"{self.path} holds {min(dropped)}, which this recipe lacks. Choose another --out."
            )

    def start(self, runs: Sequence[PlannedRun]) -> None:
        self.check(runs)
        with self.lock(PLAN):
            self.check(runs)
            write_json(self.path / PLAN, {"format_version": Format.SWEEP.version, "runs": plan_entries(runs)})

    def plan(self) -> list[PlanEntry]:
        if not (self.path / PLAN).is_file():
            raise InputError(f"{self.path} holds no sweep. Run one, or name its folder with --out.")
        return list(read_json(self.path / PLAN, Format.SWEEP)["runs"])

    def results(self) -> list[RunResult]:
        """Those of the finished runs, in the order of the plan."""
        folders = (self.path / entry["name"] for entry in self.plan())
        return [read_result(folder) for folder in folders if (folder / RESULT_FILE).is_file()]

    def gather(self) -> None:
        with self.lock(SWEEP_RESULTS_FILE):
            write_text(self.path / SWEEP_RESULTS_FILE, json_lines(self.results()))

    def lock(self, name: str) -> BaseFileLock:
        """The system lets go of it when its holder dies, however that happens."""
        (self.path / ".locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / ".locks" / name)

    def failure_path(self, name: str) -> Path:
        return self.path / "failures" / f"{name}.json"

    def failures(self) -> list[Failure]:
        paths = (self.failure_path(entry["name"]) for entry in self.plan())
        records = (read_json(path, Format.SWEEP) for path in paths if path.is_file())
        return [{"name": record["name"], "error": record["error"]} for record in records]


def plan_entries(runs: Iterable[PlannedRun]) -> list[PlanEntry]:
    return [
        {"name": run.name, "key": run.key, "cell_key": run.cell_key, "cell": dict(run.cell), "seed": run.seed}
        for run in runs
    ]


def json_lines(rows: Iterable[RunResult]) -> str:
    return "".join(json.dumps(row, allow_nan=False) + "\n" for row in rows)
