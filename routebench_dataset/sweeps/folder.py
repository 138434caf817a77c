"""A sweep's folder: `sweep.json` (the plan), a folder a run, and `sweep_results.jsonl`.

Each run's own `result.json` is the truth. The results file is only ever gathered from those.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from routebench_dataset.errors import InputError
from routebench_dataset.files import read_json, write_json, write_text
from routebench_dataset.formats import RESULT_FILE, SWEEP_RESULTS_FILE, Format
from routebench_dataset.training.run import PlannedRun, finished_result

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
        if not (self.path / PLAN).is_file():
            if self.path.is_file() or any(not path.name.startswith(".") for path in self.path.glob("*")):
                raise InputError(
                    f"{self.path} is not empty, and is not a sweep of ours. Choose another --out."
                )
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

    def plan(self) -> list[dict[str, Any]]:
        if not (self.path / PLAN).is_file():
            raise InputError(f"{self.path} holds no sweep. Run one, or name its folder with --out.")
        return list(read_json(self.path / PLAN, Format.SWEEP)["runs"])

    def results(self) -> list[dict[str, Any]]:
        """Those of the finished runs, in the order of the plan."""
        paths = (self.path / entry["name"] / RESULT_FILE for entry in self.plan())
        return [read_json(path, Format.RUN) for path in paths if path.is_file()]

    def gather(self) -> None:
        with self.lock(SWEEP_RESULTS_FILE):
            write_text(self.path / SWEEP_RESULTS_FILE, json_lines(self.results()))

    def lock(self, name: str) -> Any:
        """The system lets go of it when its holder dies, however that happens."""
        (self.path / ".locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / ".locks" / name)

    def failure_path(self, name: str) -> Path:
        return self.path / "failures" / f"{name}.json"

    def failures(self) -> list[dict[str, Any]]:
        paths = (self.failure_path(entry["name"]) for entry in self.plan())
        return [read_json(path, Format.SWEEP) for path in paths if path.is_file()]


def plan_entries(runs: Iterable[PlannedRun]) -> list[dict[str, Any]]:
    return [
        {"name": run.name, "key": run.key, "cell_key": run.cell_key, "cell": dict(run.cell), "seed": run.seed}
        for run in runs
    ]


def json_lines(rows: Iterable[dict[str, Any]]) -> str:
    return "".join(json.dumps(row, allow_nan=False) + "\n" for row in rows)
