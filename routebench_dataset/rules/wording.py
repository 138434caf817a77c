"""The fixed words that documents and questions share."""

from collections.abc import Sequence

from routebench_dataset.rules.category import Category

NOUN = "{noun}"
OUTCOME = "It was sent to"
"""Only records and answer cues use these words, so that a rule can never be read as a worked case."""
RULE_HEADER = "Rule:"


def title(noun: str) -> str:
    return f"Depot log for the {noun}."


def join_phrases(phrases: Sequence[str]) -> str:
    return f"{', '.join(phrases[:-1])} and {phrases[-1]}"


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
