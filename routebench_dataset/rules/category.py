"""A category is a family of nouns with four binary properties, one of which decides the queue.

An assignment is a number from 0 to 15, whose bit k says whether property k holds.
"""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NotRequired, Self, TypedDict

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import json_sha256

DATA = Path(__file__).with_name("data")
QueueNames = tuple[str, str] | list[str]
QUEUES = ("Cedar", "Birch")
PROPERTIES = 4
ASSIGNMENTS = range(2**PROPERTIES)
VERB = re.compile(r"(\w+s|\w+n['’]t|can|cannot|will|must|may|did|never|\w+ed)\b")
# `VERB` takes these words for verbs: "is open / closed", "has spots / stripes", "locked / unlocked".
VERBLESS = re.compile(r"is .+ / \w+(ed|ss|us)|has .+ / \w+|(\w+ed) / un\2")
TIGHT_SLASH = re.compile(r"/ ?(is|has|does|not)(n['’]t)? ", re.IGNORECASE)  # "is wet/is dry"
NOT_AFTER_NO = r"no|not|been|the|its|some|many|one|two|three|four|five|six|\d+"  # "has no two legs"

BUILT_IN, USER_FILE, PUBLISHED = "built-in", "own file", "CATT"  # a rule set's origin, as manifests store it
DEFAULT, CROSSED, TABLE, DECOYS = RULE_SETS = "default", "crossed", "table", "decoys"
GROUP_SIZE = 4


def holds(assignment: int, index: int) -> bool:
    return bool(assignment >> index & 1)


@dataclass(frozen=True)
class Property:
    """A binary property, as two verb phrases.

    Args:
        positive: Such as "has a lid".
        negative: Such as "has no lid".
    """

    positive: str
    negative: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Make a property from the way that users write it.

        Args:
            text: "is wet", "has a lid", or both phrases, as in "hums / does not hum".

        Returns:
            The property, with its negation.

        Raises:
            InputError: The negation cannot be told.
        """
        positive, slash, negative = text.partition(" / ")
        if slash:
            # Both halves must open with a verb, or "is red / white" would give "The cup white".
            halves = positive.strip(), negative.strip()
            if all(map(VERB.match, halves)) and not VERBLESS.fullmatch(text):
                return cls(*halves)
        elif TIGHT_SLASH.search(text):
            raise InputError(f"Cannot negate the property {text!r}. Put a space on each side of the slash.")
        elif match := re.fullmatch(r"is (?!not )(.+)", text):
            return cls(text, f"is not {match[1]}")
        elif match := re.fullmatch(rf"has (?!(?:{NOT_AFTER_NO}) )(?:an? )?(.+)", text):
            return cls(text, f"has no {match[1]}")
        raise InputError(
            f'Cannot negate the property {text!r}. Write "is wet", "has a lid" or, with a verb in each half, '
            '"hums / does not hum".'
        )

    def phrase(self, present: bool) -> str:
        """The phrase for an item that has the property if `present`, and otherwise lacks it."""
        return self.positive if present else self.negative


class CategoryRow(TypedDict):
    """A category as it is stored: a row of `CATEGORY_SCHEMA`."""

    category_id: str
    category_index: int
    train_nouns: list[str]
    eval_nouns: list[str]
    properties: list[str]
    negations: list[str]
    deciding: int
    cedar_when: bool
    train_assignments: list[int]
    eval_assignments: list[int]
    twin_id: str | None
    cedar_cases: NotRequired[list[int]]


class StoredRules(TypedDict):
    queues: list[str]
    categories: list[CategoryRow]
    rule_set: NotRequired[str]


@dataclass(frozen=True)
class Category:
    """A family of nouns with its rule.

    Args:
        id: Its name, which also seeds its draws.
        index: Its place in the rule set.
        train_nouns: The nouns that documents use.
        eval_nouns: The nouns that only questions use.
        properties: Its four properties.
        deciding: The index of the property that decides the queue.
        cedar_when: The value of that property that leads to the first queue.
        train_assignments: The assignments that documents may show.
        eval_assignments: The assignments that are held out.
        twin_id: Another category with the same properties and a different rule.
        cedar_cases: In the `table` set, the trained assignments that go to the first queue. No document then
            shows the rule, which only labels the held-out assignments.
    """

    id: str
    index: int
    train_nouns: tuple[str, ...]
    eval_nouns: tuple[str, ...]
    properties: tuple[Property, ...]
    deciding: int
    cedar_when: bool
    train_assignments: tuple[int, ...]
    eval_assignments: tuple[int, ...]
    twin_id: str | None = None
    cedar_cases: tuple[int, ...] = ()

    def queue(self, assignment: int) -> int:
        """Where the rule sends `assignment`: 0 for the first queue, 1 for the second."""
        if self.cedar_cases and assignment in self.train_assignments:
            return int(assignment not in self.cedar_cases)
        return int(holds(assignment, self.deciding) != self.cedar_when)

    def phrases(self, assignment: int) -> list[str]:
        """The four phrases that describe an item with `assignment`."""
        return [item.phrase(holds(assignment, k)) for k, item in enumerate(self.properties)]

    def condition(self, queue: int) -> str:
        """The phrase that leads to `queue`, which is 0 or 1."""
        return self.properties[self.deciding].phrase(self.cedar_when == (queue == 0))

    def reversed(self) -> Self:
        """The same category with its queues swapped."""
        return replace(self, cedar_when=not self.cedar_when)

    def to_row(self) -> CategoryRow:
        """Its row in the `categories` config."""
        row: CategoryRow = {
            "category_id": self.id,
            "category_index": self.index,
            "train_nouns": list(self.train_nouns),
            "eval_nouns": list(self.eval_nouns),
            "properties": [item.positive for item in self.properties],
            "negations": [item.negative for item in self.properties],
            "deciding": self.deciding,
            "cedar_when": self.cedar_when,
            "train_assignments": list(self.train_assignments),
            "eval_assignments": list(self.eval_assignments),
            "twin_id": self.twin_id,
        }
        return row | {"cedar_cases": list(self.cedar_cases)} if self.cedar_cases else row

    @classmethod
    def from_row(cls, row: CategoryRow) -> Self:
        """The category of a `row` of the `categories` config."""
        return cls(
            id=row["category_id"],
            index=row["category_index"],
            train_nouns=tuple(row["train_nouns"]),
            eval_nouns=tuple(row["eval_nouns"]),
            properties=tuple(map(Property, row["properties"], row["negations"])),
            deciding=row["deciding"],
            cedar_when=row["cedar_when"],
            train_assignments=tuple(row["train_assignments"]),
            eval_assignments=tuple(row["eval_assignments"]),
            twin_id=row["twin_id"],
            cedar_cases=tuple(row.get("cedar_cases", ())),
        )


@dataclass(frozen=True)
class RuleSet:
    """Categories in a fixed order, and the two queues that their rules lead to.

    Args:
        categories: Any first few of them make a smaller rule set.
        queues: The names of the first and the second queue.
        origin: Where the categories come from, which settles the guarantees that they must meet.
        name: `default`, `crossed`, which is cut only between its groups, `table`, which has no rules, or
            `decoys`, whose documents each come with two that teach nothing.
    """

    categories: tuple[Category, ...]
    queues: tuple[str, str] = QUEUES
    origin: str = field(default=BUILT_IN, compare=False)
    name: str = DEFAULT

    def __len__(self) -> int:
        return len(self.categories)

    def first(self, count: int) -> Self:
        """Take the first categories.

        Args:
            count: How many categories to keep.

        Returns:
            The first `count` categories, with the same queues.

        Raises:
            InputError: There are not that many, or the cut would go through a crossed group.
        """
        if not 1 <= count <= len(self):
            raise InputError(f"Cannot take {count} categories: choose from 1 to {len(self)}.")
        if self.name == CROSSED and (extra := count % GROUP_SIZE):
            nearest = filter(None, (count - extra, count - extra + GROUP_SIZE))
            raise InputError(
                f"Cannot take {count} crossed categories: they come in groups of {GROUP_SIZE}, and part of a "
                f"group can be answered without its nouns. Choose {' or '.join(map(str, nearest))}."
            )
        return replace(self, categories=self.categories[:count])

    def name_entry(self) -> dict[str, str]:
        """The name, for a run's key. The default is left out, so that stored runs keep their keys."""
        return {} if self.name == DEFAULT else {"rule_set": self.name}

    def fingerprint(self) -> str:
        """A SHA-256 of the categories and the queues."""
        return json_sha256(self.to_json())

    def to_json(self) -> StoredRules:
        """The queues and the categories, as plain data."""
        stored = StoredRules(queues=list(self.queues), categories=[item.to_row() for item in self.categories])
        return stored if self.name == DEFAULT else stored | {"rule_set": self.name}

    @classmethod
    def from_json(cls, values: StoredRules) -> Self:
        """The rule set whose `to_json` gave `values`."""
        first, second = values["queues"]
        name = values.get("rule_set", DEFAULT)
        check_choice("rule set", name, RULE_SETS)
        return cls(tuple(map(Category.from_row, values["categories"])), (first, second), name=name)
