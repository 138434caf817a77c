"""Every paid reply, on disk before it is used. A later run replays them and pays for the rest."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from routebench_dataset.anthropic_api import Reply
from routebench_dataset.errors import InputError
from routebench_dataset.files import LOCK, MOVE_AWAY, is_ours, parse_json, write_text
from routebench_dataset.formats import Format
from routebench_dataset.locks import locked

HEADER = {"format": "routebench-paraphrase-journal", "format_version": Format.JOURNAL.version}


class Journal:
    """A folder with `replies.jsonl` (a header, then one reply a line) and the reject log."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rejects = folder / "rejects.jsonl"
        self._file = folder / "replies.jsonl"
        self._lock = threading.Lock()
        self.replies: dict[str, Reply] = {}
        self._load()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the journal for one run: two at once would each pay for the same calls."""
        busy = f"Another run is writing {self.folder}. Wait for it to finish."
        try:
            with locked(self.folder / LOCK, busy=busy):
                if not self._file.exists():
                    write_text(self._file, json.dumps(HEADER) + "\n")
                os.truncate(self._file, self._load())
                yield
        except OSError as error:
            raise InputError(f"Cannot write {self.folder}: {error.strerror}. Run again to resume.") from None

    def add(self, key: str, reply: Reply) -> None:
        with self._lock, self._file.open("ab") as file:
            file.write(json.dumps({"key": key, **asdict(reply)}).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
            self.replies[key] = reply

    def _load(self) -> int:
        """Read the whole lines, and return their size: a killed run may have left part of one more."""
        if not is_ours(self.folder, self._file.name, "a journal", leftovers=".*"):
            return 0
        *lines, _ = self._file.read_bytes().split(b"\n")
        if lines[:1] != [json.dumps(HEADER).encode()]:
            raise InputError(
                f"{self._file} is not a journal of format version {Format.JOURNAL.version}. {MOVE_AWAY}"
            )
        for number, line in enumerate(lines[1:], 2):
            try:
                fields = dict(parse_json(line))
                key = fields.pop("key")
                self.replies[key] = Reply(**fields)
            except (ValueError, KeyError, TypeError):
                raise InputError(f"{self._file}, line {number} is damaged. Delete that line.") from None
        return sum(len(line) + 1 for line in lines)
