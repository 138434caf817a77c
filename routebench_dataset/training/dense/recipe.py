"""A sweep of models trained from scratch, as a TOML file describes it. Planning one needs no torch."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath
from routebench_dataset.training.dense.run import dense_run
from routebench_dataset.training.dense.settings import dense_runtime, dense_settings
from routebench_dataset.training.recipe import Recipe
from routebench_dataset.training.run import PlannedRun
from routebench_dataset.training.runtime import DenseRuntime


class RunGroup(BaseModel):
    """One run for each size and seed.

    Args:
        name: With a size, it names a cell of the sweep's table.
        sizes: Such as tiny or 167m.
        seeds: Each seeds the weights and the training episodes.
        settings: Laid over the recipe's.

    Raises:
        pydantic.ValidationError: A value is out of range.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = Field(pattern=r"^[a-z0-9][a-z0-9_-]*$", max_length=64)
    sizes: tuple[str, ...] = Field(min_length=1)
    seeds: tuple[int, ...] = Field((0,), min_length=1)
    settings: dict[str, Any] = {}


class DenseRecipe(Recipe):
    """Models to train from scratch.

    Args:
        kind: Always "dense".
        settings: Those of `DenseSettings` and `DenseRuntime`, for every group, over each size's defaults.
        groups: The runs.

    Raises:
        pydantic.ValidationError: A setting is wrong, or two runs would share a name or a cell.
    """

    kind: Literal["dense"]
    settings: dict[str, Any] = Field(default_factory=dict)
    groups: tuple[RunGroup, ...] = Field(min_length=1)
    _device: str = PrivateAttr("auto")  # it belongs to whoever starts the sweep, and not to its file

    @model_validator(mode="after")
    def _plannable(self) -> Self:
        if any("size" in self.settings | group.settings for group in self.groups):
            raise ValueError("size is not a setting here: give each group its sizes")
        names = [run.name for run in self.runs()]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"the run {twice} is listed twice")
        for group in self.groups:  # a table averages the runs that share a group's name and a size
            if any(other.name == group.name and other.settings != group.settings for other in self.groups):
                raise ValueError(f"two groups named {group.name} differ in their settings: rename one")
        return self

    def on_device(self, device: str) -> Self:
        placed = self.model_copy()
        placed._device = device
        return placed

    def runtime(self, group: RunGroup, size: str) -> DenseRuntime:
        _, values = DenseRuntime.separate(self.settings | group.settings)
        return dense_runtime(size, device=self._device, **values)

    def runs(self, data: StrPath | None = None, trust_remote_code: bool = False) -> list[PlannedRun]:
        if data is not None:
            raise InputError("A dense recipe trains on the endless stream. Leave out --data.")
        runs = []
        for group in self.groups:
            settings, _ = DenseRuntime.separate(self.settings | group.settings)
            runs += [
                dense_run(dense_settings(size, **settings), seed, self.runtime(group, size), group=group.name)
                for size in group.sizes
                for seed in group.seeds
            ]
        return runs
