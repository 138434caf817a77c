"""`routebench eval episodes`: does the model route between solvers?"""

import math
from collections.abc import Sequence
from typing import Any, Unpack

from routebench_dataset.data import load_episodes as episode_data
from routebench_dataset.episodes import CONFIGS, parse_answer
from routebench_dataset.episodes.text import row_prompts
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.evaluation.answer_file import AnswerFile, Line
from routebench_dataset.files import StrPath
from routebench_dataset.models.base import ContextError, Model, Regressor
from routebench_dataset.models.load import ModelOptions, load_model
from routebench_dataset.progress import progress
from routebench_dataset.scoring.routing import score_suite

FORMAT_VERSION = 1
ANSWER_TOKENS = 12
INSTRUCTION = (
    "The text ends where a number is missing. Reply with your best estimate of it, and nothing else."
)
GENERATED_PER_SAVE = 32
PREDICTED_PER_SAVE = 1024

Row = dict[str, Any]


def evaluate_episodes(
    model: Any,
    *,
    config: str | None = None,
    split: str = "test",
    suite: bool = False,
    limit: int | None = None,
    extra_queries: bool = False,
    data: StrPath | None = None,
    seed: int = 0,
    save: StrPath | None = None,
    **options: Unpack[ModelOptions],
) -> dict[str, Any]:
    """Ask a model a split's first `limit` episodes, and score it with the `routing` metric.

    `suite` adds the shifted and paired splits. A model trained on RouteBench always answers the 16 further
    queries. A language model needs a prompt for each, and gets them with `extra_queries`.
    """
    if config is not None:
        check_choice("config", config, CONFIGS)
    if suite and split != "test":
        raise InputError("The suite has its own splits. Give the suite or a split, not both.")
    asked = load_model(model, **options)
    config = config or (asked.default_config if isinstance(asked, Regressor) else "pairwise")
    names = episode_data.suite(config, data) if suite else [(config, split)]
    splits = [episode_data.load_episodes(*name, data, limit, seed) for name in names]
    further = split != "train" and (extra_queries or isinstance(asked, Regressor))

    try:
        answers = _ask(asked, [row for rows in splits for row in rows.to_list()], further, save)
    except ContextError as error:
        mend = (
            "Use a model with a longer context" if config.endswith("_tiny") else f"Try --config {config}_tiny"
        )
        raise ContextError(f"{error} {mend}: the `_tiny` configs have the shortest prompts.") from None
    answered = []
    for rows in splits:
        lines = [answers[name] for name in rows["id"]]
        extras = [line["extra_predictions"] for line in lines] if further else None
        answered.append(([line["prediction"] for line in lines], rows, extras))
    scores = score_suite(answered, unparseable="count")
    return scores | {"kind": "episodes", "format_version": FORMAT_VERSION, "model": asked.description}


def _ask(model: Model | Regressor, rows: list[Row], further: bool, save: StrPath | None) -> dict[str, Line]:
    file = AnswerFile(save, model.description, {row["id"]: [row["prompt"], further] for row in rows})
    pending = [row for row in rows if row["id"] not in file.answers]
    size = PREDICTED_PER_SAVE
    if isinstance(model, Model):
        size = GENERATED_PER_SAVE
        pending.sort(key=lambda row: -len(row["prompt"]))  # a prompt that does not fit shows at once
    with progress("Asking", len(pending), " episodes") as bar:
        for start in range(0, len(pending), size):
            chunk = pending[start : start + size]
            if isinstance(model, Model):
                file.add(_generate(model, chunk, further))
            else:
                file.add(map(_line, chunk, model.predict(chunk)))
            bar.update(len(chunk))
    return file.answers


def _generate(model: Model, rows: list[Row], further: bool) -> list[Line]:
    prompts = [row_prompts(row, further) for row in rows]
    replies = iter(model.generate([prompt for own in prompts for prompt in own], ANSWER_TOKENS, INSTRUCTION))
    lines = []
    for row, own in zip(rows, prompts, strict=True):
        texts = [next(replies) for _ in own]
        lines.append(_line(row, [parse_answer(text) for text in texts]) | {"reply": texts[0]})
    return lines


def _line(row: Row, numbers: Sequence[float | None]) -> Line:
    finite = [number if number is not None and math.isfinite(number) else None for number in numbers]
    return {"id": row["id"], "prediction": finite[0], "extra_predictions": finite[1:]}
