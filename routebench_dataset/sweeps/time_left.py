"""How long a sweep's unfinished runs will take, from the pace that its workers have recorded."""

import heapq
import time
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from routebench_dataset.results.sweeps import Attempt, PlanEntry


class Pace:
    """A run's own pace if it has one, or else that of its cell, or else that of all, scaled by its cost."""

    def __init__(self, plan: Sequence[PlanEntry], attempts: Mapping[str, Attempt]) -> None:
        self.attempts = attempts
        self.unit_seconds: dict[str | None, list[float]] = {}
        self.scoring_seconds: dict[str | None, list[float]] = {}
        for entry in plan:
            if (attempt := attempts.get(entry["name"])) is None or "steps" not in entry:
                continue
            for group in (entry["name"], entry["cell_key"], None):
                if (step := attempt["step_seconds"]) is not None:
                    self.unit_seconds.setdefault(group, []).append(step / entry["step_cost"])
                if (scoring := attempt["scoring_seconds"]) is not None:
                    self.scoring_seconds.setdefault(group, []).append(scoring)

    @property
    def knows_scoring(self) -> bool:
        return bool(self.scoring_seconds)

    def seconds_left(self, entry: PlanEntry, running: bool) -> float | None:
        """None until some run has taken two steps."""
        if (unit := _nearest(self.unit_seconds, entry)) is None or "steps" not in entry:
            return None
        attempt = self.attempts.get(entry["name"])
        steps = entry["steps"] - (attempt["step"] if attempt else 0)
        seconds = steps * unit * entry["step_cost"] + (_nearest(self.scoring_seconds, entry) or 0.0)
        return max(0.0, seconds - (time.time() - attempt["time"])) if running and attempt else seconds


def last_to_end(busy: Iterable[float], waiting: Iterable[float]) -> float:
    """When all is done, if each worker is `busy` for so long and then takes the next that is `waiting`."""
    ends = sorted(busy)
    for seconds in waiting:
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)


def _nearest(measured: Mapping[str | None, list[float]], entry: PlanEntry) -> float | None:
    groups = (entry["name"], entry["cell_key"], None)
    return next((fmean(measured[group]) for group in groups if group in measured), None)
