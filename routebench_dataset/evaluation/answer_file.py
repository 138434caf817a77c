"""`--save FILE`: one JSON line a question, appended as answers come in, so that an evaluation can resume.

Each line carries a hash of its model and of its question. An answer is reused only if both still match.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath, json_sha256
from routebench_dataset.formats import Format
from routebench_dataset.progress import say

OPENING = b'{"format_version": '

Line = dict[str, Any]


class AnswerFile:
    def __init__(self, path: StrPath | None, model: Mapping[str, Any], questions: Mapping[str, Any]) -> None:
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
        new = {
            line["id"]: {"format_version": Format.ANSWERS.version} | line | self._stamp(line["id"])
            for line in lines
        }
        if self.path is not None:
            with self.path.open("a", encoding="utf-8", newline="\n") as file:
                file.writelines(json.dumps(line, allow_nan=False) + "\n" for line in new.values())
        self.answers |= new

    def _stamp(self, question_id: str) -> Line:
        return {"model": self._model, "question": json_sha256(self._questions[question_id])[:16]}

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
                    version, question_id, model = line["format_version"], line["id"], line["model"]
                except (ValueError, KeyError, TypeError):
                    raise InputError(f"{path}, line {number}: not an answer that we saved. {mend}") from None
                if version != Format.ANSWERS.version:
                    raise InputError(f"{path} was written by a later routebench. Upgrade routebench-dataset.")
                if model != self._model:
                    raise InputError(f"{path} holds the answers of another model, or other settings. {mend}")
                if question_id in self._questions:
                    if line.get("question") != self._stamp(question_id)["question"]:
                        raise InputError(f"{path} answers another version of {question_id}. {mend}")
                    self.answers[question_id] = line
        if self.answers:
            say(f"Resuming: {len(self.answers):,} of {len(self._questions):,} answers come from {path}.")
