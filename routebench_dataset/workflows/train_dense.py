"""`routebench train dense`: train a transformer from scratch, save it, and score what was saved."""

from pathlib import Path
from typing import Any, cast

from routebench_dataset.files import StrPath
from routebench_dataset.results.runs import DenseResult
from routebench_dataset.training.dense.run import dense_run
from routebench_dataset.training.dense.settings import dense_runtime, dense_settings
from routebench_dataset.training.run import complete
from routebench_dataset.training.runtime import DenseRuntime


def train_dense(
    out: StrPath | None = None, *, size: str = "tiny", seed: int = 0, device: str = "auto", **settings: Any
) -> DenseResult:
    """Train a transformer from scratch, save it, and score what was saved. The same call resumes.

    Args:
        out: The run's folder. By default, runs/dense-SIZE-seedN.
        size: nano, micro, mini or tiny, for a CPU, or the paper's 44m, 89m, 167m, 306m or 612m. It sets the
            defaults of the other settings.
        seed: Seeds the weights and the training episodes.
        device: auto, cpu, cuda or mps.
        **settings: Those of `DenseSettings` and `DenseRuntime`.

    Returns:
        What the run's `result.json` holds, and its `folder`.

    Raises:
        InputError: A setting is wrong, `out` holds something else, or training diverged.
    """
    settings, runtime_values = DenseRuntime.separate(settings)
    run = dense_run(
        dense_settings(size, **settings), seed, dense_runtime(size, device=device, **runtime_values)
    )
    folder = Path("runs", run.name) if out is None else Path(out)
    return {**cast(DenseResult, complete(run, folder)), "folder": str(folder)}
