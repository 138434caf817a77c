"""`report_to`: passing a run's loss and scores to experiment trackers. Planning a run needs none of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_args

from routebench_dataset.errors import InputError, check_choice, require
from routebench_dataset.training.results import Outcome
from routebench_dataset.training.run import PlannedRun, is_main_process
from routebench_dataset.training.runtime import Tracker

LogListener = Callable[[int, Mapping[str, Any]], None]

_LISTENERS: ContextVar[tuple[LogListener, ...]] = ContextVar("log listeners", default=())


@contextmanager
def watch_log(listener: LogListener) -> Iterator[None]:
    """Meanwhile, `listener` gets the step and the figures of each entry in a trainer's log."""
    token = _LISTENERS.set((*_LISTENERS.get(), listener))
    try:
        yield
    finally:
        _LISTENERS.reset(token)


def announce_log(step: int, figures: Mapping[str, Any]) -> None:
    for listener in _LISTENERS.get():
        listener(step, figures)


def check_trackers(names: Sequence[str]) -> None:
    """Refuse a tracker that is unknown or not installed. Each has the name of its package."""
    for name in names:
        check_choice("tracker", name, get_args(Tracker))
        if find_spec(name) is None:
            raise InputError(f"Reporting to {name} needs its package: pip install {name}")


def tracked(run: PlannedRun, trackers: Sequence[str]) -> PlannedRun:
    """The same run, which reports to these trackers and to no others."""
    if isinstance(run.work, _TrackedWork):
        run = run.work.run
    return replace(run, work=_TrackedWork(run, tuple(dict.fromkeys(trackers)))) if trackers else run


@dataclass(frozen=True)
class _TrackedWork:
    run: PlannedRun
    trackers: tuple[str, ...]

    def __call__(self, folder: Path) -> Outcome | None:
        require("train")
        check_trackers(self.trackers)
        if not is_main_process():
            return self.run.work(folder)
        from routebench_dataset.training.integrations import Integrations

        with Integrations(self.trackers, self.run.header(), folder) as trackers, watch_log(trackers.log):
            outcome = self.run.work(folder)
            scores: Mapping[str, Any] = outcome or {}
            for point in scores.get("checkpoint_scores", ()):
                trackers.log(point["step"], {"eval": point["summary"]})
            trackers.log(self.run.steps, {"test": scores.get("summary")})
        return outcome
