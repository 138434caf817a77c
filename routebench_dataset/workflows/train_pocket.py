"""`routebench train pocket`: pre-train the pocket language model from nothing."""

from pathlib import Path
from typing import cast

from routebench_dataset.files import StrPath, validate
from routebench_dataset.results.pocket import PocketResult
from routebench_dataset.training.pocket.run import pocket_run
from routebench_dataset.training.pocket.settings import PocketSettings
from routebench_dataset.training.run import complete


def train_pocket(out: StrPath | None = None, *, seed: int = 0, **settings: int) -> PocketResult:
    """Pre-train a model like `builtin:pocket` on the CPU. The same call resumes an unfinished run.

    Args:
        out: The run's folder, whose `final_model` is the model. By default, runs/pocket-seedN.
        seed: Seeds the weights and the text.
        **settings: Those of `PocketSettings`.

    Returns:
        The run's result, with the model's selectivity before it is taught under `untaught`.

    Raises:
        InputError: A setting is out of range, or `out` holds something else.
    """
    run = pocket_run(validate(PocketSettings, settings, "Pre-training settings"), seed)
    folder = Path("runs", run.name) if out is None else Path(out)
    return {**cast(PocketResult, complete(run, folder)), "folder": str(folder)}
