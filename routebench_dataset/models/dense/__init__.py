"""Transformers trained from scratch on RouteBench. Importing this package loads no torch."""

from pathlib import Path
from typing import TYPE_CHECKING

from routebench_dataset.errors import require
from routebench_dataset.files import StrPath, public_name
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.location import Location, UnavailableError

if TYPE_CHECKING:
    from routebench_dataset.models.dense.regressor import DenseRegressor

TINY = "builtin:tiny"
RECORD = "dense.json"


def find_dense(name: StrPath, *, device: str = "auto", dtype: str = "auto") -> "DenseRegressor | None":
    """`builtin:tiny`, or our checkpoint or run in a folder or on the Hub. None for any other model."""
    try:
        root = Location.parse(Path(__file__).with_name("tiny") if name == TINY else name)
        location = next((place for place in (root, root / FINAL_MODEL) if place.find(RECORD)), None)
    except UnavailableError:  # it may be another kind of model, in the cache; its loader will say
        return None
    if location is None:
        return None
    require("train")
    from routebench_dataset.models.dense.store import load

    return load(location, public_name(name), device, dtype)
