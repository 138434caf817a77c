"""The .npz files of attribution, read without pickle and within limits. Scores are in CATT's layout."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath, atomic_write
from routebench_dataset.formats import Format
from routebench_dataset.scoring.attribution_inputs import MAX_SCORES, Scores

MAX_BYTES = 400_000_000
MAX_IDS = 1_000_000
DTYPE_KINDS: dict[type, str] = {float: "fiub", int: "iu", bool: "b", str: "USiu"}


@dataclass(frozen=True)
class Expected:
    """What an array must be."""

    holds: type
    dimensions: int
    required: bool = True
    max_entries: int = 50_000_000

    def check(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        # An empty axis must not hide how long the others are.
        holds, entries = self.holds.__name__, math.prod(length or 1 for length in shape)
        if dtype.hasobject:
            raise InputError(
                f"{name} holds Python objects, which only pickle can read, and pickle can run code. "
                f"Save it as numpy.asarray({name}, dtype={holds})."
            )
        if (
            len(shape) != self.dimensions
            or min(shape, default=0) < 0
            or dtype.kind not in DTYPE_KINDS[self.holds]
        ):
            raise InputError(
                f"{name} must be a {self.dimensions}-dimensional array of {holds}, "
                f"and it is {dtype} of shape {shape}."
            )
        if entries > self.max_entries or entries * dtype.itemsize > MAX_BYTES:
            raise InputError(
                f"{name} is {dtype} of shape {shape}. "
                f"The limit is {self.max_entries:,} entries and {MAX_BYTES // 10**6} MB."
            )


ARRAYS = {
    "scores": Expected(float, 2, max_entries=MAX_SCORES),
    **dict.fromkeys(("query_uids", "train_uids"), Expected(str, 1, max_entries=MAX_IDS)),
    **dict.fromkeys(("query_func", "train_func"), Expected(str, 1, required=False, max_entries=MAX_IDS)),
    **dict.fromkeys(
        ("method", "variant", "run_key", "dtype", "queries_sha256"), Expected(str, 0, required=False)
    ),
    **dict.fromkeys(("token_documents", "token_ends"), Expected(int, 2, required=False)),
    "token_scores": Expected(float, 3, required=False),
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
    for name in _present(ARRAYS, list(given)):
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
        if name == "query_correct" or ARRAYS[name].holds is int:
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


def write_arrays(path: StrPath, stored_as: Format, arrays: Mapping[str, Any]) -> None:
    """Replace a file in one step. It records the format's version."""
    path = Path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, format_version=stored_as.version, **arrays)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def read_arrays(
    path: StrPath, stored_as: Format, expected: Mapping[str, Expected]
) -> dict[str, NDArray[Any]]:
    """Those of the expected arrays that the file has. No other is ever opened."""
    try:
        with ZipFile(path) as archive:
            stored = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            if "format_version" in stored:
                stored_as.check(_read_array(archive, "format_version", Expected(int, 0)).item(), "It")
            return {name: _read_array(archive, name, expected[name]) for name in _present(expected, stored)}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (BadZipFile, EOFError, ValueError, RuntimeError, zlib.error):
        raise InputError(f"{path} is damaged, or is not an .npz as numpy.savez writes one.") from None


def _present(expected: Mapping[str, Expected], stored: list[str]) -> list[str]:
    """The expected names that are stored. Every required one must be."""
    if missing := [name for name, array in expected.items() if array.required and name not in stored]:
        found = ", ".join(map(str, stored[:20])) or "none"
        raise InputError(f"There is no {' or '.join(missing)}. The arrays are: {found}.")
    return [name for name in expected if name in stored]


def _read_array(archive: ZipFile, name: str, expected: Expected) -> NDArray[Any]:
    """The header is checked first, so nothing that is too large is ever unpacked."""
    with archive.open(f"{name}.npy") as file:
        first_version = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)
        expected.check(name, shape, dtype)
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
