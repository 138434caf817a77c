"""Putting RouteBench episodes to a model."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NotRequired

from routebench_dataset.episodes import parse_answer
from routebench_dataset.episodes.text import row_prompts
from routebench_dataset.evaluation.answer_file import AnswerFile, AnswerLine
from routebench_dataset.evaluation.early_stop import stop_if_unusable
from routebench_dataset.files import StrPath
from routebench_dataset.models.api.remote import RemoteModel
from routebench_dataset.models.arrays import ArrayRegressor
from routebench_dataset.models.base import Model, Regressor
from routebench_dataset.progress import progress
from routebench_dataset.results.model import ModelDescription
from routebench_dataset.scoring.routing_answers import reference_of

ANSWER_TOKENS = 12
INSTRUCTION = (
    "The text ends where a number is missing. Reply with your best estimate of it, and nothing else."
)
GENERATED_PER_SAVE = 32
PREDICTED_PER_SAVE = 1024

Row = dict[str, Any]


class NumbersLine(AnswerLine):
    """A number is None if the reply held none."""

    prediction: float | None
    extra_predictions: list[float | None]
    reply: NotRequired[str]


def ask_episodes(
    model: Model | Regressor,
    rows: list[Row],
    further: bool,
    save: StrPath | None,
    description: ModelDescription | None = None,
    allow: Collection[str] = (),
) -> dict[str, NumbersLine]:
    """Each episode's answer, by id. With `further`, its further queries are answered too.

    `description` is the result's, and gains any risk that is allowed.
    """
    shown = {row["id"]: shown_of(row, further) for row in rows}
    references = {row["id"]: reference_of(row, further) for row in rows}
    file = AnswerFile[NumbersLine](save, description or dict(model.description), shown, references)
    pending = [row for row in rows if row["id"] not in file.answers]
    size = model.batch_size if isinstance(model, ArrayRegressor) else PREDICTED_PER_SAVE
    if isinstance(model, Model):
        size = model.prompts_per_save if isinstance(model, RemoteModel) else GENERATED_PER_SAVE
        pending.sort(key=lambda row: -len(row["prompt"]))  # a prompt that does not fit shows at once

    def ask(chunk: list[Row]) -> list[NumbersLine]:
        if isinstance(model, Model):
            return _generate(model, chunk, further)
        return list(map(_line, chunk, model.predict(chunk)))

    def ask_again(ids: list[str]) -> list[NumbersLine]:
        by_id = {row["id"]: row for row in rows}
        return [
            line for at in range(0, len(ids), size) for line in ask([by_id[k] for k in ids[at : at + size]])
        ]

    file.verify(model, ask_again, allow)
    with progress("Asking", len(pending), " episodes") as bar:
        for start in range(0, len(pending), size):
            chunk = pending[start : start + size]
            lines = ask(chunk)
            if isinstance(model, Model):
                stop_if_unusable(model, lines, done=len(file.answers), total=len(rows))
            file.add(lines)
            bar.update(len(chunk))
    return file.answers


def shown_of(row: Row, further: bool) -> list[object]:
    """What a saved answer's hash of its question covers."""
    return [row["prompt"], further]


def _generate(model: Model, rows: list[Row], further: bool) -> list[NumbersLine]:
    prompts = [row_prompts(row, further) for row in rows]
    generate = model.generate_numbers if isinstance(model, RemoteModel) else model.generate
    replies = iter(generate([prompt for own in prompts for prompt in own], ANSWER_TOKENS, INSTRUCTION))
    lines: list[NumbersLine] = []
    for row, own in zip(rows, prompts, strict=True):
        texts = [next(replies) for _ in own]
        lines.append({**_line(row, [parse_answer(text) for text in texts]), "reply": texts[0]})
    return lines


def _line(row: Row, numbers: Sequence[float | None]) -> NumbersLine:
    finite = [number if number is not None and math.isfinite(number) else None for number in numbers]
    return {"id": row["id"], "prediction": finite[0], "extra_predictions": finite[1:]}
