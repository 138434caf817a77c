"""The options of a run that are not in its key, such as its device. They may change when it resumes."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator

from routebench_dataset.errors import InputError, check_choice

Tracker = Literal["tensorboard", "trackio", "wandb"]
MAX_FACTOR = 1e30
"""For a rate or a weight. Much more would not fit in a float32."""

# These belong to whoever starts the run. A recipe must not be able to allow remote code.
NOT_IN_FILES = {"device", "trust_remote_code"}


def check_trackers(names: Iterable[str]) -> None:
    """Refuse a tracker that is unknown or not installed. Each has the name of its package."""
    for name in names:
        check_choice("tracker", name, get_args(Tracker))
        if find_spec(name) is None:
            raise InputError(f"Reporting to {name} needs its package: pip install {name}")


class Runtime(BaseModel):
    """The options that every kind of run has.

    Args:
        device: auto, cpu, cuda or mps.
        trust_remote_code: Run code that comes with the model.
        resume_every: The steps between resume checkpoints.
        report_to: Pass the loss and the scores to tensorboard, trackio or wandb.

    Raises:
        pydantic.ValidationError: A value is out of range.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    device: str = "auto"
    trust_remote_code: bool = False
    resume_every: int = Field(default=200, ge=1)
    report_to: tuple[Tracker, ...] = ()

    @field_validator("report_to", mode="before")
    @classmethod
    def _one_or_several(cls, names: Any) -> Any:
        return (names,) if isinstance(names, str) else names

    @classmethod
    def separate(cls, values: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Users write settings and runtime in one table. Returns the settings, then the runtime."""
        names = cls.model_fields.keys() - NOT_IN_FILES
        runtime = {name: value for name, value in values.items() if name in names}
        return {name: value for name, value in values.items() if name not in names}, runtime


class LoraRuntime(Runtime):
    """The runtime of a LoRA run.

    Args:
        accumulation: Splits a step into this many passes, to save memory. A run that runs out raises it.
        activation_checkpointing: Compute each layer again in the backward pass, to save memory.

    Raises:
        pydantic.ValidationError: A value is out of range.
    """

    accumulation: int = Field(default=1, ge=1)
    activation_checkpointing: bool = False


class DenseRuntime(Runtime):
    """The runtime of a run from scratch.

    Args:
        micro_batch: The most episodes in one pass of one process.
        loader_workers: Processes that draw the next episodes while the model trains, so that a GPU need not
            wait for them.

    Raises:
        pydantic.ValidationError: A value is out of range.
    """

    resume_every: int = Field(default=1_000, ge=1)
    micro_batch: int = Field(default=15, ge=1)
    loader_workers: int = Field(default=0, ge=0, le=256)
