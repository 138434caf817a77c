"""Where a sweep stands: what is finished, running, stopped and failed, and the time left."""

import time
from collections.abc import Mapping, Sequence

from routebench_dataset.formats import Format
from routebench_dataset.report.sweep_table import summarise_cells
from routebench_dataset.results.sweeps import Attempt, PlanEntry, StartedRun, SweepStatus, TimeLeft
from routebench_dataset.sweeps.attempts import last_attempt, still_running, worker_errors
from routebench_dataset.sweeps.folder import SweepFolder
from routebench_dataset.sweeps.time_left import Pace, last_to_end

KILLED = "its worker was cancelled or killed"


def sweep_status(folder: SweepFolder, plan: Sequence[PlanEntry]) -> SweepStatus:
    """Of the runs in `plan`, which may be more or fewer than the folder's own."""
    names = [entry["name"] for entry in plan]
    attempts = _attempts(folder)
    # First, so that a run that ends meanwhile is found finished or failed, and is not taken for killed.
    alive = still_running(folder, attempts)
    results = [result for result in folder.results() if result["name"] in names] if folder.started else []
    failed = [failure for failure in folder.failures() if failure["name"] in names] if folder.started else []
    ended = {result["name"] for result in results} | {failure["name"] for failure in failed}
    left = [entry for entry in plan if entry["name"] not in ended]
    begun = [_started(entry, attempts[entry["name"]]) for entry in left if entry["name"] in attempts]
    return {
        "kind": Format.SWEEP_STATUS.kind,
        "format_version": Format.SWEEP_STATUS.version,
        "folder": str(folder.path),
        "planned": len(plan),
        "finished": len(results),
        "running": [run for run in begun if run["name"] in alive],
        "stopped": [
            {**run, "cause": attempts[run["name"]]["stopped_by"] or KILLED}
            for run in begun
            if run["name"] not in alive
        ],
        "waiting": len(left) - len(begun),
        "failed": failed,
        "worker_errors": worker_errors(folder),
        "time_left": _time_left(left, alive, Pace(folder.plan() if attempts else [], attempts)),
        "cells": summarise_cells(plan, results),
    }


def _attempts(folder: SweepFolder) -> Mapping[str, Attempt]:
    names = [entry["name"] for entry in folder.plan()] if folder.started else []
    return {name: attempt for name in names if (attempt := last_attempt(folder, name))}


def _started(entry: PlanEntry, attempt: Attempt) -> StartedRun:
    return {
        "name": entry["name"],
        "place": attempt["place"],
        "step": attempt["step"],
        "steps": entry.get("steps"),
        "silent_seconds": round(max(0.0, time.time() - attempt["time"]), 1),
    }


def _time_left(left: Sequence[PlanEntry], alive: set[str], pace: Pace) -> TimeLeft | None:
    busy: list[float] = []
    waiting: list[float] = []
    for entry in left:
        running = entry["name"] in alive
        if (seconds := pace.seconds_left(entry, running)) is None:
            return None
        (busy if running else waiting).append(seconds)
    return {
        "worker_seconds": round(sum(busy) + sum(waiting), 1),
        "seconds": round(last_to_end(busy, waiting), 1) if busy else None,
        "includes_scoring": pace.knows_scoring or not left,
    }
