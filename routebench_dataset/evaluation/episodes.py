"""`routebench eval episodes`: does the model route between solvers?"""

import math
from collections.abc import Collection, Sequence
from typing import Any, NotRequired, Unpack

from routebench_dataset.episodes import CONFIGS, parse_answer
from routebench_dataset.episodes.prompts import row_prompts
from routebench_dataset.episodes.settings import at_tiny_scale, is_tiny
from routebench_dataset.episodes.splits import check_stored_seed, load_episodes, suite_splits
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.evaluation.answers import AnswerFile, AnswerLine
from routebench_dataset.files import StrPath
from routebench_dataset.formats import Format
from routebench_dataset.marks import ModelDescription
from routebench_dataset.models.api.remote import RemoteModel, stop_if_unusable
from routebench_dataset.models.base import ContextError, Model, Regressor
from routebench_dataset.models.callables import ArrayRegressor
from routebench_dataset.models.load import ModelOptions, load_model
from routebench_dataset.progress import progress
from routebench_dataset.results.routing import EpisodesResult
from routebench_dataset.scoring.routing import score_suite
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
) -> EpisodesResult:
    """Ask a model RouteBench episodes, and score it with the `routing` metric.

    Args:
        model: A folder or Hub id of a model or an adapter, builtin:NAME, anthropic:MODEL or
            python:MODULE:FUNCTION. In Python, also a loaded model, a `Model`, a function of a prompt, a
            scikit-learn estimator, or a batched function `f(support_x, support_y, query_x)`.
        config: The RouteBench config. By default, the model's own, or `pairwise`.
        split: `test`, `validation` or `test_ood`.
        suite: Also ask the shifted and paired splits.
        limit: Ask at most this many rows of each split.
        extra_queries: Ask a language model the 16 further queries too. A model that reads numbers always
            answers them.
        data: The folder that `build` wrote, or a Hub namespace. By default, the rows are made as needed.
        seed: The seed of the rows that are made. The rows in `data` have their own.
        save: Keep every answer in this JSON Lines file, and resume from it.
        **options: How to load the model, such as `adapter` and `device`: see `models.load.ModelOptions`.

    Returns:
        The `routing` metric's result, with a description of the `model`.

    Raises:
        InputError: The model cannot be loaded, a prompt does not fit its context, the config has no such
            split, an option has no effect, or `save` holds the answers of another model.
    """
    if config is not None:
        check_choice("config", config, CONFIGS)
    if suite and split != "test":
        raise InputError("The suite has its own splits. Give the suite or a split, not both.")
    if extra_queries and split == "train":
        raise InputError("extra_queries has no effect: the rows of `train` have no further queries.")
    asked = load_model(model, **options)
    config = config or (asked.default_config if isinstance(asked, Regressor) else "pairwise")
    names = suite_splits(config, data) if suite else [(config, split)]
    if suite and len(names) == 1:
        raise InputError(f"suite has no effect: {config} has no shifted or paired splits. Leave it out.")
    check_stored_seed(config, data, seed)
    splits = [load_episodes(*name, data, limit, seed) for name in names]
    further = split != "train" and (extra_queries or isinstance(asked, Regressor))

    episodes = [row for rows in splits for row in rows.to_list()]
    if isinstance(asked, Regressor):
        asked.check_rows(episodes)
    description = dict(asked.description)
    try:
        answers = ask_episodes(asked, episodes, further, save, description, options.get("allow") or ())
    except ContextError as error:
        mend = (
            "Use a model with a longer context"
            if is_tiny(config)
            else f"Try --config {at_tiny_scale(config)}"
        )
        raise ContextError(f"{error} {mend}: the `_tiny` configs have the shortest prompts.") from None
    answered = []
    for rows in splits:
        lines = [answers[name] for name in rows["id"]]
        extras = [line["extra_predictions"] for line in lines] if further else None
        answered.append(([line["prediction"] for line in lines], rows, extras))
    return {**score_suite(answered, unparseable="count"), **Format.EPISODES.tag, "model": description}
