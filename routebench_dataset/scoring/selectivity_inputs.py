"""The inputs of the `selectivity` metric: chosen strings and question rows, checked and paired."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NotRequired

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.rules.questions import CONDITIONS, RETRIEVAL
from routebench_dataset.scoring.inputs import WHOLE_ROWS, one_per_row, plain_rows


@with_config(ConfigDict(coerce_numbers_to_str=True))
class Reference(TypedDict):
    """What scoring reads of a `Question`."""

    id: str
    category_id: str
    condition: str
    noun: str
    assignment: int | None
    held_out: bool
    deciding: int
    order: str
    choices: list[str]
    answer: str
    twin_id: NotRequired[str | None]
    untrained: NotRequired[bool | None]


COLUMNS = tuple(Reference.__annotations__)
GroupColumn = Literal["condition", "category_id", "noun", "order"]
_REFERENCES = TypeAdapter(list[Reference])


@dataclass(frozen=True)
class AnsweredQuestion:
    row: Reference
    prediction: str | None
    tied: bool

    @property
    def right(self) -> bool:
        return self.prediction == self.row["answer"]

    @property
    def assignment(self) -> int:
        """Which properties hold, as bits. A retrieval question has none."""
        assert self.row["assignment"] is not None
        return self.row["assignment"]


def reference_of(question: Mapping[str, Any]) -> dict[str, Any]:
    """What is saved beside an answer, so that it can be scored without its dataset."""
    return {name: question[name] for name in COLUMNS if name != "id" and name in question}


def read_answers(
    predictions: Any, references: Any, scores: Any, allow_unanswered: bool
) -> list[AnsweredQuestion]:
    """Check the arguments of `score_selectivity`, and pair each question with its prediction."""
    rows = _rows(references)
    ids = [row["id"] for row in rows]
    choices = one_per_row(predictions, "predictions", ids, references)
    all_scores = [None] * len(rows) if scores is None else one_per_row(scores, "scores", ids, references)
    answers = []
    for index, (row, prediction, choice_scores) in enumerate(zip(rows, choices, all_scores, strict=True)):
        choice = prediction.strip() if isinstance(prediction, str) else prediction
        if choice not in row["choices"] and not (choice is None and allow_unanswered):
            hint = " Pass allow_unanswered=True to count it as wrong." if choice is None else ""
            raise InputError(f"Prediction {index} is {prediction!r}, not one of {row['choices']}.{hint}")
        tied = choice_scores is not None and _is_tie(choice_scores, row)
        answers.append(AnsweredQuestion(row, choice, tied))
    return answers


def group_by(answers: Iterable[AnsweredQuestion], column: GroupColumn) -> dict[str, list[AnsweredQuestion]]:
    groups = defaultdict(list)
    for answer in answers:
        groups[answer.row[column]].append(answer)
    return groups


def _rows(references: Any) -> list[Reference]:
    """The rows, with the dataset's types. pandas turns integers into floats if their column has a gap."""
    try:
        rows = _REFERENCES.validate_python(plain_rows(references, COLUMNS))
    except ValidationError as error:
        fault = error.errors()[0]
        index, column = fault["loc"][:2]
        has = f"no {column!r}" if fault["type"] == "missing" else f"{fault['input']!r} in {column!r}"
        raise InputError(f"Reference {index} has {has}. {WHOLE_ROWS}") from None
    if not rows:
        raise InputError("There are no references to score.")
    seen = set()
    for row in rows:
        check_choice("condition", row["condition"], CONDITIONS)
        if row["assignment"] is None and row["condition"] not in RETRIEVAL:
            raise InputError(f"{row['id']!r} has no assignment. Only a retrieval question may lack one.")
        if row["id"] in seen:
            raise InputError(f"The question {row['id']!r} occurs twice among the references.")
        seen.add(row["id"])
    return rows


def _is_tie(scores: Any, row: Reference) -> bool:
    numbers = isinstance(scores, list) and all(isinstance(score, int | float) for score in scores)
    if not numbers or len(scores) != len(row["choices"]):
        raise InputError(f"The scores of {row['id']!r} are {scores!r}. List a number for each choice.")
    return bool(scores.count(max(scores)) > 1)
