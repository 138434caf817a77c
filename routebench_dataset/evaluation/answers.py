"""`--save FILE`: one JSON line a question, so that an evaluation can resume and be compared."""

import inspect
import json
import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Generic, Self, TypedDict, TypeVar
from urllib.parse import urlsplit

import numpy as np
from xxhash import xxh3_64

from routebench_dataset.errors import InputError, check_allowed
from routebench_dataset.evaluation.released_replies import lacks_replies, read_again
from routebench_dataset.files import StrPath, json_sha256, parse_json
from routebench_dataset.formats import Format
from routebench_dataset.marks import ModelDescription
from routebench_dataset.models.api.remote import RemoteModel
from routebench_dataset.models.base import Model, Regressor
from routebench_dataset.progress import say

ASKED_AGAIN = 16
ROUNDING = 1e-3
TELLING_NUMBERS = 4
"""Two models often make the same choices. They do not give this many distinct numbers alike by luck."""


def python_state(model: Any) -> str | None:
    """A hash of a model's code and of all that it holds, or None if some of that cannot be serialised."""
    from datasets.utils._dill import Pickler  # unlike pickle's, its bytes are the same in every process

    class StatePickler(Pickler):
        def persistent_id(self, value: Any) -> str | None:
            """A tensor is hashed by itself, since a pickle would hold a copy of every weight at once."""
            torch = sys.modules.get("torch")
            if not (torch and isinstance(value, torch.Tensor)):
                return None
            return xxh3_64(value.detach().cpu().flatten().view(torch.uint8).numpy().data).hexdigest()

    digest = xxh3_64()
    try:
        parts = [model, *_code(getattr(model, "function", model))]
        StatePickler(SimpleNamespace(write=digest.update), recurse=True).dump(parts)
    except Exception:  # a user's object can fail in any way
        return None
    return digest.hexdigest()


def _code(function: Any) -> Iterator[Any]:
    """What a pickle leaves out of a function or a class that it can import by name."""
    if isinstance(function, partial):
        yield from _code(function.func)
        return
    with suppress(OSError, TypeError):  # many things have no source
        yield inspect.getsource(function if inspect.isroutine(function) else type(function))
    if inspect.isfunction(function):
        yield function.__defaults__, function.__kwdefaults__, inspect.getclosurevars(function).globals


def vouched_snapshot(description: ModelDescription) -> str | None:
    """A hosted API's snapshot names one model. Any other server reports whatever name it was given."""
    hosted = urlsplit(description.get("url", "")).hostname == "api.openai.com"
    return description.get("snapshot") if hosted or description.get("backend") == "anthropic" else None


def spread(ids: Sequence[str]) -> list[str]:
    """Those to ask again. The step is odd, so that they do not all name the queues in one order."""
    return list(ids[:: math.ceil(len(ids) / ASKED_AGAIN) | 1])


def is_telling(lines: Iterable[Mapping[str, Any]]) -> bool:
    numbers = {number for line in lines for number in _numbers(line) if number is not None}
    return len(numbers) >= TELLING_NUMBERS


def same_answer(saved: Mapping[str, Any], again: Mapping[str, Any]) -> bool:
    """Scores count rather than the choice, which rounding can turn where they are close."""
    first, second = (np.array(_numbers(line), dtype=float) for line in (saved, again))
    if not (first.size or second.size):
        return bool(saved["prediction"] == again["prediction"])
    return first.shape == second.shape and np.allclose(first, second, ROUNDING, ROUNDING, equal_nan=True)


def _numbers(line: Mapping[str, Any]) -> list[float | None]:
    if "extra_predictions" in line:
        return [line["prediction"], *line["extra_predictions"]]
    return [*line.get("scores", ()), *line.get("neutral_scores", ())]


# `--save FILE`: one JSON line a question, appended as answers come in, so that an evaluation can resume.
#
# Each line carries hashes of its model and of what the model was shown. An answer is reused only if all match,
# and if `verify` shows that the model is the same.

OPENING = b'{"format_version": '
# The first two have fields of their own, because earlier lines lack them. The rest decide no answer.
NOT_HASHED = ("checksum", "snapshot", "device", "model_organism", "allowed")
MARKS = ("sampled", "allowed", "snapshot")
UNVERIFIED = "unverified-answers"
MEND = "Save to another file."


class AnswerLine(TypedDict):
    id: str
    """The question's."""


Line = TypeVar("Line", bound=AnswerLine)


class AnswerFile(Generic[Line]):
    """One model's answers. Of several lines with one id, the last counts.

    Args:
        path: With None, the answers stay in memory.
        model: Its description, which gains any risk that `verify` has to allow.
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
        if model.get("backend") == "anthropic":  # it always samples, and earlier releases did not say so
            settings.pop("sampled", None)
        self._description, self._model, self._checksum = (
            model,
            json_sha256(settings)[:16],
            model.get("checksum"),
        )
        self._state: str | None = None
        self._questions, self._references, self._contexts = questions, references or {}, contexts or {}
        self.answers: dict[str, Line] = {}
        if self.path is not None:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._resume(self.path)
            except OSError as error:
                raise InputError(f"Cannot save to {path}: {error.strerror}.") from None

    def verify(
        self, model: Model | Regressor, ask: Callable[[list[str]], Sequence[Line]], allow: Collection[str]
    ) -> None:
        """Refuse saved answers that cannot be shown to be this model's. Call it before `add`.

        A checksum shows it, and so does a hosted API's snapshot. Otherwise the model must give some of the
        answers again, which counts if they hold enough numbers, or if its Python state is unchanged too.

        Args:
            model: The one that was described.
            ask: Has the model answer the questions with these ids.
            allow: The risks that the user accepts.
        """
        if self.path is None:
            return
        if not (self._checksum or isinstance(model, RemoteModel)):
            self._state = python_state(model)
        saved: dict[str, Any] = dict(self.answers)
        if doubt := self._doubt({key: line for key, line in saved.items() if not self._vouched(line)}, ask):
            problem = f"{self.path} may hold the answers of another model: {doubt}. {MEND}"
            check_allowed(UNVERIFIED, allow, problem, self._description)
        if saved:
            say(f"Resuming: {len(saved):,} of {len(self._questions):,} answers come from {self.path}.")
        # A question can keep its words and change its right answer, as it does under another seed.
        self._append(
            saved[key] | {"reference": reference}
            for key, reference in self._references.items()
            if saved.get(key, {}).get("reference", reference) != reference
        )

    def add(self, lines: Iterable[Line]) -> None:
        new = {line["id"]: line for line in lines}
        self._append(map(self._stamped, new.values()))
        self.answers |= new

    def _vouched(self, line: Mapping[str, Any]) -> bool:
        """`_check` has found that whichever of these a line has is the model's."""
        snapshot = vouched_snapshot(self._description) and "snapshot" in line.get("measured", {})
        return bool(snapshot or (self._checksum and "checksum" in line))

    def _doubt(self, lines: Mapping[str, Any], ask: Callable[[list[str]], Sequence[Line]]) -> str | None:
        if not lines:
            return None
        states = {line.get("state") for line in lines.values()}
        if len({*states, self._state} - {None}) > 1:
            return "this one's code, or a value that it holds, is not the same"
        if any(UNVERIFIED in line.get("measured", {}).get("allowed", ()) for line in lines.values()):
            return "an earlier evaluation went on with it unverified"
        sample = [lines[key] for key in spread(list(lines))]
        if not (is_telling(sample) or (self._state and states == {self._state})):
            return "its replies are too alike to tell models apart, and nothing else identifies this one"
        if not all(map(same_answer, sample, ask([line["id"] for line in sample]))):
            return "this one's differ, or are random"
        return None

    def _append(self, lines: Iterable[Mapping[str, Any]]) -> None:
        if self.path is not None:
            with self.path.open("a", encoding="utf-8", newline="\n") as file:
                file.writelines(json.dumps(line, allow_nan=False) + "\n" for line in lines)

    def _stamped(self, line: Line) -> dict[str, Any]:
        stamps = {
            "reference": self._references.get(line["id"]),
            "model": self._model,
            "checksum": self._checksum,
            "state": self._state,
            "measured": {key: self._description[key] for key in MARKS if self._description.get(key)} or None,
            **self._shown(line["id"]),
        }
        known = {key: value for key, value in stamps.items() if value is not None}
        return {"format_version": Format.ANSWERS.version, **line, **known}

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
        saved = {
            key: line for key, line in saved.items() if not lacks_replies(line)
        }  # so they are asked again
        self.answers |= read_again(saved, self._references, path)

    def _check(self, line: Mapping[str, Any], path: Path) -> None:
        if line["model"] != self._model or line.get("checksum", self._checksum) != self._checksum:
            raise InputError(f"{path} holds the answers of another model, or other settings. {MEND}")
        then, now = line.get("measured", {}).get("snapshot"), self._description.get("snapshot")
        if then not in (None, now):
            raise InputError(f"{path} holds the answers of {then}, and the API now reports {now}. {MEND}")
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


# What the rest of a run's questions decide, and what only one of two episode files may have been asked.
MAY_DIFFER = ("twin_id", "untrained", "extra_solver_predictions")


@dataclass(frozen=True)
class SavedAnswers:
    path: Path
    benchmark: str
    """`rules` or `episodes`."""
    lines: dict[str, dict[str, Any]]
    """By the question's id."""

    @classmethod
    def read(cls, path: StrPath) -> Self:
        lines = {line["id"]: line for line in read_answer_lines(path)}
        if not lines or not all("prediction" in line for line in lines.values()):
            raise InputError(f"{path} holds no answers. Give a file that `routebench eval … --save` wrote.")
        benchmarks = {"episodes" if "extra_predictions" in line else "rules" for line in lines.values()}
        if len(benchmarks) > 1 or len({line["model"] for line in lines.values()}) > 1:
            raise InputError(f"{path} mixes several models or benchmarks. Save each to a file of its own.")
        saved = cls(Path(path), benchmarks.pop(), lines)
        return saved.with_references(saved.column("reference")) if saved.has_references else saved

    @property
    def has_references(self) -> bool:
        """The first release saved none."""
        return all("reference" in line for line in self.lines.values())

    def with_references(self, references: Mapping[str, Mapping[str, Any]]) -> Self:
        """For the lines that lack one. An earlier release's replies are read again too."""
        lines = read_again(self.lines, references, self.path)
        return replace(self, lines={key: {"reference": references[key]} | own for key, own in lines.items()})

    def column(self, name: str) -> dict[str, Any]:
        return {key: line[name] for key, line in self.lines.items()}


def check_same_ids(a: SavedAnswers, b: SavedAnswers) -> None:
    if a.benchmark != b.benchmark:
        raise InputError(
            f"{a.path} answers {a.benchmark} and {b.path} answers {b.benchmark}. Give two of one benchmark."
        )
    for one, other in ((a, b), (b, a)):
        if alone := [key for key in one.lines if key not in other.lines]:
            raise InputError(
                f"The files answer different questions: {other.path} lacks {len(alone):,} of the "
                f"{len(one.lines):,} in {one.path}, such as {alone[0]}. "
                "Run both to the end, with the same options."
            )


def shared_references(a: SavedAnswers, b: SavedAnswers) -> list[dict[str, Any]]:
    """The rows that score both files. An id alone is not enough: its words or its right answer may differ."""
    rows = []
    for key, first in a.lines.items():
        second = b.lines[key]
        # An episode's hash also says whether its further queries were asked. Its numbers identify it instead.
        reworded = a.benchmark == "rules" and first.get("question") != second.get("question")
        if reworded or not _alike(first["reference"], second["reference"]):
            what = "wording" if reworded else "right answer or settings"
            raise InputError(
                f"The files answer different questions: the {what} of {key} is not the same in {a.path} "
                f"and {b.path}. Run both with the same data, seed and options."
            )
        rows.append({"id": key} | second["reference"] | first["reference"])
    return rows


def _alike(a: Any, b: Any) -> bool:
    """Equal, to within the rounding of another CPU."""
    if isinstance(a, dict) and isinstance(b, dict):
        return all(_alike(a.get(key), b.get(key)) for key in a.keys() | b.keys() if key not in MAY_DIFFER)
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-6)
    return bool(a == b)
