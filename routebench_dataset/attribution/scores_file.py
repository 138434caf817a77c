"""The .npz of a method's scores, in CATT's layout. Ours also say which method and which run made them."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.attribution.arrays import Expected, present, read_arrays, write_arrays
from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath
from routebench_dataset.formats import Format
from routebench_dataset.scoring.attribution_scores import MAX_SCORES, Scores

__all__ = ["Scores", "as_scores", "read_scores", "write_scores"]

MAX_IDS = 1_000_000
ARRAYS = {
    "scores": Expected(float, 2, max_entries=MAX_SCORES),
    **dict.fromkeys(("query_uids", "train_uids"), Expected(str, 1, max_entries=MAX_IDS)),
    **dict.fromkeys(("query_func", "train_func"), Expected(str, 1, required=False, max_entries=MAX_IDS)),
    **dict.fromkeys(("method", "variant", "run_key", "dtype"), Expected(str, 0, required=False)),
    **dict.fromkeys(
        ("query_log_odds", "query_correct"), Expected(float, 1, required=False, max_entries=MAX_IDS)
    ),
}


def write_scores(path: StrPath, scores: Scores) -> None:
    """Replace the file in one step. The scores are stored as float32."""
    arrays = {name: value for name, value in vars(scores).items() if value is not None}
    write_arrays(path, Format.SCORES, arrays | {"scores": scores.scores.astype(np.float32)})


def read_scores(path: StrPath) -> Scores:
    """Read one of our files, or one of CATT's."""
    arrays = read_arrays(path, Format.SCORES, ARRAYS)
    try:
        return _scores_of(arrays)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def as_scores(given: StrPath | Mapping[str, Any] | Scores) -> Scores:
    """From a file, or from the same arrays in memory."""
    if isinstance(given, Scores):
        return given
    if isinstance(given, str | PathLike):
        return read_scores(given)
    if not isinstance(given, Mapping):
        raise InputError(
            f"Scores are joined by id, and a bare {type(given).__name__} has none. "
            "Give an .npz file, or a dict with scores, query_uids and train_uids."
        )
    arrays = {}
    for name in present(ARRAYS, list(given)):
        try:
            array = np.asarray(given[name])
            arrays[name] = np.asarray(array.tolist()) if array.dtype.hasobject else array  # as from pandas
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{name} cannot be made an array: {error}") from None
        ARRAYS[name].check(name, arrays[name].shape, arrays[name].dtype)
    return _scores_of(arrays)


def _scores_of(arrays: Mapping[str, NDArray[Any]]) -> Scores:
    values: dict[str, Any] = {}
    for name, array in arrays.items():
        if name == "query_correct":
            values[name] = array
        elif ARRAYS[name].holds is float:
            values[name] = array.astype(np.promote_types(array.dtype, np.float32), copy=False)
        elif array.dtype.kind == "S":
            values[name] = np.strings.decode(array, errors="replace").tolist()
        else:
            values[name] = array.astype(str).tolist()
    if variant := values.pop("variant", None):  # CATT's name for a method's loss and pooling
        values["method"] = f"{values.get('method', '')} {variant}".strip()
    return Scores(**values)
