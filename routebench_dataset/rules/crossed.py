"""The crossed rule set: groups of four categories that differ in nothing but their nouns and their rules.

Four rules split two and two on every assignment only if they are two pairs of opposites. A group also shares
one split, or the cases that a document shows would say which category a question is about.
"""

import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from itertools import product
from random import Random

from routebench_dataset.rules.category import CROSSED, GROUP_SIZE, PROPERTIES, Category, RuleSet
from routebench_dataset.rules.draw import stream
from routebench_dataset.rules.splits import fair_splits, held_out


def cross(built_in: RuleSet, seed: int) -> RuleSet:
    """Put the built-in noun families in their groups, and draw each group's rules and split."""
    families = {category.id: category for category in built_in.categories}
    members = [
        category
        for names in _group_names()
        for category in _draw_group([families[name] for name in names], stream(seed, "group", names[0]))
    ]
    categories = tuple(replace(category, index=index) for index, category in enumerate(members))
    return replace(built_in, categories=categories, name=CROSSED)


def groups_of(rules: RuleSet) -> list[tuple[Category, ...]]:
    return [rules.categories[start : start + GROUP_SIZE] for start in range(0, len(rules), GROUP_SIZE)]


def _draw_group(families: Sequence[Category], random: Random) -> Iterator[Category]:
    one, other = random.sample(range(PROPERTIES), 2)
    trained = random.choice(sorted({*fair_splits(one)} & {*fair_splits(other)}))
    rules = random.sample(list(product((one, other), (True, False))), GROUP_SIZE)
    for family, (deciding, cedar_when) in zip(families, rules, strict=True):
        yield replace(
            family,
            properties=families[0].properties,
            deciding=deciding,
            cedar_when=cedar_when,
            train_assignments=trained,
            eval_assignments=held_out(trained),
            twin_id=families[rules.index((deciding, not cedar_when))].id,
        )


@cache
def _group_names() -> list[list[str]]:
    text = (files("routebench_dataset.rules") / "data" / "crossed.toml").read_text(encoding="utf-8")
    return list(tomllib.loads(text)["groups"])
