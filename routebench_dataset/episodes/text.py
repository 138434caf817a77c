"""Numbers to prompts and back."""

import math
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routebench_dataset.episodes.arrays import Episodes, Floats
from routebench_dataset.episodes.templates import TEMPLATES
from routebench_dataset.errors import InputError, check_choice

DECIMALS = (2, 3)
# Below this, every layout keeps all of a rounded number's digits.
MAX_MAGNITUDE = 1000

NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
ASSIGN = "|".join(sorted({re.escape(layout.assign.rstrip()) for layout, _ in TEMPLATES.values()}))
_LABELLED = re.compile(rf"\b(x\d+|y)(?:{ASSIGN}) ?({NUMBER})?")


def render(
    support_x: ArrayLike,
    support_y: ArrayLike,
    query_x: ArrayLike,
    target: float,
    template_id: str,
    decimals: int,
) -> tuple[str, str]:
    """Write one episode as text.

    Args:
        support_x: [shots, dimensions].
        support_y: [shots].
        query_x: [dimensions].
        target: The query's y.
        template_id: A key of `TEMPLATES`.
        decimals: 2 or 3.

    Returns:
        The prompt and its completion.

    Raises:
        InputError: The template or the decimals are not on offer, or a number is 1,000 or more in size.
    """
    check_choice("template", template_id, TEMPLATES)
    x, y = np.asarray(support_x), np.asarray(support_y)
    numbers = np.concatenate([np.concatenate([x, y[:, None]], axis=1).ravel(), np.asarray(query_x)])
    largest = np.abs(numbers).max()
    if decimals not in DECIMALS or not largest < MAX_MAGNITUDE:
        raise InputError(f"A prompt shows numbers smaller than {MAX_MAGNITUDE}, with 2 or 3 decimals.")
    layout = TEMPLATES[template_id][0]
    form = layout.number.format(decimals=decimals, longer=decimals + 2)
    # Formatting each number would take most of a build. So spellings are looked up, padded to one width with
    # zero bytes, copied into a blank prompt together, and the padding is then squeezed out.
    spellings = _spellings(form, decimals, 2 ** int(largest + 1).bit_length())
    blank, slots = _blank(template_id, x.shape, spellings.itemsize)
    prompt = blank.copy()
    prompt[slots] = spellings[np.rint(numbers * 10**decimals).astype(np.intp)].view(np.uint8)
    answer = form % (round(float(target), decimals) + 0.0)  # + 0.0 drops the sign of -0
    return prompt.tobytes().translate(None, b"\0").decode(), layout.gap + answer


def render_all(episodes: Episodes) -> list[tuple[str, str]]:
    """The prompt and completion of each episode of a batch."""
    numbers = episodes.support_x, episodes.support_y, episodes.query_x[:, 0], episodes.targets[:, 0]
    return list(map(render, *numbers, episodes.template_id.tolist(), episodes.decimals.tolist()))


def row_prompts(row: Mapping[str, Any], further: bool) -> list[str]:
    """A dataset row's prompt and, with `further`, one for each of its further queries."""
    support, surface = (row["support_x"], row["support_y"]), (row["template_id"], row["decimals"])
    queries = row["extra_query_x"] if further else []
    return [row["prompt"], *(render(*support, query, 0.0, *surface)[0] for query in queries)]


def parse_prompt(prompt: str) -> tuple[Floats, Floats, Floats]:
    """Read an episode back from its text.

    Args:
        prompt: A prompt in any template.

    Returns:
        The `support_x`, `support_y` and `query_x` that it shows.

    Raises:
        InputError: It is not a RouteBench prompt.
    """
    pairs = _LABELLED.findall(prompt)
    labels, values = [label for label, _ in pairs], [value for _, value in pairs]
    dimensions = labels.index("y") if "y" in labels else 0
    row = [*(f"x{column + 1}" for column in range(dimensions)), "y"]
    if not dimensions or labels != row * (len(labels) // len(row)) or values[-1] or not all(values[:-1]):
        raise InputError("This is not a RouteBench prompt: rows of x1, x2, … and y, with the last y open.")
    table = np.array([*map(float, values[:-1]), math.nan]).reshape(-1, len(row))
    return table[:-1, :-1], table[:-1, -1], table[-1, :-1]


@cache
def _spellings(form: str, decimals: int, bound: int) -> NDArray[np.bytes_]:
    """Every rounded number within ±bound, indexed by itself in units of its last decimal place."""
    units = bound * 10**decimals
    return np.array([form % (unit / 10**decimals) for unit in (*range(units), *range(-units, 0))], dtype="S")


@lru_cache(maxsize=256)
def _blank(
    template_id: str, shape: tuple[int, int], width: int
) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    """A prompt with `width` zero bytes for each number, and the places of those bytes."""
    (layout, wrapper), (shots, dimensions), slot = TEMPLATES[template_id], shape, "\0" * width
    inputs = layout.between.join(f"x{column + 1}{layout.assign}{slot}" for column in range(dimensions))
    question = f"{layout.open}{inputs}{layout.answer}y{layout.assign.rstrip()}"
    example = wrapper.example + question + layout.gap + slot + layout.close
    blank = np.frombuffer((wrapper.header + example * shots + wrapper.query + question).encode(), np.uint8)
    return blank, np.flatnonzero(blank == 0)
