"""`--save FILE`: one JSON line a question, appended as answers come in, so that an evaluation can resume.

Each line carries a hash of its model and of its question. An answer is reused only if both still match.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, TypedDict, TypeVar

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath, json_sha256
from routebench_dataset.formats import Format
from routebench_dataset.progress import say
from routebench_dataset.results.model import ModelDescription

OPENING = b'{"format_version": '


class AnswerLine(TypedDict):
    id: str
    """The question's."""


Line = TypeVar("Line", bound=AnswerLine)


class AnswerFile(Generic[Line]):
    def __init__(self, path: StrPath | None, model: ModelDescription, questions: Mapping[str, Any]) -> None:
        """`questions` gives, by id, whatever the model is shown. With no path, answers stay in memory."""
        self.path = None if path is None else Path(path)
        self._model = json_sha256({key: value for key, value in model.items() if key != "device"})[:16]
        self._questions = questions
        self.answers: dict[str, Line] = {}
        if self.path is not None:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._resume(self.path)
            except OSError as error:
                raise InputError(f"Cannot save to {path}: {error.strerror}.") from None

    def add(self, lines: Iterable[Line]) -> None:
        new = {line["id"]: line for line in lines}
        if self.path is not None:
            with self.path.open("a", encoding="utf-8", newline="\n") as file:
                file.writelines(map(self._text, new.values()))
        self.answers |= new

    def _text(self, line: Line) -> str:
        hashes = {"model": self._model, "question": self._question_hash(line["id"])}
        return (
            json.dumps({"format_version": Format.ANSWERS.version, **line, **hashes}, allow_nan=False) + "\n"
        )

    def _question_hash(self, question_id: str) -> str:
        return json_sha256(self._questions[question_id])[:16]

    def _resume(self, path: Path) -> None:
        mend = "Save to another file."
        with path.open("a+b") as file:
            file.seek(0)
            for number, raw in enumerate(file, 1):
                # A kill can cut the last line short. That one is dropped, and its question asked again.
                if not raw.endswith(b"\n") and raw[: len(OPENING)] == OPENING[: len(raw)]:
                    file.truncate(file.tell() - len(raw))
                    break
                try:
                    line = json.loads(raw)
                    version, question_id, model = int(line["format_version"]), line["id"], line["model"]
                except (ValueError, KeyError, TypeError):
                    raise InputError(f"{path}, line {number}: not an answer that we saved. {mend}") from None
                Format.ANSWERS.check(version, path)
                if model != self._model:
                    raise InputError(f"{path} holds the answers of another model, or other settings. {mend}")
                if question_id in self._questions:
                    if line.get("question") != self._question_hash(question_id):
                        raise InputError(f"{path} answers another version of {question_id}. {mend}")
                    self.answers[question_id] = line
        if self.answers:
            say(f"Resuming: {len(self.answers):,} of {len(self._questions):,} answers come from {path}.")
