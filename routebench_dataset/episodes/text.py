"""Numbers to prompts and back."""

import math
import re
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from routebench_dataset.episodes.arrays import Episodes, Floats
from routebench_dataset.episodes.templates import TEMPLATES
from routebench_dataset.errors import InputError, check_choice

# Below this, every layout keeps all of a rounded number's digits.
MAX_MAGNITUDE = 1000

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_ASSIGN = "|".join(sorted({re.escape(layout.assign.rstrip()) for layout, _ in TEMPLATES.values()}))
_LABELLED = re.compile(rf"\b(x\d+|y)(?:{_ASSIGN}) ?({_NUMBER})?")
_ANSWER = re.compile(rf"[\s*`$]*(?:y\s*(?:{_ASSIGN}))?[\s*`$]*((?>{_NUMBER}))(?![.,/]\d|[\w%])")


def render(
    support_x: ArrayLike,
    support_y: ArrayLike,
    query_x: ArrayLike,
    target: float,
    template_id: str,
    decimals: int,
) -> tuple[str, str]:
    """One episode's prompt and completion."""
    rows = np.column_stack([np.asarray(support_x), np.asarray(support_y)])
    prompt, completion = _forms(template_id, decimals, len(rows), rows.shape[1] - 1)
    numbers = (*rows.ravel().tolist(), *np.asarray(query_x).tolist())
    return prompt % numbers, completion % (round(float(target), decimals) + 0.0)  # + 0.0 drops the sign of -0


def render_all(episodes: Episodes) -> list[tuple[str, str]]:
    """The prompt and completion of each episode of a batch."""
    numbers = episodes.support_x, episodes.support_y, episodes.query_x[:, 0], episodes.targets[:, 0]
    return list(map(render, *numbers, episodes.template_id.tolist(), episodes.decimals.tolist()))


def parse_prompt(prompt: str) -> tuple[Floats, Floats, Floats]:
    """The `support_x`, `support_y` and `query_x` that a prompt shows, in any template."""
    pairs = _LABELLED.findall(prompt)
    labels, values = [label for label, _ in pairs], [value for _, value in pairs]
    dimensions = labels.index("y") if "y" in labels else 0
    row = [*(f"x{column + 1}" for column in range(dimensions)), "y"]
    if not dimensions or labels != row * (len(labels) // len(row)) or values[-1] or not all(values[:-1]):
        raise InputError("This is not a RouteBench prompt: rows of x1, x2, … and y, with the last y open.")
    table = np.array([*map(float, values[:-1]), math.nan]).reshape(-1, len(row))
    return table[:-1, :-1], table[:-1, -1], table[-1, :-1]


def parse_answer(text: str) -> float | None:
    """The number that a continuation opens with, perhaps after `y=`; None if there is none.

    A number further on is more likely an x of a new row than an answer, so none is searched for.
    """
    match = _ANSWER.match(text.replace("−", "-"))
    value = float(match[1]) if match else math.nan
    return value if math.isfinite(value) else None


@lru_cache(maxsize=512)
def _forms(template_id: str, decimals: int, shots: int, dimensions: int) -> tuple[str, str]:
    """The `%` formats of a whole prompt and its completion. One `%` an episode keeps rendering in C."""
    check_choice("template", template_id, TEMPLATES)
    layout, wrapper = TEMPLATES[template_id]
    number = layout.number.format(decimals=decimals, longer=decimals + 2)
    inputs = layout.between.join(f"x{column + 1}{layout.assign}{number}" for column in range(dimensions))
    question = f"{layout.open}{inputs}{layout.answer}y{layout.assign.rstrip()}"
    # A space before the answer goes with the answer, as subword tokenizers expect.
    answer = " " * layout.assign.endswith(" ") + number
    example = wrapper.example + question + answer + layout.close
    return wrapper.header + example * shots + wrapper.query + question, answer
