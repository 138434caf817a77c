"""Reading the number that a model answered."""

import math
import re

from routebench_dataset.episodes.templates import TEMPLATES
from routebench_dataset.episodes.text import ASSIGN, NUMBER
from routebench_dataset.replies import plain_text, stated_values

_STEP_NUMBER = r"\d+[.)]"
_COUNT = r"\d+ (?:\w+ )?(?:examples|rows|points|samples|observations|inputs|features)\b"
_STEP = re.compile(rf"^ *{_STEP_NUMBER}(?!\S)", re.MULTILINE)
_VALUE = rf"(?!{_STEP_NUMBER}\s+\S|{_COUNT})(?>{NUMBER})"
_ROW_OPENS = "|".join(
    sorted(
        {
            re.escape(words + layout.open).replace("\\\n", r"\s")
            for layout, wrapper in TEMPLATES.values()
            for words in (wrapper.example, wrapper.query)
        }
    )
)
_OPENING = rf"(?:y ?(?:{ASSIGN}) ?)?({_VALUE})"
# A model that continues the prompt closes its row, or runs on into the next.
_ROW_ENDS = rf"[\]}}]|[.,;]?[\s|]+(?:{_ROW_OPENS})x\d+(?:{ASSIGN})"
_CONTINUATION = re.compile(rf"{_OPENING}(?:\.?$|{_ROW_ENDS})")
_CLOSED = rf"{_OPENING}(?:\.? *\n\n|{_ROW_ENDS})"
# Any other aside may name a part of the working: "0.5 (slope)".
_ASIDE = r"\((?:approx|estimat|round|based on|(?:[a-z-]+ ){0,3}(?:fit|regression|interpolation))[a-z. ]*\)"
_CUE = (
    r"y *[=≈][-+*/×·()\d. ]+(?=[=≈])|"  # the sum that leads to y
    r"(?:predicted|estimated|missing) (?:value|number|output|y)|answer|estimate|prediction|y"
)


def parse_answer(text: str) -> float | None:
    """Read a model's answer. Numbers in its working, its thinking or a further row are never taken for it.

    Args:
        text: What the model wrote after the prompt, or in reply to it.

    Returns:
        The number that it continues the prompt with or states as its answer. None if there is none, or if
        the reply leaves a doubt.
    """
    text = _STEP.sub("-", plain_text(text, _CLOSED))
    continued = _CONTINUATION.match(text)
    written = [continued[1]] if continued else stated_values(text, _VALUE, _CUE, _ASIDE)
    numbers = set(map(float, written))
    return number if len(numbers) == 1 and math.isfinite(number := numbers.pop()) else None
