"""Transformers trained from scratch on RouteBench. Importing this package loads no torch."""

from typing import TYPE_CHECKING

from routebench_dataset.errors import require
from routebench_dataset.files import StrPath, public_name
from routebench_dataset.models.checkpoint import Checkpoint, resolve_checkpoint

if TYPE_CHECKING:
    from routebench_dataset.models.dense.regressor import DenseRegressor


def find_dense(name: StrPath, *, device: str = "auto", dtype: str = "auto") -> "DenseRegressor | None":
    """Load a model that was trained on RouteBench.

    Args:
        name: `builtin:tiny`, or a checkpoint or run of ours in a folder or on the Hub.
        device: A torch device, or `auto` for the GPU if there is one.
        dtype: `float32`, `bfloat16` or `float16`. `auto` is float32.

    Returns:
        The model, or None if `name` is any other model.

    Raises:
        InputError: The checkpoint cannot be reached, is damaged or is from a later release, or the `train`
            extra is missing.
    """
    checkpoint = resolve_checkpoint(name)
    return load_dense(checkpoint, device=device, dtype=dtype) if checkpoint.kind == "dense" else None


def load_dense(checkpoint: Checkpoint, *, device: str = "auto", dtype: str = "auto") -> "DenseRegressor":
    require("train")
    from routebench_dataset.models.dense.regressor import load

    return load(checkpoint.location, public_name(checkpoint.name), device, dtype)
