"""Asking for an answer in a reply, and finding it there.

A wrong reading is worse than none, so only a few forms of free text are read, and any other reply is
unanswered. A model whose API can enforce a JSON schema is asked for that instead.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

_THOUGHT = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
_THOUGHT_OPENS = re.compile(
    rf"<{_THOUGHT}>|\[THINK\]|<\|channel\|?>(?:analysis|thought)|^\s*analysis(?-i:[A-Z])", re.IGNORECASE
)
_THOUGHT_CLOSES = re.compile(
    rf"</{_THOUGHT}>|\[/THINK\]|<channel\|>|<\|channel\|>final<\|message\|>|assistantfinal", re.IGNORECASE
)
_MARK_UP = {
    r"<\|\w+\|>|</s>|```\w*\n|\\[()\[\]]|[`$]": " ",
    r"(?<![\w)])(\*{1,3}|_{1,2})(?=\S)(.{1,200}?)(?<=\S)\1(?![\w(])": r"\2",  # emphasis, but not `2**3`
    r"\\(?:text|textbf|mathbf|mathrm)\{([^{}]*)\}": r"\1",
    r"\\boxed\{([^{}]*)\}|<answer>([^<]*)</answer>": r" answer: \1\2",
    r'\{\s*"(\w+)":\s*"?([^"{}]*)"?\s*\}': r"\1: \2",
    r"\\approx": "≈",
    r"[−–\u2011]": "-",
    r"\n\s*\n": "\n\n",
    r"([:,])\s+": r"\1 ",  # what follows a colon or a comma belongs to its sentence, on whatever line
}

_SENTENCE_OPENS = r"(?:^|(?<=\n)|(?<=[.!?] )|(?<=, )(?=so\b))[-*#> ]*"
_LABEL = (
    r"(?:(?:so|thus|therefore),? )?(?:(?:the|my) )?(?:(?:best|final|correct) )?"
    r"(?:answer|choice|estimate|prediction)(?: is:?|:) +(?:about |approximately )?"
)
_REASON = (
    r"(?:(?:\.? *\n\n|\.\s+)(?:it|this|the|explanation|note)|,? (?:because|since|as (?:it|the)))\b[^.\n]*+"
)
# A reason must not come back to the answer, even to repeat it. "It is not painted" casts no doubt.
_DOUBT = (
    r"[?=\d]|\bnot\.|\b(?:answer|(?:in)?correct|right|wrong|true|false|mistake|go|goes|sent|queue|"
    r"(?:it|this) is the|wait|actually|but|however|or|if|unless|instead|other\w*|opposite|too)\b"
)
_SENT = r"(?:(?:was|is|(?:would|will|should) be) (?:sent|routed|assigned)|(?:would|will|should) go|goes) to"
# Any subject but these may be another item: "The painted sofa goes to Cedar."
_CHOICE_LEAD = rf"(?:(?:it|this item) )?{_SENT}(?: the)?|it"


class CutReply(str):
    """A chat reply that its length limit cut off. Its end is not to be trusted: "0.2" may begin "0.25"."""


def _answer_schema(answer: dict[str, Any]) -> dict[str, Any]:
    """The JSON schema of `{"answer": ...}`, from that of its value."""
    return {
        "type": "object",
        "properties": {"answer": answer},
        "required": ["answer"],
        "additionalProperties": False,
    }


NUMBER_SCHEMA = _answer_schema({"type": "number"})


def choice_schema(choices: Sequence[str]) -> dict[str, Any]:
    return _answer_schema({"type": "string", "enum": list(choices)})


def choice_instruction(choices: Sequence[str]) -> str:
    lines = "\n".join(choices)
    return f"Complete the user's text with exactly one of these lines, and nothing else:\n{lines}"


def parse_choice(reply: str, choices: Sequence[str]) -> str | None:
    """The one choice that a reply states. To name one is not enough: "Not Cedar" names Cedar."""
    if not isinstance(reply, CutReply) and (exact := _exact_choice(without_thinking(reply), choices)):
        return exact
    names = "|".join(map(re.escape, sorted(choices, key=len, reverse=True)))
    text = re.sub(rf"\b({names}) queue\b", r"\1", plain_text(reply), flags=re.IGNORECASE)
    written = stated_values(text, rf"(?:{names})(?!\w)", _CHOICE_LEAD, cut=isinstance(reply, CutReply))
    stated = {_exact_choice(name, choices) for name in written}
    return stated.pop() if len(stated) == 1 else None


def parse_structured_choice(reply: str, choices: Sequence[str]) -> str | None:
    """The choice in a reply that should fit `choice_schema`."""
    try:
        return _exact_choice(str(json.loads(reply)["answer"]), choices)
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def _exact_choice(text: str, choices: Sequence[str]) -> str | None:
    """The choice that is the whole text. Capitals matter only where nothing else tells two choices apart."""
    text = text.strip()
    alike = [choice for choice in choices if choice.casefold() == text.casefold()]
    return text if text in alike else alike[0] if len(alike) == 1 else None


def first_line(continuation: str) -> str:
    """A model that continues text runs on into the next record. Its answer is the first line."""
    return continuation.strip().partition("\n")[0].strip()


def without_thinking(reply: str) -> str:
    """What follows the last thought. A thought that never ends leaves nothing."""
    rest = _THOUGHT_CLOSES.split(reply)[-1]
    return "" if _THOUGHT_OPENS.search(rest) else rest.strip()


def plain_text(reply: str) -> str:
    """A reply less its thinking, and less its Markdown, LaTeX or JSON."""
    text = without_thinking(reply)
    for pattern, replacement in _MARK_UP.items():
        text = re.sub(pattern, replacement, text)
    return text.strip()


def stated_values(text: str, value: str, lead: str, *, cut: bool) -> list[str]:
    """The values that a reply gives as its answer, as they are written. They should all agree.

    A reply is read if it is the value alone, opens with the value and then only gives a reason, or ends by
    labelling the value as its answer.

    Args:
        text: The reply, as `plain_text` leaves it.
        value: The pattern of a value.
        lead: The pattern of the words that may go before a value that is alone.
        cut: The length limit cut the reply off, so only its opening can be trusted.
    """
    opening = re.fullmatch(rf"({value})((?:{_REASON})+\.?)", text, re.IGNORECASE)
    if opening and not re.search(rf"{_DOUBT}|\b{value}", opening[2], re.IGNORECASE):
        return [opening[1]]
    if cut:
        return []
    alone = rf"""(?:(?:{lead}) *)?["']?({value})["']?(?: is (?:the|my) (?:best )?(?:answer|estimate))?[.!]?"""
    if found := re.fullmatch(alone, text, re.IGNORECASE):
        return [found[1]]
    labelled = rf"{_SENTENCE_OPENS}(?:{_LABEL})+({value})"
    if not re.search(rf"{labelled} *[.!]?$", text, re.IGNORECASE):
        return []
    # A model that has answered may run on into a question that it makes up.
    return re.findall(rf"^({value})\.?\n", text, re.IGNORECASE) + re.findall(labelled, text, re.IGNORECASE)
