"""Asking a model that writes text for one of some choices, and reading which it gave."""

import re
from collections.abc import Sequence
from typing import Any

from routebench_dataset.files import parse_json
from routebench_dataset.replies import CutReply, answer_schema, plain_text, stated_values, without_thinking

_SENT = r"(?:(?:was|is|(?:would|will|should) be) (?:sent|routed|assigned)|(?:would|will|should) go|goes) to"
# Any subject but these may be another item: "The painted sofa goes to Cedar."
_LEAD = rf"(?:(?:it|this item) )?{_SENT}(?: the)?|it"


def choice_instruction(choices: Sequence[str]) -> str:
    lines = "\n".join(choices)
    return f"Complete the user's text with exactly one of these lines, and nothing else:\n{lines}"


def choice_schema(choices: Sequence[str]) -> dict[str, Any]:
    return answer_schema({"type": "string", "enum": list(choices)})


def parse_choice(reply: str, choices: Sequence[str]) -> str | None:
    """The one choice that a reply states. To name one is not enough: "Not Cedar" names Cedar."""
    if not isinstance(reply, CutReply) and (exact := exact_choice(without_thinking(reply), choices)):
        return exact
    names = "|".join(map(re.escape, sorted(choices, key=len, reverse=True)))
    text = re.sub(rf"\b({names}) queue\b", r"\1", plain_text(reply), flags=re.IGNORECASE)
    written = stated_values(text, rf"(?:{names})(?!\w)", _LEAD, cut=isinstance(reply, CutReply))
    stated = {exact_choice(name, choices) for name in written}
    return stated.pop() if len(stated) == 1 else None


def parse_structured_choice(reply: str, choices: Sequence[str]) -> str | None:
    """The choice in a reply that should fit `choice_schema`."""
    try:
        return exact_choice(str(parse_json(reply)["answer"]), choices)
    except (ValueError, KeyError, TypeError):
        return None


def exact_choice(text: str, choices: Sequence[str]) -> str | None:
    """The choice that is the whole text. Capitals matter only where nothing else tells two choices apart."""
    text = text.strip()
    alike = [choice for choice in choices if choice.casefold() == text.casefold()]
    return text if text in alike else alike[0] if len(alike) == 1 else None
