"""Asking a model that writes text for one of some choices, and reading which it gave."""

import re
from collections.abc import Sequence
from typing import Any

from routebench_dataset.files import parse_json
from routebench_dataset.replies import CutReply, plain_text, stated_values, without_thinking

_SENT = (
    r"(?:(?:was|is|(?:would|will|should|must) be) (?:sent|routed|assigned)|"
    r"(?:would|will|should|must) go|goes|went|belongs) (?:to|in)"
)
_ANOTHER = (
    r"other|previous|preceding|earlier|last|first|second|next|former|latter|nearest|closest|similar|rest"
)
# Two words may be a noun ("desk lamp") or another item ("painted sofa"), so no other subject may follow them.
_SECOND_WORD = r" (?!\w+ly\b)\w+(?=[^.\n]*(?:\.\s+it [^.\n]*)*\.?$)"
_CUE = rf"(?:(?:the|this) (?!(?:{_ANOTHER}) )\w+(?:{_SECOND_WORD})? )?{_SENT}|(?:sent|go) to|answer|choice"
_ASIDE = r"\([^()]*\)|[-—] ?(?:it|the|this)\b"


def choice_instruction(choices: Sequence[str]) -> str:
    lines = "\n".join(choices)
    return f"Complete the user's text with exactly one of these lines, and nothing else:\n{lines}"


def choice_schema(choices: Sequence[str]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {"answer": {"type": "string", "enum": list(choices)}},
        "required": ["answer"],
        "additionalProperties": False,
    }


def parse_choice(reply: str, choices: Sequence[str]) -> str | None:
    """The one choice that a reply states. To name one is not enough: "Not Cedar" names Cedar."""
    if not isinstance(reply, CutReply) and (exact := exact_choice(without_thinking(reply), choices)):
        return exact
    names = "|".join(map(re.escape, sorted(choices, key=len, reverse=True)))
    text = plain_text(reply, closed=rf"(?:{names})\.? *\n\n")
    text = re.sub(rf"\b({names}) queue\b", r"\1", text, flags=re.IGNORECASE)
    written = stated_values(text, rf"(?:{names})(?!\w)", _CUE, _ASIDE)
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
