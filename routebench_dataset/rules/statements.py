"""What can be checked in a statement of a rule without understanding it."""

import re
from collections.abc import Collection, Sequence

from routebench_dataset.rules.category import Category, RuleSet
from routebench_dataset.rules.wording import NOUN
from routebench_dataset.rules.words import WordFinder, words

LOCAL_CHECKS = (
    "placeholder",
    "both_directions",
    "plain_text",
    "length",
    "duplicate",
    "outcome_wording",
    "held_out_noun",
)
RESERVED = "sent"
"""The verb of the records' outcome wording."""
MAX_SENTENCES = 3
MIN_WORDS, MAX_WORDS = 6, 80

MARKUP = re.compile(r"[*_`#<>\[\]|\\]|^\s|\s$|^([-+•]|\d+[.)]) ")
# Any noun must fit, and "a apple" or "loafs" would not.
INFLECTED = re.compile(r"\b[Aa]n? \{noun\}|\{noun\}\w")


class StatementChecker:
    def __init__(self, rules: RuleSet) -> None:
        self._queues = rules.queues
        self._held_out = WordFinder(noun for category in rules.categories for noun in category.eval_nouns)

    def faults(self, text: str, category: Category, earlier: Collection[str] = ()) -> dict[str, str]:
        """The reason for each of `LOCAL_CHECKS` that `text` fails. `earlier` are the statements before it."""
        own = _own_words(category, self._queues)
        # The user's words may hold braces or markup. Only what was written around them is judged.
        frame = _any_of(own).sub("0", text)
        bare = frame.replace(NOUN, "0")
        unnamed = [queue for queue in self._queues if not _any_of([queue]).search(text)]
        sentences = 1 + len(re.findall(r"[.?!] ", bare))

        faults = {}
        if NOUN not in frame or "{" in bare or "}" in bare:
            faults["placeholder"] = f"it must name the item as {NOUN}, with no other braces"
        elif INFLECTED.search(frame):
            faults["placeholder"] = f"{NOUN} follows 'a' or 'an', or is made plural"
        if unnamed:
            faults["both_directions"] = f"it never names {unnamed[0]}"
        if MARKUP.search(bare) or not bare.isprintable():
            faults["plain_text"] = "it holds markup, a line break or stray space"
        if sentences > MAX_SENTENCES or not MIN_WORDS <= len(words(bare)) <= MAX_WORDS:
            faults["length"] = (
                f"it must have {MIN_WORDS} to {MAX_WORDS} words in {MAX_SENTENCES} sentences at most"
            )
        if words(text) in map(words, earlier):
            faults["duplicate"] = "it repeats an earlier statement"
        if RESERVED in words(bare):
            faults["outcome_wording"] = f"{RESERVED!r} is reserved for the records"
        if found := self._held_out.find(bare):
            faults["held_out_noun"] = f"it uses the held-out noun {found[0]!r}"
        return faults


def fill_noun(text: str, noun: str, category: Category, queues: Sequence[str]) -> str:
    """Put `noun` in each placeholder. A `{noun}` inside the user's own words is text, and stays."""
    kept = [re.escape(own) for own in _own_words(category, queues) if NOUN in own]
    pattern = "|".join([*kept, re.escape(NOUN)])
    return re.sub(pattern, lambda match: noun if match[0] == NOUN else match[0], text)


def _own_words(category: Category, queues: Sequence[str]) -> list[str]:
    phrases = [phrase for item in category.properties for phrase in (item.positive, item.negative)]
    return sorted([*phrases, *queues], key=len, reverse=True)


def _any_of(phrases: Sequence[str]) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w{{])(?:{'|'.join(map(re.escape, phrases))})(?!\w)")
