"""Putting RouteBench episodes to a model."""

import math
from collections.abc import Sequence
from typing import Any, NotRequired

import numpy as np

from routebench_dataset.episodes import parse_answer
from routebench_dataset.episodes.text import row_prompts
from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.answer_file import MEND, AnswerFile, AnswerLine
from routebench_dataset.evaluation.early_stop import stop_if_unusable
from routebench_dataset.files import StrPath
from routebench_dataset.models.api.remote import RemoteModel
from routebench_dataset.models.arrays import ArrayRegressor
from routebench_dataset.models.base import Model, Regressor
from routebench_dataset.progress import progress, say
from routebench_dataset.scoring.routing_answers import reference_of

ANSWER_TOKENS = 12
INSTRUCTION = (
    "The text ends where a number is missing. Reply with your best estimate of it, and nothing else."
)
GENERATED_PER_SAVE = 32
PREDICTED_PER_SAVE = 1024
PREDICTED_AGAIN = 8
ROUNDING = 1e-3

Row = dict[str, Any]


class NumbersLine(AnswerLine):
    """A number is None if the reply held none."""

    prediction: float | None
    extra_predictions: list[float | None]
    reply: NotRequired[str]


def ask_episodes(
    model: Model | Regressor, rows: list[Row], further: bool, save: StrPath | None
) -> dict[str, NumbersLine]:
    """Each episode's answer, by id. With `further`, its further queries are answered too."""
    shown = {row["id"]: shown_of(row, further) for row in rows}
    references = {row["id"]: reference_of(row, further) for row in rows}
    file = AnswerFile[NumbersLine](save, model.description, shown, references)
    if isinstance(model, ArrayRegressor) and file.answers:
        _check_unchanged(model, rows, file)
    pending = [row for row in rows if row["id"] not in file.answers]
    size = model.batch_size if isinstance(model, ArrayRegressor) else PREDICTED_PER_SAVE
    if isinstance(model, Model):
        size = model.prompts_per_save if isinstance(model, RemoteModel) else GENERATED_PER_SAVE
        pending.sort(key=lambda row: -len(row["prompt"]))  # a prompt that does not fit shows at once
    with progress("Asking", len(pending), " episodes") as bar:
        for start in range(0, len(pending), size):
            chunk = pending[start : start + size]
            if isinstance(model, Model):
                lines = _generate(model, chunk, further)
                stop_if_unusable(model, lines, done=len(file.answers), total=len(rows))
                file.add(lines)
            else:
                file.add(map(_line, chunk, model.predict(chunk)))
            bar.update(len(chunk))
    return file.answers


def shown_of(row: Row, further: bool) -> list[object]:
    """What a saved answer's hash of its question covers."""
    return [row["prompt"], further]


def _check_unchanged(model: ArrayRegressor, rows: list[Row], file: AnswerFile[NumbersLine]) -> None:
    """No fingerprint sees all that a function calls, so it must give a few of its saved answers again."""
    answered = [row for row in rows if row["id"] in file.answers]
    sample = answered[:: math.ceil(len(answered) / min(PREDICTED_AGAIN, model.batch_size))]
    again = list(map(_line, sample, model.predict(sample)))
    if _alike(again, [file.answers[row["id"]] for row in sample]):
        return
    # In another order, so that a function that seeds itself for each batch shows as random too.
    if _alike(again, list(map(_line, sample, model.predict(sample[::-1])[::-1]))):
        raise InputError(f"{file.path} holds the answers of another model: this one's differ. {MEND}")
    say(f"Warning: this model's answers are random, so {file.path} cannot show whether it has changed.")


def _alike(first: Sequence[NumbersLine], second: Sequence[NumbersLine]) -> bool:
    a, b = (
        np.array([x for line in lines for x in (line["prediction"], *line["extra_predictions"])], dtype=float)
        for lines in (first, second)
    )
    return np.allclose(a, b, rtol=ROUNDING, atol=ROUNDING, equal_nan=True)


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
