"""Cedar/Birch answers to metrics. Every figure is a mean within a category, then across categories."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, cast

import numpy as np

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.results.figures import Interval, Value
from routebench_dataset.results.selectivity import (
    FIGURE_NAMES,
    CategoryFigures,
    CategoryMeans,
    ConditionScores,
    ConditionSummary,
    SelectivityScores,
)
from routebench_dataset.rules.category import ASSIGNMENTS, PROPERTIES, holds
from routebench_dataset.rules.questions import CONDITIONS, RETRIEVAL, Question, assignment_of
from routebench_dataset.scoring.reading import read_pattern

COLUMNS = (
    "id",
    "category_id",
    "condition",
    "noun",
    "assignment",
    "held_out",
    "deciding",
    "order",
    "choices",
    "answer",
)
RESAMPLES = 2000

GroupColumn = Literal["condition", "category_id", "noun", "order"]


@dataclass(frozen=True)
class AnsweredQuestion:
    row: Question
    prediction: str | None
    tied: bool

    @property
    def right(self) -> bool:
        return bool(self.prediction == self.row["answer"])


def score_selectivity(
    predictions: Iterable[str | None],
    references: Iterable[Question],
    scores: Iterable[Sequence[float] | None] | None = None,
    *,
    allow_unanswered: bool = False,
) -> SelectivityScores:
    """Score one choice a question.

    Args:
        predictions: The chosen strings.
        references: The rows of a `questions` config.
        scores: For each question, a score for each choice. They only serve to count ties.
        allow_unanswered: Count a prediction of None in `unanswered`. It is wrong, and earns no flip.

    Returns:
        The metrics of each condition among the references, and a one-line `reading` of their pattern.

    Raises:
        InputError: The references are not whole sets of questions, or a prediction is not one of its choices.
    """
    answers = _pair_up(list(predictions), list(references), scores, allow_unanswered)
    by_condition = _group(answers, "condition")
    conditions = {
        condition: _score_condition(by_condition[condition], count_ties=scores is not None)
        for condition in CONDITIONS
        if condition in by_condition
    }
    return cast(SelectivityScores, {**conditions, "reading": read_pattern(conditions)})


def _score_condition(answers: list[AnsweredQuestion], count_ties: bool) -> ConditionScores:
    groups = _group(answers, "category_id")
    figures = {name: _score_category(group) for name, group in groups.items()}
    twins = [figures[name] for name, group in groups.items() if group[0].row.get("twin_id") in groups]
    summary: ConditionSummary = {
        **_summarise(list(figures.values())),
        "chance": fmean(1 / len(answer.row["choices"]) for answer in answers),
        "questions": len(answers),
        "ties": sum(answer.tied for answer in answers) if count_ties else None,
        "unanswered": sum(answer.prediction is None for answer in answers),
        "twins": _summarise(twins) if twins else None,
    }
    return cast(ConditionScores, {**summary, "per_category": figures})


def _score_category(answers: list[AnsweredQuestion]) -> CategoryFigures[Value]:
    unseen = [answer for answer in answers if answer.row["held_out"]]
    by_order = {order: _mean(a.right for a in group) for order, group in _group(unseen, "order").items()}
    figures: CategoryFigures[Value] = {
        "accuracy": _mean(answer.right for answer in unseen),
        "order_gap": _minus(by_order.get("ab"), by_order.get("ba")),
    }
    if answers[0].row["condition"] in RETRIEVAL:
        return figures
    flips = _single_flips(answers)
    return {
        **figures,
        "selectivity": _selectivity(flips),
        "selectivity_held_out": _selectivity([f for f in flips if all(a.row["held_out"] for a in f)]),
        "selectivity_directed": _selectivity(flips, directed=True),
        "selectivity_ab": _selectivity([flip for flip in flips if flip[0].row["order"] == "ab"]),
    }


def _single_flips(answers: list[AnsweredQuestion]) -> list[tuple[AnsweredQuestion, AnsweredQuestion]]:
    """Every pair of questions that differ in one property and in nothing else."""
    flips = []
    for by_noun in _group(answers, "noun").values():
        for group in _group(by_noun, "order").values():
            cube = {assignment_of(answer.row): answer for answer in group}
            if cube.keys() != set(ASSIGNMENTS):
                raise InputError(
                    f"Selectivity needs 16 assignments, but {group[0].row['id']!r} is one of {len(cube)}. "
                    "Select references by category, condition or order."
                )
            flips += [(cube[a], cube[a | 1 << k]) for a in cube for k in range(PROPERTIES) if not holds(a, k)]
    return flips


def _selectivity(
    flips: list[tuple[AnsweredQuestion, AnsweredQuestion]], directed: bool = False
) -> float | None:
    deciding, others = [], []
    for before, after in flips:
        changed = before.prediction != after.prediction
        if assignment_of(before.row) ^ assignment_of(after.row) != 1 << before.row["deciding"]:
            others.append(changed)
        elif not changed or None in (before.prediction, after.prediction):
            deciding.append(0)
        else:
            deciding.append(-1 if directed and not before.right else 1)
    return _minus(_mean(deciding), _mean(others))


def _summarise(categories: list[CategoryFigures[Value]]) -> CategoryMeans:
    """Means, with 95% intervals from resampling categories."""
    means: CategoryFigures[Value] = {"accuracy": None, "order_gap": None}
    intervals: CategoryFigures[Interval] = {"accuracy": None, "order_gap": None}
    undefined: dict[str, int] = {}
    for name in (name for name in FIGURE_NAMES if name in categories[0]):
        values = sorted(value for figures in categories if (value := figures[name]) is not None)
        means[name], intervals[name] = _mean(values), _interval(values)
        if 0 < len(values) < len(categories):
            undefined[name] = len(categories) - len(values)
    return {**means, "intervals": intervals, "categories": len(categories), "undefined": undefined}


def _interval(values: list[float]) -> Interval:
    if len(values) < 2:
        return None
    means = np.random.default_rng(0).choice(values, (RESAMPLES, len(values))).mean(axis=1)
    return [float(bound) for bound in np.quantile(means, [0.025, 0.975])]


def _pair_up(
    predictions: list[str | None],
    references: list[Question],
    scores: Iterable[Sequence[float] | None] | None,
    allow_unanswered: bool,
) -> list[AnsweredQuestion]:
    if not references:
        raise InputError("There are no references to score.")
    all_scores = [None] * len(predictions) if scores is None else list(scores)
    for name, values in (("predictions", predictions), ("scores", all_scores)):
        if len(values) != len(references):
            raise InputError(f"There are {len(values)} {name} for {len(references)} references.")
    answers: dict[str, AnsweredQuestion] = {}
    for index, (prediction, row, row_scores) in enumerate(
        zip(predictions, references, all_scores, strict=True)
    ):
        if missing := [column for column in COLUMNS if not isinstance(row, Mapping) or column not in row]:
            raise InputError(
                f"Reference {index} has no {missing[0]!r}. Pass whole rows of a `questions` config."
            )
        check_choice("condition", row["condition"], CONDITIONS)
        if row["id"] in answers:
            raise InputError(f"The question {row['id']!r} occurs twice among the references.")
        choice = prediction.strip() if isinstance(prediction, str) else prediction
        if choice not in list(row["choices"]) and not (choice is None and allow_unanswered):
            hint = " Pass allow_unanswered=True to count it as wrong." if choice is None else ""
            raise InputError(
                f"Prediction {index} is {prediction!r}, not one of {list(row['choices'])}.{hint}"
            )
        tied = row_scores is not None and list(row_scores).count(max(row_scores)) > 1
        answers[row["id"]] = AnsweredQuestion(row, choice, tied)
    return list(answers.values())


def _group(answers: Iterable[AnsweredQuestion], column: GroupColumn) -> dict[str, list[AnsweredQuestion]]:
    groups = defaultdict(list)
    for answer in answers:
        groups[answer.row[column]].append(answer)
    return groups


def _mean(values: Iterable[float]) -> float | None:
    values = list(values)
    return fmean(values) if values else None


def _minus(left: float | None, right: float | None) -> float | None:
    return None if left is None or right is None else left - right
