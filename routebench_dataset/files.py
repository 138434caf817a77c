"""Reading the files that users write, and writing ours so that a crash never leaves half of one."""

import hashlib
import json
import os
import re
import shutil
import tomllib
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from ftfy import guess_bytes
from pydantic import BaseModel, ValidationError

from routebench_dataset import migrate
from routebench_dataset.errors import InputError
from routebench_dataset.formats import Format
from routebench_dataset.progress import say

StrPath = str | os.PathLike[str]
Settings = TypeVar("Settings", bound=BaseModel)

MAX_SETTINGS_BYTES = 1 << 20
MAX_JSON_BYTES = 256 << 20
MAX_DEPTH = 64  # of tables and lists in a file of settings
DRAFTS = ".*.tmp"  # what an interrupted `atomic_write` leaves behind
LOCK = ".lock"  # in a folder that one process at a time may write
MOVE_AWAY = "Move it away, or choose another --out."
BINARY = re.compile(r"[\x00-\x08\x0e-\x19]")  # control characters that no editor writes
ACCENTED_WORD = re.compile(r"\w{0,20}[^\x00-\x7f]\w{0,20}")
TOO_DEEP = "it is nested too deeply"
# tomllib's time grows with the square of a dotted key's length, so such a key is looked for first.
DEEP_KEY = re.compile(rf"""(?<![\w-])(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{MAX_DEPTH}}}""")


def read_text(path: StrPath, max_bytes: int = MAX_SETTINGS_BYTES) -> str:
    """The text of a file, however a user's editor or spreadsheet encoded it and ended its lines."""
    try:
        with Path(path).open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return decode_text(raw, path, max_bytes)


def decode_text(raw: bytes, path: StrPath, max_bytes: int) -> str:
    """As `read_text`, for bytes that were read from `path`. Any encoding but UTF-8 is named on stderr."""
    if len(raw) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes / 2**20:g} MiB.")
    not_text = InputError(f"{path} is not text that we can read. Save the file as UTF-8.")
    try:
        text, encoding = guess_bytes(raw)
    except UnicodeDecodeError:
        raise not_text from None
    if not encoding.startswith("utf") and BINARY.search(text):
        raise not_text
    if not encoding.startswith("utf-8"):  # the bytes cannot tell one code page from another, and the user can
        sample = f", with words such as {word[0]!r}" if (word := ACCENTED_WORD.search(text)) else ""
        name = encoding.removeprefix("sloppy-")
        say(f"Reading {path} as {name}{sample}. If that is wrong, save it as UTF-8.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: StrPath, max_bytes: int = MAX_SETTINGS_BYTES) -> dict[str, Any]:
    text = read_text(path, max_bytes)
    try:
        return parse_toml(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def parse_toml(text: str) -> dict[str, Any]:
    """As `tomllib.loads`, but whatever is wrong with the text is a ValueError."""
    with suppress(RecursionError):
        if not DEEP_KEY.search(text) and _depth(values := tomllib.loads(text)) <= MAX_DEPTH:
            return values
    raise ValueError(TOO_DEEP)


def parse_json(text: str | bytes) -> Any:
    """As `json.loads`, but whatever is wrong with the text is a JSONDecodeError."""
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        raise
    except RecursionError:
        raise json.JSONDecodeError(TOO_DEEP, "", 0) from None
    except ValueError as error:  # such as a number of thousands of digits
        raise json.JSONDecodeError(str(error), "", 0) from None


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def read_json(path: Path, stored_as: Format) -> dict[str, Any]:
    """A file of ours in today's layout, whichever release wrote it."""
    try:
        return migrate.upgrade(parse_json(read_text(path, MAX_JSON_BYTES)), stored_as, path)
    except (json.JSONDecodeError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or routebench did not write it.") from None


def read_config(path: Path) -> dict[str, Any]:
    """A JSON file that a library wrote, such as a model's config."""
    try:
        values = parse_json(read_text(path, MAX_JSON_BYTES))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is damaged: it is not JSON ({error.msg}).") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} is damaged: it holds no settings.")
    return values


def validate(model: type[Settings], values: Mapping[str, Any], source: str) -> Settings:
    """Build a settings object, turning pydantic's report into one message about `source`."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            where = ".".join(map(str, fault["loc"]))
            cause = "no such setting" if fault["type"] == "extra_forbidden" else fault["msg"]
            faults.append(f"{where}: " * bool(where) + cause.removeprefix("Value error, ").rstrip("."))
        raise InputError(f"{source}: {'; '.join(faults)}.") from None


def read_settings(path: StrPath, model: type[Settings]) -> Settings:
    return validate(model, read_toml(path), str(path))


def is_ours(folder: Path, marker: str, what: str, leftovers: str = DRAFTS) -> bool:
    """The check before we write into a folder that the user named.

    Args:
        folder: Where we are about to write.
        marker: The file that we write first into every such folder.
        what: How a message names such a folder, such as "a sweep".
        leftovers: A pattern for the names that do not make a folder someone else's.

    Returns:
        True if the folder has the marker, and False if it is empty or does not exist yet.

    Raises:
        InputError: The path holds anything else.
    """
    # Listed first, since another process may write the marker at any moment.
    taken = any(not (path.match(leftovers) or path.stem == LOCK) for path in folder.glob("*"))
    if (folder / marker).is_file():
        return True
    if taken or folder.is_file():
        raise InputError(f"{folder} is not empty, and is not {what} of ours: it has no {marker}. {MOVE_AWAY}")
    return False


@contextmanager
def atomic_write(path: Path, draft: Path | None = None) -> Iterator[Path]:
    """Yield a path to write a file or a folder at, which then replaces `path` in one step.

    A reader sees the old or the new, even after a crash. If the block raises, `path` stays as it was.

    Args:
        path: A file, or a folder that is empty or does not exist yet.
        draft: The path to yield. By default it is unique, so that writers need no lock. One who holds a lock
            can name it, and whatever a killed writer left there is then removed first.
    """
    draft = draft or path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    remove(draft)
    try:
        yield draft
        flush_to_disk(draft)
        draft.replace(path)
    finally:
        remove(draft)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json_text(value))


def json_text(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def json_lines(rows: Iterable[Any]) -> str:
    return "".join(json.dumps(row, allow_nan=False) + "\n" for row in rows)


def flush_to_disk(path: Path) -> None:
    """Make a file, or every file under a folder, outlast a power cut."""
    for one in filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]:
        with one.open("r+b") as file:
            os.fsync(file.fileno())


def remove(path: Path) -> None:
    """Remove a file or a folder, as far as that is possible."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def public_name(name: StrPath) -> str:
    """A Hub id as it is, and a local path without the folders above it: results end up in public."""
    return Path(name).resolve().name if Path(name).exists() or Path(name).is_absolute() else str(name)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_sha256(value: Any) -> str:
    """A hash of plain data that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
