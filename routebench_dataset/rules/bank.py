"""Paraphrase banks: many statements of each category's rule, and the checks on them."""

import re
import tomllib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypedDict

from routebench_dataset.errors import InputError
from routebench_dataset.rules.category import DATA, Category, RuleSet
from routebench_dataset.rules.draw import stream
from routebench_dataset.rules.wording import NOUN, WordFinder, words

STATEMENTS = 30
FRAME_SOURCE = "model-written frames filled in by code"

LOCAL_CHECKS = (
    "placeholder",
    "both_directions",
    "plain_text",
    "length",
    "duplicate",
    "outcome_wording",
    "held_out_noun",
)
COLD_READ = "cold_read"
"""The API writer's check: a second call, which is not told the rule, recovers it from the statement."""
RESERVED = "sent"
"""The verb of the records' outcome wording."""
MAX_SENTENCES = 3
MIN_WORDS, MAX_WORDS = 6, 80

MARKUP = re.compile(r"[*_`#<>\[\]|\\]|^\s|\s$|^([-+•]|\d+[.)]) ")
# Any noun must fit, and "a apple" or "loafs" would not.
INFLECTED = re.compile(r"\b[Aa]n? \{noun\}|\{noun\}\w")


@dataclass(frozen=True)
class Paraphrase:
    """One statement of a category's rule.

    Args:
        id: The category's id and the statement's number.
        text: The statement, with `{noun}` wherever the item is named.
    """

    id: str
    text: str


Bank = dict[str, list[Paraphrase]]
"""Statements by category id."""


class BankRow(TypedDict):
    """A stored statement: a row of `BANK_SCHEMA`."""

    id: str
    category_id: str
    text: str
    rule: dict[str, str]
    source: str
    checks: list[str]


def frame_bank(rules: RuleSet, seed: int = 0) -> Bank:
    """State each rule in many ways, by filling in the frames that come with the package.

    Args:
        rules: The categories to state.
        seed: Picks each category's frames, and which queue leads in each.

    Returns:
        Thirty statements for each category, by its id.

    Raises:
        InputError: A queue name or a held-out noun is a word that most frames use.
    """
    usable = _usable_frames(rules)
    bank: Bank = {}
    for category in rules.categories:
        random = stream(seed, "frames", category.id)
        # Either queue may lead, so that a position in the sentence says nothing about the rule.
        texts = [
            fill_frame(frame, category, rules.queues, lead=random.randrange(2))
            for frame in random.sample(usable, STATEMENTS)
        ]
        bank[category.id] = number_statements(category, texts)
    return bank


@cache
def frames() -> list[str]:
    """The sentence templates from which the default bank is made."""
    return list(tomllib.loads((DATA / "frames.toml").read_text(encoding="utf-8"))["frames"])


def frame_statements(category: Category, queues: tuple[str, str]) -> set[str]:
    """Every statement that the frames can make of this rule."""
    return {fill_frame(frame, category, queues, lead) for frame in frames() for lead in (0, 1)}


def fill_frame(frame: str, category: Category, queues: tuple[str, str], lead: int) -> str:
    return frame.format(
        noun=NOUN,
        when=category.condition(lead),
        queue=queues[lead],
        unless=category.condition(1 - lead),
        other_queue=queues[1 - lead],
    )


def stated_rule(category: Category, queues: tuple[str, str]) -> dict[str, str]:
    """What a category's statements say: a bank's `rule` column, and what a cold read must recover."""
    return {
        "property": category.properties[category.deciding].positive,
        "queue_if_true": queues[not category.cedar_when],
        "queue_if_false": queues[category.cedar_when],
    }


def number_statements(category: Category, texts: Iterable[str]) -> list[Paraphrase]:
    return [Paraphrase(f"{category.id}-p{number:02d}", text) for number, text in enumerate(texts)]


def _usable_frames(rules: RuleSet) -> list[str]:
    """A user's held-out noun ("form") or queue name ("Left") may be a word of some frames."""
    reserved = WordFinder([*rules.queues, *(noun for item in rules.categories for noun in item.eval_nouns)])
    clashes = {frame: reserved.find(re.sub(r"\{\w+\}", " ", frame)) for frame in frames()}
    usable = [frame for frame, found in clashes.items() if not found]
    if len(usable) < STATEMENTS:
        [(word, _)] = Counter(word for found in clashes.values() for word in found).most_common(1)
        raise InputError(f"{word!r} is too common a word for a queue or a held-out noun. Choose another.")
    return usable


class StatementChecker:
    """The checks of a statement that need no model."""

    def __init__(self, rules: RuleSet) -> None:
        self._queues = rules.queues
        self._held_out = WordFinder(noun for category in rules.categories for noun in category.eval_nouns)

    def faults(self, text: str, category: Category, earlier: Collection[str] = ()) -> dict[str, str]:
        """The reason for each of `LOCAL_CHECKS` that `text` fails. `earlier` are the statements before it."""
        # The user's words may hold braces or markup. Only what was written around them is judged.
        frame = _any_of(_user_words(category, self._queues)).sub("0", text)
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
    """Put `noun` in each placeholder. A `{noun}` inside a property or a queue name stays."""
    kept = [re.escape(phrase) for phrase in _user_words(category, queues) if NOUN in phrase]
    pattern = "|".join([*kept, re.escape(NOUN)])
    return re.sub(pattern, lambda match: noun if match[0] == NOUN else match[0], text)


def _user_words(category: Category, queues: Sequence[str]) -> list[str]:
    phrases = [phrase for item in category.properties for phrase in (item.positive, item.negative)]
    return sorted([*phrases, *queues], key=len, reverse=True)


def _any_of(phrases: Sequence[str]) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w{{])(?:{'|'.join(map(re.escape, phrases))})(?!\w)")
