"""`report_to`: transformers' callbacks for TensorBoard, trackio and Weights & Biases, open for a whole run.

A trainer would close them when it stops, which is before there are any scores. It would also put
TensorBoard's files among the resume checkpoints, and let a sweep's runs share one run of Weights & Biases.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from accelerate.utils import patch_environment
from transformers import TrainerControl, TrainerState, TrainingArguments
from transformers.integrations import get_reporting_integration_callbacks

from routebench_dataset.errors import InputError
from routebench_dataset.training.results import RunHeader

PROJECT = "routebench"
# Hidden, so that it stays out of the run's manifest and archive: its files are named after the machine.
EVENTS = ".tensorboard"
# The integrations file a metric under eval/ or test/ by its prefix, and any other under train/.
PREFIXES = {"validation": "eval_", "eval": "eval_", "test": "test_"}
# The integrations are given no model, so a user's wish to upload or watch one would end in a crash.
NO_MODEL = {"WANDB_LOG_MODEL": "false", "WANDB_WATCH": "false"}


class Trackers(ExitStack):
    """The experiment trackers of one run. Leaving the `with` block closes them."""

    def __init__(self, trackers: Sequence[str], header: RunHeader, folder: Path) -> None:
        super().__init__()
        self.trackers, self.folder = dict.fromkeys(trackers), folder
        self.arguments, self.state = _RunArguments(header), TrainerState()

    def log(self, step: int, metrics: Mapping[str, Any]) -> None:
        self.state.global_step = step
        for callback in self._callbacks:
            callback.on_log(self.arguments, self.state, TrainerControl(), logs=dict(_numbers(metrics)))

    def log_scores(self, last_step: int, outcome: Mapping[str, Any]) -> None:
        for point in outcome.get("checkpoint_scores", ()):
            self.log(point["step"], {"eval": point["summary"]})
        self.log(last_step, {"test": outcome.get("summary")})

    @cached_property
    def _callbacks(self) -> list[Any]:
        """Started by the first metric, so that a run which is refused leaves no trace."""
        callbacks = []
        for name in self.trackers:
            try:
                callbacks.append(self._start(name))
            except Exception as error:  # each raises other errors, such as for a missing login
                raise InputError(f"Cannot report to {name}: {error}") from error
        return callbacks

    def _start(self, name: str) -> Any:
        (integration,) = get_reporting_integration_callbacks(name)
        with patch_environment(**NO_MODEL):
            callback, event = integration(), (self.arguments, self.state, TrainerControl())
        if name == "tensorboard":
            shared = callback.logging_dir  # from TENSORBOARD_LOGGING_DIR
            events = Path(shared, self.arguments.run_name) if shared else self.folder / EVENTS
            callback.logging_dir = str(events)
        elif name == "wandb":
            import wandb

            if wandb.run is None:  # one that the caller has started is theirs to finish
                os.environ.setdefault("WANDB_PROJECT", PROJECT)
                self.callback(wandb.finish)
        with patch_environment(**NO_MODEL):
            callback.on_train_begin(*event)
        self.callback(callback.on_train_end, *event)
        return callback


class _RunArguments(TrainingArguments):
    """Gives the integrations a run's name and settings. It claims no device."""

    def __init__(self, header: RunHeader) -> None:
        self.header, self.project = header, PROJECT
        # trackio continues whichever run has this name, so other settings must give another.
        self.run_name = f"{header['name']}-{header['key'][:8]}"
        self.trackio_static_space_id = False  # or every run of a sweep would publish a Space

    def to_dict(self) -> dict[str, Any]:
        return dict(self.header)


def _numbers(metrics: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in metrics.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, prefix + PREFIXES.get(name, f"{name}/"))
        elif isinstance(value, int | float):
            yield prefix + name, value
