"""Categories from a spreadsheet: a header row, then one category a row."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from routebench_dataset.errors import InputError
from routebench_dataset.files import read_text
from routebench_dataset.progress import say
from routebench_dataset.rules.category import PROPERTIES
from routebench_dataset.rules.draw import UndrawnCategory
from routebench_dataset.rules.read.entries import MAX_BYTES, make_entries, tidy

NOUNS = ("train_nouns", "eval_nouns")
PROPERTY_COLUMNS = tuple(f"property_{number + 1}" for number in range(PROPERTIES))
REQUIRED = ("id", *NOUNS, *PROPERTY_COLUMNS)
COLUMNS = {name.replace("_", ""): name for name in (*REQUIRED, "twin_of", "first_queue_when")}
DELIMITERS = ",;\t|"


def read_sheet(path: Path) -> list[UndrawnCategory]:
    return make_entries(_categories(path))


def _categories(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    lines = [line + "\n" for line in read_text(path, MAX_BYTES).split("\n")]
    start, delimiter = _find_header(lines, path)
    rows = _rows(lines, start, delimiter, path)
    header = _read_header(*next(rows))
    for where, cells in rows:
        columns = [*header, *[""] * len(cells)]
        if not any(cells) or list(map(_column, cells)) == header:
            continue
        if stray := [cell for column, cell in zip(columns, cells, strict=False) if cell and not column]:
            raise InputError(
                f"{where}: {stray[0]!r} is under no heading. Quote cells that hold {delimiter!r}."
            )
        named = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
        yield where, _fields(named, where)


def _find_header(lines: list[str], path: Path) -> tuple[int, str]:
    """The header tells the delimiter. Whatever stands above it is a title."""
    for number, line in enumerate(lines):
        for delimiter in DELIMITERS:
            if len(set(map(_column, line.split(delimiter))) & set(REQUIRED)) > 2:
                return number, delimiter
    raise InputError(f"{path} has no header row. It needs the columns {', '.join(REQUIRED)}.")


def _rows(lines: list[str], start: int, delimiter: str, path: Path) -> Iterator[tuple[str, list[str]]]:
    number = start + 1
    try:
        for cells in csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True):
            yield f"{path}, row {number}", [cell.strip() for cell in cells]
            number += 1
    except csv.Error as error:
        raise InputError(f"{path}, row {number}: {error}. Check its quotation marks.") from None


def _read_header(where: str, cells: list[str]) -> list[str]:
    header = list(map(_column, cells))
    if missing := [name for name in REQUIRED if name not in header]:
        raise InputError(f"{where}: the header lacks {', '.join(missing)}.")
    for name in COLUMNS.values():
        if header.count(name) > 1:
            raise InputError(f"{where}: the header has {name} twice. Remove one.")
    if unknown := [name for name in header if name and name not in COLUMNS.values()]:
        say(f"Warning: {where}: ignoring the column {', '.join(map(repr, unknown))}.")
    return header


def _column(heading: str) -> str:
    return COLUMNS.get(re.sub(r"[\W_]", "", heading.casefold()), heading)


def _fields(cells: dict[str, str], where: str) -> dict[str, Any]:
    if empty := [name for name in ("id", *NOUNS) if name not in cells]:
        raise InputError(f"{where}: {empty[0]} is empty. Fill it in, or delete the row.")
    lists = {name: [_plain_case(n) for n in re.split(r"[,;|\n]", cells[name]) if n.strip()] for name in NOUNS}
    return lists | {
        "id": cells["id"],
        "properties": [
            " / ".join(map(_plain_case, tidy(cells[name]).split(" / ")))
            for name in PROPERTY_COLUMNS
            if name in cells
        ],
        "twin_of": cells.get("twin_of"),
        "first_queue_when": cells.get("first_queue_when"),
    }


def _plain_case(text: str) -> str:
    """Undo the capitals that a sheet adds, since these words go mid-sentence. "USB stick" keeps its own."""
    text = tidy(text)
    if text.isupper() or text.istitle():
        return text.lower()
    parts = text.split(" ")
    count = 1 if any(part[:1].islower() for part in parts) else len(parts)
    return " ".join([*map(_lower_capitalised, parts[:count]), *parts[count:]])


def _lower_capitalised(word: str) -> str:
    """`istitle` alone misses "Doesn't". "T-shirt" stays."""
    return word.lower() if word.istitle() or (word[:2].isalpha() and word[1:].islower()) else word
