"""Putting Cedar/Birch questions to a model, and scoring what it says."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from statistics import fmean
from typing import Any, NamedTuple, NotRequired, cast

from routebench_dataset.evaluation.answer_file import AnswerFile, AnswerLine
from routebench_dataset.evaluation.early_stop import stop_if_unusable
from routebench_dataset.files import StrPath
from routebench_dataset.models.base import Answer, ForcedChoice, Model
from routebench_dataset.models.scored import calibrated
from routebench_dataset.progress import progress
from routebench_dataset.results.model import ModelDescription
from routebench_dataset.results.selectivity import SelectivityScores, conditions_of
from routebench_dataset.rules.questions import Question
from routebench_dataset.scoring.selectivity import score_selectivity
from routebench_dataset.scoring.selectivity_answers import reference_of

RECALL_TOKENS = 64
RECALL_INSTRUCTION = "State the rule as you remember it, in at most three sentences and with nothing else."
LIKELIHOODS = {"first token", "whole name", "top log-probabilities"}
"""The methods whose scores are log-probabilities."""


class Recall(NamedTuple):
    """What asks a model for a rule."""

    context: str
    prompt: str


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
    model: Model,
    rows: Sequence[Question],
    save: StrPath | None = None,
    description: ModelDescription | None = None,
    allow: Collection[str] = (),
) -> dict[str, ChoiceLine]:
    """Each question's answer, by id. `description` is the result's, and gains any risk that is allowed."""
    file = AnswerFile[ChoiceLine](
        save,
        description or dict(model.description),
        {row["id"]: shown_of(row) for row in rows},
        references={row["id"]: reference_of(row) for row in rows},
        contexts={row["id"]: row.get("context", "") for row in rows},
    )

    def ask_again(ids: list[str]) -> list[ChoiceLine]:
        by_id = {row["id"]: row for row in rows}
        chunk, recollections = (
            [by_id[key] for key in ids],
            [file.answers[key].get("recollection") for key in ids],
        )
        answers = model.choose(list(map(ForcedChoice.of, chunk, recollections)))
        return list(map(_line, chunk, answers, recollections))

    file.verify(model, ask_again, allow)
    # A model recalls a rule once, however often the evaluation is interrupted.
    recalled = {
        recall: file.answers[row["id"]]["recollection"]
        for row in rows
        if (recall := _recall_of(row)) and row["id"] in file.answers
    }
    pending = [row for row in rows if row["id"] not in file.answers]
    recalls = list(dict.fromkeys(filter(None, map(_recall_of, pending))))
    with progress("Asking", len(pending), " questions") as bar:
        for chunk in _chunks(pending, model.prompts_per_save):
            own = list(map(_recall_of, chunk))
            for recall in own:
                if recall and recall not in recalled:
                    recalled |= _recall(model, [other for other in recalls if other not in recalled])
            recollections = [recalled[recall] if recall else None for recall in own]
            answers = model.choose(list(map(ForcedChoice.of, chunk, recollections)))
            lines = list(map(_line, chunk, answers, recollections))
            stop_if_unusable(model, lines, done=len(file.answers), total=len(rows))
            file.add(lines)
            bar.update(len(chunk))
    return file.answers


def shown_of(row: Question) -> list[Any]:
    """What a saved answer depends on, besides the context."""
    return [row["prompt"], row["choices"], row["recall_prompt"], row["neutral_prompt"]]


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
        if any(row["neutral_prompt"] for row, _ in own):
            figures["calibrated"] = all("neutral_scores" in line for _, line in own)
        # A low mass means that the model wanted to write something else, and the choice was forced on it.
        likelihoods = methods <= LIKELIHOODS and all("scores" in line for _, line in own)
        mass = fmean(sum(map(math.exp, line["scores"])) for _, line in own) if likelihoods else None
        figures["choice_mass"] = mass
        if condition == "self":
            figures["recollections"] = {row["noun"]: line["recollection"] for row, line in own}
    return result


def _recall_of(row: Question) -> Recall | None:
    return Recall(row.get("context", ""), prompt) if (prompt := row["recall_prompt"]) else None


def _recall(model: Model, waiting: Sequence[Recall]) -> dict[Recall, str]:
    """The first rule that is waiting and, as batches are quicker, the next ones of its context."""
    context = waiting[0].context
    batch = [recall for recall in waiting if recall.context == context][: model.prompts_per_save]
    replies = model.generate_after(context, [r.prompt for r in batch], RECALL_TOKENS, RECALL_INSTRUCTION)
    return dict(zip(batch, replies, strict=True))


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
