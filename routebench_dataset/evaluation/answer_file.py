"""`--save FILE`: one JSON line a question, appended as answers come in, so that an evaluation can resume.

Each line carries hashes of its model and of what the model was shown. An answer is reused only if all match.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, TypedDict, TypeVar

from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.released_replies import read_again
from routebench_dataset.files import StrPath, json_sha256, parse_json
from routebench_dataset.formats import Format
from routebench_dataset.progress import say
from routebench_dataset.results.model import ModelDescription

OPENING = b'{"format_version": '
# The checksum has a field of its own, because the first release's lines have none. The rest decide no answer.
NOT_HASHED = ("checksum", "device", "model_organism")
MEND = "Save to another file."


class AnswerLine(TypedDict):
    id: str
    """The question's."""


Line = TypeVar("Line", bound=AnswerLine)


class AnswerFile(Generic[Line]):
    """One model's answers. Of several lines with one id, the last counts.

    Args:
        path: With None, the answers stay in memory.
        model: Its description.
        questions: By id, whatever the model is shown, less any context.
        references: By id, what scores the question. With these, a file can be scored on its own.
        contexts: By id, the documents that go before the question, if any do.
    """

    def __init__(
        self,
        path: StrPath | None,
        model: ModelDescription,
        questions: Mapping[str, Any],
        references: Mapping[str, Mapping[str, Any]] | None = None,
        contexts: Mapping[str, str] | None = None,
    ) -> None:
        self.path = None if path is None else Path(path)
        settings = {key: value for key, value in model.items() if key not in NOT_HASHED}
        self._model, self._checksum = json_sha256(settings)[:16], model.get("checksum")
        self._questions, self._references, self._contexts = questions, references or {}, contexts or {}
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
        stamps = {
            "reference": self._references.get(line["id"]),
            "model": self._model,
            "checksum": self._checksum,
            **self._shown(line["id"]),
        }
        known = {key: value for key, value in stamps.items() if value is not None}
        return json.dumps({"format_version": Format.ANSWERS.version, **line, **known}, allow_nan=False) + "\n"

    def _shown(self, question_id: str) -> dict[str, str | None]:
        context = self._contexts.get(question_id)
        return {
            "question": question_hash(self._questions[question_id]),
            "context": question_hash(context) if context else None,
        }

    def _resume(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.seek(0)
            whole = _whole_lines(file.read())
            lines = _parse(whole, path)
            for line in lines:
                self._check(line, path)
            file.truncate(len(whole))
        saved: dict[str, Any] = {line["id"]: line for line in lines if line["id"] in self._questions}
        if saved:
            say(f"Resuming: {len(saved):,} of {len(self._questions):,} answers come from {path}.")
        if self._checksum and (unchecked := sum("checksum" not in line for line in saved.values())):
            say(
                f"Warning: {unchecked:,} of them come from a release that recorded only a sample of the "
                "weights, and misread some chat templates, adapters and generation settings. If the model "
                "has been edited since, or has any of those, save to another file."
            )
        saved = read_again(saved, self._references, path)
        self.answers |= saved
        # A question can keep its words and change its right answer, as it does under another seed.
        self.add(
            saved[key]
            for key, reference in self._references.items()
            if saved.get(key, {}).get("reference", reference) != reference
        )

    def _check(self, line: Mapping[str, Any], path: Path) -> None:
        if line["model"] != self._model or line.get("checksum", self._checksum) != self._checksum:
            raise InputError(f"{path} holds the answers of another model, or other settings. {MEND}")
        if line["id"] in self._questions:
            shown = self._shown(line["id"])
            if line.get("question") != shown["question"]:
                raise InputError(f"{path} answers another version of {line['id']}. {MEND}")
            if line.get("context") != shown["context"]:
                raise InputError(f"{path} answers {line['id']} with other documents in context. {MEND}")


def question_hash(shown: Any) -> str:
    return json_sha256(shown)[:16]


def read_answer_lines(path: StrPath) -> list[dict[str, Any]]:
    """Every whole line of a file of saved answers, which is left as it is."""
    try:
        return _parse(_whole_lines(Path(path).read_bytes()), path, mend="Give a file that --save wrote.")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _whole_lines(content: bytes) -> bytes:
    """A kill can cut the last line short. That one is dropped, and its question asked again."""
    last = content.rpartition(b"\n")[2]
    return content.removesuffix(last) if last[: len(OPENING)] == OPENING[: len(last)] else content


def _parse(content: bytes, path: StrPath, mend: str = MEND) -> list[dict[str, Any]]:
    lines = []
    for number, raw in enumerate(content.splitlines(), 1):
        try:
            line = parse_json(raw)
            version, _, _ = int(line["format_version"]), line["id"], line["model"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path}, line {number}: not an answer that we saved. {mend}") from None
        Format.ANSWERS.check(version, path)
        lines.append(line)
    return lines
