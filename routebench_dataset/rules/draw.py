"""Drawing each category's rule, and which eight of its sixteen assignments are trained, from a seed.

Most splits let a look-up table pass for a rule: the nearest trained case usually has the right label. We draw
only from those on which it clearly fails.
"""

import tomllib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, product
from random import Random

from routebench_dataset.rules.category import (
    ASSIGNMENTS,
    CROSSED,
    DATA,
    GROUP_SIZE,
    PROPERTIES,
    QUEUES,
    TABLE,
    Category,
    Property,
    RuleSet,
    holds,
)

MAX_LOOKUP_ACCURACY = 0.75
RULES = [(deciding, cedar_when) for deciding in range(PROPERTIES) for cedar_when in (True, False)]


@dataclass(frozen=True)
class UndrawnCategory:
    """A category before its rule is drawn."""

    id: str
    train_nouns: tuple[str, ...]
    eval_nouns: tuple[str, ...]
    properties: tuple[Property, ...]
    twin_of: str | None = None
    rule: tuple[int, bool] | None = None
    """`deciding` and `cedar_when`, where the file fixes them."""
    split: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    """The trained and the held-out assignments, where the file fixes them."""
    where: str = ""
    """The file and row, for messages."""

    def leads_first(self, rule: tuple[int, bool]) -> str:
        """The phrase that leads to the first queue. Unlike `rule`, it ignores the order of the properties."""
        return self.properties[rule[0]].phrase(rule[1])


def stream(seed: int, *names: object) -> Random:
    """A separate generator for each thing drawn, so that no draw depends on how many came before."""
    return Random(repr((int(seed), *names)))  # a NumPy integer has another repr


def draw_rules(
    entries: Sequence[UndrawnCategory], seed: int = 0, queues: tuple[str, str] = QUEUES
) -> RuleSet:
    """Draw the rules and splits that `entries` leave open. Twins never get the same rule."""
    later_twins = {entry.twin_of: entry.id for entry in entries}
    settled: dict[str | None, str] = {e.id: e.leads_first(e.rule) for e in entries if e.rule}
    categories = []
    for index, entry in enumerate(entries):
        random = stream(seed, "rule", entry.id)
        taken = {settled.get(entry.twin_of), settled.get(later_twins.get(entry.id))}
        free = [rule for rule in RULES if entry.leads_first(rule) not in taken]
        deciding, cedar_when = rule = entry.rule or random.choice(free)
        settled[entry.id] = entry.leads_first(rule)
        trained = random.choice(fair_splits(deciding))
        trained, unseen = entry.split or (trained, held_out(trained))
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
                eval_assignments=unseen,
                twin_id=entry.twin_of,
            )
        )
    return RuleSet(tuple(_name_twins(categories)), queues)


def _name_twins(categories: Sequence[Category]) -> Iterator[Category]:
    """An unmarked category names its earliest twin, so that it names one in every prefix that holds one."""
    earliest: dict[frozenset[Property], dict[str, str]] = {}
    for category in categories:
        earliest.setdefault(frozenset(category.properties), {}).setdefault(category.condition(0), category.id)
    for category in categories:
        by_rule = earliest[frozenset(category.properties)]
        twins = (name for rule, name in by_rule.items() if rule != category.condition(0))
        yield replace(category, twin_id=category.twin_id or next(twins, None))


def cross(built_in: RuleSet, seed: int) -> RuleSet:
    """The crossed rule set: groups of four categories that differ only in their nouns and their rules.

    Four rules split two and two on every assignment only if they are two pairs of opposites. A group also
    shares one split, or the cases that a document shows would say which category a question is about.
    """
    groups = tomllib.loads((DATA / "crossed.toml").read_text(encoding="utf-8"))["groups"]
    families = {category.id: category for category in built_in.categories}
    members = [
        category
        for names in groups
        for category in _draw_group([families[name] for name in names], stream(seed, "group", names[0]))
    ]
    categories = tuple(replace(category, index=index) for index, category in enumerate(members))
    return replace(built_in, categories=categories, name=CROSSED)


def without_rules(rules: RuleSet, seed: int) -> RuleSet:
    """The `table` set: the same categories, whose trained cases get queues that no one property explains."""
    categories = tuple(
        replace(one, cedar_cases=stream(seed, "table", one.id).choice(ruleless_tables(one.train_assignments)))
        for one in rules.categories
    )
    return replace(rules, categories=categories, name=TABLE)


@cache
def ruleless_tables(trained: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The halves of the trained cases that a rule explains least."""
    fits = {table: best_fit(trained, table) for table in combinations(trained, len(trained) // 2)}
    least = min(fits.values())
    return [table for table, fit in fits.items() if fit == least]


def best_fit(trained: Collection[int], cedar_cases: Collection[int]) -> int:
    """How many of the trained cases the best rule would get right."""
    return max(
        sum((holds(case, k) == when) == (case in cedar_cases) for case in trained) for k, when in RULES
    )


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


def held_out(trained: Collection[int]) -> tuple[int, ...]:
    return tuple(assignment for assignment in ASSIGNMENTS if assignment not in trained)


def fitting_properties(trained: Collection[int], deciding: int) -> list[int]:
    """The properties that would explain every trained label, in either direction."""
    return [k for k in range(PROPERTIES) if len({holds(a, k) == holds(a, deciding) for a in trained}) == 1]


def has_every_flip(assignments: Collection[int]) -> bool:
    """Whether each property has a pair of assignments that differ in it alone."""
    return all(any(a ^ (1 << k) in assignments for a in assignments) for k in range(PROPERTIES))


def lookup_accuracy(trained: Collection[int], deciding: int) -> float:
    """What a vote of the nearest trained cases scores on the held-out ones. A tied vote counts half."""
    scores = []
    for assignment in held_out(trained):
        distances = {case: (case ^ assignment).bit_count() for case in trained}
        least = min(distances.values())
        lead = sum(
            -1 if holds(case ^ assignment, deciding) else 1 for case in trained if distances[case] == least
        )
        scores.append(0.5 if lead == 0 else float(lead > 0))
    return sum(scores) / len(scores)


@cache
def fair_splits(deciding: int) -> list[tuple[int, ...]]:
    """Every set of trained assignments that meets the guarantees."""
    if deciding:  # rotating the bits keeps every guarantee, and saves three more searches
        return [tuple(sorted(_rotate(a, deciding) for a in split)) for split in fair_splits(0)]
    balanced = product(combinations(ASSIGNMENTS[::2], 4), combinations(ASSIGNMENTS[1::2], 4))
    return [
        trained
        for trained in (tuple(sorted(absent + present)) for absent, present in balanced)
        if fitting_properties(trained, 0) == [0]
        and has_every_flip(held_out(trained))
        and lookup_accuracy(trained, 0) <= MAX_LOOKUP_ACCURACY
    ]


def _rotate(assignment: int, steps: int) -> int:
    return (assignment << steps | assignment >> (PROPERTIES - steps)) % len(ASSIGNMENTS)
