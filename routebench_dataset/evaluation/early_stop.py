"""Stopping before a user's budget is spent on replies that hold no answer."""

from collections.abc import Mapping, Sequence
from typing import Any

from routebench_dataset.errors import InputError
from routebench_dataset.models.api.remote import RemoteModel
from routebench_dataset.models.base import Model
from routebench_dataset.progress import say

SHOWN_CHARACTERS = 200


def stop_if_unusable(model: Model, lines: Sequence[Mapping[str, Any]], *, done: int, total: int) -> None:
    """Judge the first answers of a server or an API. Call it before they are saved, so that none is reused.

    Args:
        model: Who answered.
        lines: The latest answers, each with its `prediction` and perhaps its `reply`.
        done: How many answers came before these.
        total: How many questions there are.

    Raises:
        InputError: Most of the first answers are unusable. If nothing is left to ask, that is a warning.
    """
    unusable = [line.get("reply", "") for line in lines if line["prediction"] is None]
    if done or not isinstance(model, RemoteModel) or 2 * len(unusable) <= len(lines):
        return
    example = next(filter(None, unusable), "")[:SHOWN_CHARACTERS]
    shown = f"One is {example!r}." if example else "They are empty, refused or cut off at their length limit."
    news = f"{len(unusable)} of the first {len(lines)} replies hold no answer. {shown} {model.advice}"
    if model.keep_going or len(lines) == total:
        say(f"Warning: {news}")
    else:
        raise InputError(f"{news} To ask the other {total - len(lines):,} regardless, add --keep-going.")
