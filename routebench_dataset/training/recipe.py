"""What every kind of recipe has."""

from abc import abstractmethod

from pydantic import BaseModel, ConfigDict

from routebench_dataset.files import StrPath
from routebench_dataset.training.run import PlannedRun


class Recipe(BaseModel):
    """The runs of a sweep, as a TOML file describes them.

    Args:
        one_worker_per_core: Without a GPU, start a worker for each core that the process may use, up to
            8. It suits a model too small to keep several threads busy.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    one_worker_per_core: bool = False

    @abstractmethod
    def runs(self, data: StrPath | None = None, trust_remote_code: bool = False) -> list[PlannedRun]:
        """Plan every run, offline and without torch. `data` is a built dataset to train on."""
