"""Evidence that saved answers are a model's, where no checksum of its weights shows it."""

import inspect
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from xxhash import xxh3_64

from routebench_dataset.results.model import ModelDescription

ASKED_AGAIN = 16
ROUNDING = 1e-3
TELLING_NUMBERS = 4
"""Two models often make the same choices. They do not give this many distinct numbers alike by luck."""


def python_state(model: Any) -> str | None:
    """A hash of a model's code and of all that it holds, or None if some of that cannot be serialised."""
    from datasets.utils._dill import Pickler  # unlike pickle's, its bytes are the same in every process

    class StatePickler(Pickler):
        def persistent_id(self, value: Any) -> str | None:
            """A tensor is hashed by itself, since a pickle would hold a copy of every weight at once."""
            torch = sys.modules.get("torch")
            if not (torch and isinstance(value, torch.Tensor)):
                return None
            return xxh3_64(value.detach().cpu().flatten().view(torch.uint8).numpy().data).hexdigest()

    digest = xxh3_64()
    try:
        parts = [model, *_code(getattr(model, "function", model))]
        StatePickler(SimpleNamespace(write=digest.update), recurse=True).dump(parts)
    except Exception:  # a user's object can fail in any way
        return None
    return digest.hexdigest()


def _code(function: Any) -> Iterator[Any]:
    """What a pickle leaves out of a function or a class that it can import by name."""
    if isinstance(function, partial):
        yield from _code(function.func)
        return
    with suppress(OSError, TypeError):  # many things have no source
        yield inspect.getsource(function if inspect.isroutine(function) else type(function))
    if inspect.isfunction(function):
        yield function.__defaults__, function.__kwdefaults__, inspect.getclosurevars(function).globals


def vouched_snapshot(description: ModelDescription) -> str | None:
    """A hosted API's snapshot names one model. Any other server reports whatever name it was given."""
    hosted = urlsplit(description.get("url", "")).hostname == "api.openai.com"
    return description.get("snapshot") if hosted or description.get("backend") == "anthropic" else None


def spread(ids: Sequence[str]) -> list[str]:
    """Those to ask again. The step is odd, so that they do not all name the queues in one order."""
    return list(ids[:: math.ceil(len(ids) / ASKED_AGAIN) | 1])


def is_telling(lines: Iterable[Mapping[str, Any]]) -> bool:
    numbers = {number for line in lines for number in _numbers(line) if number is not None}
    return len(numbers) >= TELLING_NUMBERS


def same_answer(saved: Mapping[str, Any], again: Mapping[str, Any]) -> bool:
    """Scores count rather than the choice, which rounding can turn where they are close."""
    first, second = (np.array(_numbers(line), dtype=float) for line in (saved, again))
    if not (first.size or second.size):
        return bool(saved["prediction"] == again["prediction"])
    return first.shape == second.shape and np.allclose(first, second, ROUNDING, ROUNDING, equal_nan=True)


def _numbers(line: Mapping[str, Any]) -> list[float | None]:
    if "extra_predictions" in line:
        return [line["prediction"], *line["extra_predictions"]]
    return [*line.get("scores", ()), *line.get("neutral_scores", ())]
