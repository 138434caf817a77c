"""`routebench train dense`: train a transformer from scratch, save it, and score what was saved."""

from pathlib import Path
from typing import Any

from routebench_dataset.files import StrPath
from routebench_dataset.training.dense.run import dense_run
from routebench_dataset.training.dense.settings import dense_settings
from routebench_dataset.training.run import complete


def train_dense(
    out: StrPath, *, size: str = "tiny", seed: int = 0, device: str = "auto", **settings: Any
) -> dict[str, Any]:
    """Train or resume in the folder `out`, and return the result. docs/dense.md lists the `settings`."""
    return complete(dense_run(dense_settings(size, **settings), seed, device=device), Path(out))
