"""From categories as they are written to categories with a rule and a split, by seed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

from routebench_dataset.rules.category import PROPERTIES, QUEUES, Category, Property, RuleSet
from routebench_dataset.rules.splits import fair_splits, held_out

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
    """A generator of its own for each thing drawn, so that no draw depends on how many came before."""
    return Random(repr((seed, *names)))


def draw_rules(
    entries: Sequence[UndrawnCategory], seed: int = 0, queues: tuple[str, str] = QUEUES
) -> RuleSet:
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
