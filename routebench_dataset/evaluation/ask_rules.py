"""Putting Cedar/Birch questions to a model, and scoring what it says."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from statistics import fmean
from typing import Any

from routebench_dataset.evaluation.answer_file import AnswerFile, Line
from routebench_dataset.files import StrPath
from routebench_dataset.models.base import ForcedChoice, Model
from routebench_dataset.models.scored import calibrated
from routebench_dataset.progress import progress
from routebench_dataset.rules.questions import CONDITIONS, Question, under_rule
from routebench_dataset.scoring.selectivity import score_selectivity

RECALL_TOKENS = 64
RECALL_INSTRUCTION = "State the rule as you remember it, in at most three sentences and with nothing else."


def ask_questions(model: Model, rows: Sequence[Question], save: StrPath | None = None) -> dict[str, Line]:
    """Each question's answer, by id."""
    shown = {
        row["id"]: [row["prompt"], row["choices"], row["recall_prompt"], row["neutral_prompt"]]
        for row in rows
    }
    file = AnswerFile(save, model.description, shown)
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
            answers = model.choose(list(map(_question, chunk, recollections)))
            file.add(
                {"id": row["id"], "prediction": None}
                | {
                    key: value
                    for key, value in (asdict(answer) | {"recollection": text}).items()
                    if value is not None
                }
                for row, answer, text in zip(chunk, answers, recollections, strict=True)
            )
            bar.update(len(chunk))
    return file.answers


def score_answers(rows: Sequence[Question], answers: dict[str, Line]) -> dict[str, Any]:
    """The metrics, and beside each condition's how its answers were obtained."""
    lines = [answers[row["id"]] for row in rows]
    scores = [
        calibrated(line["scores"], line.get("neutral_scores")) if "scores" in line else None for line in lines
    ]
    result = score_selectivity([line["prediction"] for line in lines], rows, scores, allow_unanswered=True)
    for condition in result.keys() & set(CONDITIONS):
        own = [(row, answers[row["id"]]) for row in rows if row["condition"] == condition]
        methods = {line["method"] for _, line in own}
        result[condition]["method"] = " and ".join(sorted(methods))
        # A low mass means that the model wanted to write something else, and the choice was forced on it.
        likelihoods = methods <= {"first token", "whole name"}
        mass = fmean(sum(map(math.exp, line["scores"])) for _, line in own) if likelihoods else None
        result[condition]["choice_mass"] = mass
        if condition == "self":
            result[condition]["recollections"] = {row["noun"]: line["recollection"] for row, line in own}
    return result


def _question(row: Question, recollection: str | None) -> ForcedChoice:
    prompt = row["prompt"] if recollection is None else under_rule(recollection, row["prompt"])
    return ForcedChoice(prompt, tuple(row["choices"]), row["neutral_prompt"])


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
