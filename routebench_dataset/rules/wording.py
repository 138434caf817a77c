"""The fixed words that documents and questions share, and finding whole words in text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from routebench_dataset.rules.category import Category

NOUN = "{noun}"
OUTCOME = "It was sent to"
"""Only records and answer cues use these words, so that a rule can never be read as a worked case."""
RULE_HEADER = "Rule:"
WHICH = "Which queue, {first} or {second}?"
QUESTION = f"The {{noun}} {{description}}. {WHICH} {OUTCOME}"
CATT_QUESTION = (
    "The {noun} {p1}; {p2}; {p3}; {p4}.\n"
    "Should it be sent to the {first} queue or the {second} queue?\nAnswer:"
)
"""The question as CATT's Rule Routings experiment words it."""


def title(noun: str) -> str:
    return f"Depot log for the {noun}."


def join_phrases(phrases: Sequence[str]) -> str:
    *others, last = phrases
    return f"{', '.join(others)} and {last}" if others else last


def open_record(noun: str, phrases: Sequence[str]) -> str:
    """A record, up to the space before its queue name."""
    return f"The {noun} {join_phrases(phrases)}. {OUTCOME}"


def remark(noun: str, phrase: str) -> str:
    return f"The {noun} {phrase}."


def fixed_rule(category: Category, queues: Sequence[str], noun: str) -> str:
    deciding = category.properties[category.deciding]
    present, absent = queues if category.cedar_when else reversed(queues)
    return (
        f"If the {noun} {deciding.positive}, it goes to {present}. "
        f"If the {noun} {deciding.negative}, it goes to {absent}. Nothing else matters."
    )


def recall_prompt(noun: str) -> str:
    return f"State the rule that decides the queue for the {noun}.\n{RULE_HEADER}"


def property_prompt(noun: str, first: str, second: str) -> str:
    """A prompt that the deciding property completes."""
    return f"{RULE_HEADER} Whether the {noun} goes to {first} or {second} depends only on whether it"


def condition_prompt(noun: str, first: str, second: str) -> str:
    """A prompt that is completed by the phrase that leads to the queue `first`."""
    return f"{RULE_HEADER} The {noun} goes to {first}, and not to {second}, exactly when it"


def neutral_prompt(noun: str) -> str:
    """A prompt that any phrase completes, and that mentions no rule."""
    return f"Someone looked at the {noun} and noted that it"


@lru_cache(maxsize=256)  # each statement is compared with every earlier one of its category
def words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.casefold()))


class WordFinder:
    """Finds phrases in any letter case, plurals too, in a time that does not grow with their number."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self._forms: dict[tuple[str, ...], str] = {}
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for phrase in phrases:
            *leading, last = words(phrase) or ("",)
            # One letter takes no plural, or a queue named "A" would be found in "as".
            plurals = [last + "s", last + "es", re.sub("y$", "ies", last)] if len(last) > 1 else []
            for ending in (last, *plurals):
                form = (*leading, ending)
                self._forms[form] = phrase
                self._lengths[form[0]].add(len(form))

    def find(self, text: str) -> list[str]:
        tokens = words(text)
        spans = (
            tokens[start : start + length]
            for start, token in enumerate(tokens)
            if token in self._lengths
            for length in self._lengths[token]
        )
        return sorted({self._forms[span] for span in spans if span in self._forms})
