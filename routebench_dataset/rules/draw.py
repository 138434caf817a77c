"""From categories as they are written to categories with a rule and a split, by seed."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from random import Random

from routebench_dataset.rules.category import PROPERTIES, QUEUES, Category, Property, RuleSet
from routebench_dataset.rules.splits import fair_splits, held_out

RULES = [(deciding, cedar_when) for deciding in range(PROPERTIES) for cedar_when in (True, False)]


@dataclass(frozen=True)
class Entry:
    """A category before its rule is drawn."""

    id: str
    train_nouns: tuple[str, ...]
    eval_nouns: tuple[str, ...]
    properties: tuple[Property, ...]
    twin_of: str | None = None


def stream(seed: int, *names: object) -> Random:
    """A generator of its own for each thing drawn, so that no draw depends on how many came before."""
    return Random(repr((seed, *names)))


def draw_rules(entries: Sequence[Entry], seed: int = 0, queues: tuple[str, str] = QUEUES) -> RuleSet:
    later_twins = {entry.twin_of: entry.id for entry in entries}
    drawn: dict[str | None, tuple[int, bool]] = {}
    categories = []
    for index, entry in enumerate(entries):
        random = stream(seed, "rule", entry.id)
        drawn[entry.id] = random.choice([rule for rule in RULES if rule != drawn.get(entry.twin_of)])
        deciding, cedar_when = drawn[entry.id]
        trained = random.choice(fair_splits(deciding))
        categories.append(
            Category(
                id=entry.id,
                index=index,
                train_nouns=entry.train_nouns,
                eval_nouns=entry.eval_nouns,
                properties=entry.properties,
                deciding=deciding,
                cedar_when=cedar_when,
                train_assignments=trained,
                eval_assignments=held_out(trained),
                twin_id=entry.twin_of or later_twins.get(entry.id),
            )
        )
    return RuleSet(tuple(categories), queues)


@cache
def default_rules(seed: int = 0, queues: tuple[str, str] = QUEUES) -> RuleSet:
    """The built-in categories."""
    text = (files("routebench_dataset.rules") / "data" / "categories.toml").read_text(encoding="utf-8")
    entries: dict[str, Entry] = {}
    for row in tomllib.loads(text)["category"]:
        twin = row.get("twin_of")
        properties = entries[twin].properties if twin else tuple(map(Property.parse, row["properties"]))
        entries[row["id"]] = Entry(
            row["id"], tuple(row["train_nouns"]), tuple(row["eval_nouns"]), properties, twin
        )
    return draw_rules(list(entries.values()), seed, queues)
