"""Paraphrase banks: many ways of stating each category's rule. The default one fills in frames."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import TypedDict

from routebench_dataset.errors import InputError
from routebench_dataset.rules.category import Category, RuleSet
from routebench_dataset.rules.draw import stream
from routebench_dataset.rules.wording import NOUN
from routebench_dataset.rules.words import WordFinder

STATEMENTS = 30
FRAME_SOURCE = "model-written frames filled in by code"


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


@cache
def frames() -> list[str]:
    text = (files("routebench_dataset.rules") / "data" / "frames.toml").read_text(encoding="utf-8")
    return list(tomllib.loads(text)["frames"])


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
    """A user's held-out noun ("form") or queue name ("Left") may be one of a frame's own words."""
    reserved = WordFinder([*rules.queues, *(noun for item in rules.categories for noun in item.eval_nouns)])
    clashes = {frame: reserved.find(re.sub(r"\{\w+\}", " ", frame)) for frame in frames()}
    usable = [frame for frame, found in clashes.items() if not found]
    if len(usable) < STATEMENTS:
        [(word, _)] = Counter(word for found in clashes.values() for word in found).most_common(1)
        raise InputError(f"{word!r} is too common a word for a queue or a held-out noun. Choose another.")
    return usable
