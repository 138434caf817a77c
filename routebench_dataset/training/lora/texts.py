"""Reading a file or dataset of texts: a corpus to train on, or general text to measure perplexity on."""

import gzip
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath, decode_text, parse_json, read_text
from routebench_dataset.progress import say
from routebench_dataset.rules.documents import PlainDocument

MAX_BYTES = 512 << 20
MAX_ROWS = 1_000_000
FORMATS = ".jsonl, .jsonl.gz, .parquet or .txt"
SEPARATOR = re.compile(r":(?![\\/])")  # not the colon of C:\data
SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can spell one, and neither UTF-8 nor a tokenizer takes it


def read_corpus(source: StrPath) -> list[PlainDocument]:
    """The documents to train on. Blank lines part those of a .txt file; without any, each line is one."""
    documents = read_texts(source)
    if not str(source).lower().endswith(".txt"):
        return documents
    by_line = len(documents) == 1
    if by_line:
        documents = _documents(({"text": line.strip()} for line in documents[0]["text"].split("\n")), source)
    say(f"{source} holds {len(documents):,} documents, {'one a line' if by_line else 'between blank lines'}.")
    return documents


def read_texts(source: StrPath, limit: int | None = None) -> list[PlainDocument]:
    """The `id` and `text` of the first `limit` rows of a file, or of a dataset `NAME[:CONFIG[:SPLIT]]`.

    The id is the row's `id` or `uid`, or else its place, counted from 0. Rows with blank text are left out.
    """
    return _documents(islice(read_rows(source), limit), source)


def _documents(rows: Iterable[Any], source: StrPath) -> list[PlainDocument]:
    documents: dict[str, str] = {}
    for place, row in enumerate(rows):
        if place == MAX_ROWS:
            raise InputError(f"{source} has more than the limit of {MAX_ROWS:,} rows.")
        if not isinstance(row, Mapping) or not isinstance(row.get("text"), str):
            raise InputError(f"{source}, row {place + 1}: there is no `text`.")
        name = str(next(value for value in (row.get("id"), row.get("uid"), place) if value is not None))
        if name in documents:
            raise InputError(f"{source}, row {place + 1}: the id {name!r} is already taken.")
        if half := SURROGATE.search(name + row["text"]):
            raise InputError(
                f"{source}, row {place + 1}: {half[0]!a} is half of a character, as when an emoji is cut. "
                "Remove it."
            )
        if row["text"].strip():
            documents[name] = row["text"]
    if not documents:
        raise InputError(f"{source} holds no text.")
    return [{"id": name, "text": text} for name, text in documents.items()]


def read_rows(source: StrPath) -> Iterable[Any]:
    """Those of a file or a dataset, unchecked."""
    path = Path(source)
    name = path.name.lower()
    try:
        if name.endswith(".txt"):
            return (
                {"text": part.strip()} for part in re.split(r"\n\s*\n", read_text(path, MAX_BYTES).strip())
            )
        if name.endswith(".jsonl"):
            return _json_lines(read_text(path, MAX_BYTES), path)
        if name.endswith(".jsonl.gz"):
            with gzip.open(path) as file:
                return _json_lines(decode_text(file.read(MAX_BYTES + 1), path, MAX_BYTES), path)
        if name.endswith(".parquet"):
            return _parquet_rows(path)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    if path.is_file():
        raise InputError(f"Cannot tell the format of {path}. Save it as {FORMATS}.")
    return _dataset(str(source))


def _json_lines(text: str, path: Path) -> Iterator[Any]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                yield parse_json(line)
            except json.JSONDecodeError as error:
                raise InputError(f"{path}, line {number}: not JSON ({error.msg}).") from None


def _parquet_rows(path: Path) -> Iterator[Any]:
    try:
        for batch in pq.ParquetFile(path).iter_batches():
            yield from batch.to_pylist()
    except (OSError, UnicodeDecodeError, pa.ArrowInvalid) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None


def _dataset(source: str) -> Iterable[Any]:
    from datasets import load_dataset

    name, config, split, *_ = [*SEPARATOR.split(source), "", ""]
    try:
        rows: Iterable[Any] = load_dataset(name, config or None, split=split or "train", streaming=True)
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{source} is neither a {FORMATS} file nor a dataset that loads: {cause}") from None
    return rows
