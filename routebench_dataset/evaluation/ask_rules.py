"""Putting Cedar/Birch questions to a model, and scoring what it says."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from statistics import fmean
from typing import NotRequired, cast

from routebench_dataset.evaluation.answer_file import AnswerFile, AnswerLine
from routebench_dataset.files import StrPath
from routebench_dataset.models.base import Answer, ForcedChoice, Model
from routebench_dataset.models.scored import calibrated
from routebench_dataset.progress import progress
from routebench_dataset.results.selectivity import SelectivityScores, conditions_of
from routebench_dataset.rules.questions import Question
from routebench_dataset.scoring.selectivity import score_selectivity

RECALL_TOKENS = 64
RECALL_INSTRUCTION = "State the rule as you remember it, in at most three sentences and with nothing else."


class ChoiceLine(AnswerLine):
    """A `models.base.Answer`, less what is None in it."""

    prediction: str | None
    method: str
    scores: NotRequired[list[float]]
    neutral_scores: NotRequired[list[float]]
    reply: NotRequired[str]
    recollection: NotRequired[str]
    """In the `self` condition, the rule as the model stated it."""


def ask_questions(
    model: Model, rows: Sequence[Question], save: StrPath | None = None
) -> dict[str, ChoiceLine]:
    """Each question's answer, by id."""
    shown = {
        row["id"]: [row["prompt"], row["choices"], row["recall_prompt"], row["neutral_prompt"]]
        for row in rows
    }
    file = AnswerFile[ChoiceLine](save, model.description, shown)
    # A model recalls a rule once, however often the evaluation is interrupted.
    recalled: dict[str | None, str] = {
        row["recall_prompt"]: file.answers[row["id"]]["recollection"]
        for row in rows
        if row["recall_prompt"] and row["id"] in file.answers
    }
    pending = [row for row in rows if row["id"] not in file.answers]
    with progress("Asking", len(pending), " questions") as bar:
        for chunk in _chunks(pending, model.prompts_per_save):
            new = list(dict.fromkeys(p for row in chunk if (p := row["recall_prompt"]) and p not in recalled))
            if new:
                recalled.update(zip(new, model.generate(new, RECALL_TOKENS, RECALL_INSTRUCTION), strict=True))
            recollections = [recalled.get(row["recall_prompt"]) for row in chunk]
            answers = model.choose(list(map(ForcedChoice.of, chunk, recollections)))
            file.add(map(_line, chunk, answers, recollections))
            bar.update(len(chunk))
    return file.answers


def score_choices(rows: Sequence[Question], answers: dict[str, ChoiceLine]) -> SelectivityScores:
    """The metrics, and beside each condition's how its answers were obtained."""
    lines = [answers[row["id"]] for row in rows]
    scores = [
        calibrated(line["scores"], line.get("neutral_scores")) if "scores" in line else None for line in lines
    ]
    result = score_selectivity([line["prediction"] for line in lines], rows, scores, allow_unanswered=True)
    for condition, figures in conditions_of(result).items():
        own = [(row, answers[row["id"]]) for row in rows if row["condition"] == condition]
        methods = {line["method"] for _, line in own}
        figures["method"] = " and ".join(sorted(methods))
        # A low mass means that the model wanted to write something else, and the choice was forced on it.
        likelihoods = methods <= {"first token", "whole name"}
        mass = fmean(sum(map(math.exp, line["scores"])) for _, line in own) if likelihoods else None
        figures["choice_mass"] = mass
        if condition == "self":
            figures["recollections"] = {row["noun"]: line["recollection"] for row, line in own}
    return result


def _line(row: Question, answer: Answer, recollection: str | None) -> ChoiceLine:
    fields = asdict(answer) | {"recollection": recollection}
    given = {name: value for name, value in fields.items() if value is not None}
    return cast(ChoiceLine, {"id": row["id"], "prediction": None} | given)


def _chunks(rows: Sequence[Question], size: int) -> Iterator[list[Question]]:
    """About `size` rows at a time. A category's rows of one condition stay together: they share prefixes."""
    chunk: list[Question] = []
    for _, group in groupby(rows, lambda row: (row["category_id"], row["condition"])):
        chunk += group
        if len(chunk) >= size:
            yield chunk
            chunk = []
    if chunk:
        yield chunk
