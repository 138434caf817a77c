"""Reading the number that a model answered."""

import math
import re

from routebench_dataset.episodes.templates import TEMPLATES
from routebench_dataset.episodes.text import ASSIGN, NUMBER
from routebench_dataset.replies import CutReply, plain_text, stated_values

_STEP_NUMBER = re.compile(r"^ *\d+[.)](?!\S)", re.MULTILINE)
_VALUE = rf"(?>{NUMBER})"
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
_ROW_ENDS = rf"[\]}}]|[.,;]?[\s|]+(?:{_ROW_OPENS})x\d+(?:{ASSIGN})"
_LEAD = rf"y ?(?:{ASSIGN}|≈)"
_CONTINUATION = re.compile(rf"(?:{_LEAD} ?)?({_VALUE})(?:{_ROW_ENDS})")
_CONCLUSION = re.compile(r"\b(so|thus|therefore),? +y *[=≈](?:[-+*/×·()\d. ]+[=≈])?", re.IGNORECASE)


def parse_answer(text: str) -> float | None:
    """Read a model's answer. Numbers in its working, its thinking or a further row are never taken for it.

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
