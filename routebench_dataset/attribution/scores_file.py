"""The .npz of a method's scores, in CATT's layout. Ours also say which method and which run made them."""

import math
import uuid
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath, flush_to_disk
from routebench_dataset.formats import Format
from routebench_dataset.scoring.attribution_scores import MAX_SCORES, Scores

__all__ = ["Scores", "read_scores", "write_scores"]

MAX_ARRAY_BYTES = 8 * MAX_SCORES
MAX_IDS = 1_000_000
NUMBERS, NAMES = "fiub", "USiu"  # kinds of dtype
ARRAYS = {
    # name: (dimensions, kinds, what a message calls that)
    "format_version": (0, "iu", "one whole number"),
    "scores": (2, NUMBERS, "a matrix of numbers, queries × documents"),
    "query_log_odds": (1, NUMBERS, "a list of numbers"),
    **dict.fromkeys(
        ("query_uids", "train_uids", "query_func", "train_func"), (1, NAMES, "a list of strings")
    ),
    **dict.fromkeys(("method", "variant", "run_key"), (0, NAMES, "one string")),
}
REQUIRED = ("scores", "query_uids", "train_uids")


def write_scores(path: StrPath, scores: Scores) -> None:
    """Replace the file in one step. The scores are stored as float32."""
    arrays: dict[str, Any] = {name: value for name, value in vars(scores).items() if value is not None}
    arrays |= {"scores": scores.scores.astype(np.float32), "format_version": Format.SCORES.version}
    path = Path(path)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
        flush_to_disk(draft)
        draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if draft.exists():
            draft.unlink()


def read_scores(path: StrPath) -> Scores:
    """Read one of our files or of CATT's. Arrays that we have no use for are never opened."""
    try:
        with ZipFile(path) as archive:
            return _scores_in(archive)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (BadZipFile, EOFError, ValueError, RuntimeError, zlib.error):
        raise InputError(f"{path} is damaged, or is not an .npz. Write it with numpy.savez.") from None


def _scores_in(archive: ZipFile) -> Scores:
    stored = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if "format_version" in stored:
        Format.SCORES.check(_read_array(archive, "format_version").item(), "It")
    if missing := [name for name in REQUIRED if name not in stored]:
        raise InputError(f"It has no {' or '.join(missing)}. Its arrays are: {', '.join(stored[:20])}.")
    values: dict[str, Any] = {}
    for name in (name for name in ARRAYS if name in stored and name != "format_version"):
        array = _read_array(archive, name)
        if ARRAYS[name][1] == NUMBERS:
            values[name] = array.astype(np.promote_types(array.dtype, np.float32), copy=False)
        else:
            values[name] = array.astype(str).tolist()
    if variant := values.pop("variant", None):
        values["method"] = f"{values.get('method', '')} {variant}".strip()
    return Scores(**values)


def _read_array(archive: ZipFile, name: str) -> NDArray[Any]:
    """The header is checked first, so nothing that is too large is ever unpacked."""
    dimensions, kinds, wanted = ARRAYS[name]
    with archive.open(f"{name}.npy") as file:
        first_version = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)
        if dtype.hasobject:
            mend = "float" if kinds == NUMBERS else "str"
            raise InputError(
                f"{name} holds Python objects, which only pickle can read, and pickle can run code. "
                f"Save it as numpy.asarray({name}, dtype={mend})."
            )
        if len(shape) != dimensions or dtype.kind not in kinds:
            raise InputError(f"{name} must be {wanted}, and it is {dtype} of shape {shape}.")
        entries, limit = math.prod(shape), MAX_SCORES if name == "scores" else MAX_IDS
        if entries > limit or entries * dtype.itemsize > MAX_ARRAY_BYTES:
            raise InputError(
                f"{name} is {dtype} of shape {shape}. "
                f"The limit is {limit:,} entries and {MAX_ARRAY_BYTES // 10**6} MB."
            )
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
