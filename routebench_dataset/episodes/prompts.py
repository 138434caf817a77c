"""Episodes as prompts, and the numbers in prompts and replies.

A template is a layout inside a wrapper, such as `lines.bare`. Every number follows its column's label (`x3`,
`y`), and no other digit appears. So one parser reads all the templates, and a tokenizer can make one token of
each labelled number.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routebench_dataset.episodes.arrays import Episodes
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.replies import CutReply, plain_text, stated_values
from routebench_dataset.statistics import Floats


@dataclass(frozen=True)
class Layout:
    """How a row is spelt: `open x1 assign 0.12 between x2 assign 0.34 answer y assign 0.56 close`."""

    assign: str
    between: str
    answer: str
    open: str = ""
    close: str = "\n"
    number: str = "%.{decimals}f"

    @property
    def gap(self) -> str:
        """The space before y's value. It opens the completion, as subword tokenizers expect."""
        return " " * self.assign.endswith(" ")


@dataclass(frozen=True)
class Wrapper:
    """The words before the support, before each support row, and before the query."""

    header: str = ""
    example: str = ""
    query: str = ""


SEEN_LAYOUTS = {
    "lines": Layout("=", " ", " "),
    "commas": Layout("=", ", ", " -> "),
    "pipes": Layout(": ", " | ", " | "),
    "brackets": Layout("=", ",", ",", open="[", close="] "),
}
UNSEEN_LAYOUTS = {
    "signed": Layout("=", "; ", " => ", number="%+.{decimals}f"),
    "padded": Layout("=", "\t", "\t", number="%.{longer}f"),
    "scientific": Layout(": ", " / ", " // ", open="{", close="}\n", number="%.{longer}e"),
}
SEEN_WRAPPERS = {
    "bare": Wrapper(),
    "examples": Wrapper("Examples:\n", "", "Query:\n"),
    "predict": Wrapper("Predict the last output.\n", "Row ", "Row "),
}
UNSEEN_WRAPPERS = {
    "readings": Wrapper("Sensor readings follow.\n", "Reading ", "Pending "),
    "ledger": Wrapper("Complete this ledger.\n", "Entry ", "Unfinished entry "),
    "trials": Wrapper("Laboratory notebook\n", "Trial ", "Forecast "),
}
PROSE = {
    "prose.plain": (
        Layout(" is ", ", ", ", the output ", close=".\n"),
        Wrapper("Each sentence describes one example of the same hidden rule.\n", "When ", "When "),
    ),
    "prose.recorded": (
        Layout(" was ", " and ", ", and the result ", close=". "),
        Wrapper("We kept a record of one process. ", "On one occasion ", "On the last occasion "),
    ),
    "prose.supposed": (
        Layout(" equals ", ", ", "; it follows that ", close=".\n"),
        Wrapper("Work out the pattern, then finish the last sentence.\n", "Suppose ", "Now suppose "),
    ),
}


def _crossed(layouts: dict[str, Layout], wrappers: dict[str, Wrapper]) -> dict[str, tuple[Layout, Wrapper]]:
    return {f"{a}.{b}": (layouts[a], wrappers[b]) for a, b in product(layouts, wrappers)}


SEEN = tuple(_crossed(SEEN_LAYOUTS, SEEN_WRAPPERS))
TEMPLATES = _crossed(SEEN_LAYOUTS | UNSEEN_LAYOUTS, SEEN_WRAPPERS | UNSEEN_WRAPPERS) | PROSE

DECIMALS = (2, 3)
# Below this, every layout keeps all of a rounded number's digits.
MAX_MAGNITUDE = 1000

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_ASSIGN = "|".join(sorted({re.escape(layout.assign.rstrip()) for layout, _ in TEMPLATES.values()}))
_LABELLED = re.compile(rf"\b(x\d+|y)(?:{_ASSIGN}) ?({_NUMBER})?")
_STEP_NUMBER = re.compile(r"^ *\d+[.)](?!\S)", re.MULTILINE)
_VALUE = rf"(?>{_NUMBER})"
_ROW_OPENS = "|".join(
    sorted(
        {
            re.escape(words + layout.open).replace("\\\n", r"\s")
            for layout, wrapper in TEMPLATES.values()
            for words in (wrapper.example, wrapper.query)
        }
    )
)
# A model that continues the prompt closes its row, or runs on into the next.
_ROW_ENDS = rf"[\]}}]|[.,;]?[\s|]+(?:{_ROW_OPENS})x\d+(?:{_ASSIGN})"
_LEAD = rf"y ?(?:{_ASSIGN}|≈)"
_CONTINUATION = re.compile(rf"(?:{_LEAD} ?)?({_VALUE})(?:{_ROW_ENDS})")
_CONCLUSION = re.compile(r"\b(so|thus|therefore),? +y *[=≈](?:[-+*/×·()\d. ]+[=≈])?", re.IGNORECASE)


def alternatives(template_id: str, surface: str) -> list[str]:
    """The templates that may stand in for a seen one on another surface."""
    layout, wrapper = template_id.split(".")
    return {
        "template": [other for other in SEEN if other != template_id],
        "format": [f"{other}.{wrapper}" for other in UNSEEN_LAYOUTS],
        "lexical": [f"{layout}.{other}" for other in UNSEEN_WRAPPERS],
        "prose": list(PROSE)[:1],
        "paraphrase": list(PROSE)[1:],
    }[surface]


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


def row_prompts(row: Mapping[str, Any], extra_queries: bool) -> list[str]:
    """A dataset row's prompt and, with `extra_queries`, one for each of its extra queries."""
    support, surface = (row["support_x"], row["support_y"]), (row["template_id"], row["decimals"])
    queries = row["extra_query_x"] if extra_queries else []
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


def parse_answer(text: str) -> float | None:
    """Read a model's answer. Numbers in its working, its thinking or another row are never taken for it.

    Args:
        text: What the model wrote after the prompt, or in reply to it.

    Returns:
        The number that it continues the prompt with or states as its answer. None if there is none, or if
        the reply leaves a doubt.
    """
    plain = _CONCLUSION.sub(r"\1 answer: ", _STEP_NUMBER.sub("-", plain_text(text)))
    continued = _CONTINUATION.match(plain)
    cut = isinstance(text, CutReply)
    written = [continued[1]] if continued else stated_values(plain, _VALUE, _LEAD, cut=cut)
    numbers = set(map(float, written))
    return number if len(numbers) == 1 and math.isfinite(number := numbers.pop()) else None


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
