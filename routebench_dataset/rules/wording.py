"""The fixed words that documents and questions share."""

from collections.abc import Sequence

from routebench_dataset.rules.category import Category

NOUN = "{noun}"
OUTCOME = "It was sent to"
"""Only records and answer cues use these words, so that a rule can never be read as a worked case."""
RULE_HEADER = "Rule:"
QUESTION = "The {noun} {description}. Which queue, {first} or {second}? " + OUTCOME
CATT_QUESTION = (
    "The {noun} {p1}; {p2}; {p3}; {p4}.\n"
    "Should it be sent to the {first} queue or the {second} queue?\nAnswer:"
)
"""As the original experiment asks it."""


def title(noun: str) -> str:
    return f"Depot log for the {noun}."


def join_phrases(phrases: Sequence[str]) -> str:
    *others, last = phrases
    return f"{', '.join(others)} and {last}" if others else last


def open_record(noun: str, phrases: Sequence[str]) -> str:
    """A record, up to the space before its queue name."""
    return f"The {noun} {join_phrases(phrases)}. {OUTCOME}"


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
    """Up to the deciding property."""
    return f"{RULE_HEADER} Whether the {noun} goes to {first} or {second} depends only on whether it"


def condition_prompt(noun: str, first: str, second: str) -> str:
    """Up to the phrase that leads to the queue `first`."""
    return f"{RULE_HEADER} The {noun} goes to {first}, and not to {second}, exactly when it"


def neutral_prompt(noun: str) -> str:
    """Up to any phrase, with no word of a rule."""
    return f"Someone looked at the {noun} and noted that it"
